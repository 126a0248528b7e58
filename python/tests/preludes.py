"""Runs a page's snippets in order, in one namespace: `python preludes.py PAGE EMPTY_FOLDER`.

A page's prelude makes the files and the names that its snippets take for granted. It runs them,
again if they can resume, and checks what they did. Each imports its own framework, which is slow.
"""

import os
import sys
import warnings
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest

# First, since it may need a newer C++ library than the one that pyarrow would load.
import torch
import torch.distributed as dist
from harness import ROOT, Master, write_numbers
from local_ray import local_ray
from manual import snippets
from pyarrow import Table
from pyarrow.parquet import read_table, write_table
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

import croupier

ROWS = [{"text": f"Line {n}. " * (1 + n % 5), "url": f"page-{n}"} for n in range(100)]


def write_parquet(*folders):
    for folder in folders:
        os.mkdir(folder)
        write_table(Table.from_pylist(ROWS), f"{folder}/0.parquet")


def decode(record):
    return torch.tensor([int(record) % 7 / 7, 1.0]), int(record) % 2


def classifier(names):
    model = torch.nn.Linear(2, 2)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    names.update(model=model, optimizer=optimizer, decode=decode, loss_of=cross_entropy)
    return model, optimizer


def language_model():
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    return LlamaForCausalLM(LlamaConfig(vocab_size=128, num_hidden_layers=1, **sizes))


def already_trained():
    return pytest.warns(croupier.CroupierWarning, match="has nothing to do")


def readme(names, run_snippets):
    Path("examples").symlink_to(ROOT / "examples")
    with Master(Path.cwd()) as master, pytest.MonkeyPatch.context() as patch:
        patch.setenv("CROUPIER_ADDR", master.addr)
        run_snippets()
    assert (names["count"], names["batch"].shape) == (10_000, (64, 2))
    assert read_table("lengths").num_rows == 10_000


def loader(names, run_snippets):
    write_numbers(Path("data"), 300, files=2)
    classifier(names)
    batches = []
    names.update(rank=0, ranks=2, save_every=4, spike=15, train_on=batches.append)
    run_snippets()
    assert (len(batches), names["step"]) == (15, 15)
    run_snippets()
    torch.testing.assert_close(batches[15:], batches[14:15])


def trainers(names, run_snippets):
    write_numbers(Path("data"), 300, files=2)
    processed, outputs = [], []
    with Master(Path.cwd()) as master:
        names.update(addr=master.addr, process=processed.append, write_outputs=outputs.extend)
        run_snippets()
    assert sorted(map(int, processed)) == sorted([*range(300)] * 3)
    assert sorted(map(int, outputs)) == list(range(300))


def fine_tuning(names, run_snippets):
    from chats import save_model

    rows = "".join(f'"What is {n}, doubled?",It is {2 * n}.\n' for n in range(200))
    Path("faq.csv").write_text(f"question,answer\nUnanswered?,\n{rows}")
    clips = [torch.ones(1000 * n) for n in range(1, 50)]
    names.update(model_name=save_model("model"), clips=clips, pad=pad_sequence)
    run_snippets()
    log = names["trainer"].state.log_history
    first, second = (entry["eval_loss"] for entry in log if "eval_loss" in entry)
    assert second < first
    assert sum(batch.shape[1] for batch in names["audio"]) == len(clips)
    trained = Path("run/final/model.safetensors").read_bytes()
    run_snippets()
    assert names["latest"] and Path("run/final/model.safetensors").read_bytes() == trained


def pretraining(names, run_snippets):
    write_parquet("prose", "code")
    model = language_model()
    tokenizer = SimpleNamespace(
        encode=str.encode, decode=lambda ids: bytes(ids.tolist()).decode(), eos_token_id=0
    )
    names.update(model=model, optimizer=torch.optim.AdamW(model.parameters()), tokenizer=tokenizer)
    names.update(chats=ROWS[:10])
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    # The curriculum leaves this source out.
    warnings.filterwarnings("ignore", ".*'prose'", croupier.CroupierWarning)
    run_snippets()
    assert {int(state["step"]) for state in names["optimizer"].state.values()} == {100}
    assert next(names["later"].steps(101))[0] == 100


def formats(names, run_snippets):
    os.mkdir("tokens")
    Path("tokens/0.bin").write_bytes(bytes(2 * 8 * 2049))
    run_snippets()
    assert names["inputs"].shape == (8, 2048)


def data(names, run_snippets):
    os.mkdir("reviews")
    write_parquet("reviews/train", "reviews/test")
    for kind in ("cat", "dog"):
        os.makedirs(f"pets/{kind}")
        Path(f"pets/{kind}/0.jpg").write_text(kind)
    names["open_picture"] = bytes.decode
    run_snippets()
    assert names["count"].records + 2 + len(names["val_loader"].dataset) == len(ROWS)
    pictures, labels = names["pictures"].peek()
    assert dict(zip(pictures, labels.tolist(), strict=True)) == {"cat": 0, "dog": 1}


