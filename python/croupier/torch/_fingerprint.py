"""Tells two map-style data sets of one length apart, such as two random splits of one corpus.

It runs no `__getitem__`, whose results may rightly change between runs. It samples what the data
set holds instead: the indices of its subsets, or else its lists, arrays and tables with an entry
for each item.
"""

import os
import zlib
from collections.abc import Iterator, Mapping, Sized
from contextlib import suppress
from itertools import islice
from typing import Any, TypeAlias

from torch.utils.data import Dataset

# For each part of a data set, the checksums that it has had: at first, and lately.
Fingerprint: TypeAlias = dict[str, list[int]]

_SELECTION = "indices"
_SAMPLED_ITEMS = 16
_SAMPLED_VALUES = 4
_MOST_PARTS = 8
# Bounds on the search through attributes, which may lead to a whole model or tokenizer.
_MOST_DEPTH = 6
_MOST_CHILDREN = 64
_MOST_OBJECTS = 2000


def fingerprint_of(dataset: Any) -> Fingerprint:
    """Empty if the data set holds nothing to tell it by."""
    selections, contents = [], {}
    for path, column, items in islice(_walk(dataset, "", len(dataset), set()), _MOST_OBJECTS):
        is_selection = path.endswith(_SELECTION)
        if column is None or not (is_selection or len(column) == items):
            continue
        places = sorted({at * len(column) // _SAMPLED_ITEMS for at in range(_SAMPLED_ITEMS)})
        # A sparse tensor, say, cannot be sampled.
        with suppress(Exception):
            values = [_plain(column[place]) for place in places]
            if is_selection:
                selections += [] if values == places else [values]
            elif (not path or values != places) and any(each != values[0] for each in values):
                contents[path] = values
    parts = {_SELECTION: selections} if selections else contents
    sums = {path: zlib.crc32(ascii(parts[path]).encode()) for path in sorted(parts)[:_MOST_PARTS]}
    # Data sets of different lengths have no part in common. The position tells those apart.
    return {f"{len(dataset)}:{path}": [checksum] for path, checksum in sums.items()}


def updated(earlier: Fingerprint, now: Fingerprint) -> Fingerprint:
    """A program that changes its data in place may resume before or after it repeats that."""
    both = {path: earlier.get(path, [])[:1] + sums for path, sums in now.items()}
    return {path: list(dict.fromkeys(sums)) for path, sums in both.items()}


def differ(first: Fingerprint, second: Fingerprint) -> bool:
    """One part that agrees is enough, since others may be caches, weights or features."""
    common = first.keys() & second.keys()
    return bool(common) and all(set(first[path]).isdisjoint(second[path]) for path in common)


def _walk(value: Any, path: str, items: int, seen: set[int]) -> Iterator[tuple[str, Any, int]]:
    """Each object's path, the object if it is a column, and the length of its data set."""
    if id(value) in seen or path.count("/") > _MOST_DEPTH:
        return
    if hasattr(type(value), "column_names") and hasattr(type(value), "column"):
        # An Arrow table, as inside a Hugging Face data set.
        yield from ((f"{path}/{name}", value.column(name), items) for name in value.column_names)
    elif hasattr(type(value), "iloc"):
        columns = value.items() if value.ndim == 2 else [("", value)]
        yield from ((f"{path}/{name}", column.array, items) for name, column in columns)
    elif hasattr(type(value), "ndim") or isinstance(value, range):
        yield path, value if getattr(value, "ndim", 1) else None, items
    else:
        seen.add(id(value))
        is_list = isinstance(value, list | tuple)
        yield path, value if is_list else None, items
        if isinstance(value, Dataset) and isinstance(value, Sized):
            with suppress(NotImplementedError, TypeError):
                items = len(value)
        if not (is_list and len(value) == items and not isinstance(next(iter(value), 0), Dataset)):
            for name, child in _children(value):
                yield from _walk(child, f"{path}/{name}", items, seen)


def _children(value: Any) -> list[tuple[Any, Any]]:
    held = value if isinstance(value, list | tuple | dict) else getattr(value, "__dict__", {})
    if len(held) > _MOST_CHILDREN or callable(value):
        return []
    pairs = held.items() if isinstance(held, Mapping) else enumerate(held)
    return [(name, child) for name, child in pairs if isinstance(name, int | str)]


def _plain(value: Any, depth: int = 0) -> Any:
    """A little of a value, in a form that survives another mount point and rounding errors."""
    if hasattr(value, "as_py"):
        value = value.as_py()
    if hasattr(value, "tolist"):
        flat = value.reshape(-1)
        value = flat[:: max(len(flat) // _SAMPLED_VALUES, 1)].tolist()
        value = value[0] if len(flat) == 1 else value
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        sampled = value[:: max(len(value) // _SAMPLED_VALUES, 1)] if depth < _MOST_DEPTH else []
        return [_plain(each, depth + 1) for each in sampled]
    if isinstance(value, str | bytes | os.PathLike):
        return os.path.basename(value)[-256:]
    if isinstance(value, float):
        return f"{value:.2g}"
    return int(value) if isinstance(value, int) else None
