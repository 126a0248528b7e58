"""The batches that a master has dealt to a replica group, as one of its ranks decodes them."""

from collections import deque
from typing import Any, NamedTuple

from .._native import Plan
from ..torch._decoding import Order
from ..torch._driver import name_record, with_place
from ..torch._workers import Workers

# The ids, and the records.
Records = tuple[list[int], list[bytes]]


class _Decoded(NamedTuple):
    # Each record's id and row, by its place in the group's batch.
    rows: dict[int, tuple[int, Any]]
    # The errors that are still to raise, by record id.
    errors: dict[int, Exception]


class DealtBatches:
    def __init__(
        self, plan: Plan, has_files: bool, workers: Workers, share: tuple[int, int], seed: int
    ) -> None:
        """`share` is this rank and the number of ranks, among those that divide a batch."""
        self._plan = plan
        self._has_files = has_files
        self._workers = workers
        self._rank, self._ranks = share
        self._waiting: deque[tuple[int, Order]] = deque()
        self._ordered: deque[tuple[int, Order]] = deque()
        self._decoded: dict[int, _Decoded] = {}
        # The id and the row that stand in where the rank has no records.
        self.filler: tuple[int, Any] | None = None
        workers.start(self._next_order, seed % 2**63)

    def add(self, number: int, records: Records, pass_seed: int) -> None:
        ids, data = (each[self._rank :: self._ranks] for each in records)
        self._waiting.append((number, self._order(ids, data, pass_seed)))

    def keep_only(self, numbers: list[int]) -> None:
        self._waiting = deque(each for each in self._waiting if each[0] in numbers)
        self._decoded = {at: each for at, each in self._decoded.items() if at in numbers}

    def take_errors(self, number: int) -> dict[int, Exception]:
        """Waits until the batch is decoded. Its records that raised give no rows."""
        while number not in self._decoded:
            rows, _, _, dropped, raised = self._workers.next()
            oldest, order = self._ordered.popleft()
            lost = {*dropped, *(place for places, _ in raised for place in places)}
            kept = enumerate(zip(order.ids, rows or [], strict=True))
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
        rows, _, _, dropped, raised = self._workers.decoder.decode(order)
        lost = {*dropped, *(place for places, _ in raised for place in places)}
        kept = (
            each
            for at, each in enumerate(zip(order.ids, rows or [], strict=True))
            if at not in lost
        )
        self.filler = next(kept, None)
        if self.filler is None and raised:
            raise self.placed(raised[0][1], order.ids[raised[0][0][0]])
        return self.filler is not None

    def placed(self, error: Exception, id: int) -> Exception:
        return with_place(error, f"in {name_record(self._plan, id)}")

    def _order(self, ids: Any, data: Any, pass_seed: int) -> Order:
        records = data if self._has_files else None
        return Order(pass_seed, ids, records, self._plan.record_kind, collate=False)

    def _next_order(self) -> Order | None:
        if not self._waiting:
            return None
        self._ordered.append(self._waiting.popleft())
        return self._ordered[-1][1]
