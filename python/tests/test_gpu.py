"""What only a GPU can show. These tests are skipped without one. As a program, this is a rank."""

import json
import os
import sys

import pytest
import torch
import torch.distributed as dist
import transformers
from chats import save_model, write_chats
from harness import ROOT, run, torchrun
from mixing import Tokenize
from pyarrow import Table
from pyarrow.parquet import write_table
from torch.nn.functional import mse_loss, scaled_dot_product_attention
from torch.utils._pytree import tree_leaves

import croupier
from croupier.integrations.transformers import check_packing
from croupier.torch import Budget, Loader, Pack

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")

DOCUMENTS = [[1 + (id * 31 + at) % 99 for at in range(1 + id * 37 % 150)] for id in range(40)]


def noisy(id):
    """Three in ten are dropped, so that rows move between ranks."""
    return None if id * 7919 % 10 < 3 else torch.rand(4) + id / 100


def noisy_on_gpu(id):
    return None if id * 7919 % 10 < 3 else torch.rand(4, device="cuda") + id / 100


def train_as_rank(folder, until, transform):
    # NCCL takes two ranks on one GPU only if they seem to be on two hosts.
    os.environ.update(NCCL_HOSTID=os.environ["RANK"], NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
    torch.cuda.set_device(device := int(os.environ["RANK"]) % torch.cuda.device_count())
    dist.init_process_group("nccl", device_id=torch.device("cuda", device))
    torch.manual_seed(0)
    model, path = torch.nn.Linear(4, 1).cuda(), f"{folder}/checkpoint.pt"
    options = {"num_workers": 2, "pin_memory": True} if transform == "noisy" else {}
    options |= {"transform": globals()[transform], "drop_last": True}
    loader = Loader(range(200), 12 // dist.get_world_size(), shuffle=True, **options)
    if os.path.exists(path):
        model.load_state_dict((saved := torch.load(path))["model"])
        loader.load_state_dict(saved["loader"])
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), 0.05)
    for _, rows in loader.steps(int(until)):
        rows = rows.cuda(non_blocking=True)
        optimizer.zero_grad()
        mse_loss(parallel(rows), rows[:, :1].square()).backward()
        optimizer.step()
    if dist.get_rank() == 0:
        torch.save({"model": model.state_dict(), "loader": loader.state_dict()}, path)
    dist.destroy_process_group()


@pytest.mark.parametrize("transform", ["noisy", "noisy_on_gpu"])
def test_a_run_under_nccl_resumes_on_other_ranks(tmp_path, transform):
    for name, ranks, until in [("unbroken", 1, 30), ("resumed", 2, 7), ("resumed", 3, 30)]:
        (tmp_path / name).mkdir(exist_ok=True)
        run(torchrun(ranks, __file__, tmp_path / name, until, transform))
    unbroken, resumed = (torch.load(it)["model"] for it in tmp_path.glob("*/checkpoint.pt"))
    torch.testing.assert_close(resumed, unbroken)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"transform": dict},
        {"transform": dict, "num_workers": 2},
        {"transform": Tokenize(1), "pack": 64, "num_workers": 2},
        {"columns": ["input_ids"], "pack": 64},
        {"batch_size": Budget(400, size=lambda row: len(row["input_ids"]))},
    ],
)
def test_pinned_batches_equal_the_others(tmp_path, options):
    rows = {"id": [*range(40)], "text": ["a"] * 40, "input_ids": DOCUMENTS}
    write_table(Table.from_pydict(rows), tmp_path / "a.parquet")
    options = {"batch_size": 8, "shuffle": True} | options
    plain, pinned = (
        tree_leaves(list(Loader(tmp_path, pin_memory=it, **options))) for it in (False, True)
    )
    for expected, value in zip(plain, pinned, strict=True):
        if torch.is_tensor(value):
            assert value.is_pinned() and torch.equal(value.cuda(non_blocking=True).cpu(), expected)
        else:
            assert value == expected


