"""WHAT FOLDER: what the Loader's fixed order costs in bytes, on data that it writes there."""

import gzip
import json
import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from timing import check_once_each

import croupier
from croupier.torch import Loader

RANKS = (1, 2, 3, 5, 8, 11, 13, 15, 16)
BATCH = 4


def record(number: int, size: int) -> bytes:
    return b"%08d" % number + os.urandom(size // 2 - 4).hex().encode()


def write_chunks(folder: Path, files: int, chunks: int, records: int, size: int) -> int:
    """Each file has `chunks` chunks of `records` records. Returns the number of all records."""
    numbers, part = iter(range(files * chunks * records)), folder / "part"
    for name in range(files):
        with open(folder / f"{name:03}.recordio", "wb") as file:
            for _ in range(chunks):
                with croupier.Writer(part, "none") as writer:
                    for number in islice(numbers, records):
                        writer.write(record(number, size))
                file.write(part.read_bytes())
    part.unlink()
    return files * chunks * records


def write_gzip(folder: Path, files: int, records: int, size: int) -> int:
    for name in range(files):
        lines = (record(name * records + line, size) + b"\n" for line in range(records))
        (folder / f"{name:03}.txt.gz").write_bytes(gzip.compress(b"".join(lines), 1))
    return files * records


def counter(file: str, name: str) -> int:
    return int(Path("/proc/self", file).read_text().partition(f"{name}:")[2].split()[0])


def in_processes(function: Callable[..., Any], calls: list[tuple[Any, ...]]) -> list[Any]:
    with ProcessPoolExecutor(len(calls), multiprocessing.get_context("fork")) as pool:
        return [each.result() for each in [pool.submit(function, *call) for call in calls]]


def read_pass(rank: int, ranks: int, data: Path) -> tuple[int, list[int]]:
    """The bytes that this rank read from files after indexing, and the records that it decoded."""
    store = f"file://{data.parent}/store-{ranks}"
    dist.init_process_group("gloo", store, rank=rank, world_size=ranks)
    decoded: list[int] = []

    def decode(record: bytes) -> int:
        decoded.append(int(record[:8]))
        return 0

    with Loader(data, BATCH, shuffle=True, transform=decode, collate_fn=len) as loader:
        before = counter("io", "rchar")
        for _ in loader:
            pass
        read = counter("io", "rchar") - before
    dist.barrier()
    dist.destroy_process_group()
    return read, decoded


def read_ratios(data: Path, count: int) -> dict[int, float]:
    size, ratios = sum(file.stat().st_size for file in data.iterdir()), {}
    for ranks in RANKS:
        results = in_processes(read_pass, [(rank, ranks, data) for rank in range(ranks)])
        check_once_each([number for _, decoded in results for number in decoded], count)
        ratios[ranks] = sum(read for read, _ in results) / size
    return ratios


def largest_state(data: Path) -> int:
    """In bytes of JSON, over batch sizes, with half of the records dropped."""

    def drop_odd(record: bytes) -> int | None:
        return None if int(record[:8]) % 2 else 0

    loaders = (Loader(data, size, True, transform=drop_odd, lanes=64) for size in (1, 32, 8192))
    return max(len(json.dumps(each.state_dict())) for each in loaders for _ in islice(each, 500))


def growth(data: Path, budget_mib: int) -> float:
    """By how many MiB a rank grows when read-ahead outruns it."""
    options = {"read_ahead_bytes": budget_mib << 20}
    loader = Loader(data, BATCH, shuffle=True, transform=len, client_options=options)
    before = peak = counter("status", "RssAnon")
    for _ in loader:
        if loader.step % (len(loader) // 10) == 1:
            time.sleep(0.5)
        peak = max(peak, counter("status", "RssAnon"))
    return (peak - before) / 1024


def measure(what: str, data: Path) -> Any:
    if what == "gzip":
        return read_ratios(data, write_gzip(data, files=64, records=400, size=8000))
    if what == "chunks":
        count = write_chunks(data, files=50, chunks=20, records=64, size=1000)
        return read_ratios(data, count), largest_state(data)
    write_chunks(data, files=10, chunks=10, records=10, size=100_000)
    for file in list(data.iterdir()):
        for copy in range(19):
            file.with_stem(f"{file.stem}-{copy}").hardlink_to(file)
    return {budget: in_processes(growth, [(data, budget)])[0] for budget in (32, 256)}


if __name__ == "__main__":
    torch.set_num_threads(1)
    data = Path(sys.argv[2], "data")
    data.mkdir()
    print(json.dumps(measure(sys.argv[1], data)))
