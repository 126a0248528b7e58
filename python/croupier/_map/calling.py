"""Calls the user's function on batches, and finds the records on which it raises."""

import asyncio
import faulthandler
import threading
import traceback
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from .. import _native
from .._errors import describe
from . import inputs, values
from .stopping import check_stop
from .tables import Hints, OutputRows, WrongOutput, checked_row, part_of
from .task import Task, is_class

_WAKE_SECONDS = 0.1


@dataclass
class Computed:
    batch: _native.MapBatch
    hints: Hints
    parts: list[OutputRows] = field(default_factory=list)
    # Each failed record's id, with the cause.
    failures: list[tuple[int, str]] = field(default_factory=list)
    # The place of a record on which the function has worked.
    success: int | None = None
    # The traceback of the last call, if that call raised.
    traceback: str = ""

    def note_success(self, place: int) -> None:
        self.success, self.traceback = place, ""

    def note_failure(self, place: int, error: BaseException) -> None:
        """Keeps only text. The exception's frames may hold a GPU's memory."""
        self.failures.append((self.batch.ids[place], describe(error)))
        self.traceback = describe("".join(traceback.format_exception(error)))


def located(error: WrongOutput, batch: _native.MapBatch, start: int, end: int) -> WrongOutput:
    (file, *_), (number, *_) = batch.locate(start, end)
    return WrongOutput(
        f"{error}. It came from {end - start} records, from record {number} of {file} on"
    )


def _made(function: Any) -> Any:
    return function() if is_class(function) else function


class BatchCaller:
    """For a function of batches. With `may_exit`, a call that takes too long ends the process."""

    def __init__(self, task: Task, may_exit: bool) -> None:
        self.batch_size = task.batch_size
        self._function, self._place_columns = _made(task.function), task.place_columns
        self._timeout = task.call_timeout if may_exit else None
        self._finished: list[Computed] = []

    def has_room(self) -> bool:
        return True

    def is_busy(self) -> bool:
        return False

    def start(self, batch: _native.MapBatch, hints: Hints) -> None:
        self._finished.append(self.compute(batch, hints))

    def finished(self, wait: bool) -> list[Computed]:
        finished, self._finished = self._finished, []
        return finished

    def compute(self, batch: _native.MapBatch, hints: Hints) -> Computed:
        """Calls the function on the batch, and halves any range that raises, to find the records.

        If record 5 of 8 raises, the calls get 0-7 (raises), 0-3, 4-7 (raises), 4-5 (raises), 4,
        5 (raises) and 6-7. Only record 5 fails.
        """
        computed, ranges = Computed(batch, hints), [(0, len(batch))]
        while ranges:
            start, end = ranges.pop()
            try:
                computed.parts.append(part_of(self._call(batch, start, end), hints))
                computed.note_success(start)
            except WrongOutput as error:
                raise located(error, batch, start, end) from None
            except Exception as error:
                middle = (start + end) // 2
                if middle == start:
                    computed.note_failure(start, error)
                else:
                    ranges += [(middle, end), (start, middle)]
        return computed

    def cancel(self) -> None:
        self._finished = []

    def close(self) -> None:
        pass

    def _call(self, batch: _native.MapBatch, start: int, end: int) -> Any:
        columns = inputs.columns(batch, start, end, self._place_columns)
        if self._timeout is not None:
            limit = min(self._timeout, threading.TIMEOUT_MAX / 2)
            faulthandler.dump_traceback_later(limit, exit=True)
        try:
            return self._function(columns)
        finally:
            if self._timeout is not None:
                faulthandler.cancel_dump_traceback_later()
            # A function that catches everything may have answered a signal with a fallback value.
            check_stop()