@pytest.mark.parametrize(
    ("transform", "context"),
    [(noisy, "fork"), (noisy, "forkserver"), (noisy, "spawn"), (noisy_on_gpu, "spawn")],
)
def test_workers_start_after_cuda_and_leave_its_generator_alone(transform, context):
    torch.rand(1, device="cuda")
    before, options = torch.cuda.get_rng_state(), {"shuffle": True, "transform": transform}
    alone = Loader(range(100), 8, **options)
    workers = {"num_workers": 2, "persistent_workers": True, "multiprocessing_context": context}
    with Loader(range(100), 8, **options, **workers) as loader:
        for _ in range(2):
            torch.testing.assert_close(list(loader), list(alone), rtol=0, atol=0)
    assert torch.equal(torch.cuda.get_rng_state(), before)


def test_flash_attention_keeps_to_a_batchs_bounds():
    from torch.nn.attention.varlen import varlen_attn

    batch = Loader(DOCUMENTS, 4, pack=Pack(256, split=False)).peek()
    bounds, longest = batch["cu_seq_lens_q"].cuda(), int(batch["max_length_q"])
    values = torch.randn(3, 4 * 256, 2, 64, device="cuda", dtype=torch.bfloat16)
    packed = varlen_attn(*values, bounds, bounds, longest, longest, window_size=(-1, 0))
    sequences = values.transpose(1, 2).split(bounds.diff().tolist(), 2)
    alone = [scaled_dot_product_attention(*it, is_causal=True) for it in sequences]
    torch.testing.assert_close(packed, torch.cat(alone, 1).transpose(0, 1), atol=0.03, rtol=0)


def language_model(kind, dtype, **options):
    torch.manual_seed(0)
    config = kind(vocab_size=100, hidden_size=128, num_attention_heads=2, num_hidden_layers=2)
    config.intermediate_size, config.initializer_range = 128, 0.1
    return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype, **options).cuda()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("kernel", ["eager", "sdpa", "flex_attention"])
@torch.no_grad()
def test_packed_documents_have_their_own_logits_under_each_kernel(kernel, dtype):
    model = language_model(transformers.LlamaConfig, dtype, attn_implementation=kernel)
    loader = Loader(DOCUMENTS, 4, pack=Pack(256, split=False))
    check_packing(model, loader)
    batch = {key: value.cuda() for key, value in next(iter(loader)).items()}
    bounds = batch["cu_seq_lens_q"].diff().tolist()
    pairs = (it.flatten(0, 1).split(bounds) for it in (batch["input_ids"], model(**batch).logits))
    model.set_attn_implementation("eager")
    for ids, logits in zip(*pairs, strict=True):
        tolerance = 0.25 if dtype is torch.bfloat16 else 1e-3
        torch.testing.assert_close(logits, model(ids[None]).logits[0], atol=tolerance, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_model_that_leaks_is_found_in_any_precision(dtype):
    with pytest.raises(croupier.InvalidArgument, match="attend to each other"):
        check_packing(
            language_model(transformers.BloomConfig, dtype), Loader(DOCUMENTS, 4, pack=256)
        )


def test_the_fine_tuning_example_learns(tmp_path):
    data, model = write_chats(tmp_path / "chats.json", 200), save_model(tmp_path / "model")
    flags = [f"--model={model}", "--step-tokens=600", "--learning-rate=0.01", "--assistant-only"]
    run(torchrun(1, ROOT / "examples/finetune.py", data, tmp_path / "run", *flags))
    (state,) = tmp_path.glob("run/checkpoint-*/trainer_state.json")
    log = json.loads(state.read_text())["log_history"]
    first, second = (entry["eval_loss"] for entry in log if "eval_loss" in entry)
    assert second < first < log[0]["loss"]


if __name__ == "__main__":
    train_as_rank(*sys.argv[1:])
