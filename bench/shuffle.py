#!/usr/bin/env python3
"""How well does the Loader shuffle input that is sorted by label, and does the model notice?

    bench/shuffle.py

It needs the croupier package, PyTorch and scikit-learn. It writes the digits sorted by label, and
compares the Loader's defaults with a fully shuffled DataLoader. The label mix is the mean number of
different labels in a whole batch. Ranks are processes over gloo, and one model then trains on
their batches joined, as DDP's averaging would.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from statistics import mean, stdev
from typing import Any, cast

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader

import croupier
from croupier.torch import Loader

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "examples"))
from digits import decode, make_model, make_optimizer, write_records

BATCH_SIZE = 32


def read_epochs(rank: int, ranks: int, data: Path, folder: str, seeds: int, epochs: int) -> None:
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=ranks)
    runs = []
    for seed in range(seeds):
        with Loader(data, BATCH_SIZE // ranks, shuffle=True, seed=seed) as loader:
            runs.append(
                [[b[: len(b) - loader.padding] for b in loader] for _ in loader.passes(epochs)]
            )
    torch.save(runs, f"{folder}/{rank}")
    dist.barrier()
    dist.destroy_process_group()


def loader_runs(data: Path, ranks: int, seeds: int, epochs: int) -> list[Any]:
    """By seed, epoch and step: the records of all ranks."""
    with tempfile.TemporaryDirectory() as folder:
        arguments = (ranks, data, folder, seeds, epochs)
        torch.multiprocessing.start_processes(read_epochs, arguments, ranks, start_method="spawn")
        parts = [torch.load(f"{folder}/{rank}", weights_only=False) for rank in range(ranks)]
    return [
        [
            [[record for batch in step for record in batch] for step in zip(*epoch, strict=True)]
            for epoch in zip(*run, strict=True)
        ]
        for run in zip(*parts, strict=True)
    ]


def report(name: str, runs: list[Any], rows: dict[bytes, Any], test: list[Any]) -> None:
    middle, end, accuracies = [], [], []
    for seed, run in enumerate(runs):
        torch.manual_seed(seed)
        model = make_model()
        optimizer = make_optimizer(model)
        for epoch in run:
            mixes = [len({record[0] for record in b}) for b in epoch if len(b) == BATCH_SIZE]
            middle += mixes[len(mixes) // 2 - 2 :][:4]
            end += mixes[-4:]
            for batch in epoch:
                images, labels = torch.utils.data.default_collate([rows[r] for r in batch])
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(model(images), labels).backward()
                optimizer.step()
        accuracies.append(100 * (model(test[0]).argmax(1) == test[1]).float().mean().item())
    accuracy = f"{mean(accuracies):.1f} ± {stdev(accuracies):.1f}"
    print(f"| {name} | {mean(middle):.1f} | {mean(end):.1f} | {accuracy} |", flush=True)


def main(seeds: int, epochs: int) -> None:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_records(folder)
        records = [record for (record,) in Loader(folder / "train")]
        rows = {record: decode(record) for record in records}
        test = next(iter(Loader(folder / "test", 1000, transform=decode)))
        with croupier.Writer(folder / "one.recordio") as writer:
            for record in records:
                writer.write(record)

        print(
            "| Order | Labels, mid-epoch | Labels, last 4 steps | Accuracy, % |\n|---|---|---|---|"
        )
        for title, shuffle in (("`DataLoader`, full shuffle", True), ("No shuffle", False)):
            torch.manual_seed(0)
            plain: DataLoader[bytes] = DataLoader(cast(Any, records), BATCH_SIZE, shuffle)
            report(title, [[list(plain) for _ in range(epochs)] for _ in range(seeds)], rows, test)
        for title, data, ranks in (
            ("`Loader`, one file", "one.recordio", 1),
            ("`Loader`, a file for each label", "train", 1),
            ("`Loader`, a file for each label, 4 ranks", "train", 4),
        ):
            report(title, loader_runs(folder / data, ranks, seeds, epochs), rows, test)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--epochs", type=int, default=15)
    main(**vars(parser.parse_args()))
