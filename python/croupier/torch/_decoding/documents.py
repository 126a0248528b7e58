"""Makes a document of what a transform returns, and a batch of packed documents."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ..._errors import InvalidArgument
from ..._native import Document, pack
from .._inputs.mix import Pack
from .carrying import Carrier, add_carried, take_carried
from .decoder import Decoded
from .sequences import add_bounds


def to_document(value: Any, packing: Pack) -> Document | Carrier:
    """Makes a document from token ids, or from a dict of sequences."""
    given = dict(value) if isinstance(value, Mapping) else {"input_ids": value}
    if "input_ids" not in given:
        raise InvalidArgument(
            f"to pack, the transform must return token ids or a dict with 'input_ids', and this "
            f"has {list(given)}"
        )
    carried = take_carried(given, packing.carry)
    document = Document.of([(str(key), _listed(key, values)) for key, values in given.items()])
    if carried and len(document) > packing.length:
        raise InvalidArgument(
            f"a document of {len(document)} tokens does not fit a row of {packing.length}, and "
            f"cannot be cut since it carries {list(carried)}; pack longer rows, or return None"
        )
    return Carrier(document, carried) if packing.carry else document


def to_documents(decoded: Decoded, packing: Pack) -> Decoded:
    documents, raised = list(decoded.rows), list(decoded.raised)
    for place, row in enumerate(documents):
        try:
            is_ready = row is None or type(row) is Document
            documents[place] = row if is_ready else to_document(row, packing)
        except Exception as error:
            documents[place] = None
            raised.append(([place], error))
    return Decoded(documents, decoded.dropped, raised)


def to_batch(rows: list[list[Any]], packing: Pack) -> dict[str, Any]:
    """`rows` hold what `to_document` gives."""
    documents = [[each.document for each in row] for row in rows] if packing.carry else rows
    batch, bounds = pack(documents, packing.length, packing.pad_id)
    if packing.carry:
        add_carried(batch, [each for row in rows for each in row], packing.carry)
    add_bounds(batch, bounds, packing.cu_seqlens)
    return batch


def _listed(key: str, values: Any) -> Sequence[Any]:
    if getattr(values, "ndim", 0) > 1 and math.prod(values.shape) > values.shape[-1]:
        raise InvalidArgument(
            f"to pack, {key!r} must have a number for each token, and its shape is "
            f"{tuple(values.shape)}; if it belongs to the whole document, name it in carry"
        )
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
