"""The session of one data set without packing. It may share a named job with other trainers."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from .._errors import TasksFailed
from .._native import Link, Progress, Readers, Run
from ._driver import Driver
from ._indexing import open_plan
from ._pass_driver import PassDriver
from ._ranks import Ranks, claim_job
from ._session import Batching, Location, Session, arguments_to_match, locate_in
from ._state import State
from ._waits import timed
from ._workers import Workers

T = TypeVar("T")


class Share(NamedTuple):
    """The part of a named job's pass that the ranks hold."""

    position: bytes
    offsets: list[tuple[int, int]]
    is_all: bool


class PassSession(Session[Progress]):
    def __init__(
        self,
        ranks: Ranks,
        options: dict[str, Any],
        name: str | None,
        batching: Batching,
        dataset: dict[str, Any],
    ) -> None:
        must_match = batching._asdict() | arguments_to_match(dataset)
        super().__init__(ranks, options, name, dataset["seed"], must_match)
        self.is_named = options["job"] is not None
        self.is_shared = self.is_named and self._has_master
        if self.is_shared and (group := ranks.group) is not None:
            ranks.broadcast("joining its job", lambda: claim_job(group, self.job))
        self._failed = 0
        # The failures of a shared job's pass, which are raised once the iteration is over.
        self._failure: TasksFailed | None = None
        master = self._options if self._has_master else None
        self.plan, self._link = open_plan(ranks, master, dataset | {"seed": self.seed})
        self.records = self.plan.records
        # With a sampler, the index that each record of the next iteration stands for.
        self.indices: Sequence[Any] | None = None
        self._readers = Readers(self._options)
        self.progress = self._read(State(), batching)
        self.progress.replace_seed(self.seed)
        self.catch_up()

    @property
    def failed(self) -> int:
        return self._failed

    def count_failed(self, records: int) -> None:
        self._failed += records

    def length(self, batching: Batching, records: int) -> int:
        return Progress.steps_for(records, self.shape(batching))

    def locate(self, id: Any) -> Location:
        return locate_in(self.plan, id)

    def load(self, state: State, batching: Batching) -> None:
        self._failure = None
        super().load(state, batching)
        self._failed = state.failed

    def take_back(self, state: State, batching: Batching) -> None:
        if not self.is_shared:
            super().take_back(state, batching)
            return
        # Loading would move the job for its other trainers too.
        self.stop_driving()
        self._driver = self._ended = None
        self.progress, self._failed = self._read(state, batching), state.failed
        self.catch_up()

    def finish_iteration(self) -> None:
        super().finish_iteration()
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure

    def move_to(self, progress: Progress) -> None:
        self.progress = progress
        if self.is_shared:
            progress.follow(
                self._ask_master("loading a state", lambda link: link.restore(progress))
            )
        elif self._link is not None:
            self._link.follow(progress)

    def start_share(self, batching: Batching, workers: Workers, share: Share) -> Driver:
        self._check_same_start(self.progress, batching)
        return self._begin(self._drive(self.progress, batching, workers, False, share))

    def skip_pass(self) -> None:
        """Does nothing in a named job, whose pass goes on in the next iteration."""
        if self.is_named:
            return
        if self._link is not None:
            if not self.progress.is_begun:
                self._link.follow(self.progress)
            self._link.end_pass()
        super().skip_pass()

    def catch_up(self) -> None:
        if self.is_shared:
            self.progress.follow(self._ask_master("finding its pass", Link.position))

    def acquire(self, least: int) -> Share | None:
        """Waits for records of a shared job's pass. None means that the pass is over."""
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
            self.report_failures(failures)
        return None

    def _read(self, state: State, batching: Batching) -> Progress:
        if not state.position:
            return Progress(self.plan)
        return Progress.load(self.plan, state.position, state.step, self.shape(batching))

    def _drive(
        self,
        progress: Progress,
        batching: Batching,
        workers: Workers,
        is_preview: bool,
        share: Share | None = None,
    ) -> Driver:
        held = None if share is None else (share.position, share.offsets)
        shape, link = self.shape(batching), None if is_preview else self._link
        run = Run(progress, shape, self.seed, batching.lanes, held, self._readers, link)
        if not self._raises_on_failure:
            run.skip_unread()
        reading = (self.ranks, self._readers, workers)
        return PassDriver(run, progress, self.plan, self.indices, *reading, self.count_failed)

    def _report_end(self, batching: Batching) -> None:
        if self.is_shared:
            # Other trainers' records must never be skipped, so the master ends the pass itself.
            if batching.drop_last:
                self._ask_master("ending a pass", Link.end_pass)
            self.catch_up()
        elif self._link is not None:
            self._link.end_pass()

    def _leave(self, acknowledge: bool) -> None:
        link, self._link = self._link, None
        if link is not None and acknowledge:
            if self._ended is not None and self._ended.drop_last:
                link.end_pass()
            link.close()

    def _ask_master(self, doing: str, call: Callable[[Link], T]) -> T:
        def work() -> T:
            assert self._link is not None
            return call(self._link)

        with timed(self.ranks.waits.await_master):
            return self.ranks.broadcast_slow(doing, work)
