"""Tells two map-style data sets of one length apart, such as two random splits of one corpus.

No `__getitem__` is run, since its results may rightly vary. A fingerprint samples what the data
set holds instead: the indices of its subsets, and its *columns*, which are the lists, arrays and
tables that have an entry for each item.
"""

import os
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sized
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

from torch.utils.data import Dataset

# By "OWNER|PATH", the checksums that a column has had: at first, and lately. One owner's columns
# are judged together.
Fingerprint: TypeAlias = dict[str, list[int]]

# The paths at which `Subset` and Hugging Face's data sets keep their selected indices.
_SELECTIONS = ("/indices", "/_indices/indices")
_SAMPLED_ITEMS = 16
_SAMPLED_VALUES = 1024
_MOST_COLUMNS = 16
# Bounds on the search through attributes, which may lead to a whole model or tokenizer.
_MOST_DEPTH = 6
_MOST_CHILDREN = 64
_MOST_OBJECTS = 2000


class _Found(NamedTuple):
    path: str
    # None unless the object is a sequence.
    column: Any
    # The path and the length of the data set that holds the object.
    owner: tuple[str, int]


def fingerprint_of(dataset: Any) -> Fingerprint:
    """Checksums of the data set's columns. Empty if no column could tell it from another."""
    found = islice(_walk(dataset, "", ("", len(dataset)), set()), _MOST_OBJECTS)
    sums = {}
    for path, column, (owner, items) in found:
        is_selection = path.endswith(_SELECTIONS)
        if column is None or not (is_selection or len(column) == items):
            continue
        # A sparse tensor, say, cannot be sampled.
        with suppress(Exception):
            values = _sample(column)
            # A cache has gaps, and a constant column tells nothing.
            if is_selection or (all(values) and any(each != values[0] for each in values)):
                # Sorted labels or row numbers are often the same in two splits.
                is_sorted = all(isinstance(each[0], int) and not each[1:] for each in values)
                is_weak = not is_selection and is_sorted and values == sorted(values)
                sums[is_weak, path if is_selection else owner, path] = zlib.crc32(
                    ascii(values).encode()
                )
    strong = {owner for is_weak, owner, _ in sums if not is_weak}
    kept = [key for key in sorted(sums) if not key[0] or key[1] not in strong][:_MOST_COLUMNS]
    # Data sets of different lengths have no key in common. The position tells those apart.
    return {f"{len(dataset)}{key[1]}|{key[2]}": [sums[key]] for key in kept}


def updated(earlier: Fingerprint, now: Fingerprint) -> Fingerprint:
    """Keeps each column's first checksum and its latest, so that either one matches.

    A program that changes its data in place may load its state before or after that change.
    """
    both = {key: earlier.get(key, [])[:1] + sums for key, sums in now.items()}
    return {key: list(dict.fromkeys(sums)) for key, sums in both.items()}


def differ(first: Fingerprint, second: Fingerprint) -> bool:
    """Whether some owner has no column that agrees.

    One agreeing column is enough, since the others may be weights or features that rightly change.
    """
    agrees: dict[str, bool] = defaultdict(bool)
    for key in first.keys() & second.keys():
        agrees[key.partition("|")[0]] |= not set(first[key]).isdisjoint(second[key])
    return not all(agrees.values())


def _walk(value: Any, path: str, owner: tuple[str, int], seen: set[int]) -> Iterator[_Found]:
    if id(value) in seen or path.count("/") > _MOST_DEPTH:
        return
    if hasattr(type(value), "column_names") and hasattr(type(value), "column"):
        # An Arrow table, as inside a Hugging Face data set.
        owner = (path, len(value))
        yield from (_Found(f"{path}/{it}", value.column(it), owner) for it in value.column_names)
    elif hasattr(type(value), "iloc"):
        columns = value.items() if value.ndim == 2 else [("", value)]
        yield from (_Found(f"{path}/{name}", column.array, owner) for name, column in columns)
    elif hasattr(type(value), "ndim") or isinstance(value, range):
        yield _Found(path, value if getattr(value, "ndim", 1) else None, owner)
    else:
        seen.add(id(value))
        is_container = isinstance(value, list | tuple | dict)
        yield _Found(path, value if is_container else None, owner)
        if isinstance(value, Dataset) and isinstance(value, Sized):
            with suppress(NotImplementedError, TypeError):
                owner = (path, len(value))
        children = _children(value)
        is_column = is_container and len(value) == owner[1]
        if not is_column or any(isinstance(child, Dataset) for _, child in children):
            for name, child in children:
                yield from _walk(child, f"{path}/{name}", owner, seen)


def _children(value: Any) -> list[tuple[Any, Any]]:
    held = value if isinstance(value, list | tuple | dict) else getattr(value, "__dict__", {})
    if len(held) > _MOST_CHILDREN or callable(value):
        return []
    pairs = held.items() if isinstance(held, Mapping) else enumerate(held)
    return [(name, child) for name, child in pairs if isinstance(name, int | str)]


def _sample(column: Any) -> list[list[Any]]:
    """Some of the column's entries, in a form that ignores mount points and rounding errors."""
    column = list(column.items()) if isinstance(column, dict) else column
    places = sorted({at * len(column) // _SAMPLED_ITEMS for at in range(_SAMPLED_ITEMS)})
    entries = [list(islice(_scalars(column[place]), _SAMPLED_VALUES)) for place in places]
    texts = [next((each for each in entry if isinstance(each, str)), "") for entry in entries]
    # Not `commonpath`: these are any texts, and only some are paths.
    folder = os.path.commonprefix(texts).rpartition(os.sep)[0]  # noqa: RUF071

    def summary(entry: list[Any]) -> list[Any]:
        floats = [abs(each) for each in entry if isinstance(each, float)]
        exact = [each for each in entry if not isinstance(each, float)]
        exact = [each.removeprefix(folder) if isinstance(each, str) else each for each in exact]
        return exact + ([f"{sum(floats):.3g}"] if floats else [])

    return list(map(summary, entries))


def _scalars(value: Any, depth: int = 0) -> Iterator[int | float | str]:
    if hasattr(value, "as_py"):
        value = value.as_py()
    if hasattr(value, "tolist"):
        flat = value.reshape(-1)
        value = flat[:: len(flat) // _SAMPLED_VALUES + 1].tolist()
    if isinstance(value, str | os.PathLike):
        yield os.fsdecode(value)[:_SAMPLED_VALUES]
    elif isinstance(value, bytes):
        yield zlib.crc32(value)
    elif isinstance(value, int | float):
        yield value + 0
    elif depth < _MOST_DEPTH:
        if not isinstance(value, list | tuple | Mapping):
            # Private attributes hold handles and caches, which differ from run to run.
            value = [each for name, each in _children(value) if not str(name).startswith("_")]
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _scalars(each, depth + 1)
