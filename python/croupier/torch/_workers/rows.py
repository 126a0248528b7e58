"""Rows and batches as bytes, for another process, and roughly how much memory they take.

The bytes are a header with the number of buffers and all sizes, a pickle, and the large buffers.
Each buffer is aligned, so that a tensor can use it without a copy.
"""

import io
import math
import pickle
import struct
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch

from ..._native import Document
from .._decoding.tensors import memory_of, tensor_of
from .segments import Segment, segment_of, shared_tensor

_ALIGNMENT = 64
# Up to this size, copying costs less than a buffer of its own...
_SMALL_BUFFER_BYTES = 4 << 10
# ...and up to this size, less than shared memory of its own.
_SMALL_SEGMENT_BYTES = 256 << 10
# A step draws on about this many segments at most, each of which takes a file descriptor.
_MOST_SEGMENTS = 8
# What an object of unknown size counts as. It is large, so that few of them are held.
_UNKNOWN_BYTES = 1 << 20


class Parcel(NamedTuple):
    """A row that a worker has encoded. It stays encoded until it is collated."""

    store: Segment | bytes
    start: int
    end: int

    @property
    def nbytes(self) -> int:
        return self.end - self.start


class _Pickler(pickle.Pickler):
    segments: list[Segment] | None

    def reducer_override(self, value: Any) -> Any:
        kind, segments = type(value), self.segments
        if kind is torch.Tensor and _is_dense(value):
            return _reduce_tensor(value, may_share=segments is not None)
        if kind is Segment and segments is not None:
            segments.append(value)
            return _segment_number, (len(segments) - 1,)
        if kind is Parcel and segments is None and isinstance(value.store, Segment):
            return Parcel, (bytes(value.store.read(value.start, value.end)), 0, value.nbytes)
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    segments: list[Segment]

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self.segments.__getitem__ if found is _segment_number else found


def _segment_number(number: int) -> None:
    """A marker in a pickle, for a segment that travels beside the bytes."""


def encode(value: Any, segments: list[Segment] | None = None) -> list[Any]:
    """Encodes `value` as buffers to join. With `segments`, shared memory goes there uncopied."""
    pickled: list[Any] = []
    buffers: list[memoryview] = []

    def is_copied(buffer: pickle.PickleBuffer) -> bool:
        if (view := buffer.raw()).nbytes > _SMALL_BUFFER_BYTES:
            buffers.append(view)
        return view.nbytes <= _SMALL_BUFFER_BYTES

    pickler = _Pickler(SimpleNamespace(write=pickled.append), 5, buffer_callback=is_copied)
    pickler.segments = segments
    pickler.dump(value)
    sizes = [sum(map(len, pickled)), *map(len, buffers)]
    header = struct.pack(f"{len(sizes) + 1}q", len(sizes), *sizes)
    parts = [header, *pickled, bytes(-(len(header) + sizes[0]) % _ALIGNMENT)]
    for buffer in buffers:
        parts += [buffer, bytes(-len(buffer) % _ALIGNMENT)]
    return parts


def decode(data: memoryview, segments: list[Segment] | None = None) -> Any:
    """The reverse of `encode`. Tensors and arrays point into `data`, and are not copied."""
    (count,) = struct.unpack_from("q", data)
    at, parts = 8 * (count + 1), []
    for size in struct.unpack_from(f"{count}q", data, 8):
        parts.append(data[at : at + size])
        at += size + -(at + size) % _ALIGNMENT
    if not segments:
        return pickle.loads(parts[0], buffers=parts[1:])
    unpickler = _Unpickler(io.BytesIO(parts[0]), buffers=parts[1:])
    unpickler.segments = segments
    return unpickler.load()


def wrap(rows: list[Any], lost: set[int]) -> list[Parcel | None]:
    encoded = [[] if place in lost else encode(row) for place, row in enumerate(rows)]
    sizes = [sum(map(len, parts)) for parts in encoded]
    if sum(sizes) <= _SMALL_SEGMENT_BYTES or _MOST_SEGMENTS * (len(rows) - len(lost)) < len(rows):
        pairs = zip(encoded, sizes, strict=True)
        return [Parcel(b"".join(parts), 0, size) if size else None for parts, size in pairs]
    segment = Segment.holding([part for parts in encoded for part in parts])
    bounds = pairwise(accumulate(sizes, initial=0))
    return [Parcel(segment, start, end) if start < end else None for start, end in bounds]


def unwrap(row: Any) -> Any:
    if type(row) is not Parcel:
        return row
    if isinstance(row.store, Segment):
        return decode(row.store.mapped[row.start : row.end])
    return decode(memoryview(bytearray(row.store)))


def _is_dense(tensor: torch.Tensor) -> bool:
    is_special = tensor.is_quantized or tensor.is_nested or tensor.is_meta
    return tensor.layout == torch.strided and not is_special


def _reduce_tensor(tensor: torch.Tensor, may_share: bool) -> tuple[Any, ...]:
    """Pickles only the tensor's own values. PyTorch would pickle all the storage behind a view."""
    device, order = tensor.device.type, None
    if not tensor.is_contiguous():
        # This keeps a layout such as channels_last.
        order = sorted(range(tensor.ndim), key=tensor.stride, reverse=True)
        tensor = tensor.permute(order)
    tensor = tensor.detach().resolve_conj().resolve_neg().cpu().contiguous()
    memory: Any = b""
    if may_share and (segment := segment_of(tensor)):
        memory = segment
    elif tensor.nbytes:
        memory = pickle.PickleBuffer(memory_of(tensor))
    return _rebuild_tensor, (memory, tensor.dtype, tuple(tensor.shape), order, device)


def stack_for_sending(rows: Sequence[torch.Tensor], **_: Any) -> torch.Tensor:
    """Stacks rows for `default_collate` in a worker, into a segment if the batch is large.

    PyTorch would use its own shared memory, which can be left behind after a kill.
    """
    first = rows[0]
    is_plain = all(
        type(it) is torch.Tensor and it.dtype == first.dtype and it.is_cpu and _is_dense(it)
        for it in rows
    )
    if not is_plain or first.requires_grad or len(rows) * first.nbytes <= _SMALL_SEGMENT_BYTES:
        return torch.stack(tuple(rows))
    return torch.stack(tuple(rows), out=shared_tensor(first.dtype, (len(rows), *first.shape)))


def _rebuild_tensor(
    memory: Any, dtype: torch.dtype, shape: tuple[int, ...], order: list[int] | None, device: str
) -> torch.Tensor:
    if isinstance(memory, Segment):
        memory = memory.mapped[: math.prod(shape) * dtype.itemsize]
    tensor = tensor_of(memory, dtype, shape)
    if order is not None:
        tensor = tensor.permute(sorted(range(len(order)), key=order.__getitem__))
    # A row from another rank's GPU comes to this rank's.
    return tensor if device == "cpu" else tensor.to(device)


def size_of(value: Any) -> int:
    """Estimates the bytes in memory. A long list is judged by its first item."""
    if hasattr(value, "nbytes") and getattr(value, "layout", torch.strided) == torch.strided:
        return int(value.nbytes)
    if isinstance(value, list | tuple):
        return sum(map(size_of, value)) if len(value) < 8 else len(value) * size_of(value[0])
    if isinstance(value, bytes | str | Document):
        return len(value)
    if isinstance(value, int | float | None):
        return 8
    if isinstance(value, Mapping):
        return sum(map(size_of, value.values()))
    return _UNKNOWN_BYTES
