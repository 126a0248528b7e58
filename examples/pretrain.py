"""Pre-trains a tiny GPT on a mix of prose and code, and resumes on any number of ranks.

    pip install torch transformers pyarrow
    python examples/pretrain.py run --steps 100
    torchrun --nproc-per-node 2 examples/pretrain.py run --steps 200
    python examples/pretrain.py run --replay 120

It reads the "text" of run/data/prose/*.parquet and run/data/code/*.jsonl.zst. If run/data is
missing, it makes those from Python's standard library. It keeps all its checkpoints in run/.
"""

import argparse
import ast
import json
import os
import sysconfig
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

from croupier.torch import Loader, Mix, Source


def write_corpus(folder: Path) -> None:
    """The standard library's docstrings are the prose, and its functions are the code."""
    # Loaded before a PyTorch from conda, it would bring in too old a C++ library.
    import pyarrow.parquet

    prose, code = [], []
    for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")):
        for node in ast.parse(path.read_bytes()).body:
            if isinstance(node, ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node):
                prose.append({"text": ast.get_docstring(node)})
            if isinstance(node, ast.FunctionDef):
                code.append({"text": ast.unparse(node)})
    unfinished = folder.with_suffix(".partial")
    for name in ("prose", "code"):
        (unfinished / name).mkdir(parents=True, exist_ok=True)
    table = pyarrow.Table.from_pylist(prose)
    pyarrow.parquet.write_table(table, unfinished / "prose/0.parquet", row_group_size=100)
    with pyarrow.output_stream(unfinished / "code/0.jsonl.zst", compression="zstd") as file:
        file.write("".join(json.dumps(record) + "\n" for record in code).encode())
    unfinished.rename(folder)


def tokenize(tokenizer: Any, record: dict[str, str]) -> list[int]:
    return [*tokenizer.encode(record["text"], verbose=False), tokenizer.eos_token_id]


def make_loader(flags: argparse.Namespace, tokenizer: Any, ranks: int) -> Loader:
    prose = Source(flags.folder / "data/prose/*.parquet", weight=0.7)
    code = Source(flags.folder / "data/code/*.jsonl.zst", weight=0.3)
    return Loader(
        Mix({"prose": prose, "code": code}),
        flags.global_batch // ranks,
        shuffle=True,
        columns=["text"],
        transform=partial(tokenize, tokenizer),
        pack=flags.length,
        num_workers=flags.workers,
    )


def make_model(vocabulary: int) -> torch.nn.Module:
    """Llama tells a row's documents apart by their `position_ids`, and has no dropout."""
    sizes: dict[str, Any] = {"hidden_size": 32, "intermediate_size": 128, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=vocabulary, num_hidden_layers=2, **sizes)
    torch.manual_seed(0)
    return LlamaForCausalLM(config)


def last_checkpoint(folder: Path, until: int) -> Path | None:
    """A save writes .metadata last, so one that was cut short is passed over."""
    saved = (int(path.parent.name) for path in folder.glob("checkpoints/*/.metadata"))
    step = max((step for step in saved if step <= until), default=None)
    return None if step is None else folder / f"checkpoints/{step}"


def state_of(model: torch.nn.Module, optimizer: Any, loader: Loader) -> dict[str, Any]:
    model_state, optimizer_state = get_state_dict(model, optimizer)
    return {"model": model_state, "optimizer": optimizer_state, "loader": loader}


def sum_over_ranks(number: torch.Tensor) -> torch.Tensor:
    total = number.detach().clone()
    if dist.is_initialized():
        dist.all_reduce(total)
    return total


def train(flags: argparse.Namespace, tokenizer: Any, rank: int, ranks: int) -> None:
    loader = make_loader(flags, tokenizer, ranks)
    model = make_model(len(tokenizer))
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    if checkpoint := last_checkpoint(flags.folder, flags.steps):
        state = state_of(model, optimizer, loader)
        dcp.load(state, checkpoint_id=checkpoint)
        set_state_dict(
            model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
        )

    synced = torch.nn.parallel.DistributedDataParallel(model) if ranks > 1 else model
    for step, batch in loader.steps(flags.steps):
        # Ranks have different numbers of labels, so each divides its sum by the count of all.
        labels = sum_over_ranks((batch["labels"] != -100).sum())
        loss = synced(**batch, num_items_in_batch=labels).loss
        # DDP averages the gradients, and these must add up.
        (loss * ranks).backward()
        optimizer.step()
        optimizer.zero_grad()
        loss = sum_over_ranks(loss)
        if rank == 0:
            print(f"step {step}: loss {loss:.6f}", flush=True)
        if (step + 1) % flags.save_every == 0 or step + 1 == flags.steps:
            checkpoint = flags.folder / f"checkpoints/{step + 1}"
            dcp.save(state_of(model, optimizer, loader), checkpoint_id=checkpoint)
    if rank == 0:
        for name, source in loader.sources.items():
            print(f"{name}: {source.tokens} tokens of {source.records} documents")


def replay(flags: argparse.Namespace, tokenizer: Any) -> None:
    loader = make_loader(flags, tokenizer, ranks=1)
    if checkpoint := last_checkpoint(flags.folder, flags.replay):
        dcp.load({"loader": loader}, checkpoint_id=checkpoint)
    batch = next(batch for step, batch in loader.steps(flags.replay + 1) if step == flags.replay)
    sequences = batch["input_ids"].flatten().split(batch["cu_seq_lens_q"].diff().tolist())
    for id, tokens in zip(loader.ids, sequences, strict=True):
        file, number = loader.locate(id)
        print(f"{id[0]}, {file}, record {number}: {tokenizer.decode(tokens)!r}")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Pre-trains a tiny GPT on prose and code.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tokenizer", default="openai-community/gpt2", help="a name or a folder")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--global-batch", type=int, default=12, help="rows in a step, on all ranks")
    parser.add_argument("--length", type=int, default=64, help="tokens in a row")
    parser.add_argument("--save-every", type=int, default=50, metavar="STEPS")
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--replay", type=int, metavar="STEP", help="print that step's documents")
    flags = parser.parse_args(arguments)
    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    if flags.global_batch % ranks:
        parser.error(f"--global-batch must be a multiple of the {ranks} ranks")
    if flags.save_every < 1:
        parser.error("--save-every must be 1 or more")
    if flags.replay is not None and (flags.replay < 0 or ranks > 1):
        parser.error("--replay takes a step from 0 on, and runs in one process")

    if ranks > 1:
        dist.init_process_group("gloo")
    # The other ranks wait for it when they make their Loader.
    if rank == 0 and not (flags.folder / "data").exists():
        write_corpus(flags.folder / "data")
    tokenizer = AutoTokenizer.from_pretrained(flags.tokenizer)
    if tokenizer.eos_token_id is None:
        parser.error(f"{flags.tokenizer} has no token to end a document with")
    if flags.replay is None:
        train(flags, tokenizer, rank, ranks)
    else:
        replay(flags, tokenizer)
    if ranks > 1:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
