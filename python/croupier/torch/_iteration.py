"""One iteration over a Loader: a pass, or what the ranks get of a shared job's pass."""

from typing import Any

from .._errors import Error
from ._driver import Driver, Step
from ._pass_session import PassSession
from ._session import Batching, Session
from ._workers import Workers


class Iteration:
    def __init__(self, session: Session[Any], batching: Batching, workers: Workers) -> None:
        self._session = session
        self._waits = session.ranks.waits
        self._batching = batching
        self._workers = workers
        self._driver: Driver | None = None
        # Whether the driver's schedule covers all that is left of the pass.
        self._has_all = True
        self._least_records = 1
        self._needs_more = True
        self._is_over = False
        # The pass's steps, counting the one in hand.
        self.step: int = session.progress.step

    @property
    def is_overtaken(self) -> bool:
        """Whether a newer iteration, a loaded state or `close` has ended this one."""
        return self._driver is not None and not self._session.drives(self._driver)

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
                assert self._driver is not None
                session.before_step()
                step = self._driver.next()
                self._driver.deliver(step is not None)
                self.step = session.progress.step
                if step is None or step.is_last:
                    self._end_schedule(self._driver)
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
        if self._driver is not None and not self.is_overtaken:
            self._session.stop_driving()

    def _start(self) -> bool:
        session = self._session
        if isinstance(session, PassSession) and session.is_shared:
            if self._driver is not None and self.step >= session.length(
                self._batching, session.records
            ):
                return False
            self._driver = None
            if (share := session.acquire(self._least_records)) is None:
                return False
            self._has_all = share.is_all
            # With drop_last these records may be too few for a step. Then the next try needs more.
            held = sum(end - start for start, end in share.offsets)
            self._least_records = held + 1 if self._batching.drop_last else 1
            self._driver = session.start_share(self._batching, self._workers, share)
        else:
            self._driver = session.start(self._batching, self._workers)
        self._needs_more = False
        return True

    def _end_schedule(self, driver: Driver) -> None:
        session = self._session
        session.stop_driving()
        if not self._has_all or driver.ends_early:
            self._needs_more = True
            return
        self._is_over = True
        session.end_pass(self._batching, driver.failures())
