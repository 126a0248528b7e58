"""A Loader's data, as one set of ranks sees it: opening it, moving between passes, closing it."""

import hashlib
import os
import time
import uuid
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from .._errors import Error, InvalidArgument, TasksFailed, warn
from .._native import Link, Plan, Progress, Readers, Run
from ._driver import Driver
from ._indexing import ProgressLine, index_together
from ._ranks import Ranks
from ._workers import Workers

T = TypeVar("T")

_READ_ALIKE = ("shuffle", "columns", "dtype", "window", "file_order")


class State(NamedTuple):
    # Empty at the very start.
    position: bytes = b""
    step: int = 0


class Batching(NamedTuple):
    batch_size: int
    drop_last: bool
    lanes: int | None


class Share(NamedTuple):
    """The part of a named job's pass that the ranks hold."""

    position: bytes
    offsets: list[tuple[int, int]]
    is_all: bool


class Session:
    """All methods but `state`, `length` and `close` are collective."""

    def __init__(
        self,
        ranks: Ranks,
        options: dict[str, Any],
        dataset: dict[str, Any],
        batching: Batching,
        name: str | None,
    ) -> None:
        self.ranks = ranks
        self.pid = os.getpid()
        self.dataset = dataset
        self.is_named = options["job"] is not None
        has_master = options["addr"] is not None or bool(os.environ.get("CROUPIER_ADDR"))
        # Other trainers may then move the job too.
        self.is_shared = self.is_named and has_master
        self._raises_on_failure = options["raise_on_failure"]
        self._link: Link | None = None
        # Of the latest iteration, until what it delivered is acknowledged.
        self._driver: Driver | None = None
        self.is_driving = False
        # That iteration has ended its pass, perhaps with rows left out, and no master knows yet.
        self._ended: Batching | None = None
        self._failure: TasksFailed | None = None
        self._is_closed = False

        self._compare(batching, options["job"], has_master)
        job = options["job"] or f"{name or 'loader'}-{uuid.uuid4().hex[: 8 if name else 32]}"
        self.job, dataset = ranks.ask("starting", lambda: (job, dataset))
        self._seed = dataset["seed"]
        options = options | {"job": self.job}
        if not has_master:
            options["via_master"] = False
        self.plan = self._join(options, dataset) if has_master else index_together(ranks, dataset)
        self._readers = Readers(options)
        self.progress = Progress(self.plan)
        self.progress.replace_seed(self._seed)
        self.catch_up()

    def shape(self, batching: Batching) -> tuple[int, int, int, bool]:
        return self.ranks.size, self.ranks.rank, batching.batch_size, batching.drop_last

    def length(self, batching: Batching, records: int | None = None) -> int:
        records = self.plan.records if records is None else records
        return Progress.steps_for(records, self.shape(batching))

    def state(self) -> State:
        return State(bytes(self.progress), self.progress.step)

    def upcoming(self) -> Progress:
        """Where a new iteration would start."""
        progress = self.progress.copy()
        if progress.is_begun and not self.is_named:
            progress.end_pass()
        return progress

    def load(self, state: State, batching: Batching) -> None:
        """Rank 0's `state` counts."""
        position, step = self.ranks.ask("loading a state", lambda: state)
        progress = Progress(self.plan)
        if position:
            progress = Progress.load(self.plan, position, step, self.shape(batching))
        if (saved_seed := progress.replace_seed(self._seed)) is not None:
            warn(
                f"the state was saved with seed={saved_seed}, and this Loader has {self._seed}, "
                "so transforms now draw other random numbers"
            )
        self._failure = None
        self.finish_iteration()
        self.move_to(progress)

    def move_to(self, progress: Progress) -> None:
        self.progress = progress
        if self.is_shared:
            progress.follow(
                self._ask_master("loading a state", lambda link: link.restore(progress))
            )
        elif self._link is not None:
            self._link.follow(progress)

    def start(self, batching: Batching, workers: Workers, share: Share | None) -> Driver:
        self._acknowledge()
        self._driver = self._drive(self.progress, batching, workers, share, self._link)
        self.is_driving = True
        return self._driver

    def preview(self, progress: Progress, batching: Batching, workers: Workers) -> Driver:
        """A driver that moves neither the Loader nor its job."""
        return self._drive(progress, batching, workers, None, None)

    def drives(self, driver: Driver) -> bool:
        return self._driver is driver

    def stop_driving(self) -> None:
        """Ends the workers and the reading. The batch in hand stays unacknowledged."""
        if self._driver is not None and self.is_driving and self.pid == os.getpid():
            self.is_driving = False
            self._driver.stop()

    def end_pass(self, batching: Batching, failures: str | None) -> None:
        """The caller is about to get the pass's last batch, and may never ask for another."""
        self.progress.end_pass()
        self._ended = batching
        self.tell_of(failures)

    def tell_of(self, failures: str | None) -> None:
        if failures is not None:
            warn(text := f"job {self.job!r}: {failures}")
            if self._raises_on_failure:
                self._failure = TasksFailed(text)

    def finish_iteration(self) -> None:
        """Acknowledges the batch in hand, and tells the master if that ended a pass."""
        self._acknowledge()
        ended, self._ended = self._ended, None
        if ended is not None and self.is_shared:
            # Other trainers' records must never be skipped, so the master ends the pass itself.
            if ended.drop_last:
                self._ask_master("ending a pass", Link.end_pass)
            self.catch_up()
        elif ended is not None and self._link is not None:
            self._link.end_pass()
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure

    def skip_pass(self) -> None:
        """Gives up the rest of a pass, unless the job is named."""
        if self.is_named:
            return
        if self._link is not None:
            if not self.progress.is_begun:
                self._link.follow(self.progress)
            self._link.end_pass()
        self.progress.end_pass()

    def catch_up(self) -> None:
        """Learns what the other trainers of a shared job have done."""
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
        self.tell_of(self._ask_master("ending a pass", lambda link: link.failures(number)))
        return None

    def close(self, acknowledge: bool) -> None:
        if self._is_closed or self.pid != os.getpid():
            return
        self._is_closed = True
        self.stop_driving()
        if acknowledge:
            self._acknowledge()
        self._driver, link, self._link = None, self._link, None
        if link is not None and acknowledge:
            if self._ended is not None and self._ended.drop_last:
                link.end_pass()
            link.close()

    def _acknowledge(self) -> None:
        self.stop_driving()
        driver, self._driver = self._driver, None
        if driver is not None:
            driver.run.acknowledge()

    def _drive(
        self,
        progress: Progress,
        batching: Batching,
        workers: Workers,
        share: Share | None,
        link: Link | None,
    ) -> Driver:
        self.ranks.meet(
            f"starting pass {progress.pass_number} at step {progress.step} "
            f"with batches of {batching.batch_size} and drop_last={batching.drop_last}"
        )
        held = None if share is None else (share.position, share.offsets)
        shape = self.shape(batching)
        run = Run(progress, shape, self._seed, batching.lanes, held, self._readers, link)
        return Driver(run, self.plan, self.ranks, self._readers, workers)

    def _ask_master(self, doing: str, call: Callable[[Link], T]) -> T:
        def work() -> T:
            assert self._link is not None
            return call(self._link)

        return self.ranks.ask_slowly(doing, work)

    def _compare(self, batching: Batching, job: str | None, has_master: bool) -> None:
        """Refuses ranks that would not step alike."""
        patterns = repr(sorted(self.dataset["patterns"])).encode()
        mine = batching._asdict() | {
            "data": (hashlib.sha256(patterns).digest(), self.dataset["length"]),
            **{name: self.dataset[name] for name in _READ_ALIKE},
            "job": job,
            "addr": has_master,
        }
        everyones = self.ranks.gather("starting", lambda: mine)
        for rank, theirs in enumerate(everyones):
            for name, value in everyones[0].items():
                if theirs[name] != value:
                    raise InvalidArgument(
                        f"ranks 0 and {rank} gave the Loader different values of {name}; "
                        "give all ranks the same, and the Loader divides the data"
                    )

    def _join(self, options: dict[str, Any], dataset: dict[str, Any]) -> Plan:
        def connect() -> bytes | None:
            if not self.ranks.leads:
                return None
            self._link = Link(options, dataset)
            return self._link.plan()

        began = time.monotonic()
        line = ProgressLine(
            self.ranks, lambda: f"waiting for the master's index, {time.monotonic() - began:.0f} s"
        )
        outcome = self.ranks.keep_alive("joining its job", connect, line.show)
        line.close()
        if (plan := self.ranks.ask("joining its job", outcome.result)) is not None:
            return Plan(plan)
        if options["via_master"]:
            raise Error("this master is too old to read for a Loader; upgrade it")
        return index_together(self.ranks, dataset)
