"""Tensors over buffers that are already filled, and a tensor's own memory as a buffer."""

import ctypes
from collections.abc import Sequence
from typing import Any

import torch

# One type serves all sizes. A type for each size would be made anew for each batch.
_Memory = ctypes.c_char * (1 << 46)


def tensor_of(buffer: Any, dtype: torch.dtype, shape: Sequence[int]) -> torch.Tensor:
    if 0 in shape:
        return torch.empty(tuple(shape), dtype=dtype, device="cpu")
    flat = torch.frombuffer(buffer, dtype=dtype)
    return flat if len(shape) == 1 else flat.view(tuple(shape))


def column_of(buffer: bytearray, dtype: str, shape: list[int], lengths: list[int] | None) -> Any:
    """The binding calls this. With `lengths`, the column is a list of tensors."""
    tensor = tensor_of(buffer, getattr(torch, dtype), shape)
    return tensor if lengths is None else list(tensor.split_with_sizes(lengths))


def memory_of(tensor: torch.Tensor) -> memoryview:
    """A view of a contiguous CPU tensor's bytes. The view keeps the tensor alive."""
    memory: Any = _Memory.from_address(tensor.data_ptr())
    memory.owner = tensor
    return memoryview(memory).cast("B")[: tensor.nbytes]
