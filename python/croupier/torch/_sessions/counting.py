"""Counts what a pass holds."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ..._native import Progress
from .._steps.driver import Step
from .._steps.reading import Reading
from .session import Session


class Count(NamedTuple):
    """What one pass gives to all ranks together, without filler.

    Attributes:
        records: The records that give a row, or a part of one.
        rows: The rows. Without packing they are as many as the records.
        tokens: The packed rows' tokens without padding, or the sum of the sizes under a `Budget`.
            Otherwise `None`.
        steps: The batches that each rank gets.
    """

    records: int
    rows: int
    tokens: int | None
    steps: int


def discard(rows: Any) -> None:
    """A `collate_fn` for batches that are only counted."""


def count_by_reading(
    session: Session, reading: Reading, progress: Progress, rows_in: Callable[[Step], int]
) -> Count:
    """Moves `progress`, at which `reading` has begun, to the end of its pass."""
    before, own_rows, steps = _given(progress), 0, 0
    try:
        while True:
            made = reading.next()
            reading.deliver(made, progress)
            if made.step is not None:
                own_rows, steps = own_rows + rows_in(made.step), steps + 1
            if made.planned.is_last:
                break
    finally:
        reading.stop()
    rows = sum(session.ranks.gather("counting a pass", lambda: own_rows))
    if before is None or (after := _given(progress)) is None:
        return Count(rows, rows, None, steps)
    return Count(after[0] - before[0], rows, after[1] - before[1], steps)


def _given(progress: Progress) -> tuple[int, int] | None:
    """The records and tokens so far, if the schedule keeps an account of them."""
    return next(((numbers[2], numbers[3]) for _, numbers in progress.accounts()), None)
