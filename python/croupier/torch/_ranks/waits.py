"""How long a Loader's ranks wait for data, and for what."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple


class Waits(NamedTuple):
    """The time that went to waiting for data, as shares of the last `seconds`, from 0 to 1.

    Attributes:
        share: How much of the time training waited for data: the sum of the three causes.
        slowest_rank: The rank that waited longest for its own reading and decoding.
        cause: The largest of `reading`, `decoding` and `master`.
        reading: The slowest rank's wait for records from files.
        decoding: The slowest rank's wait for the data set's items, the transform, the workers and
            collating.
        master: This rank's wait for the master.
        other_ranks: This rank's wait, in the Loader, for other ranks. It is not part of `share`.
        seconds: The time that the shares cover: from 15 to 30, or less at the start.
    """

    share: float
    slowest_rank: int
    cause: Literal["reading", "decoding", "master"]
    reading: float
    decoding: float
    master: float
    other_ranks: float
    seconds: float


@contextmanager
def timed(set_waiting: Callable[[bool], None]) -> Iterator[None]:
    """`set_waiting` is the method of a `WaitTimer` that names the cause."""
    set_waiting(True)
    try:
        yield
    finally:
        set_waiting(False)
