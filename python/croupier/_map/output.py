"""A worker's output files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from .. import _native
from .._errors import Unavailable
from .calling import Computed, located
from .schema import Schema
from .stopping import deferred_stop
from .tables import Hints, OutputRows, WrongOutput

# Outputs wait in memory until they make a row group. Each part costs some memory of its own.
_GROUP_BYTES = 16 << 20
_GROUP_PARTS = 2048


class Output:
    """Keeps the open file's rows in step with the inputs that `worker` counts for that file."""

    def __init__(self, worker: _native.MapWorker, folder: str, schema: pa.Schema | None) -> None:
        self._worker, self._folder, self._schema = worker, folder, Schema(schema)
        self._hints: Hints = {}
        self._parts: list[OutputRows] = []
        self._waiting_bytes = self._written_bytes = 0
        self._file: BinaryIO | None = None
        self._writer: pq.ParquetWriter | None = None
        self._is_in_step = True

    def add(self, computed: Computed) -> None:
        try:
            parts = [self._schema.admit(part) for part in computed.parts if part.table.num_rows]
        except WrongOutput as error:
            raise located(error, computed.batch, 0, len(computed.batch)) from None
        self._hints = computed.hints
        with self._changing():
            self._parts += parts
            self._waiting_bytes += sum(part.table.get_total_buffer_size() for part in parts)
            self._worker.add(computed.batch, computed.failures)
            if self._waiting_bytes >= _GROUP_BYTES or len(self._parts) >= _GROUP_PARTS:
                self._write_group()

    def is_due(self) -> bool:
        return self._worker.is_file_due(self._written_bytes)

    def publish(self) -> None:
        """Does nothing without an open file, or if a change to it was cut short."""
        note = self._worker.note()
        if note is None or not self._is_in_step:
            return
        with self._changing():
            self._write_group()
            has_rows = self._writer is not None
            writer = self._writer or self._open(pa.schema([]))
            writer.add_key_value_metadata({_native.MAP_NOTE_KEY: note})
            self._close()
            self._worker.publish(has_rows)

    def discard(self) -> None:
        with suppress(OSError, ValueError):
            self._close()

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with deferred_stop():
            self._is_in_step = False
            try:
                yield
            except OSError as error:
                raise Unavailable(
                    f"cannot write an output file for {self._folder}: {error}. "
                    "What is published stays; mend that, and run again"
                ) from error
            except pa.ArrowException as error:
                raise WrongOutput(f"Parquet cannot hold the outputs: {error}") from error
            self._is_in_step = True

    def _write_group(self) -> None:
        if not self._parts:
            return
        schema = self._schema.fix(self._hints, self._worker.agree_on_schema)
        group = pa.concat_tables(self._schema.admit(part).table for part in self._parts)
        (self._writer or self._open(schema)).write_table(group)
        assert self._file is not None
        self._parts, self._waiting_bytes, self._written_bytes = [], 0, self._file.tell()

    def _open(self, schema: pa.Schema) -> pq.ParquetWriter:
        self._file = os.fdopen(os.dup(self._worker.open_file()), "wb")
        self._writer = pq.ParquetWriter(self._file, schema, write_page_checksum=True)
        return self._writer

    def _close(self) -> None:
        file, writer = self._file, self._writer
        self._file, self._writer, self._written_bytes = None, None, 0
        if file is not None and writer is not None:
            with file:
                try:
                    writer.close()
                finally:
                    # Otherwise the writer's destructor would try to close it again.
                    writer.is_open = False
