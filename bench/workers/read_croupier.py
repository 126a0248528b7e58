"""TFRECORDS COUNT SIZE BATCH ADDR RECORDIO: times Croupier and the limits, in turns."""

import json
import subprocess
import sys
from collections.abc import Callable
from itertools import chain, product
from pathlib import Path

from timing import check_records, count_in_batches, count_records, rate

import croupier

ROUNDS = 9

folders, addr = {"TFRecord": Path(sys.argv[1]), "RecordIO": Path(sys.argv[6])}, sys.argv[5]
count, size, batch = map(int, sys.argv[2:5])
files = sorted(folders["TFRecord"].iterdir())


def slice_records(memory: bytes, size: int) -> int:
    count = 0
    for start in range(0, len(memory), size):
        _ = memory[start : start + size]
        count += 1
    return count


def slice_batches(memory: bytes, size: int) -> int:
    starts = range(0, len(memory), size)
    runs = (starts[first : first + batch] for first in range(0, len(starts), batch))
    return count_in_batches([memory[start : start + size] for start in run] for run in runs)


def cat() -> int:
    subprocess.run(["cat", *files], stdout=subprocess.DEVNULL, check=True)
    return count


def reader(name: str, shuffle: bool, batched: bool) -> Callable[[], int]:
    """Checks a first pass. A timed one starts with nothing read ahead, and ends on the master."""
    client = croupier.Client(addr, job=f"{name}-{size}-{shuffle}-{batched}")
    client.set_dataset(folders[name], shuffle=shuffle)
    passes = client.passes(ROUNDS + 1)
    if batched:
        check_records(chain.from_iterable(client.batches(next(passes), batch)), count, size)
        return lambda: count_in_batches(client.batches(next(passes), batch))
    check_records(client.records(next(passes)), count, size)
    return lambda: count_records(client.records(next(passes)))


memory = b"".join(file.read_bytes() for file in files)[: count * size]
readers = {
    f"Croupier, {name}, {order}{way}": reader(name, bool(order), way == "batches")
    for name, order, way in product(folders, ("", "shuffled, "), ("one by one", "batches"))
} | {
    "Python slices, one by one": lambda: slice_records(memory, size),
    "Python slices, batches": lambda: slice_batches(memory, size),
    "cat": cat,
}
rounds = [{name: rate(read, count) for name, read in readers.items()} for _ in range(ROUNDS)]
print(json.dumps({name: [each[name] for each in rounds] for name in readers}))
