"""FOLDER: does a model notice how the Loader shuffles tars that each hold one of 100 classes?

The samples are points around their class's centre, padded to the size of a small picture. A step
is split among 4 ranks of 32. As under DDP, each has its own batch statistics, and rank 0's are
kept.
"""

import io
import json
import sys
import tarfile
from collections.abc import Iterable
from statistics import mean, stdev

import torch
from torch import nn

from croupier.torch import Loader

CLASSES, EACH, FEATURES, PADDING = 100, 500, 64, 30_000
RANKS, BATCH, PASSES, SEEDS = 4, 32, 3, 4
FOLDER = sys.argv[1]

torch.set_num_threads(1)
torch.manual_seed(0)
CENTRES = torch.randn(CLASSES, FEATURES)
LABELS = torch.arange(CLASSES * EACH) // EACH
POINTS, HELD_OUT = (CENTRES[LABELS] + 2 * torch.randn(len(LABELS), FEATURES) for _ in range(2))


def write() -> None:
    for label in range(CLASSES):
        with tarfile.open(f"{FOLDER}/{label:03}.tar", "w") as archive:
            for number in range(EACH):
                member = tarfile.TarInfo(f"{label}-{number}.jpg")
                member.size = PADDING
                archive.addfile(member, io.BytesIO(bytes(PADDING)))


def of_loader(seed: int, **options: int) -> Iterable[list[int]]:
    """One process gets the ranks' batches, one after another."""
    with Loader(FOLDER, RANKS * BATCH, True, seed=seed, drop_last=True, **options) as loader:  # type: ignore[arg-type]
        for _ in loader.passes(PASSES):
            yield from (list(loader.ids) for _ in loader)


def uniform(seed: int) -> Iterable[list[int]]:
    for _ in range(PASSES):
        yield from (it.tolist() for it in torch.randperm(len(LABELS)).split(RANKS * BATCH)[:-1])


def train(steps: Iterable[list[int]], seed: int) -> tuple[float, float]:
    """The classes in a step, and the accuracy."""
    torch.manual_seed(seed)
    norm = nn.BatchNorm1d(256)
    model = nn.Sequential(nn.Linear(FEATURES, 256), norm, nn.ReLU(), nn.Linear(256, CLASSES))
    optimizer, classes = torch.optim.SGD(model.parameters(), lr=0.03, momentum=0.9), []
    for ids in steps:
        classes.append(len(LABELS[ids].unique()))
        optimizer.zero_grad()
        for rank, batch in enumerate(torch.tensor(ids).split(BATCH)):
            norm.momentum = 0 if rank else 0.1
            (nn.functional.cross_entropy(model(POINTS[batch]), LABELS[batch]) / RANKS).backward()
        optimizer.step()
    with torch.no_grad():
        return mean(classes), 100 * (
            model.eval()(HELD_OUT).argmax(1) == LABELS
        ).float().mean().item()


ORDERS = {
    "A uniform shuffle": uniform,
    "`Loader`": of_loader,
    **{
        f"`lanes={n}`": lambda seed, n=n: of_loader(seed, lanes=n)
        for n in map(int, sys.argv[2:] or (16, 64))
    },
}
write()
figures = {}
for name, order in ORDERS.items():
    classes, accuracies = zip(*(train(order(seed), seed) for seed in range(SEEDS)), strict=True)
    figures[name] = (mean(classes), mean(accuracies), stdev(accuracies))
print(json.dumps(figures))
