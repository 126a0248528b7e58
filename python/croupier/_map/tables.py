"""Turns what the user's function returns into Arrow tables."""

import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from .._errors import InvalidArgument


class WrongOutput(InvalidArgument):
    """The fault of the function, and not of a record."""


class Part(NamedTuple):
    """Some output rows. They share no memory with the function, which may reuse its buffers."""

    table: pa.Table
    # It came as dicts, in which a missing key is a null.
    is_sparse: bool


def part_of(output: Any) -> Part:
    if isinstance(output, Mapping):
        return Part(_table(output), False)
    if isinstance(output, list | tuple) and all(isinstance(row, Mapping) for row in output):
        names = dict.fromkeys(name for row in output for name in row)
        return Part(_table({name: [row.get(name) for row in output] for name in names}), True)
    if isinstance(output, getattr(sys.modules.get("pandas"), "DataFrame", ())):
        output = pa.Table.from_pandas(output, preserve_index=False)
    if hasattr(output, "__arrow_c_stream__") and not isinstance(output, pa.ChunkedArray):
        table = pa.table(output)
        if len(set(table.column_names)) < table.num_columns:
            raise WrongOutput(f"the function returned a column twice: {table.column_names}")
        return Part(_table(dict(zip(table.column_names, table.columns, strict=True))), False)
    raise WrongOutput(
        f"the function returned {_name(output)}. Return a dict of columns, a list of dicts or an "
        "Arrow table, and [] for no rows"
    )


def check_row(output: Any) -> None:
    if not isinstance(output, Mapping | None):
        raise WrongOutput(f"the async function returned {_name(output)}. Return a dict, or None")


def _name(value: Any) -> str:
    if isinstance(value, list | tuple) and value:
        odd = next((item for item in value if not isinstance(item, Mapping)), value[0])
        return f"a {type(value).__name__} of {type(odd).__name__}"
    return "None" if value is None else f"a {type(value).__name__}"


def _table(columns: Mapping[Any, Any]) -> pa.Table:
    arrays = _arrays(columns, "")
    return pa.Table.from_arrays(list(arrays.values()), list(arrays))


def _arrays(columns: Mapping[Any, Any], within: str) -> dict[str, pa.Array]:
    if not all(isinstance(name, str) for name in columns):
        raise WrongOutput(f"the function returned columns whose names are no text: {[*columns]}")
    arrays = {name: _column(values, within + name) for name, values in columns.items()}
    lengths = {within + name: len(array) for name, array in arrays.items()}
    if len(set(lengths.values())) > 1:
        raise WrongOutput(f"the function returned columns of different lengths: {lengths}")
    return arrays


def _column(values: Any, name: str) -> pa.Array:
    values = _without_tensor(values)
    try:
        if isinstance(values, Mapping):
            fields = _arrays(values, f"{name}.")
            return pa.StructArray.from_arrays(list(fields.values()), list(fields))
        if isinstance(values, pa.Array | pa.ChunkedArray):
            return pa.concat_arrays(getattr(values, "chunks", [values]) or [pa.nulls(0)])
        if isinstance(values, np.ndarray) and values.ndim > 0 and values.dtype != object:
            return _of_array(values)
        if isinstance(values, str | bytes | set) or not np.iterable(values):
            raise WrongOutput(
                f"the function returned {_name(values)} as the column {name!r}. A column has a "
                "value for each row; to return one row, put its dict in a list"
            )
        return _of_list(list(values))
    except pa.ArrowException as error:
        raise WrongOutput(f"the column {name!r} has no type in Arrow: {error}") from None


def _of_array(array: np.ndarray[Any, Any]) -> pa.Array:
    """Its lists are of no fixed size, since the next batch's may have another."""
    column = pa.array(array.flatten())
    for depth in range(array.ndim - 1, 0, -1):
        starts = np.arange(np.prod(array.shape[:depth]) + 1) * array.shape[depth]
        column = pa.ListArray.from_arrays(pa.array(starts, pa.int32()), column)
    return column


def _of_list(values: list[Any]) -> pa.Array:
    try:
        column = pa.array(values)
    except pa.ArrowException:
        column = pa.array(_plain(values))
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def _plain(value: Any) -> Any:
    """The same, without what pyarrow refuses inside lists: tensors, and arrays of several axes."""
    value = _without_tensor(value)
    if isinstance(value, np.ndarray):
        if value.ndim == 0 or (value.ndim == 1 and value.dtype != object):
            return value[()]
        value = list(value)
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


def _without_tensor(value: Any) -> Any:
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(value, torch.Tensor):
        return value
    # NumPy and Parquet have no bfloat16.
    return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
