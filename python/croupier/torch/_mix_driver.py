"""Drives the schedule of a mix, or of one packed data set."""

from collections import deque
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from .._errors import InvalidArgument, describe, of_rank, warn
from .._native import MixProgress, MixRun, Plan, Readers
from . import _documents
from ._decoding import Order
from ._driver import DOING, Driver, Step, name_record, with_place
from ._ranks import Ranks
from ._workers import Workers

# A record's key, and where the piece starts and ends in it.
_Piece = tuple[int, int, int]
# A record's source and id, and its row or a piece of its document.
_Record = tuple[str, int, Any]


class OpenSources(NamedTuple):
    """A Loader's sources, sorted by name."""

    plans: dict[str, Plan]
    readers: list[Readers]
    is_packed: bool
    # False for a single packed data set, whose ids are plain numbers.
    is_mix: bool


class MixDriver(Driver):
    def __init__(
        self,
        run: MixRun,
        progress: MixProgress,
        opened: OpenSources,
        ranks: Ranks,
        workers: Workers,
    ) -> None:
        super().__init__(ranks, opened.readers[0], workers)
        self._run = run
        self._progress = progress
        self._opened = opened
        self._names = list(opened.plans)
        # For each order under way, the key, the source and the id of each record.
        self._ordered: deque[list[tuple[int, str, int]]] = deque()
        # By key: the source, the id and the row of each decoded record, and errors yet to raise.
        self._held: dict[int, _Record] = {}
        self._errors: dict[int, Exception] = {}
        workers.start(self._next_order, (run.step_seed + ranks.rank) % 2**63)

    def deliver(self, has_batch: bool) -> None:
        self._run.deliver(self._progress)

    def acknowledge(self) -> None:
        self._run.acknowledge()

    def stop(self) -> None:
        self._workers.stop()
        self._run.stop()
        self._held.clear()

    def _drive(self) -> Step | Exception | None:
        while True:
            action, details, warnings = self._run.poll()
            for warning in warnings:
                warn(warning)
            if action == "decode":
                reports = self._ranks.gather(DOING, self._decode)
                self._check_that_no_rank_can_open(self._run.decoded(reports))
            elif action == "raise":
                rank, key, cause = details
                return self._errors.pop(key) if rank == self._ranks.rank else of_rank(rank, cause)
            else:
                is_last, dealt = details
                return self._step(is_last, *dealt) if action == "step" else None

    def _next_order(self) -> list[tuple[int, Order]] | None:
        if (parts := self._run.order(self._ranks.waits)) is None:
            return None
        order, records = [], []
        for source, seed, keys, ids, data in parts:
            name = self._names[source]
            kind = self._opened.plans[name].record_kind
            order.append((source, Order(seed, ids, data, kind, collate=False)))
            records += [(key, name, id) for key, id in zip(keys, ids, strict=True)]
        self._ordered.append(records)
        return order

    def _decode(self) -> bytes:
        decoded = self._workers.next()
        records, dropped = self._ordered.popleft(), set(decoded.dropped)
        raised = {}
        for (place,), error in decoded.raised:
            key, name, id = records[place]
            where = f"in source {name!r}, {name_record(self._opened.plans[name], id)}"
            raised[key] = f"{describe(error)} ({where})"
            self._errors[key] = with_place(error, where)
        sizes = []
        for place, ((key, name, id), row) in enumerate(
            zip(records, decoded.rows or [], strict=True)
        ):
            if key not in raised:
                sizes.append(0 if place in dropped else self._size(row))
                if sizes[-1]:
                    self._held[key] = name, id, row
        return self._run.report(sizes, [([key], cause) for key, cause in raised.items()])

    def _size(self, row: Any) -> int:
        if not self._opened.is_packed:
            return 1
        return 0 if row is None else _documents.size(row)

    def _step(
        self,
        is_last: bool,
        rows: list[list[_Piece]],
        padding: int,
        sends: dict[int, list[_Piece]],
        senders: set[int],
        used_up: list[int],
    ) -> Step:
        if self._workers.omits_filler and 0 < padding < len(rows):
            rows, padding = rows[:-padding], 0
        sent = {rank: {each: self._cut(each) for each in pieces} for rank, pieces in sends.items()}
        unpack = self._swap_rows(sent, sorted(senders))

        @cache
        def find() -> list[list[_Record]]:
            received = unpack()
            if any(
                each not in received and each[0] not in self._held for row in rows for each in row
            ):
                # The sender could not pickle these rows. Its error is raised on all ranks.
                return []
            return [[received.get(each) or self._cut(each) for each in row] for row in rows]

        filler = self._lend_a_row(find) if is_last and self._opened.is_packed else []

        def build() -> Step | None:
            if not (found := find()):
                return None
            records = [record for row in found for record in row]
            ids = [(name, id) if self._opened.is_mix else id for name, id, _ in records]
            contents: Any = _contents(records)
            if self._opened.is_packed:
                _check_keys(records or filler)
                contents = list(map(_contents, found if records else [filler]))
            batch = self._workers.collate(contents, self._run.step_seed, self._ranks.rank)
            return Step(batch, ids, padding, is_last)

        step = self._ranks.together(DOING, build)
        assert step is not None
        for key in used_up:
            del self._held[key]
        return step

    def _cut(self, piece: _Piece) -> _Record:
        key, start, end = piece
        name, id, row = self._held[key]
        return name, id, _documents.piece(row, start, end) if self._opened.is_packed else row

    def _lend_a_row(self, find: Callable[[], list[list[_Record]]]) -> list[_Record]:
        """The row for ranks that have none. Padding alone has no label, so its mean loss is NaN."""

        def first_row() -> list[_Record]:
            return next(iter(find()), [])

        def offer() -> int:
            return _documents.count_labels(_contents(first_row())) if first_row() else -1

        offers = self._ranks.gather(DOING, offer)
        if min(offers) >= 0:
            return []
        lender = offers.index(max(offers))
        is_lender = lender == self._ranks.rank
        return self._ranks.gather(DOING, lambda: first_row() if is_lender else [])[lender]


def _contents(records: list[_Record]) -> list[Any]:
    return [content for _, _, content in records]


def _check_keys(records: list[_Record]) -> None:
    """Checks that all documents have the same keys. `labels` is optional."""
    first_name, first_id, first = records[0]
    keys = first.keys() | {"labels"}
    for name, id, document in records:
        if document.keys() | {"labels"} != keys:
            raise InvalidArgument(
                f"packed documents must have the same keys: record {first_id} of source "
                f"{first_name!r} has {list(first)}, and record {id} of source {name!r} has "
                f"{list(document)}"
            )
