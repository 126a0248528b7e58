"""RANK RANKS PORT: times the Loader and a DataLoader in turns, over the same tensors."""

import json
import sys
import time
from collections.abc import Iterable, Iterator
from itertools import count

import torch
import torch.distributed as dist
from timing import check_once_each
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

from croupier.torch import Loader

ROWS, FEATURES, BATCH = 64_000, 784, 64

rank, ranks, port = map(int, sys.argv[1:])
torch.set_num_threads(1)
torch.manual_seed(0)
dist.init_process_group("gloo", f"tcp://127.0.0.1:{port}", rank=rank, world_size=ranks)
rows = TensorDataset(torch.rand(ROWS, FEATURES), torch.arange(ROWS))
layers = torch.nn.Linear(FEATURES, 256), torch.nn.ReLU(), torch.nn.Linear(256, 10)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

sampler: DistributedSampler[int] = DistributedSampler(rows)
epochs = count()
data_loader = DataLoader(rows, BATCH, sampler=sampler)
loader = Loader(rows, BATCH, shuffle=True)


def plain_epoch() -> Iterator[list[torch.Tensor]]:
    sampler.set_epoch(next(epochs))
    return iter(data_loader)


def rate(batches: Iterable[list[torch.Tensor]], train: bool) -> float:
    """Rows a second, over all ranks."""
    seen = []
    dist.barrier()
    began = time.perf_counter()
    for features, numbers in batches:
        seen.append(numbers)
        if train:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(features), numbers % 10).backward()
            optimizer.step()
    dist.barrier()
    seconds = time.perf_counter() - began
    everyones = [torch.empty(ROWS // ranks, dtype=torch.int64) for _ in range(ranks)]
    dist.all_gather(everyones, torch.cat(seen))
    check_once_each(torch.cat(everyones).tolist(), ROWS)
    return ROWS / seconds


def compare(train: bool, rounds: int) -> dict[str, list[float]]:
    pairs = [(rate(loader, train), rate(plain_epoch(), train)) for _ in range(1 + rounds)]
    ours, theirs = zip(*pairs[1:], strict=True)
    return {"Loader": list(ours), "DataLoader": list(theirs)}


print(json.dumps({"nothing": compare(False, 9), "a small model": compare(True, 3)}))
loader.close()
dist.destroy_process_group()