def transformers(names, run_snippets):
    write_parquet("train", "val", "test")
    names.update(model=language_model(), checkpoint=None)
    names["tokenize"] = lambda row: {"input_ids": list(row["text"].encode()[:8])}
    run_snippets()
    assert Path("run/checkpoint-20/loader_state.json").exists()
    assert list(names["trainer"].prediction_ids) == list(range(len(ROWS)))
    trained = names["model"].state_dict()
    names.update(model=language_model(), checkpoint="run/checkpoint-20")
    run_snippets()
    assert names["trainer"].state.global_step == 20
    torch.testing.assert_close(names["model"].state_dict(), trained)


def lightning(names, run_snippets):
    from lightning import LightningModule

    linear, optimizer = classifier(names)

    class Model(LightningModule):
        def __init__(self):
            super().__init__()
            self.linear = linear

        def forward(self, inputs):
            return self.linear(inputs)

        def training_step(self, batch):
            return cross_entropy(self(batch[0]), batch[1])

        validation_step = training_step

        def configure_optimizers(self):
            return optimizer

    for folder in ("train", "val"):
        write_numbers(Path(folder), 300)
    names.update(model=Model(), checkpoint=None)
    run_snippets()
    (checkpoint,) = Path().rglob("epoch=2-step=15.ckpt")
    trained = linear.weight.clone()
    names.update(model=Model(), optimizer=optimizer, checkpoint=checkpoint)
    with already_trained():
        run_snippets()
    assert torch.equal(linear.weight, trained)


def accelerate(names, run_snippets):
    rows = [decode(number) for number in range(300)]
    names.update(train_set=rows, val_set=rows[:37], epochs=10)
    for resume in (False, True):
        _, optimizer = classifier(names)
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 5)
        names.update(scheduler=scheduler, resume=resume)
        with already_trained() if resume else nullcontext():
            run_snippets()
        assert scheduler.last_epoch == names["total_steps"]
    assert len(names["is_right"]) == 37


def torchft(names, run_snippets):
    from replicas import lighthouse
    from torchft import DistributedDataParallel, Manager, ProcessGroupGloo

    write_numbers(Path("data"), 100)
    model, _ = classifier(names)
    store = dist.TCPStore("127.0.0.1", 0, None, True, wait_for_workers=False)
    place = {"store_addr": "127.0.0.1", "store_port": store.port, "hostname": "localhost"}
    with Master(Path.cwd()) as master, lighthouse():
        state = (model.load_state_dict, model.state_dict)
        manager = Manager(ProcessGroupGloo(), *state, 1, rank=0, world_size=1, **place)
        synced = DistributedDataParallel(manager, model)
        names.update(manager=manager, addr=master.addr)
        names["loss_of"] = lambda batch: cross_entropy(synced(batch[0]), batch[1])
        run_snippets()
        names["loader"].close()
        assert manager.current_step() >= 20
        manager.shutdown()


def nothing(names, run_snippets):
    run_snippets()


def mapping(names, run_snippets):
    async def service(text):
        return text[:6]

    write_parquet("corpus")
    model = SimpleNamespace(encode=lambda texts: [[len(text), 0.5] for text in texts])
    names.update(service=service, load_model=lambda: model)
    run_snippets()
    assert names["result"] == (100, 100, [])
    labels = read_table("labels").sort_by("row")["label"].to_pylist()
    assert labels == [row["text"][:6] for row in ROWS]


def ray_train(names, run_snippets):
    from croupier.torch import Loader

    data = write_numbers(Path("data").absolute(), 300)
    names.update(data=data, storage=os.getcwd(), decode=decode, loss_of=cross_entropy)
    names.update(make_model=lambda: torch.nn.Linear(2, 2))
    with local_ray():
        run_snippets()
    (saved,) = Path().glob("*/checkpoint_*/state.pt")
    loader = Loader(data, 128, shuffle=True)
    loader.load_state_dict(torch.load(saved)["loader"])
    assert next(loader.steps(101))[0] == 100


PRELUDES = {
    "README.md": readme,
    "accelerate.md": accelerate,
    "data.md": data,
    "fine-tuning.md": fine_tuning,
    "formats.md": formats,
    "lightning.md": lightning,
    "loader.md": loader,
    "map.md": mapping,
    "pretraining.md": pretraining,
    "ray.md": ray_train,
    "torchft.md": torchft,
    "trainers.md": trainers,
    "transformers.md": transformers,
}


def run_page(page, folder):
    os.chdir(folder)
    warnings.simplefilter("error", croupier.CroupierWarning)
    names = {"__name__": "__main__"}

    def run_snippets():
        for snippet in snippets(page):
            exec(compile(snippet, page, "exec"), names)

    PRELUDES.get(page.name, nothing)(names, run_snippets)


def run_torchft_page(folder):
    run_page(ROOT / "docs/guides/torchft.md", folder)


def run_ray_page(folder):
    run_page(ROOT / "docs/guides/ray.md", folder)


if __name__ == "__main__":
    run_page(Path(sys.argv[1]), sys.argv[2])
