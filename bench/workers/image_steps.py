"""RANK RANKS PORT: times steps of 64 float images from 2 workers, and the training thread's CPU."""

import json
import sys
import time
from collections.abc import Callable, Iterable
from itertools import islice
from statistics import median
from typing import Any

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from croupier.torch import Loader, Mix, Source

BATCH, WARM_UP, STEPS, ROUNDS = 64, 6, 30, 3


class Images(Dataset[Any]):
    def __len__(self) -> int:
        return 100_000

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return torch.full((3, 224, 224), float(index)), index


def drop_one_in_100(row: Any) -> Any:
    return row if row[1] % 100 else None


def milliseconds(loader: Iterable[Any]) -> tuple[float, float]:
    batches = iter(loader)
    for _ in islice(batches, WARM_UP):
        pass
    dist.barrier()
    began, cpu = time.perf_counter(), time.thread_time()
    for _ in islice(batches, STEPS):
        pass
    used = time.perf_counter() - began, time.thread_time() - cpu
    dist.barrier()
    return 1000 * used[0] / STEPS, 1000 * used[1] / STEPS


rank, ranks, port = map(int, sys.argv[1:])
torch.set_num_threads(1)
dist.init_process_group("gloo", f"tcp://127.0.0.1:{port}", rank=rank, world_size=ranks)
images = Images()
mix = Mix({"a": Source(images, 3), "b": Source(images, 1)})
LOADERS: dict[str, Callable[[], Iterable[Any]]] = {
    "`DataLoader`": lambda: DataLoader(images, BATCH, None, DistributedSampler(images), None, 2),
    "`Loader`": lambda: Loader(images, BATCH, True, num_workers=2),
    "1% dropped": lambda: Loader(images, BATCH, True, num_workers=2, transform=drop_one_in_100),
    "A mix": lambda: Loader(mix, BATCH, True, num_workers=2),
}
rounds = [{name: milliseconds(make()) for name, make in LOADERS.items()} for _ in range(ROUNDS)]
print(
    json.dumps({name: [median(it[name][at] for it in rounds) for at in (0, 1)] for name in LOADERS})
)
dist.destroy_process_group()
