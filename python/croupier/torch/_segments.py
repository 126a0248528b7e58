"""Shared memory that has no name, so the system frees it however its processes end."""

import mmap
import os
import tempfile
from collections.abc import Sequence
from functools import cached_property
from typing import Any

# The most buffers that one system call takes.
_MOST_PARTS = 1024


class Segment:
    """It passes between processes as a file descriptor, which it owns."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor

    @classmethod
    def holding(cls, parts: Sequence[Any]) -> "Segment":
        if hasattr(os, "memfd_create"):
            segment = cls(os.memfd_create("croupier"))
        else:
            with tempfile.TemporaryFile() as file:
                segment = cls(os.dup(file.fileno()))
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
