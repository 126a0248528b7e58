"""Looks into nested Arrow types, and rewrites them."""

from collections.abc import Callable, Iterator

import pyarrow as pa


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType) and not (
        pa.types.is_map(kind)
    )


def parts(kind: pa.DataType, path: str = "") -> Iterator[tuple[str, pa.DataType]]:
    """The type and all types within it, each with the names of the fields that lead to it."""
    yield path, kind
    for field in map(kind.field, range(kind.num_fields)):
        yield from parts(field.type, f"{path}.{field.name}" if pa.types.is_struct(kind) else path)


def rewritten(
    kind: pa.DataType, leaf: Callable[[pa.DataType, str], pa.DataType], path: str = ""
) -> pa.DataType:
    """`leaf` replaces each type that holds no others, given its path."""
    if pa.types.is_struct(kind):
        fields = [(it, rewritten(it.type, leaf, f"{path}.{it.name}")) for it in kind]
        return pa.struct([field.with_type(new) for field, new in fields])
    if pa.types.is_map(kind):
        return pa.map_(rewritten(kind.key_type, leaf, path), rewritten(kind.item_type, leaf, path))
    if is_list(kind):
        item = rewritten(kind.value_type, leaf, path)
        return kind if item == kind.value_type else pa.list_(item)
    return leaf(kind, path)


def plain(kind: pa.DataType) -> pa.DataType:
    """The type without dictionary, view or large encodings, which may differ between batches."""

    def leaf(kind: pa.DataType, path: str) -> pa.DataType:
        if pa.types.is_dictionary(kind):
            return leaf(kind.value_type, path)
        if kind in (pa.string_view(), pa.large_string()):
            return pa.string()
        return pa.binary() if kind in (pa.binary_view(), pa.large_binary()) else kind

    return rewritten(kind, leaf)


def filled(kind: pa.DataType, hint: pa.DataType | None) -> pa.DataType:
    """Replaces the null type, of values that were all None, by `hint` or else by text."""
    if pa.types.is_null(kind):
        return pa.string() if hint is None or pa.types.is_null(hint) else hint
    if pa.types.is_struct(kind):
        hints = {it.name: it.type for it in hint} if isinstance(hint, pa.StructType) else {}
        return pa.struct([it.with_type(filled(it.type, hints.get(it.name))) for it in kind])
    if pa.types.is_list(kind):
        return pa.list_(filled(kind.value_type, getattr(hint, "value_type", None)))
    # The first values show how many digits follow the point, but not how many may precede it.
    return pa.decimal128(38, kind.scale) if pa.types.is_decimal128(kind) else kind
