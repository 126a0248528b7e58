"""What the user's function is given."""

from typing import Any

import numpy as np
import pyarrow as pa

from .. import _native
from . import arrow_types

# The key of a record that is no dict, beside the columns that name it.
_RECORD = "record"


def column_of(buffer: bytearray, dtype: str, shape: list[int], lengths: list[int] | None) -> Any:
    """The binding calls this. With `lengths`, the column is a list of arrays."""
    array = np.frombuffer(buffer, dtype).reshape(shape)
    return array if lengths is None else np.split(array, np.cumsum(lengths[:-1]))


def column_types(batch: _native.MapBatch, given: pa.Schema | None) -> dict[str, pa.DataType]:
    """The user's schema, or else a table's own types, which Python's values do not show."""
    if given is not None:
        return {field.name: field.type for field in pa.schema(given)}
    stored = batch.arrow_schema()
    fields = pa.ipc.read_schema(pa.py_buffer(stored)) if stored else []
    return {field.name: arrow_types.plain(field.type) for field in fields}


def columns(batch: _native.MapBatch, start: int, end: int, place_columns: list[str]) -> Any:
    values = batch.columns(start, end)
    if not place_columns:
        return values
    files, numbers = batch.locate(start, end)
    return _with_places(values, place_columns, files, np.array(numbers, np.int64))


def row(batch: _native.MapBatch, place: int, place_columns: list[str]) -> Any:
    values = batch.row(place)
    if not place_columns:
        return values
    (file,), (number,) = batch.locate(place, place + 1)
    return _with_places(values, place_columns, file, number)


def _with_places(values: Any, names: list[str], file: Any, number: Any) -> dict[str, Any]:
    places = {"__file__": file, "__row__": number}
    named = values if isinstance(values, dict) else {_RECORD: values}
    return named | {name: places[name] for name in names}
