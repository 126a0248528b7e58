"""`job=` on a master: the session of a job that other trainers may read, restore and skip."""

from collections.abc import Callable
from typing import Any, TypeVar

from ..._errors import TasksFailed
from ..._native import Link, Progress
from .._ranks.group import claim_job
from .._ranks.waits import timed
from .._steps.open_sources import OpenSources
from .._steps.reading import Batching
from .session import Session, Share
from .state import LoaderState

T = TypeVar("T")


class SharedSession(Session):
    is_shared = True
    # The failures of the job's pass, which are raised once the iteration is over.
    _failure: TasksFailed | None = None

    def load(self, state: LoaderState, batching: Batching) -> None:
        self._failure = None
        super().load(state, batching)

    def take_back(self, state: LoaderState, batching: Batching) -> None:
        # Loading would move the job for its other trainers too.
        self.stop_reading()
        self._reading = self._ended = None
        self.progress, self._failed = self._read(state, batching), state.failed
        self.catch_up()

    def move_to(self, progress: Progress) -> None:
        self.progress = progress
        progress.follow(self._ask_master("loading a state", lambda link: link.restore(progress)))

    def finish_iteration(self) -> None:
        super().finish_iteration()
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure

    def catch_up(self) -> None:
        self.progress.follow(self._ask_master("finding its pass", Link.position))

    def acquire(self, least: int) -> Share | None:
        """Waits for records of the job's pass. None means that the pass is over."""
        self._acknowledge()
        number = self.progress.pass_number
        granted = self._ask_master("waiting for records", lambda link: link.acquire(number, least))
        if granted is not None:
            return Share(*granted)
        self.catch_up()
        failures = self._ask_master("ending a pass", lambda link: link.failures(number))
        if failures is not None and self._raises_on_failure:
            cure = 'Pass on_failure="warn" to go on without them'
            self._failure = TasksFailed(f"job {self.job!r}: {failures}. {cure}")
        else:
            self._report_failures(failures)
        return None

    def _open(self, options: dict[str, Any]) -> OpenSources:
        if (group := self.ranks.group) is not None:
            self.ranks.broadcast("joining its job", lambda: claim_job(group, self.job))
        return super()._open(options)

    def _report_end(self, batching: Batching) -> None:
        # Other trainers' records must never be skipped, so the master ends the pass itself.
        if batching.drop_last:
            self._ask_master("ending a pass", Link.end_pass)
        self.catch_up()

    def _ask_master(self, doing: str, call: Callable[[Link], T]) -> T:
        with timed(self.ranks.waits.await_master):
            return self.ranks.broadcast_slow(doing, lambda: call(self._links[0]))
