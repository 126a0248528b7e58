"""The loops that every reader is timed in, and the checks on what it delivers."""

import time
from collections.abc import Callable, Iterable, Sized


def count_records(records: Iterable[object]) -> int:
    count = 0
    for _ in records:
        count += 1
    return count


def count_in_batches(batches: Iterable[Sized]) -> int:
    count = 0
    for batch in batches:
        count += len(batch)
    return count


def rate(read: Callable[[], int], count: int) -> float:
    """Records a second, over one pass."""
    began = time.perf_counter()
    arrived = read()
    seconds = time.perf_counter() - began
    if arrived != count:
        raise SystemExit(f"{arrived} of {count} records arrived")
    return count / seconds


def check_once_each(numbers: Iterable[int], count: int) -> None:
    if sorted(numbers) != list(range(count)):
        raise SystemExit(f"what arrived is not each of {count} records once")


def check_records(records: Iterable[bytes], count: int, size: int) -> None:
    numbers = (int.from_bytes(r[:8], "little") for r in records if len(r) == size)
    check_once_each(numbers, count)
