"""Token ids as compact arrays, and the tensors of a packed batch."""

from array import array
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import accumulate, compress
from typing import Any, TypeAlias

import torch

from .._errors import InvalidArgument
from ._mix import Pack
from ._sequences import SEQUENCE_KEYS

# Sequences of one length, among them "input_ids".
Document: TypeAlias = "dict[str, array[Any]]"

# The label that PyTorch's losses ignore.
IGNORED = -100
# As chat templates and TRL give them: 1 for the tokens to train on.
_LABEL_MASKS = ("assistant_masks", "completion_mask")
_LABEL_WORDS = {"label", "labels", "target", "targets", "tag", "tags"}
_DTYPES = {"q": torch.int64, "f": torch.float32}


def to_document(value: Any) -> Document:
    """From what a transform returns: token ids, or a dict of sequences."""
    given = value if isinstance(value, Mapping) else {"input_ids": value}
    if "input_ids" not in given:
        raise InvalidArgument(
            f"to pack, the transform must return token ids or a dict with 'input_ids', and this "
            f"has {list(given)}"
        )
    if taken := [key for key in given if key in SEQUENCE_KEYS]:
        raise InvalidArgument(f"a packed batch has its own {taken[0]!r}; rename the document's")
    lists = {key: _listed(key, values) for key, values in given.items()}
    lengths = {key: len(values) for key, values in lists.items()}
    if len(set(lengths.values())) > 1:
        raise InvalidArgument(f"to pack, a document's sequences must have one length: {lengths}")
    lists |= _labels(lists)
    # A packed batch gets new positions and has no mask, so masked tokens are removed.
    positions, mask = lists.pop("position_ids", None), lists.pop("attention_mask", ())
    if positions is not None:
        _check_positions(positions, mask)
    if 0 in mask:
        lists = {key: list(compress(values, mask)) for key, values in lists.items()}
    return {key: _numbers(key, values) for key, values in lists.items()}


def is_label(key: str) -> bool:
    """Whether a key holds what a loss compares with, as `shift_labels` and `target_ids` do."""
    return str(key).removesuffix("_ids").rpartition("_")[2] in _LABEL_WORDS


def count_labels(row: list[Document]) -> int:
    tails = (each.get("labels", each["input_ids"])[1:] for each in row)
    return sum(len(tail) - tail.count(IGNORED) for tail in tails)


def size(document: Document) -> int:
    return len(document["input_ids"])


def piece(document: Document, start: int, end: int) -> Document:
    if end - start == size(document):
        return document
    return {key: values[start:end] for key, values in document.items()}


def to_batch(rows: list[list[Document]], pack: Pack) -> dict[str, Any]:
    """All documents have the same keys, apart from labels. A row after the first may be empty."""
    sample = rows[0][0]
    pad = {key: array("q", [_padding(key, pack)]) for key in ["labels", *sample]}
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
    bounds = torch.tensor([0, *accumulate(map(size, documents))], device="cpu")
    starts = bounds[:-1].repeat_interleave(bounds.diff())
    batch["position_ids"] = torch.arange(len(starts), device="cpu") - starts
    # A document's first token must not be predicted from the one before it.
    batch["labels"][bounds[:-1]] = IGNORED
    return {key: each.view(len(rows), -1) for key, each in batch.items()}


def _padding(key: str, pack: Pack) -> int:
    if is_label(key):
        return IGNORED
    if str(key).endswith("input_ids"):
        return pack.pad_id
    # A collator for masked language models would otherwise choose padding to predict.
    return 1 if key == "special_tokens_mask" else 0


def _labels(lists: Mapping[str, Sequence[Any]]) -> dict[str, Sequence[Any]]:
    """A document's labels, where its other keys have a say in them."""
    labels = {key: lists[key] for key in ("labels", "shift_labels") if key in lists}
    if labels.get("shift_labels") and "labels" not in labels:
        labels["labels"] = [IGNORED, *labels["shift_labels"][:-1]]
    for mask in filter(None, map(lists.get, _LABEL_MASKS)):
        labels["labels"] = _masked(labels.get("labels", lists["input_ids"]), mask)
        if "shift_labels" in labels:
            labels["shift_labels"] = _masked(labels["shift_labels"], [*mask[1:], mask[-1]])
    return labels


def _masked(labels: Sequence[Any], mask: Sequence[Any]) -> list[Any]:
    return [label if counts else IGNORED for label, counts in zip(labels, mask, strict=True)]


def _check_positions(positions: Sequence[Any], mask: Sequence[Any]) -> None:
    for each in (list(positions), list(compress(positions, mask)) if mask else None):
        if each is not None and each == list(range(len(each))):
            return
    raise InvalidArgument(
        "packing numbers each document's tokens from 0, and this one has other 'position_ids'; "
        "leave them out, or give them another name"
    )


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
