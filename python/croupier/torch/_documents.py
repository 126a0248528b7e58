"""Makes a document of what a transform returns, and a batch of packed documents."""

from collections.abc import Mapping, Sequence
from typing import Any

from .._errors import InvalidArgument
from .._native import Document, pack
from ._decoding import Decoded
from ._mix import Pack
from ._sequences import add_bounds


def to_document(value: Any) -> Document:
    """From token ids, or from a dict of sequences."""
    given = value if isinstance(value, Mapping) else {"input_ids": value}
    if "input_ids" not in given:
        raise InvalidArgument(
            f"to pack, the transform must return token ids or a dict with 'input_ids', and this "
            f"has {list(given)}"
        )
    return Document.of([(str(key), _listed(key, values)) for key, values in given.items()])


def to_documents(decoded: Decoded) -> Decoded:
    documents, raised = list(decoded.rows), list(decoded.raised)
    for place, row in enumerate(documents):
        try:
            is_ready = row is None or type(row) is Document
            documents[place] = row if is_ready else to_document(row)
        except Exception as error:
            documents[place] = None
            raised.append(([place], error))
    return Decoded(documents, decoded.dropped, raised)


def to_batch(rows: list[list[Document]], packing: Pack) -> dict[str, Any]:
    batch, bounds = pack(rows, packing.length, packing.pad_id)
    add_bounds(batch, bounds, packing.cu_seqlens)
    return batch


def _listed(key: str, values: Any) -> Sequence[Any]:
    if hasattr(values, "tolist"):
        values = values.tolist()
    if isinstance(values, str | bytes | bytearray):
        raise InvalidArgument(
            f"to pack, the transform must return token ids, and {key!r} is text; tokenize it"
        )
    if not isinstance(values, Sequence):
        raise InvalidArgument(
            f"to pack, {key!r} must be a sequence of numbers, not {type(values).__name__}"
        )
    # A tokenizer's `return_tensors` gives a batch of one.
    return values[0] if len(values) == 1 and isinstance(values[0], list) else values
