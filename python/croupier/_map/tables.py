"""Turns what the user's function returns into Arrow tables."""

import inspect
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from .._errors import InvalidArgument
from . import arrow_types, values

# By name, the types that the output's columns are likely to have.
Hints = Mapping[str, pa.DataType]


class WrongOutput(InvalidArgument):
    """The function returned something that cannot be written. No record is to blame."""


class OutputRows(NamedTuple):
    """Some output rows. They share no memory with the function, which may reuse its buffers."""

    table: pa.Table
    # Whether the rows came as dicts, in which a missing key is a null.
    is_sparse: bool


def part_of(output: Any, hints: Hints) -> OutputRows:
    if isinstance(output, Mapping):
        return OutputRows(_table(output, hints), False)
    if isinstance(output, list | tuple) and all(isinstance(row, Mapping) for row in output):
        names = dict.fromkeys(name for row in output for name in row)
        columns = {name: [row.get(name) for row in output] for name in names}
        return OutputRows(_table(columns, hints), True)
    if _is_pandas(output, "DataFrame"):
        output = pa.Table.from_pandas(output, preserve_index=any(output.index.names))
    if hasattr(output, "__arrow_c_stream__") and not isinstance(output, pa.ChunkedArray):
        table = pa.table(output)
        if len(set(table.column_names)) < table.num_columns:
            raise WrongOutput(f"the function returned a column twice: {table.column_names}")
        return OutputRows(
            _table(dict(zip(table.column_names, table.columns, strict=True)), {}), False
        )
    if inspect.iscoroutine(output):
        output.close()
        raise WrongOutput("the function returned a coroutine. Give an async def, or its partial")
    raise WrongOutput(
        f"the function returned {_name(output)}. Return a dict of columns, a list of dicts or an "
        "Arrow table, and [] for no rows"
    )


def checked_row(output: Any) -> Mapping[Any, Any]:
    if not isinstance(output, Mapping):
        raise WrongOutput(f"the async function returned {_name(output)}. Return a dict, or None")
    return output


def _is_pandas(value: Any, kind: str) -> bool:
    return isinstance(value, getattr(sys.modules.get("pandas"), kind, ()))


def _name(value: Any) -> str:
    if isinstance(value, list | tuple) and value:
        odd = next((item for item in value if not isinstance(item, Mapping)), value[0])
        return f"a {type(value).__name__} of {type(odd).__name__}"
    return "None" if value is None else f"a {type(value).__name__}"


def _table(columns: Mapping[Any, Any], hints: Hints) -> pa.Table:
    arrays = _arrays(columns, "", hints)
    return pa.Table.from_arrays(list(arrays.values()), list(arrays))


def _arrays(columns: Mapping[Any, Any], within: str, hints: Hints) -> dict[str, pa.Array]:
    if not all(isinstance(name, str) for name in columns):
        raise WrongOutput(f"the function returned columns whose names are no text: {[*columns]}")
    arrays = {name: _column(it, within + name, hints.get(name)) for name, it in columns.items()}
    lengths = {within + name: len(array) for name, array in arrays.items()}
    if len(set(lengths.values())) > 1:
        raise WrongOutput(f"the function returned columns of different lengths: {lengths}")
    return arrays


def _column(given: Any, name: str, hint: pa.DataType | None) -> pa.Array:
    given = values.without_tensor(given)
    try:
        if isinstance(given, Mapping):
            hints = {it.name: it.type for it in hint} if isinstance(hint, pa.StructType) else {}
            fields = _arrays(given, f"{name}.", hints)
            return pa.StructArray.from_arrays(list(fields.values()), list(fields))
        if _is_pandas(given, "Series") or _is_pandas(given, "Categorical"):
            given = pa.Array.from_pandas(given)
        if isinstance(given, pa.Array | pa.ChunkedArray):
            copy = pa.concat_arrays(getattr(given, "chunks", [given]) or [pa.nulls(0)])
            return copy.cast(arrow_types.plain(copy.type))
        if isinstance(given, np.ndarray) and given.ndim > 0 and given.dtype != object:
            return _of_array(given, hint)
        if isinstance(given, str | bytes | set) or not np.iterable(given):
            raise WrongOutput(
                f"the function returned {_name(given)} as the column {name!r}. A column has a "
                "value for each row; to return one row, put its dict in a list"
            )
        return values.column_of(list(given), hint)
    except pa.ArrowException as error:
        raise WrongOutput(f"the column {name!r} has no type in Arrow: {error}") from None


def _of_array(array: np.ndarray[Any, Any], hint: pa.DataType | None) -> pa.Array:
    """Makes a column of an array. Inner axes become lists of any size, as batches may differ."""
    column = pa.array(array.flatten())
    # The function gets a uint64 input column as int64 if its values fit, so cast it back.
    if hint is not None and hint == pa.uint64() and column.type == pa.int64():
        with suppress(pa.ArrowInvalid):
            column = column.cast(hint)
    for depth in range(array.ndim - 1, 0, -1):
        starts = np.arange(np.prod(array.shape[:depth]) + 1) * array.shape[depth]
        column = pa.ListArray.from_arrays(pa.array(starts, pa.int32()), column)
    return column
