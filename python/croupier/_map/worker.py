"""A worker's loop, in whichever process it runs."""

import threading

from .. import _native
from .._errors import AllTasksFailed, PassFinished, Unavailable, UnknownJob
from . import inputs
from .calling import BatchCaller, Computed, RowCaller
from .output import Output
from .stopping import check_stop
from .tables import Hints
from .task import Task, is_async

# After this many failures in a row, suspect the function rather than the records.
_LONG_STREAK = 256


class Broken(AllTasksFailed):
    """The function no longer works in this process, as after a GPU error. A new process may do."""


class Worker:
    """Runs the function on batches. One worker serves all rounds, so that a model is loaded once.

    A failure may be the record's fault or the function's. So a batch whose last call raised is
    *doubted*, and not yet written. If a later batch ends with a success, the records were to blame.
    After 256 doubted failures, the worker tries a record that has worked before, and raises
    `Broken` if that record now fails too.
    """

    def __init__(self, task: Task, may_exit: bool) -> None:
        self._task = task
        self._caller = RowCaller(task) if is_async(task.function) else BatchCaller(task, may_exit)
        # A record on which the function has worked in this process.
        self._proven: _native.MapBatch | None = None
        # Batches that ended with a failure, until a success shows that their records are to blame.
        self._doubted: list[Computed] = []
        self._traceback = ""
        self._hints: Hints = {}
        self.should_leave = threading.Event()

    def work(self, order: bytes, follows_broken: bool = False) -> None:
        """Returns when the round holds no more work."""
        task, crash = self._task, None
        native = _native.MapWorker(task.options, task.output, order, self._caller.batch_size)
        output = Output(native, task.output, task.schema)
        try:
            try:
                if follows_broken and (proven := native.proven_record()):
                    self._prove(proven, AllTasksFailed)
                self._loop(native, output)
            except (PassFinished, UnknownJob):
                pass
            except BaseException as error:
                crash = self._doubted[0].failures[-1][1] if isinstance(error, Broken) else None
                if not isinstance(error, Unavailable):
                    output.publish()
                raise
        finally:
            self._doubted = []
            output.discard()
            native.close(crash)
            self._caller.cancel()

    def close(self) -> None:
        self._caller.close()

    def _loop(self, native: _native.MapWorker, output: Output) -> None:
        caller = self._caller
        while not self.should_leave.is_set():
            check_stop()
            has_batches = caller.is_busy() or bool(self._doubted)
            taken = self._take(native, has_batches) if caller.has_room() else "pending"
            if taken == "over":
                return
            if isinstance(taken, _native.MapBatch):
                self._hints = self._hints or inputs.column_types(taken, self._task.schema)
                caller.start(taken, self._hints)
            for computed in caller.finished(wait=isinstance(taken, str)):
                self._doubted.append(computed)
                self._traceback = computed.traceback or self._traceback
                if computed.success is not None:
                    if self._proven is None:
                        self._proven = computed.batch.alone(computed.success)
                    if not computed.traceback:
                        self._accept_doubted(output)
            is_idle = taken == "idle" and not caller.is_busy()
            failures = sum(len(computed.failures) for computed in self._doubted)
            if failures >= _LONG_STREAK or (failures and is_idle):
                self._check_function(native, is_long_streak=failures >= _LONG_STREAK)
                self._accept_doubted(output)
            if is_idle or output.is_due():
                output.publish()
        output.publish()

    def _take(self, native: _native.MapWorker, has_batches: bool) -> _native.MapBatch | str:
        try:
            return native.take(has_batches)
        except AllTasksFailed:
            if not self._traceback:
                return "over"
            raise AllTasksFailed(
                f"the function raises on all records:\n{self._traceback}"
            ) from None

    def _accept_doubted(self, output: Output) -> None:
        while self._doubted:
            output.add(self._doubted.pop(0))

    def _check_function(self, native: _native.MapWorker, is_long_streak: bool) -> None:
        """Raises unless the function works on a record on which it has worked before."""
        # An async function may call a service that refuses now and then, so check it only after a
        # long streak. The same goes for a function that has not worked in this process yet.
        if not is_long_streak and (self._proven is None or isinstance(self._caller, RowCaller)):
            return
        if proven := self._proven or native.proven_record():
            return self._prove(proven, Broken)
        raise AllTasksFailed(f"the function raises on all of its first records:\n{self._traceback}")

    def _prove(self, record: _native.MapBatch, error: type[AllTasksFailed]) -> None:
        if cause := self._caller.compute(record, self._hints).traceback:
            raise error(f"the function now raises on a record that has its output:\n{cause}")
        self._proven = record
