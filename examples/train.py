"""Trains on the digits, alone or with DDP, and resumes from its checkpoint on any number of ranks.

    python examples/digits.py digits
    python examples/train.py digits
    torchrun --nproc-per-node 2 --max-restarts 3 examples/train.py digits --epochs 30

With CROUPIER_ADDR set, training and evaluation are two jobs on that master, and `croupier status`
shows both.
"""

import argparse
import os
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from digits import decode, make_model, make_optimizer

from croupier.torch import Loader

STEPS_BETWEEN_CHECKPOINTS = 10


def join_ranks() -> None:
    store, rank, size = next(dist.rendezvous("env://"))
    # On one machine, torchrun keeps its store across restarts, with the dead ranks' addresses in
    # it. Several machines count restarts apart, so there set TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1.
    if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True":
        store = dist.PrefixStore(os.environ["TORCHELASTIC_RESTART_COUNT"], store)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=size)


def save(path: Path, parts: dict[str, Any]) -> None:
    """Replaces the checkpoint in one step, so that a crash cannot leave half of one."""
    torch.save({name: part.state_dict() for name, part in parts.items()}, f"{path}.partial")
    os.replace(f"{path}.partial", path)


@torch.no_grad()
def evaluate(model: torch.nn.Module, loader: Loader) -> tuple[int, int]:
    """Counts every image once, however many ranks there are."""
    counts = torch.zeros(2, dtype=torch.int64)
    for images, labels in loader:
        real = len(labels) - loader.padding
        counts[0] += (model(images).argmax(1) == labels)[:real].sum()
        counts[1] += real
    if dist.is_initialized():
        dist.all_reduce(counts)
    return int(counts[0]), int(counts[1])


def main(folder: Path, epochs: int, workers: int) -> None:
    if "RANK" in os.environ:
        join_ranks()
    first_rank = not dist.is_initialized() or dist.get_rank() == 0

    train = Loader(folder / "train", 32, shuffle=True, transform=decode, num_workers=workers)
    test = Loader(folder / "test", 64, transform=decode)
    torch.manual_seed(0)
    model = make_model()
    optimizer = make_optimizer(model)

    checkpoint = folder / "checkpoint.pt"
    parts: dict[str, Any] = {"model": model, "optimizer": optimizer, "loader": train}
    if checkpoint.exists():
        for name, state in torch.load(checkpoint).items():
            parts[name].load_state_dict(state)

    synced = torch.nn.parallel.DistributedDataParallel(model) if dist.is_initialized() else model
    for epoch in train.passes(epochs):
        for images, labels in train:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(synced(images), labels).backward()
            optimizer.step()
            if first_rank and (train.step % STEPS_BETWEEN_CHECKPOINTS == 0 or train.is_last):
                save(checkpoint, parts)
        right, total = evaluate(model, test)
        if first_rank:
            print(f"epoch {epoch}: {right} of {total} test images right", flush=True)

    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Trains on the files that digits.py wrote.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--workers", type=int, default=0)
    main(**vars(parser.parse_args()))
