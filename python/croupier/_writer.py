"""Writes RecordIO files."""

from types import TracebackType
from typing import Literal

from . import _native
from ._arguments import Path


class Writer:
    """Writes one RecordIO file, which appears under its name only once it is closed.

    An exception that leaves the `with` block leaves no file behind.

    Args:
        path: The file to write.
        compression: How each chunk is compressed: "snappy", "gzip" or "none".
    """

    def __init__(self, path: Path, compression: Literal["snappy", "gzip", "none"] = "snappy"):
        self._native = _native.Writer(path, compression)

    def write(self, record: bytes | bytearray | memoryview) -> None:
        """Adds a record, which may be empty."""
        self._native.write(record if isinstance(record, bytes) else bytes(memoryview(record)))

    def close(self) -> None:
        """Makes the file durable and gives it its name, replacing any file that has it."""
        self._native.finish()

    def __enter__(self) -> "Writer":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if kind is None:
            self.close()
        else:
            self._native.discard()
