"""A session is a Loader's data, opened by one group of ranks. This is the base of both kinds."""

import hashlib
import os
import uuid
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Generic, NamedTuple, TypeVar

from .._arguments import whole
from .._errors import DatasetMismatch, InvalidArgument, warn
from .._native import MixProgress, Plan, Progress
from ._driver import Driver
from ._ranks import Ranks
from ._state import State
from ._waits import Waits, timed
from ._workers import Workers

P = TypeVar("P", Progress, MixProgress)

_MUST_MATCH = ("shuffle", "columns", "dtype", "window", "file_order")


class Batching(NamedTuple):
    batch_size: int
    drop_last: bool
    lanes: int | None


class Location(NamedTuple):
    """Record `number` of `file`, counting from 0. A map-style data set has no file."""

    file: str | None
    number: int


class Session(ABC, Generic[P]):
    """All methods but `upcoming`, `locate`, `waits` and `close` are collective."""

    progress: P
    # How many records its data has, over all sources.
    records: int
    # Whether the user gave job=.
    is_named = False
    # Whether that job is on a master, where other trainers may read it too.
    is_shared = False

    def __init__(
        self,
        ranks: Ranks,
        options: dict[str, Any],
        name: str | None,
        seed: int,
        must_match: Mapping[str, Any],
    ) -> None:
        """`must_match` has the arguments in which the ranks must agree."""
        self.ranks = ranks
        self.pid = os.getpid()
        self._has_master = options["addr"] is not None or bool(os.environ.get("CROUPIER_ADDR"))
        self._raises_on_failure = options["raise_on_failure"]
        # The latest iteration's driver, kept until its last batch is acknowledged.
        self._driver: Driver | None = None
        self.is_driving = False
        # Set when that iteration ends its pass, until the master is told.
        self._ended: Batching | None = None
        self._is_closed = False

        choices = {"job": options["job"], "on_failure": self._raises_on_failure}
        self._compare({**must_match, **choices, "addr": self._has_master})
        job = options["job"] or f"{name or 'loader'}-{uuid.uuid4().hex[: 8 if name else 32]}"
        self.job, self.seed = ranks.broadcast("starting", lambda: (job, seed))
        via_master = options["via_master"] and self._has_master
        self._options = options | {"job": self.job, "via_master": via_master}

    @property
    @abstractmethod
    def failed(self) -> int:
        """How many records have failed, over all passes."""

    @abstractmethod
    def locate(self, id: Any) -> Location: ...

    def shape(self, batching: Batching) -> tuple[int, int, int, bool]:
        return self.ranks.size, self.ranks.rank, batching.batch_size, batching.drop_last

    def waits(self) -> Waits | None:
        """None until a batch has been asked for."""
        summary = self.ranks.waits.summary()
        return None if summary is None else Waits(*summary)

    def upcoming(self) -> P:
        """Where a new iteration would start."""
        progress = self.progress.copy()
        if progress.is_begun and not self.is_named:
            progress.end_pass()
        return progress

    def load(self, state: State, batching: Batching) -> None:
        """All ranks give the same `state`."""
        progress = self._read(state, batching)
        if (saved_seed := progress.replace_seed(self.seed)) is not None:
            raise DatasetMismatch(
                f"the state was saved with seed={saved_seed}, and this Loader has {self.seed}, so "
                f"transforms would draw other random numbers; give it seed={saved_seed}"
            )
        self.finish_iteration()
        self.move_to(progress)

    def take_back(self, state: State, batching: Batching) -> None:
        """Returns to the state before the batch in hand, which was only looked at."""
        self.load(state, batching)

    def move_to(self, progress: P) -> None:
        self.progress = progress

    def start(self, batching: Batching, workers: Workers) -> Driver:
        self._acknowledge()
        self._check_same_start(self.progress, batching)
        return self._begin(self._drive(self.progress, batching, workers, is_preview=False))

    def preview(self, progress: P, batching: Batching, workers: Workers) -> Driver:
        """A driver that moves neither the Loader nor its job."""
        self._check_same_start(progress, batching)
        return self._drive(progress, batching, workers, is_preview=True)

    def drives(self, driver: Driver) -> bool:
        return self._driver is driver

    def stop_driving(self) -> None:
        """Ends the workers and the reading. The batch in hand stays unacknowledged."""
        if self._driver is not None and self.is_driving and self.pid == os.getpid():
            self.is_driving = False
            self._driver.stop()

    def end_pass(self, batching: Batching, failures: str | None) -> None:
        """Called just before the last batch is delivered, since the caller may ask for no more."""
        self.progress.end_pass()
        self._ended = batching
        self.report_failures(failures)

    def report_failures(self, failures: str | None) -> None:
        """The user has asked to go on without these records, or has caught their errors."""
        if failures is not None:
            warn(f"job {self.job!r}: {failures}")

    def before_step(self) -> None:
        """The caller asks for another batch, so the one in hand is consumed."""
        if self._driver is not None:
            self._driver.acknowledge()

    def finish_iteration(self) -> None:
        """Acknowledges the batch in hand, and tells the master if that ended a pass."""
        self._acknowledge()
        ended, self._ended = self._ended, None
        if ended is not None and self._has_master:
            with timed(self.ranks.waits.await_master):
                self._report_end(ended)

    def skip_pass(self) -> None:
        """Gives up the rest of a pass."""
        self.progress.end_pass()

    def catch_up(self) -> None:
        """Learns what the other trainers of a shared job have done."""

    def close(self, acknowledge: bool) -> None:
        if self._is_closed or self.pid != os.getpid():
            return
        self._is_closed = True
        self.stop_driving()
        if acknowledge:
            self._acknowledge()
        self._driver = None
        self._leave(acknowledge)

    @abstractmethod
    def _read(self, state: State, batching: Batching) -> P: ...

    @abstractmethod
    def _drive(
        self, progress: P, batching: Batching, workers: Workers, is_preview: bool
    ) -> Driver: ...

    @abstractmethod
    def _report_end(self, batching: Batching) -> None:
        """Tells the master that a pass has ended."""

    @abstractmethod
    def _leave(self, acknowledge: bool) -> None: ...

    def _begin(self, driver: Driver) -> Driver:
        self._driver, self.is_driving = driver, True
        return driver

    def _acknowledge(self) -> None:
        self.stop_driving()
        driver, self._driver = self._driver, None
        if driver is not None:
            driver.acknowledge()

    def _check_same_start(self, progress: P, batching: Batching) -> None:
        self.ranks.barrier(
            f"starting pass {progress.pass_number} at step {progress.step} "
            f"with batches of {batching.batch_size} and drop_last={batching.drop_last}"
        )

    def _compare(self, mine: dict[str, Any]) -> None:
        """Refuses ranks that would not step alike."""
        everyones = self.ranks.gather("starting", lambda: mine)
        for rank, theirs in enumerate(everyones):
            for name in everyones[0] | theirs:
                if theirs.get(name) != everyones[0].get(name):
                    raise InvalidArgument(
                        f"ranks 0 and {rank} gave the Loader different values of {name}; "
                        "give all ranks the same, and the Loader divides the data"
                    )


def arguments_to_match(dataset: dict[str, Any]) -> dict[str, Any]:
    """The arguments of a data set that must be the same on all ranks."""
    patterns = hashlib.sha256(repr(sorted(dataset["patterns"])).encode()).digest()
    return {"data": (patterns, dataset["length"]), **{name: dataset[name] for name in _MUST_MATCH}}


def locate_in(plan: Plan, id: int) -> Location:
    id = whole("the id", id)
    if id >= plan.records:
        raise InvalidArgument(f"there is no record {id}: the data set has {plan.records}")
    return Location(*(plan.locate(id) or (None, id)))
