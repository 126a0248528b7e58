"""Where and how often the user's functions run, and what travels between processes."""

import gc
import os
import random
import signal
import subprocess
import sys
import threading
from itertools import chain
from pathlib import Path

import numpy as np
import pytest
import torch
from harness import started, until
from ranks import kept, on_ranks
from torch.utils.data import Dataset, default_collate, get_worker_info

from croupier.torch import Loader, Mix, Source


def tokens_on_ranks(path, workers, transform):
    loader = Loader(path, 4, dtype="uint16", window=2, transform=transform, num_workers=workers)
    return [row for it in loader for row in it[: len(it) - loader.padding].tolist()]


def tensor_or_none(record):
    return torch.from_numpy(record) if kept(int(record[0])) else None


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("transform", [torch.from_numpy, tensor_or_none])
def test_tensors_of_uint16_pass_between_processes(tmp_path, workers, transform):
    np.arange(82, dtype="uint16").tofile(tmp_path / "a.bin")
    rows = chain(*on_ranks(2, tokens_on_ranks, tmp_path / "a.bin", workers, transform))
    wanted = [[n, n + 1] for n in range(0, 82, 2) if transform is torch.from_numpy or kept(n)]
    assert sorted(rows) == wanted


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("collate_fn", [None, lambda rows: torch.tensor(rows)])
def test_each_record_is_transformed_once(tmp_path, workers, collate_fn):
    def first_time(number):
        with (tmp_path / "log").open("a") as log:
            log.write(f"{number}\n")
        if number > 150:
            random.random()
        return None if number == 99 else number

    loader = Loader(
        range(205), 10, transform=first_time, num_workers=workers, collate_fn=collate_fn
    )
    assert torch.cat(list(loader)).tolist() == [n for n in range(205) if n != 99]
    assert sorted(map(int, (tmp_path / "log").read_text().split())) == list(range(205))


def test_a_transform_that_restores_the_generators_is_seeded():
    def draw(_):
        state = random.getstate()
        number = random.random()
        random.setstate(state)
        return number

    first, second = (torch.cat(list(Loader(range(200), it, transform=draw))) for it in (8, 5))
    assert torch.equal(first, second) and len(first.unique()) == 200


class WithTransform(Dataset):
    """Looks items up as a Hugging Face `Dataset` does after `with_transform`."""

    def __init__(self, transform):
        self.transform = transform

    def __len__(self):
        return 48

    def __getitem__(self, index):
        return self.transform([index])[0]

    def __getitems__(self, indices):
        return self.transform(indices)


def augment(indices):
    return [torch.tensor([index, random.random(), torch.rand(())]) for index in indices]


def augmented(size, workers):
    loader = Loader(WithTransform(augment), size, shuffle=True, num_workers=workers)
    return [row for batch in loader for row in batch.tolist()]


def test_a_data_set_that_augments_its_batches_gives_the_same_rows_on_any_ranks():
    alone = sorted(augmented(8, 0))
    assert len({row[1] for row in alone}) == 48
    assert sorted(chain(*on_ranks(2, augmented, 4, 1))) == alone == sorted(augmented(1, 0))


@pytest.mark.parametrize("draws", [False, True])
def test_a_data_set_that_pads_across_its_batch_still_can(draws):
    def pad(indices):
        return [torch.full([max(indices) + 1], draws and random.random()) for _ in indices]

    assert [it.shape[1] for it in Loader(WithTransform(pad), 8)] == list(range(8, 49, 8))


def picture(number):
    pixels = torch.full((100, 100, 3), float(number)).permute(2, 0, 1)
    return {"pixels": pixels, "mask": np.full(5000, number), "id": number} if kept(number) else None


def collate_in_worker(rows):
    assert get_worker_info() is not None
    return default_collate(rows)


