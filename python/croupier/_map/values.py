"""Makes Arrow columns of Python's values, where pyarrow's guess would fail or lose something."""

import sys
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, time, timedelta
from typing import Any

import numpy as np
import pyarrow as pa

from . import arrow_types

_TEMPORAL = pa.TimestampType | pa.Time64Type | pa.DurationType


def column_of(values: list[Any], hint: pa.DataType | None) -> pa.Array:
    """`hint` is the type that a column of this name has in the schema, or else in the input."""
    if hint is not None and any(_is_never_guessed(kind) for _, kind in arrow_types.parts(hint)):
        with suppress(pa.ArrowException, TypeError, OverflowError):
            return _typed(values, hint)
    try:
        column = pa.array(values)
    except pa.ArrowException:
        column = pa.array(values := plain(values))
    except OverflowError:
        # Integers beyond int64, such as 64-bit hashes.
        column = pa.array(values, pa.uint64())
    kinds = arrow_types.parts(column.type)
    if any(isinstance(kind, _TEMPORAL) for _, kind in kinds) and _has_nanoseconds(values):
        return _typed(values, arrow_types.rewritten(column.type, lambda it, _: _in_unit(it, "ns")))
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def plain(value: Any) -> Any:
    """A copy without what pyarrow refuses inside lists: tensors, and arrays of several axes."""
    value = without_tensor(value)
    if isinstance(value, np.ndarray):
        if value.ndim == 0 or (value.ndim == 1 and value.dtype != object):
            return value.copy()[()]
        value = list(value)
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(map(plain, value))
    return list(map(plain, value)) if isinstance(value, list) else value


def without_tensor(value: Any) -> Any:
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(value, torch.Tensor):
        return value
    # NumPy and Parquet have no bfloat16.
    return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)


def _is_never_guessed(kind: pa.DataType) -> bool:
    return pa.types.is_map(kind) or kind == pa.uint64() or getattr(kind, "unit", "") == "ns"


def _in_unit(kind: pa.DataType, unit: str) -> pa.DataType:
    if pa.types.is_timestamp(kind):
        return pa.timestamp(unit, kind.tz)
    if pa.types.is_duration(kind):
        return pa.duration(unit)
    return pa.time64(unit) if pa.types.is_time64(kind) else kind


def _has_nanoseconds(value: Any) -> bool:
    if isinstance(value, Mapping | list | tuple):
        return any(map(_has_nanoseconds, value.values() if isinstance(value, Mapping) else value))
    return bool(getattr(value, "nanosecond", 0))


def _typed(values: list[Any], kind: pa.DataType) -> pa.Array:
    return pa.array([_exact(value, kind) for value in values], kind)


def _exact(value: Any, kind: pa.DataType) -> Any:
    """What pyarrow turns into `kind` without a loss. Raises `TypeError` if there is none."""
    if value is None:
        return None
    if pa.types.is_struct(kind):
        if not isinstance(value, Mapping) or not value.keys() <= {field.name for field in kind}:
            raise TypeError
        return {field.name: _exact(value.get(field.name), field.type) for field in kind}
    if pa.types.is_map(kind) and isinstance(value, Mapping | list):
        entries = value.items() if isinstance(value, Mapping) else value
        if all(isinstance(entry, tuple) and len(entry) == 2 for entry in entries):
            return [(_exact(k, kind.key_type), _exact(v, kind.item_type)) for k, v in entries]
    if arrow_types.is_list(kind) and isinstance(value, list | tuple | np.ndarray):
        return [_exact(item, kind.value_type) for item in value]
    if kind.num_fields or (pa.types.is_integer(kind) and isinstance(value, float | bool)):
        raise TypeError
    if not isinstance(kind, _TEMPORAL):
        return value
    if not isinstance(value, datetime | time | timedelta):
        raise TypeError
    if kind.unit != "ns":
        return value
    return pa.scalar(value, _in_unit(kind, "us")).value * 1000 + getattr(value, "nanosecond", 0)
