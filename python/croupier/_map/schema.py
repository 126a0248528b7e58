"""The one schema of a folder's files."""

import base64
from collections.abc import Callable

import pyarrow as pa

from . import arrow_types
from .tables import Hints, OutputRows, WrongOutput

_CURE = (
    "Return the same columns and types each time, or give schema=. "
    "To change those of files that are written, start afresh with overwrite=True"
)


class Schema:
    """The output's schema. It widens to fit the outputs until the first write fixes it for all."""

    def __init__(self, given: pa.Schema | None) -> None:
        self._is_given, self._is_fixed = given is not None, False
        self._schema: pa.Schema | None = None if given is None else pa.schema(given)

    def admit(self, part: OutputRows) -> OutputRows:
        """Raises unless `part` fits. Once the schema is given or fixed, casts `part` to it."""
        own = part.table.schema
        if self._schema is None:
            self._schema = own
        if own == self._schema:
            return part
        may_widen = not (self._is_given or self._is_fixed)
        lacking = [name for name in self._schema.names if name not in own.names]
        added = [name for name in own.names if name not in self._schema.names]
        if lacking and not part.is_sparse:
            raise WrongOutput(f"an output lacks the column {lacking[0]!r}. {_CURE}")
        if added and not (may_widen and part.is_sparse):
            raise WrongOutput(f"an output has the new column {added[0]!r}. {_CURE}")
        if not may_widen:
            columns = [self._cast(part.table, field) for field in self._schema]
            return OutputRows(pa.Table.from_arrays(columns, schema=self._schema), False)
        types = dict(zip(self._schema.names, self._schema.types, strict=True))
        for field in own:
            types[field.name] = _widest(field.name, types.get(field.name, field.type), field.type)
        self._schema = pa.schema(types)
        return part

    def fix(self, hints: Hints, agree: Callable[[bytes], bytes]) -> pa.Schema:
        """Agrees on the schema with all workers. Parts admitted earlier must be admitted again."""
        assert self._schema is not None
        if not self._is_fixed:
            filled = {
                it.name: arrow_types.filled(it.type, hints.get(it.name)) for it in self._schema
            }
            own = self._schema if self._is_given else pa.schema(filled)
            agreed = base64.b64decode(agree(base64.b64encode(own.serialize())))
            self._schema, self._is_fixed = pa.ipc.read_schema(pa.py_buffer(agreed)), True
            if self._is_given:
                _check_equal(own, self._schema)
        return self._schema

    def _cast(self, table: pa.Table, field: pa.Field) -> pa.Array:
        """Casts a column to `field`. Only a schema that the user gave may lose precision."""
        if field.name not in table.column_names:
            return pa.nulls(table.num_rows, field.type)
        column, known = table[field.name], field.type
        if column.type == known:
            return column
        widest = _widest(field.name, arrow_types.plain(known), column.type)
        paths = {path for path, _ in arrow_types.parts(known)}
        try:
            cast = column.cast(known)
            if paths.issuperset(path for path, _ in arrow_types.parts(column.type)) and (
                self._is_given or widest == known or cast.cast(widest).equals(column.cast(widest))
            ):
                return cast
        except pa.ArrowException as error:
            raise _changed(field.name, known, f"{column.type} ({error})") from None
        raise _changed(field.name, known, column.type)


def _widest(name: str, known: pa.DataType, new: pa.DataType) -> pa.DataType:
    schemas = [pa.schema({name: kind}) for kind in (known, new)]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        raise _changed(name, known, new) from None


def _changed(name: str, known: object, new: object) -> WrongOutput:
    return WrongOutput(f"the column {name!r} is {known}, but an output has it as {new}. {_CURE}")


def _check_equal(given: pa.Schema, agreed: pa.Schema) -> None:
    for name in [*given.names, *agreed.names]:
        new, known = (it.field(name).type if name in it.names else None for it in (given, agreed))
        if new is None or known is None or new != known:
            raise _changed(name, known or "absent", new or "absent")
