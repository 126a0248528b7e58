"""The keys of a packed batch that tell a model where its sequences begin and end."""

from array import array
from collections.abc import Mapping, MutableMapping, Sequence
from operator import sub
from typing import Any

import torch

from ..._errors import InvalidArgument
from ..._native import SEQUENCE_KEYS

# The arguments of Hugging Face models. With a cache they ignore the bounds that `position_ids`
# mark, and their flash attention looks for those bounds only in a batch of one row.
MODEL_ARGUMENTS = ("use_cache", "cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k")
_BOUNDS = ("cu_seq_lens_q", "cu_seq_lens_k", "cu_seqlens")


def keep_apart(batch: Any, cu_seqlens: bool = False) -> Any:
    """Adds the sequences' bounds to each dict in `batch` that has rows of `position_ids`.

    The bounds come from the positions, since a `collate_fn` may have reordered or joined the rows.
    Returns `batch`.
    """
    if isinstance(batch, MutableMapping):
        positions = batch.get("position_ids")
        if isinstance(positions, torch.Tensor) and positions.ndim == 2:
            _add_keys(batch, positions, cu_seqlens)
            return batch
    if isinstance(batch, Mapping | list | tuple):
        for part in batch.values() if isinstance(batch, Mapping) else batch:
            keep_apart(part, cu_seqlens)
    return batch


def rows_of(batch: Mapping[str, Any], carried: Sequence[str] = ()) -> list[dict[str, torch.Tensor]]:
    """Splits a packed batch into rows, keeping only the keys that have a value for each token."""
    columns = {key: it for key, it in batch.items() if key not in (*SEQUENCE_KEYS, *carried)}
    if columns["position_ids"].ndim == 3:
        columns["position_ids"] = columns["position_ids"][0]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def first_rows(batch: Mapping[str, Any], count: int, size: int | None = None) -> dict[str, Any]:
    """The first `count` of a batch's `size` rows, which are by default those of `input_ids`.

    Raises `ValueError` if the batch does not hold its rows along the first dimension.
    """
    size = len(batch["input_ids"]) if size is None else size

    def cut(value: Any) -> Any:
        if isinstance(value, Mapping):
            return first_rows(value, count, size)
        if not isinstance(value, list | tuple) and not getattr(value, "ndim", 0):
            return value
        if len(value) != size:
            raise ValueError(f"a value has {len(value)} entries for {size} rows")
        return value[:count]

    tokens = cut(batch.get("input_ids"))
    has_bounds = isinstance(tokens, torch.Tensor)
    return {
        key: value[value <= tokens.numel()] if has_bounds and key in _BOUNDS else cut(value)
        for key, value in batch.items()
    }


def add_bounds(
    batch: MutableMapping[str, Any], bounds: list[int], cu_seqlens: bool, device: Any = "cpu"
) -> None:
    """`bounds` are where each sequence begins, counting through the rows, and then the end.

    Two rows of 4 tokens, with sequences of 3, 1 and 4 tokens, have the bounds [0, 3, 4, 8].
    """
    longest = max(map(sub, bounds[1:], bounds))
    # The model's arguments are all tensors, so that a loop can call `to(device)` on every value.
    edges = torch.frombuffer(array("i", bounds), dtype=torch.int32).to(device)
    most, no = edges.new_full((), longest), edges.new_zeros((), dtype=torch.bool)
    for key, value in zip(MODEL_ARGUMENTS, (no, edges, edges, most, most), strict=True):
        batch.setdefault(key, value)
    if cu_seqlens:
        batch.update(cu_seqlens=edges.clone(), max_seqlen=longest)


def _add_keys(batch: MutableMapping[str, Any], positions: torch.Tensor, cu_seqlens: bool) -> None:
    is_start = torch.ones_like(positions, dtype=torch.bool)
    is_start[:, 1:] = positions.diff() != 1
    _remove_padding_mask(batch, is_start)
    starts = is_start.flatten().nonzero().flatten()
    add_bounds(batch, [*starts.tolist(), positions.numel()], cu_seqlens, starts.device)


def _remove_padding_mask(batch: MutableMapping[str, Any], is_start: torch.Tensor) -> None:
    """Hugging Face's collators add a mask, and a model that gets one ignores the bounds."""
    mask = batch.get("attention_mask")
    # A mask that has more dimensions, or that numbers the sequences, already keeps them apart.
    if not isinstance(mask, torch.Tensor) or mask.ndim != 2 or mask.max() > 1:
        return
    if mask.shape != is_start.shape or (mask.diff().bool() & ~is_start[:, 1:]).any():
        raise InvalidArgument(
            "the collate_fn gives packed rows an attention_mask, with which a model lets their "
            "documents attend to each other. Leave it out: no document attends to the padding"
        )
    del batch["attention_mask"]
