"""The one schema of a folder's files."""

import base64
from collections.abc import Callable

import pyarrow as pa

from .tables import Part, WrongOutput

_CURE = (
    "Return the same columns and types each time, or give schema=. "
    "To change those of files that are written, start afresh with overwrite=True"
)


class Schema:
    """It widens to fit the outputs, until the first are written. Then it is that of all workers."""

    def __init__(self, given: pa.Schema | None) -> None:
        self._is_given, self._is_fixed = given is not None, False
        self._schema: pa.Schema | None = None if given is None else pa.schema(given)

    def admit(self, part: Part) -> Part:
        """Raises unless `part` fits. Once types can no longer widen, it has the schema's."""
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
        types = dict(zip(self._schema.names, self._schema.types, strict=True))
        for field in [] if self._is_given else own:
            known = types.get(field.name, field.type)
            types[field.name] = _widest(field.name, known, field.type)
            if types[field.name] != known and not may_widen:
                raise _changed(field.name, known, field.type)
        if may_widen:
            self._schema = pa.schema(types)
            return part
        return Part(_cast(part.table, self._schema), False)

    def fix(self, agree: Callable[[bytes], bytes]) -> pa.Schema:
        """Call it after `admit`, and then admit the parts so far again."""
        assert self._schema is not None
        if not self._is_fixed:
            own = pa.schema([field.with_type(_known(field.type)) for field in self._schema])
            agreed = base64.b64decode(agree(base64.b64encode(own.serialize())))
            self._schema, self._is_fixed = pa.ipc.read_schema(pa.py_buffer(agreed)), True
            if self._is_given:
                _check_equal(own, self._schema)
        return self._schema


def _widest(name: str, known: pa.DataType, new: pa.DataType) -> pa.DataType:
    schemas = [pa.schema({name: kind}) for kind in (known, new)]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        raise _changed(name, known, new) from None


def _changed(name: str, known: pa.DataType, new: pa.DataType) -> WrongOutput:
    return WrongOutput(f"the column {name!r} is {known}, but an output has it as {new}. {_CURE}")


def _cast(table: pa.Table, schema: pa.Schema) -> pa.Table:
    def column(field: pa.Field) -> pa.Array:
        if field.name not in table.column_names:
            return pa.nulls(table.num_rows, field.type)
        try:
            return table[field.name].cast(field.type)
        except pa.ArrowException as error:
            raise WrongOutput(f"the column {field.name!r} is {field.type}: {error}") from None

    return pa.Table.from_arrays([column(field) for field in schema], schema=schema)


def _check_equal(given: pa.Schema, agreed: pa.Schema) -> None:
    for name in [*given.names, *agreed.names]:
        new, known = (
            it.field(name).type if name in it.names else "absent" for it in (given, agreed)
        )
        if isinstance(new, str) or isinstance(known, str) or new != known:
            raise _changed(name, known, new)


def _known(kind: pa.DataType) -> pa.DataType:
    """What has only been None is taken for text, as a rare error message is."""
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_known(field.type)) for field in kind])
    if pa.types.is_list(kind):
        return pa.list_(_known(kind.value_type))
    return pa.string() if pa.types.is_null(kind) else kind
