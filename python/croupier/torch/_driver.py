"""A driver does what a schedule says: it decodes, passes rows between ranks and builds batches."""

import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

from .._errors import BadData, Error, describe
from .._native import Plan, Readers
from ._ranks import Ranks
from ._rows import pickle_rows
from ._workers import Workers

# The `doing` of a driver's collective calls. See `Ranks`.
DOING = "reading a pass"


class Step(NamedTuple):
    batch: Any
    ids: list[Any]
    padding: int
    is_last: bool


class Driver(ABC):
    def __init__(self, ranks: Ranks, readers: Readers, workers: Workers) -> None:
        self._ranks = ranks
        self._readers = readers
        self._workers = workers
        self._broken: Exception | None = None

    @property
    def ends_early(self) -> bool:
        """Whether it leaves some of the pass to other trainers."""
        return False

    def next(self) -> Step | None:
        if self._broken is not None:
            raise self._broken
        try:
            outcome = self._drive()
        except BaseException as error:
            # The error interrupted an action halfway, so going on could lose records.
            interrupted = Error("this iteration was interrupted; load a state or begin another")
            self._broken = error if isinstance(error, Exception) else interrupted
            raise
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    @abstractmethod
    def deliver(self, has_batch: bool) -> None:
        """Moves the progress past what `next` gave."""

    @abstractmethod
    def acknowledge(self) -> None:
        """Marks the delivered batches as consumed."""

    @abstractmethod
    def stop(self) -> None: ...

    def failures(self) -> str | None:
        """A summary of the pass's failed records, unless they were reported already."""
        return None

    @abstractmethod
    def _drive(self) -> Step | Exception | None:
        """Runs up to the next step. It returns an error if all ranks raise one and can go on."""

    def _check_that_no_rank_can_open(self, files: Mapping[str, tuple[int, str]]) -> None:
        for file, (rank, cause) in files.items():
            can_open = self._ranks.gather(DOING, partial(self._readers.can_open, file))
            if any(can_open) and not can_open[rank]:
                raise BadData(
                    f"rank {rank} cannot open a file that rank {can_open.index(True)} can: {cause}"
                )

    def _swap_rows(
        self, sends: Mapping[int, Mapping[Any, Any]], senders: Iterable[int]
    ) -> Callable[[], dict[Any, Any]]:
        """Exchanges rows with other ranks, and returns a function that gives those received.

        That function raises if a row could not be pickled. Call it in `Ranks.together`, so that
        all ranks raise.
        """
        unsent = None
        try:
            messages = {rank: pickle_rows(rows) for rank, rows in sends.items()}
        except Exception as error:
            unsent = TypeError(f"rows must be picklable, to pass between ranks: {describe(error)}")
            messages = {rank: pickle_rows({}) for rank in sends}
        received = self._ranks.swap(messages, list(senders))

        def unpack() -> dict[Any, Any]:
            if unsent is not None:
                raise unsent
            return {key: row for each in received for key, row in pickle.loads(each).items()}

        return unpack


def name_record(plan: Plan, id: int) -> str:
    place = plan.locate(id)
    return f"record {id}" + ("" if place is None else f", number {place[1]} of {place[0]}")


def with_place(error: Exception, where: str) -> Exception:
    """Adds `where`, which names a record, to the error's message or notes."""
    if len(error.args) == 1 and error.args[0] == str(error):
        error.args = (f"{error} ({where})",)
    else:
        # Its message is made from other fields, which the caller may rely on.
        vars(error).setdefault("__notes__", []).append(where)
    return error
