"""Rows as bytes, for another process, and roughly how much memory they take."""

import io
import pickle
from collections.abc import Mapping
from typing import Any

import torch

# What an object of unknown size counts as. It is large, so that few of them are held.
_UNKNOWN_BYTES = 1 << 20


class _RowPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # A row is often a view of the whole data set, all of which would be pickled.
        if type(value) is torch.Tensor and value.layout == torch.strided:
            return value.detach().clone().__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        return NotImplemented


def pickle_rows(rows: object) -> bytes:
    """Pickles rows as one message. PyTorch's own way takes a file descriptor for each tensor."""
    packed = io.BytesIO()
    _RowPickler(packed, pickle.HIGHEST_PROTOCOL).dump(rows)
    return packed.getvalue()


def size_of(value: Any) -> int:
    """Estimates the bytes in memory. A long list is judged by its first item."""
    if isinstance(value, torch.Tensor):
        return value.numel() * value.element_size()
    if isinstance(value, list | tuple):
        return sum(map(size_of, value)) if len(value) < 8 else len(value) * size_of(value[0])
    if isinstance(value, bytes | str):
        return len(value)
    if isinstance(value, int | float | None):
        return 8
    if isinstance(value, Mapping):
        return sum(map(size_of, value.values()))
    return int(getattr(value, "nbytes", _UNKNOWN_BYTES))