def pictures(is_mix):
    data = Mix({"a": Source(range(100))}) if is_mix else range(100)
    options = {"num_workers": 2, "transform": picture, "collate_fn": collate_in_worker}
    with Loader(data, 5, shuffle=True, **options) as loader:
        batches = [(batch, loader.ids) for _, batch in loader.steps(9)]
    for batch, ids in batches:
        assert batch["id"].tolist() == [id[1] if is_mix else id for id in ids]
        assert (batch["pixels"] == batch["id"].view(-1, 1, 1, 1)).all()
        assert (batch["mask"] == batch["id"].view(-1, 1)).all()
    until(lambda: "croupier-driver" not in [thread.name for thread in threading.enumerate()])


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("is_mix", [False, True])
def test_workers_collate_after_drops_and_in_a_mix(ranks, is_mix):
    on_ranks(ranks, pictures, is_mix)


def interleave(workers):
    """Each break leaves both Loaders' drivers ahead of their callers."""
    options = {"transform": lambda n: n if kept(n) else None, "shuffle": True}
    options["num_workers"] = workers[torch.distributed.get_rank()]
    train, test = Loader(range(200), 3, **options), Loader(range(50), 2, **options)
    seen = []
    for stop in (1, 2, 5, 100):
        for batch in train:
            seen.append(batch.tolist())
            if train.step % 16 == 2:
                seen += [batch.tolist() for batch, _ in zip(test, range(3), strict=False)]
            if train.step == stop:
                break
    return seen


def test_loaders_that_look_ahead_can_be_nested_and_left():
    plain = on_ranks(2, interleave, [0, 0])
    assert on_ranks(2, interleave, [2, 1]) == plain == on_ranks(2, interleave, [1, 0])


def halve_in_place(rows):
    return [row["x"].div_(2).item() for row in rows]


def halves(workers):
    rows = [{"x": torch.full((1,), 8.0)} for _ in range(3)]
    return list(Loader(rows, 4, collate_fn=halve_in_place, num_workers=workers))


@pytest.mark.parametrize("workers", [0, 1])
def test_filler_shares_no_memory_with_the_row_that_it_repeats(workers):
    assert {x for batches in on_ranks(2, halves, workers) for x in batches[0]} == {4}


def fork_beside_garbage():
    gc.disable()
    cycle = [Loader(range(8), 2, num_workers=1)]
    cycle.append(cycle)
    assert len(list(cycle[0])) == 2
    del cycle
    return len(list(Loader(range(8), 2, num_workers=1, worker_init_fn=lambda _: gc.collect())))


def test_a_worker_can_collect_an_earlier_loader_that_it_has_inherited():
    assert on_ranks(2, fork_beside_garbage) == [2, 2]


READER = """
import multiprocessing, sys, torch
from croupier.torch import Loader

def picture(number):
    return torch.zeros(1 << 17) if number % 10 else None

loader = Loader(range(10**6), 8, transform=picture, num_workers=2)
batches = iter(loader)
held = [next(batches) for _ in range(5)]
print(*(each.pid for each in multiprocessing.active_children()), flush=True)
sys.stdin.read()
"""


def has_ended(pid):
    status = Path(f"/proc/{pid}/stat")
    return not status.exists() or status.read_text().rpartition(") ")[2].startswith("Z")


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc and /dev/shm")
@pytest.mark.parametrize("victim", ["worker", "rank"])
def test_a_killed_process_leaves_no_shared_memory(victim):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with started([sys.executable, "-c", READER], **pipes) as rank:
        workers = list(map(int, rank.stdout.readline().split()))
        assert len(workers) == 2
        maps = [Path(f"/proc/{pid}/maps").read_text().splitlines() for pid in (rank.pid, *workers)]
        assert any("memfd:croupier" in line for line in maps[0])
        assert not [line for lines in maps for line in lines if "/dev/shm/torch" in line]
        os.kill(workers[0] if victim == "worker" else rank.pid, signal.SIGKILL)
        rank.stdin.close()
        until(lambda: all(map(has_ended, workers)))
    shared = [line for lines in maps for line in lines if "/dev/shm" in line]
    assert not [line for line in shared if os.path.exists(line.split()[5])]
    names = tuple(f"torch_{pid}_" for pid in (rank.pid, *workers))
    assert not [name for name in os.listdir("/dev/shm") if name.startswith(names)]
