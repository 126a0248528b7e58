"""Runs a function as the ranks of a gloo group, each a process, and checks what they read."""

import multiprocessing
import os
import pickle
import signal
import tempfile
from multiprocessing.connection import wait
from pathlib import Path
from typing import NamedTuple

import torch.distributed as dist
from harness import PATIENCE_SECONDS

# Forking from a server that has imported PyTorch saves seconds for each rank.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["croupier.torch", "pytest"])


def _be_rank(rank, size, folder, killed, function, arguments):
    multiprocessing.set_start_method("fork", force=True)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=size)
    result = function(*arguments)
    (folder / str(rank)).write_bytes(pickle.dumps(result))
    dist.barrier()
    if killed:
        os.kill(os.getpid(), signal.SIGKILL)
    dist.destroy_process_group()


def on_ranks(size, function, *arguments, killed=False):
    """Each rank's result. If `killed`, they end by SIGKILL, with whatever they hold."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        processes = [
            PROCESSES.Process(
                target=_be_rank, args=(rank, size, folder, killed, function, arguments)
            )
            for rank in range(size)
        ]
        for process in processes:
            process.start()
        try:
            for process in processes:
                assert wait([process.sentinel], PATIENCE_SECONDS), "a rank hangs"
                process.join()
                assert process.exitcode == 0 or killed
        finally:
            for process in processes:
                process.kill()
        return [pickle.loads((folder / str(rank)).read_bytes()) for rank in range(size)]


class Seen(NamedTuple):
    ids: list[int]
    filler: list[int]
    step: int
    is_last: bool


def seen(loader, batch):
    rows = [int(row) for row in batch]
    real = len(rows) - loader.padding
    return Seen(rows[:real], rows[real:], loader.step, loader.is_last)


def read(loader):
    return [seen(loader, batch) for batch in loader]


def ids(*ranks):
    """Of the real rows in each rank's steps, sorted."""
    return sorted(number for steps in ranks for step in steps for number in step.ids)


def check_pass(ranks, expected):
    """The ranks stepped together, and read `expected` once, with real rows as filler."""
    assert ids(*ranks) == sorted(expected)
    for together in zip(*ranks, strict=True):
        assert len({(len(s.ids + s.filler), s.step, s.is_last) for s in together}) == 1
        assert {number for step in together for number in step.filler} <= set(expected)
    assert [step.is_last for step in ranks[0]] == [False] * (len(ranks[0]) - 1) + [True]


def kept(number):
    return number * 7919 % 10 >= 3


def drop_30_percent(record):
    return int(record) if kept(int(record)) else None
