"""Shared memory that has no name, so the system frees it however its processes end."""

import math
import mmap
import os
import tempfile
from collections.abc import Sequence
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

import torch

from ... import _native
from .._decoding.tensors import tensor_of

# The most buffers that one system call takes.
_MOST_PARTS = 1024


class Segment:
    """A block of shared memory. It owns a file descriptor, by which it passes between processes."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor

    @classmethod
    def empty(cls) -> "Segment":
        if hasattr(_native, "memory_file"):
            return cls(_native.memory_file())
        with tempfile.TemporaryFile() as file:
            return cls(os.dup(file.fileno()))

    @classmethod
    def holding(cls, parts: Sequence[Any]) -> "Segment":
        segment = cls.empty()
        left = [memoryview(part) for part in reversed(parts) if len(part)]
        while left:
            written = os.writev(segment.descriptor, left[: -_MOST_PARTS - 1 : -1])
            while left and written >= len(left[-1]):
                written -= len(left.pop())
            if written:
                left[-1] = left[-1][written:]
        return segment

    def read(self, start: int, end: int) -> bytearray:
        copy = bytearray(end - start)
        os.preadv(self.descriptor, [copy], start)
        return copy

    @cached_property
    def mapped(self) -> memoryview:
        return memoryview(mmap.mmap(self.descriptor, 0))

    def __del__(self, close: Any = os.close) -> None:
        close(self.descriptor)


class _Mapping(mmap.mmap):
    """A segment's mapped memory. A tensor keeps this buffer alive, and through it the segment."""

    segment: Segment


_by_address: "WeakValueDictionary[int, _Mapping]" = WeakValueDictionary()


def shared_tensor(dtype: torch.dtype, shape: Sequence[int]) -> torch.Tensor:
    segment = Segment.empty()
    os.ftruncate(segment.descriptor, math.prod(shape) * dtype.itemsize)
    # Linux maps all pages in one call much sooner than one fault at a time.
    mapping = _Mapping(segment.descriptor, 0, mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0))
    mapping.segment, tensor = segment, tensor_of(mapping, dtype, shape)
    _by_address[tensor.data_ptr()] = mapping
    return tensor


def segment_of(tensor: torch.Tensor) -> Segment | None:
    """The segment that a contiguous tensor fills, if it comes from `shared_tensor`."""
    mapping = _by_address.get(tensor.data_ptr())
    return mapping.segment if mapping is not None and len(mapping) == tensor.nbytes else None
