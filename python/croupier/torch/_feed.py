"""One rank's way from the client to whole batches. It knows the records behind every row."""

import copy
from collections import deque
from collections.abc import Iterator, Sized
from dataclasses import dataclass, field
from itertools import cycle, islice
from typing import Any, NamedTuple

from .._native import Client, Position, Taken
from ._decoding import Decoded, Decoding, Order

Offsets = list[tuple[int, int]]

# Rows kept as filler from each early batch. A whole batch of them would slow the first step.
_SAMPLES = 4


@dataclass
class Portion:
    """One step's rows, or the batch that a worker has made of them."""

    taken: list[Taken] = field(default_factory=list)
    rows: list[Any] | None = field(default_factory=list)
    batch: Any = None

    def __len__(self) -> int:
        return sum(map(len, self.taken))

    def offsets(self) -> Offsets:
        return [offsets for taken in self.taken for offsets in taken.offsets()]


class Report(NamedTuple):
    """What a rank tells the others before each step."""

    # The rows that it has for this step, and for the one after.
    size: int
    following: int
    # The records that it has taken and not yielded, and how many more it may take.
    backlog: int
    quota: int
    has_filler: bool
    # Of this step's rows.
    offsets: Offsets
    # Of the whole batches after it, each of which has another whole one behind it.
    later: list[Offsets]
    # Since its last report.
    claimed: Offsets
    dropped: Offsets


@dataclass(frozen=True)
class Shape:
    batch_size: int
    drop_last: bool
    # The data set is a length.
    numbers: bool
    shuffled: bool


class Feed:
    def __init__(
        self, client: Client, claimed: Position, decoding: Decoding, shape: Shape, ranks: int
    ) -> None:
        """`claimed` holds what any rank is known to have taken."""
        self._other_ranks = ranks - 1
        self._pads = ranks > 1 and not shape.drop_last
        self._client = client
        self._claimed = claimed
        self._decoding = decoding
        self._shape = shape
        self._results: Iterator[Decoded | None] | None = None
        self._quota = 0
        self._patient = False
        self._starved = False
        self._in_workers: deque[Taken] = deque()
        self._to_redo: deque[Taken] = deque()
        self._results_to_ignore = 0
        self._workers_collate = True
        self._whole: deque[Portion] = deque()
        self._partial = Portion()
        self._newly_claimed: Offsets = []
        self._newly_dropped: Offsets = []
        # Real rows to pad with.
        self.filler: list[Any] = []
        # Records that came again after a lost lease.
        self.repeats: list[Taken] = []

    def set_quota(self, records: int, patient: bool = False) -> None:
        """If `patient`, the next take waits for a record or for the end of the pass."""
        self._quota, self._patient = records, patient
        self._client.set_quota(self._claimed.pass_number, records)

    def prepare(self, steps: int) -> Report:
        """Readies batches for `steps` if it can, and one more to show that others follow."""
        self._starved = False
        while self._wants_more(steps) and (self._in_workers or self._to_redo or self._can_take()):
            if self._results is None:
                self._results = self._decoding.start(self._next_order)
            if (decoded := next(self._results)) is not None:
                self._receive(decoded)
        first, second, *_ = *self._whole, self._partial, Portion()
        waiting: list[Sized] = [*self._in_workers, *self._to_redo, *self._whole, self._partial]
        claimed, self._newly_claimed = self._newly_claimed, []
        dropped, self._newly_dropped = self._newly_dropped, []
        return Report(
            size=len(first),
            following=len(second),
            backlog=sum(map(len, waiting)),
            quota=self._quota,
            has_filler=bool(self.filler),
            offsets=first.offsets(),
            later=[portion.offsets() for portion in list(self._whole)[1:-1]],
            claimed=claimed,
            dropped=dropped,
        )

    def pop(self, size: int) -> tuple[Any, list[Taken]]:
        """The reported batch, padded to `size` rows, and its records."""
        if self._whole:
            portion = self._whole.popleft()
        else:
            portion, self._partial = self._partial, Portion()
        if portion.rows is None:
            return portion.batch, portion.taken
        padding = map(copy.copy, islice(cycle(self.filler), size - len(portion)))
        return self._decoding.collate([*portion.rows, *padding]), portion.taken

    def stop(self) -> None:
        """Ends the workers, unless they are persistent."""
        self._results = None
        self._decoding.stop(self._next_order)

    def _wants_more(self, steps: int) -> bool:
        """Keeps enough quota to bring the others level, should drops or failures empty theirs."""
        ready = len(self._whole)
        reserve = (ready + 1) * self._shape.batch_size * self._other_ranks
        return ready < 2 or (ready <= steps and self._quota > reserve)

    def _can_take(self) -> bool:
        return self._quota > 0 and not self._starved

    def _next_order(self) -> Order | None:
        taken = self._to_redo.popleft() if self._to_redo else self._take()
        if taken is None:
            return None
        self._in_workers.append(taken)
        size = self._shape.batch_size
        samples = _SAMPLES if self._pads and len(self.filler) < size else 0
        return Order(taken.records(), self._workers_collate and len(taken) == size, samples)

    def _take(self) -> Taken | None:
        while self._can_take():
            size = min(self._shape.batch_size, self._quota)
            patient, self._patient = self._patient, False
            taken = self._client.take(self._claimed.pass_number, size, self._shape.numbers, patient)
            if taken is None:
                self._starved = True
                break
            if repeats := self._claimed.covered(taken):
                self.repeats.append(taken.select(repeats))
                taken = _without(taken, repeats)
                self.set_quota(self._quota - len(taken))
            else:
                self._quota -= len(taken)
            if taken:
                offsets = taken.offsets()
                self._claimed.insert(offsets)
                self._newly_claimed += offsets
                return taken
        return None

    def _receive(self, decoded: Decoded) -> None:
        if self._results_to_ignore:
            self._results_to_ignore -= 1
            return
        in_order = not self._shape.shuffled
        if decoded.rows is None and self._partial and in_order:
            # This batch would overtake the rows that a drop has left over.
            self._results_to_ignore = len(self._in_workers) - 1
            self._to_redo, self._in_workers = self._in_workers, deque()
            return
        taken = self._in_workers.popleft()
        self.filler += decoded.samples.items
        if decoded.rows is None:
            self._whole.append(Portion([taken], None, decoded.batch))
            return
        if decoded.dropped:
            dropped = taken.select(decoded.dropped)
            self._client.ack(dropped)
            self._newly_dropped += dropped.offsets()
            taken = _without(taken, decoded.dropped)
        self._add_rows(taken, decoded.rows.items)
        if self._partial and in_order:
            self._workers_collate = False

    def _add_rows(self, taken: Taken, rows: list[Any]) -> None:
        batch_size = self._shape.batch_size
        start = 0
        while start < len(rows):
            end = min(len(rows), start + batch_size - len(self._partial))
            assert self._partial.rows is not None
            self._partial.rows += rows[start:end]
            self._partial.taken.append(taken.select(list(range(start, end))))
            if len(self._partial) == batch_size:
                self._whole.append(self._partial)
                self._partial = Portion()
            start = end


def _without(taken: Taken, rows: list[int]) -> Taken:
    return taken.select(sorted(set(range(len(taken))).difference(rows)))
