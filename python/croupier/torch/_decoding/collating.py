"""The default batch of rows that come from files, by the same rules as their columns in Rust."""

import copy
from collections.abc import Mapping, MutableMapping, Sequence
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import torch
from torch.utils.data import default_collate

_NUMBERS = {bool, int, float}
# Values of these types stay in a list, and become no tensor.
_VALUES = (type(None), str, bytes, date, time, timedelta, Decimal, UUID)


def collate_rows(rows: Sequence[Any]) -> Any:
    """Like `default_collate`, but takes nulls and absent keys, and does not transpose lists."""
    kinds = set(map(type, rows))
    if any(issubclass(kind, _VALUES) for kind in kinds):
        return list(rows)
    if kinds <= _NUMBERS:
        return _tensor_or_list(rows, kinds)
    if all(issubclass(kind, Mapping) for kind in kinds):
        keys = dict.fromkeys(key for row in rows for key in row)
        columns = {key: collate_rows([row.get(key) for row in rows]) for key in keys}
        if kinds == {dict} or not isinstance(rows[0], MutableMapping):
            return columns
        batch = copy.copy(rows[0])
        batch.update(columns)
        return batch
    if kinds == {list}:
        items = _kinds_of_items(rows)
        if items <= _NUMBERS:
            return _tensor_or_list(rows, items)
        if all(issubclass(kind, (*_VALUES, *_NUMBERS, dict, tuple)) for kind in items):
            return list(rows)
    if all(issubclass(kind, list | tuple) for kind in kinds) and len(set(map(len, rows))) == 1:
        fields = map(collate_rows, zip(*rows, strict=True))
        return type(rows[0])(*fields) if hasattr(rows[0], "_fields") else list(fields)
    return default_collate(list(rows))


def _kinds_of_items(lists: Sequence[list[Any]]) -> set[type]:
    kinds = {kind for each in lists for kind in set(map(type, each))}
    if list in kinds:
        kinds.remove(list)
        kinds |= _kinds_of_items([item for each in lists for item in each if type(item) is list])
    return kinds


def _tensor_or_list(rows: Sequence[Any], numbers: set[type]) -> Any:
    dtype = torch.float64 if float in numbers else torch.int64 if int in numbers else torch.bool
    if numbers:
        with suppress(OverflowError, RuntimeError, TypeError, ValueError):
            return torch.tensor(rows, dtype=dtype, device="cpu")
        with suppress(OverflowError, RuntimeError, TypeError, ValueError):
            return [torch.tensor(row, dtype=dtype, device="cpu") for row in rows]
    return list(rows)
