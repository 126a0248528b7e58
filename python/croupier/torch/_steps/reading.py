"""The training loop's end of a run. The Loader moves only as steps are taken from the driver."""

from collections import deque
from collections.abc import Callable, Generator
from typing import Any, NamedTuple

import torch
from torch.utils.data._utils.pin_memory import pin_memory

from ..._errors import Error, warn
from ..._native import Consumer, Progress, Run
from .._ranks.group import Ranks
from .._workers.pool import Workers
from .driver import Driver, Made
from .look_ahead import LookAhead
from .open_sources import OpenSources


class Batching(NamedTuple):
    # Rows, or the amount of a budget.
    batch_size: int
    drop_last: bool
    lanes: int | None
    # Under a budget, whether rows have sizes.
    budget: bool | None


class Making(NamedTuple):
    """How an iteration makes its batches."""

    batching: Batching
    workers: Workers
    # Whether the driver may have a thread of its own.
    looks_ahead: bool
    omits_filler: bool = False
    # The user's `collate_fn`. If it has a `keep_rows` method, that method gets the rows of each
    # batch that a worker has collated and that is packed or has filler.
    collate_fn: Any = None


class Reading:
    def __init__(
        self,
        begun: tuple[Run, Consumer, int],
        sources: OpenSources,
        ranks: Ranks,
        making: Making,
        agreed: tuple[bool, int],
    ) -> None:
        """`agreed` says whether all ranks look ahead, and the most workers that any has."""
        run, self._consumer, seed = begun
        looks_ahead, most_workers = agreed
        options = making.workers.options
        self._jobs = jobs = making.workers.start(seed + ranks.rank)
        self._keep_rows = options.num_workers and getattr(making.collate_fn, "keep_rows", None)
        self._warnings: deque[str] = deque()
        self._broken: Exception | None = None
        self._look_ahead = None
        ranks = ranks.for_another_thread() if looks_ahead else ranks
        tell = self._warnings.append if looks_ahead else warn
        collating = 0 if jobs.decoder.collates_natively else most_workers
        self._outcomes = Driver(run, sources, ranks, jobs, collating, tell).outcomes()
        if options.pin_memory and torch.cuda.is_available():
            torch.cuda.init()
            self._outcomes = _pinned(self._outcomes)
        if looks_ahead and torch.cuda.is_initialized():
            self._outcomes = _on_gpu(self._outcomes, torch.cuda.current_device())
        if looks_ahead:
            jobs.is_awaited = False
            self._look_ahead = LookAhead(self._outcomes, jobs.stop, ranks.thread)
            ranks.thread = self._look_ahead.thread

    def next(self) -> Made:
        if self._broken is not None:
            raise self._broken
        try:
            ahead = self._look_ahead
            outcome = next(self._outcomes) if ahead is None else self._wait(ahead)
        except BaseException as error:
            # The error interrupted an action halfway, so going on could lose records.
            interrupted = Error("this iteration was interrupted; load a state or begin another")
            self._broken = error if isinstance(error, Exception) else interrupted
            raise
        if isinstance(outcome, Exception):
            raise outcome
        if self._keep_rows and outcome.rows is not None:
            self._keep_rows(outcome.rows())
        return outcome

    def deliver(self, made: Made, progress: Progress) -> int:
        """Moves `progress` past the step. Returns how many records of a pass failed on the way."""
        return self._consumer.deliver(made.planned, progress)

    def acknowledge(self) -> None:
        """Marks the delivered batches as consumed."""
        self._consumer.acknowledge()

    def stop(self) -> None:
        self._consumer.stop()
        ahead, self._look_ahead = self._look_ahead, None
        self._outcomes = _no_outcomes()
        self._jobs.stop() if ahead is None else ahead.stop()

    def _wait(self, ahead: LookAhead[Made | Exception]) -> Made | Exception:
        self._jobs.is_awaited = True
        try:
            return ahead.next(self._pass_on_warnings)
        finally:
            self._jobs.is_awaited = False
            self._pass_on_warnings()

    def _pass_on_warnings(self) -> None:
        while self._warnings:
            warn(self._warnings.popleft())


Outcomes = Generator[Made | Exception, None, None]


def _no_outcomes() -> Outcomes:
    yield from ()


def _on_gpu(outcomes: Outcomes, device: int) -> Outcomes:
    """Selects training's GPU. A new thread would pin memory and place tensors on the first GPU."""
    torch.cuda.set_device(device)
    yield from outcomes


def _pinned(outcomes: Outcomes) -> Outcomes:
    pin: Callable[[Any], Any] = pin_memory
    for outcome in outcomes:
        if isinstance(outcome, Made) and (step := outcome.step) is not None:
            outcome = outcome._replace(step=step._replace(batch=pin(step.batch)))
        yield outcome
