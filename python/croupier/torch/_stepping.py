"""One iteration, in lockstep. All ranks decide alike, because they decide from the same reports.

The records that are left are split into quotas, so no rank holds what another needs, and no rank
waits for records while their holder waits in a collective.
"""

import json
import time
from collections import deque
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

from .._native import Client, Position, Taken
from ._decoding import Decoding, Rows
from ._feed import Feed, Offsets, Report, Shape
from ._ranks import Ranks

# A live trainer is heard from every second.
_SILENT_MS = 2500
_LONGEST_PAUSE_SECONDS = 0.25
# An exchange would dominate short steps, so one settles as many as take about this long.
_AGREEMENT_SECONDS = 0.05
_MOST_AGREED_STEPS = 32


class _Survey(NamedTuple):
    failed: int
    # Records that are in todo or pending.
    unfinished: int
    # A trainer that seems dead holds some of them.
    stranded: bool


def level(records: int, backlogs: Sequence[int]) -> list[int]:
    """Splits `records` into quotas that even out the ranks' backlogs, as water would."""
    order = sorted(range(len(backlogs)), key=backlogs.__getitem__)
    total = records + sum(backlogs)
    while backlogs[order[-1]] * len(order) > total:
        total -= backlogs[order.pop()]
    height, extra = divmod(total, len(order))
    quotas = [0] * len(backlogs)
    for place, rank in enumerate(order):
        quotas[rank] = height + (place < extra) - backlogs[rank]
    return quotas


class Stepping:
    def __init__(
        self,
        ranks: Ranks,
        client: Client,
        position: Position,
        decoding: Decoding,
        shape: Shape,
        shared: bool,
    ) -> None:
        """Keeps `position` up to date. In a `shared` job, other trainers may take records too."""
        self._ranks = ranks
        self._client = client
        self._position = position
        self._shape = shape
        self._shared = shared
        self._records = client.record_count()
        self._claimed = Position(bytes(position))
        self._survey = _Survey(failed=0, unfinished=self._records, stranded=False)
        self._feed = Feed(client, self._claimed, decoding, shape, ranks.size)
        self._feed.set_quota(level(self._unclaimed(), [0] * ranks.size)[ranks.rank])
        # All ranks' offsets for each of the next steps. They are whole, and none is the last.
        self._agreed: deque[Offsets] = deque()
        self._agreed_at = time.monotonic()
        self._steps_since = 0
        self.in_hand: list[Taken] = []
        # The pass has no further step.
        self.finished = False

    @property
    def saw_failures(self) -> bool:
        return self._survey.failed > 0

    def stop(self) -> None:
        self._feed.stop()

    def acknowledge(self) -> None:
        """Counts the batch in hand as consumed."""
        repeats, self._feed.repeats = self._feed.repeats, []
        for taken in repeats:
            trained = len(self._position.covered(taken)) == len(taken)
            (self.in_hand if trained else self._feed.repeats).append(taken)
        for taken in self.in_hand:
            self._client.ack(taken)
        self.in_hand = []

    def advance(self) -> tuple[Any, int] | None:
        """The next batch and its padding."""
        self.acknowledge()
        if self._agreed:
            self._steps_since += 1
            batch, self.in_hand = self._feed.pop(self._shape.batch_size)
            self._position.insert(self._agreed.popleft())
            return batch, 0
        reports = self._agree(self._steps_to_agree_on())
        self._agreed += (
            list(chain(*step)) for step in zip(*(r.later for r in reports), strict=False)
        )
        sizes = [report.size for report in reports]
        if not self._make_a_step(sizes):
            self.finished = True
            return None
        self._share_filler(reports)
        batch, self.in_hand = self._feed.pop(max(sizes))
        for report in reports:
            self._position.insert(report.offsets)
        more = self._make_a_step([report.following for report in reports])
        self.finished = not more and (self._shape.drop_last or self._unclaimed() == 0)
        return batch, max(sizes) - sizes[self._ranks.rank]

    def _steps_to_agree_on(self) -> int:
        """Goes by the pace since the last call."""
        before, self._agreed_at = self._agreed_at, time.monotonic()
        steps, self._steps_since = self._steps_since, 1
        seconds = max(self._agreed_at - before, 1e-6)
        return max(1, min(int(steps * _AGREEMENT_SECONDS / seconds), _MOST_AGREED_STEPS))

    def _make_a_step(self, sizes: list[int]) -> bool:
        return min(sizes) == self._shape.batch_size if self._shape.drop_last else any(sizes)

    def _unclaimed(self) -> int:
        """How many records are still to be taken. In a shared job, at most."""
        left = self._records - self._claimed.consumed - self._survey.failed
        return max(0, min(left, self._survey.unfinished))

    def _agree(self, steps: int) -> list[Report]:
        """Exchanges reports until no rank could do better. As a rule the first round settles it."""
        pause = 0.0
        while True:
            reports = self._ranks.gather("taking a step", lambda: self._feed.prepare(steps))
            for report in reports:
                self._claimed.insert(report.claimed)
                self._position.insert(report.dropped)
            short = [at for at, r in enumerate(reports) if r.following < self._shape.batch_size]
            starved = any(reports[rank].quota for rank in short)
            if starved:
                self._survey = self._ranks.ask("asking for the status", self._ask_master)
            quotas = self._revise_quotas(reports)
            if any(quotas[rank] and not reports[rank].quota for rank in short):
                continue
            if not starved or not any(quotas):
                return reports
            if not self._shared or self._survey.stranded:
                # What is missing is on its way: to this rank, or to the failed queue.
                time.sleep(pause)
                pause = min(2 * pause + 0.002, _LONGEST_PAUSE_SECONDS)
            elif self._shape.drop_last or any(report.size for report in reports):
                return reports
            else:
                # Other trainers have the rest. One rank waits for it, while the rest hold nothing.
                self.acknowledge()
                self._feed.set_quota(sum(quotas) if self._ranks.leads else 0, self._ranks.leads)

    def _revise_quotas(self, reports: list[Report]) -> list[int]:
        """Moves quota once a rank has run out early, as drops and failures make one do."""
        quotas = [report.quota for report in reports]
        unclaimed = self._unclaimed()
        most = max((r.backlog + r.quota for r in reports if r.quota), default=0)
        least = min((r.backlog for r in reports if not r.quota), default=most)
        if sum(quotas) != unclaimed or most - least > self._shape.batch_size:
            quotas = level(unclaimed, [report.backlog for report in reports])
            self._feed.set_quota(quotas[self._ranks.rank])
        return quotas

    def _ask_master(self) -> _Survey:
        status = json.loads(self._client.status_json())
        if status["pass"] != self._position.pass_number:
            ledgers = (
                each for each in status["ledgers"] if each["pass"] == self._position.pass_number
            )
            return _Survey(sum(ledger["failed"] for ledger in ledgers), 0, False)
        stranded = any(t["pending"] and t["silent_ms"] > _SILENT_MS for t in status["trainers"])
        return _Survey(status["failed"], status["todo"] + status["pending"], stranded)

    def _share_filler(self, reports: list[Report]) -> None:
        size = max(report.size for report in reports)
        if all(report.has_filler or report.size == size for report in reports):
            return
        donor = next(rank for rank, report in enumerate(reports) if report.has_filler)
        rows = self._ranks.ask("sharing filler", lambda: Rows(self._feed.filler), donor)
        self._feed.filler = self._feed.filler or rows.items
