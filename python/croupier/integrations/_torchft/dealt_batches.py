"""The batches that a master has dealt to a replica group, as one of its ranks decodes them."""

from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from ..._native import Plan
from ...torch._decoding.decoder import Decoded, Order
from ...torch._steps.open_sources import name_record, with_place
from ...torch._workers.pool import Jobs
from ...torch._workers.rows import unwrap

# The ids, and the records.
Records = tuple[list[int], list[bytes]]


class _Decoded(NamedTuple):
    # Each record's id and row, by its place in the group's batch.
    rows: dict[int, tuple[int, Any]]
    # The errors that are still to raise, by record id.
    errors: dict[int, Exception]


class DealtBatches:
    def __init__(self, plan: Plan, has_files: bool, jobs: Jobs, share: tuple[int, int]) -> None:
        """`share` is this rank and the number of ranks, among those that divide a batch."""
        self._plan = plan
        self._has_files = has_files
        self._jobs = jobs
        self._rank, self._ranks = share
        self._ordered: deque[tuple[int, Order, Callable[[], Decoded]]] = deque()
        self._decoded: dict[int, _Decoded] = {}
        # The id and the row that stand in where the rank has no records.
        self.filler: tuple[int, Any] | None = None

    def add(self, number: int, records: Records, pass_seed: int) -> None:
        ids, data = (each[self._rank :: self._ranks] for each in records)
        order = self._order(ids, data, pass_seed)
        self._ordered.append((number, order, self._jobs.decode(order, keeps_rows=False)))

    def keep_only(self, numbers: list[int]) -> None:
        self._ordered = deque(each for each in self._ordered if each[0] in numbers)
        self._decoded = {at: each for at, each in self._decoded.items() if at in numbers}

    def take_errors(self, number: int) -> dict[int, Exception]:
        """Waits until the batch is decoded. Its records that raised give no rows."""
        while number not in self._decoded:
            oldest, order, job = self._ordered.popleft()
            decoded = job()
            lost, raised = decoded.lost(), decoded.raised
            kept = enumerate(zip(order.ids, map(unwrap, decoded.rows), strict=True))
            self._decoded[oldest] = _Decoded(
                {self._rank + at * self._ranks: row for at, row in kept if at not in lost},
                {order.ids[at]: error for places, error in raised for at in places},
            )
        rows_by_place, errors = self._decoded[number]
        self._decoded[number] = _Decoded(rows_by_place, {})
        return errors

    def rows(self, number: int, due: list[bool]) -> list[tuple[int, Any]]:
        return [row for place, row in self._decoded[number].rows.items() if due[place]]

    def choose_filler(self, records: Records, pass_seed: int) -> bool:
        """Keeps the first row that these records give as filler. Returns whether there is one."""
        order = self._order(*records, pass_seed)
        decoded = self._jobs.decoder.decode(order)
        lost, raised = decoded.lost(), decoded.raised
        rows = enumerate(zip(order.ids, decoded.rows, strict=True))
        kept = (each for at, each in rows if at not in lost)
        self.filler = next(kept, None)
        if self.filler is None and raised:
            raise self.placed(raised[0][1], order.ids[raised[0][0][0]])
        return self.filler is not None

    def placed(self, error: Exception, id: int) -> Exception:
        return with_place(error, f"in {name_record(self._plan, id)}")

    def _order(self, ids: Any, data: Any, pass_seed: int) -> Order:
        records = data if self._has_files else None
        return Order(pass_seed, ids, records, self._plan.record_kind, collate=False)
