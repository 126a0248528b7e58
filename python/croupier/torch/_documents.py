"""Token ids as compact arrays, and the tensors of a packed batch."""

from array import array
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import accumulate, compress
from typing import Any, TypeAlias

import torch

from .._errors import InvalidArgument
from ._mix import Pack

# Sequences of one length, among them "input_ids".
Document: TypeAlias = "dict[str, array[Any]]"

# The label that PyTorch's losses ignore.
_IGNORED = -100
_DTYPES = {"q": torch.int64, "f": torch.float32}


def to_document(value: Any) -> Document:
    """From what a transform returns: token ids, or a dict of sequences."""
    given = value if isinstance(value, Mapping) else {"input_ids": value}
    if "input_ids" not in given:
        raise InvalidArgument(
            f"to pack, the transform must return token ids or a dict with 'input_ids', and this "
            f"has {list(given)}"
        )
    lists = {key: _listed(key, values) for key, values in given.items()}
    lengths = {key: len(values) for key, values in lists.items()}
    if len(set(lengths.values())) > 1:
        raise InvalidArgument(f"to pack, a document's sequences must have one length: {lengths}")
    # A packed batch gets new positions and has no mask, so masked tokens are removed.
    lists.pop("position_ids", None)
    if 0 in (mask := lists.pop("attention_mask", ())):
        lists = {key: list(compress(values, mask)) for key, values in lists.items()}
    return {key: _numbers(key, values) for key, values in lists.items()}


def size(document: Document) -> int:
    return len(document["input_ids"])


def piece(document: Document, start: int, end: int) -> Document:
    if end - start == size(document):
        return document
    return {key: values[start:end] for key, values in document.items()}


def to_batch(rows: list[list[Document]], sample: Document, pack: Pack) -> dict[str, Any]:
    """`sample` has the keys that all documents share, apart from labels. A row may be empty."""
    pad = {key: array(values.typecode, [0]) for key, values in sample.items()}
    pad |= {"input_ids": array("q", [pack.pad_id]), "labels": array("q", [_IGNORED])}
    documents: list[Document] = []
    for row in rows:
        documents += row
        if room := pack.length - sum(map(size, row)):
            # Padding is a sequence of its own, so that no document attends to it.
            documents.append({key: value * room for key, value in pad.items()})
    batch = {
        key: _joined([each.get(key, each["input_ids"]) for each in documents])
        for key in dict.fromkeys(["input_ids", "labels", *sample])
    }
    sizes = list(map(size, documents))
    bounds = torch.tensor([0, *accumulate(sizes)], device="cpu")
    starts = bounds[:-1].repeat_interleave(bounds.diff())
    batch["position_ids"] = torch.arange(len(starts), device="cpu") - starts
    # A document's first token must not be predicted from the one before it.
    batch["labels"][bounds[:-1]] = _IGNORED
    shaped: dict[str, Any] = {key: each.view(len(rows), -1) for key, each in batch.items()}
    if pack.cu_seqlens:
        shaped |= {"cu_seqlens": bounds.int(), "max_seqlen": max(sizes)}
    return shaped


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


def _numbers(key: str, values: Sequence[Any]) -> "array[Any]":
    try:
        with suppress(TypeError):
            return array("q", values)
        # Not all are integers. Trying that first is quicker than checking each value's type.
        return array("q" if key == "input_ids" else "f", values)
    except (OverflowError, TypeError) as error:
        raise InvalidArgument(f"to pack, {key!r} must hold token ids or numbers: {error}") from None


def _joined(parts: "list[array[Any]]") -> torch.Tensor:
    code = "f" if any(part.typecode == "f" for part in parts) else "q"
    joined: array[Any] = array(code)
    for part in parts:
        joined.extend(part if part.typecode == code else part.tolist())
    return torch.frombuffer(joined, dtype=_DTYPES[code])
