"""One iteration over a Loader: a pass, or what the ranks get of a shared job's pass."""

from ..._errors import AllTasksFailed, Error
from ..._native import PlannedStep
from .._steps.driver import Step
from .._steps.reading import Making, Reading
from .session import Session
from .shared import SharedSession


class Iteration:
    def __init__(self, session: Session, making: Making) -> None:
        self._session = session
        self._waits = session.ranks.waits
        self._making = making
        self._reading: Reading | None = None
        # Whether the reading covers all that is left of the pass.
        self._has_all = True
        self._least_records = 1
        self._needs_more = True
        self._is_over = False
        # The pass's steps, counting the one in hand.
        self.step: int = session.progress.step

    @property
    def is_overtaken(self) -> bool:
        """Whether a newer iteration, a loaded state or `close` has ended this one."""
        return self._reading is not None and not self._session.reads_with(self._reading)

    def next(self) -> Step | None:
        session = self._session
        self._waits.begin()
        try:
            while not self._is_over:
                if self.is_overtaken:
                    raise Error(
                        "this iteration is over: the Loader has begun another, loaded a state "
                        "or been closed"
                    )
                if self._needs_more and not self._start():
                    break
                assert self._reading is not None
                # The caller asks for another batch, so the one in hand is consumed.
                self._reading.acknowledge()
                planned, step, _ = made = self._reading.next()
                session.count_failed(self._reading.deliver(made, session.progress))
                self.step = session.progress.step
                if planned.is_last:
                    self._end_reading(planned)
                if step is not None:
                    self._least_records = 1
                    return step._replace(is_last=self._is_over) if step.is_last else step
            self._is_over = True
            if not self.is_overtaken:
                session.finish_iteration()
            return None
        finally:
            self._waits.end()

    def stop(self) -> None:
        if self._reading is not None and not self.is_overtaken:
            self._session.stop_reading()

    def _start(self) -> bool:
        session, batching, share = self._session, self._making.batching, None
        if isinstance(session, SharedSession):
            if self._reading is not None and self.step >= session.length(batching, session.records):
                return False
            self._reading = None
            if (share := session.acquire(self._least_records)) is None:
                return False
            self._has_all = share.is_all
            # With drop_last these records may be too few for a step. Then the next try needs more.
            held = sum(end - start for start, end in share.offsets)
            self._least_records = held + 1 if batching.drop_last else 1
        self._reading, self._needs_more = session.start(self._making, share), False
        return True

    def _end_reading(self, last: PlannedStep) -> None:
        session = self._session
        session.stop_reading()
        if not self._has_all or last.ends_early:
            self._needs_more = True
            return
        self._is_over = True
        failed, summary = last.failures or (0, None)
        if failed == session.records:
            raise AllTasksFailed(f"nothing could be read: {summary}")
        session.end_pass(self._making.batching, summary)