class RowCaller:
    """For an `async def`. Its event loop gets a thread, as the caller may already run a loop."""

    def __init__(self, task: Task) -> None:
        # Small, since a batch waits for its slowest row.
        self.batch_size = min(task.batch_size, max(1, task.concurrency // 4))
        self._task, self._slots = task, asyncio.Semaphore(task.concurrency)
        self._running: list[Future[Computed]] = []
        # Each counter is changed by one thread alone.
        self._rows_started = self._rows_ended = 0
        self._changed = threading.Event()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

        async def make() -> Any:
            return _made(task.function)

        try:
            self._function = asyncio.run_coroutine_threadsafe(make(), self._loop).result()
        except BaseException:
            self.close()
            raise

    def has_room(self) -> bool:
        return self._rows_started - self._rows_ended < self._task.concurrency + self.batch_size

    def is_busy(self) -> bool:
        return bool(self._running)

    def start(self, batch: _native.MapBatch, hints: Hints) -> None:
        future = self._submit(Computed(batch, hints))
        future.add_done_callback(lambda _: self._changed.set())
        self._running.append(future)

    def finished(self, wait: bool) -> list[Computed]:
        if wait and self._running:
            self._changed.wait(_WAKE_SECONDS)
        self._changed.clear()
        done = dict.fromkeys(future for future in self._running if future.done())
        self._running = [future for future in self._running if future not in done]
        return [future.result() for future in done]

    def compute(self, batch: _native.MapBatch, hints: Hints) -> Computed:
        return self._submit(Computed(batch, hints)).result()

    def cancel(self) -> None:
        async def cancel_calls() -> None:
            calls = [it for it in asyncio.all_tasks() if it.get_name() == __name__]
            for call in calls:
                call.cancel()
            await asyncio.gather(*calls, return_exceptions=True)
            self._rows_ended = self._rows_started

        asyncio.run_coroutine_threadsafe(cancel_calls(), self._loop).result()
        self._running = []

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _submit(self, computed: Computed) -> Future[Computed]:
        self._rows_started += len(computed.batch)
        return asyncio.run_coroutine_threadsafe(self._compute(computed), self._loop)

    async def _compute(self, computed: Computed) -> Computed:
        places = range(len(computed.batch))
        calls = [asyncio.create_task(self._call(computed, it), name=__name__) for it in places]
        rows = dict(zip(places, await asyncio.gather(*calls), strict=True))
        rows = {place: row for place, row in rows.items() if row is not None}
        # A value that Arrow cannot hold, such as half of a surrogate pair, fails its record alone.
        groups = [list(rows)]
        while groups:
            group = groups.pop()
            try:
                outputs = [checked_row(rows[place]) for place in group]
                computed.parts.append(part_of(outputs, computed.hints))
            except WrongOutput as error:
                raise located(error, computed.batch, group[0], group[-1] + 1) from None
            except (UnicodeError, OverflowError) as error:
                if len(group) == 1:
                    computed.note_failure(group[0], error)
                else:
                    groups += [[place] for place in group]
        return computed

    async def _call(self, computed: Computed, place: int) -> Any:
        try:
            async with self._slots:
                row = inputs.row(computed.batch, place, self._task.place_columns)
                output = await self._in_time(row)
            computed.note_success(place)
            return output
        # After `cancel`, nobody looks at the batch. Any other cancellation is the function's own.
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            return computed.note_failure(place, error)
        finally:
            self._rows_ended += 1
            if self.has_room():
                self._changed.set()

    async def _in_time(self, row: Any) -> Any:
        timeout, began = self._task.call_timeout, self._loop.time()
        try:
            return await asyncio.wait_for(self._copied(row), timeout)
        except asyncio.TimeoutError:
            # A timeout before the deadline was raised by the function itself.
            if timeout is None or self._loop.time() - began < timeout:
                raise
            raise TimeoutError(f"the call took longer than task_timeout, {timeout:g} s") from None

    async def _copied(self, row: Any) -> Any:
        """Copies the output at once, since the next call may reuse its buffers."""
        return values.plain(await self._function(row))
