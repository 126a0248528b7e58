"""Drives the schedule of one pass, where each record gives one row: no mix and no packing."""

import copy
import reprlib
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .._errors import AllTasksFailed, BadData, describe, of_rank, warn
from .._native import Plan, Progress, Readers, Run
from ._decoding import Decoded, Order
from ._driver import DOING, Driver, Step, name_record, with_place
from ._ranks import Maximum, Ranks
from ._rows import size_of
from ._workers import Workers


@dataclass(slots=True)
class _Round:
    turns: list[int]
    order: Order
    decoded: Decoded


class PassDriver(Driver):
    def __init__(
        self,
        run: Run,
        progress: Progress,
        plan: Plan,
        indices: Sequence[Any] | None,
        ranks: Ranks,
        readers: Readers,
        workers: Workers,
        count_failed: Callable[[int], None],
    ) -> None:
        super().__init__(ranks, readers, workers)
        self._run = run
        self._progress = progress
        self._plan = plan
        self._indices = indices
        self._pass_seed = run.pass_seed
        # Whether the binding turns records into dicts itself, which saves a copy of each.
        self._unpacks = plan.record_kind == "row" and workers.leaves_rows_alone
        self._ordered: deque[tuple[list[int], Order]] = deque()
        self._decoded: deque[_Round] = deque()
        self._under_way: deque[Maximum] = deque()
        # By turn: the ids and rows that wait for a step, and the errors that are still to raise.
        self._rows: dict[int, tuple[int, Any]] = {}
        self._errors: dict[int, Exception] = {}
        self._fatal: Exception | None = None
        # Set once a second decoding has lost a record that the ranks have already counted.
        self._inconsistency: Exception | None = None
        self._count_failed = count_failed
        workers.start(self._next_order, (self._pass_seed + ranks.rank) % 2**63)

    @property
    def ends_early(self) -> bool:
        return self._run.ends_early

    def deliver(self, has_batch: bool) -> None:
        self._count_failed(self._run.deliver(self._progress, has_batch))

    def acknowledge(self) -> None:
        self._run.acknowledge()

    def failures(self) -> str | None:
        failed, summary = self._run.failures() or (0, None)
        if failed == self._plan.records:
            raise AllTasksFailed(f"nothing could be read: {summary}")
        return summary

    def stop(self) -> None:
        self._workers.stop()
        self._run.stop()
        self._decoded.clear()
        self._rows.clear()

    def _drive(self) -> Step | Exception | None:
        while True:
            action, details = self._run.poll()
            if action == "step":
                is_last, gathered = details
                return (
                    self._whole(is_last) if gathered is None else self._gather(is_last, *gathered)
                )
            if action == "decode":
                self._decode()
            elif action == "send":
                self._under_way.append(self._ranks.maximum(DOING, details))
            elif action == "receive":
                self._receive()
            elif action == "raise":
                rank, turn, cause = details
                own = self._errors.pop(turn, self._fatal) if rank == self._ranks.rank else None
                return own or of_rank(rank, cause)
            else:
                return None

    def _next_order(self) -> Order | None:
        if (ordered := self._run.order(self._ranks.waits, self._unpacks)) is None:
            return None
        turns, ids, records, is_unpacked, collate = ordered
        if self._indices is not None:
            records = [self._indices[place] for place in ids]
        # The decoder passes "bytes" on unchanged, which suits rows that are already unpacked.
        kind = "bytes" if is_unpacked else self._plan.record_kind
        order = Order(self._pass_seed, ids, records, kind, collate)
        self._ordered.append((turns, order))
        return order

    def _decode(self) -> None:
        if self._fatal is None:
            try:
                decoded = self._workers.next()
            except Exception as error:
                self._fatal = error
        if self._fatal is not None:
            self._run.broke(describe(self._fatal))
            return
        turns, order = self._ordered.popleft()
        self._decoded.append(_Round(turns, order, decoded))
        raised = []
        for places, raised_error in decoded.raised:
            lost = [turns[place] for place in places]
            cause = describe(raised_error)
            where = self._name_records([order.ids[place] for place in places])
            self._errors[min(lost)] = with_place(raised_error, where)
            raised.append((lost, f"{cause} ({where})"))
        is_alone = self._ranks.size == 1
        size = 0 if is_alone else size_of(decoded.batch) + size_of(decoded.rows)
        self._run.decoded([turns[place] for place in decoded.dropped], raised, size)
        if is_alone:
            self._pass_on_warnings()

    def _receive(self) -> None:
        maximum, reports = self._under_way.popleft().result(), []
        if maximum[0]:
            reports = self._ranks.gather_bytes(DOING, self._run.report(), maximum[0])
        self._check_that_no_rank_can_open(self._run.received(maximum, reports))
        self._pass_on_warnings()

    def _pass_on_warnings(self) -> None:
        for warning in self._run.take_warnings():
            warn(warning)

    def _whole(self, is_last: bool) -> Step:
        """A step that is exactly one round, so that no row moves between ranks."""
        oldest = self._decoded.popleft()
        ids, (rows, batch, is_collated, *_) = oldest.order.ids, oldest.decoded
        if self._run.is_aligned:
            return Step(batch, ids, 0, is_last)

        def collate() -> Any:
            return self._workers.collate(rows or [], self._pass_seed, ids[0])

        batch = self._ranks.together(DOING, (lambda: batch) if is_collated else collate)
        return Step(batch, ids, 0, is_last)

    def _gather(
        self,
        is_last: bool,
        rounds: int,
        sends: list[tuple[int, list[int]]],
        senders: list[int],
        turns: list[int],
        padding: int,
    ) -> Step:
        """A step that is built from single rows, as after a drop or at the end of a pass."""
        if self._workers.omits_filler and 0 < padding < len(turns):
            turns, padding = turns[:-padding], 0
        held = self._rows
        for _ in range(rounds):
            held.update(self._open_oldest())
        unpack = self._swap_rows(
            {rank: {at: held[at] for at in sent} for rank, sent in sends}, senders
        )

        def build() -> Step | None:
            if self._inconsistency is not None:
                raise self._inconsistency
            held.update(unpack())
            if not all(turn in held for turn in turns):
                # The sender could not pickle these rows. `together` raises its error on all ranks.
                return None
            ids, rows = map(list, zip(*(held[turn] for turn in turns), strict=True))
            # Filler is copied, because some collate functions change their rows.
            rows[len(rows) - padding :] = map(copy.copy, rows[len(rows) - padding :])
            return Step(self._workers.collate(rows, self._pass_seed, ids[0]), ids, padding, is_last)

        step = self._ranks.together(DOING, build)
        assert step is not None
        for turn in [*turns, *(turn for _, sent in sends for turn in sent)]:
            held.pop(turn, None)
        return step

    def _open_oldest(self) -> dict[int, tuple[int, Any]]:
        if self._decoded[0].decoded.rows is None:
            self._undo_collating()
        oldest = self._decoded.popleft()
        rows, _, _, dropped, raised = oldest.decoded
        held = dict(zip(oldest.turns, zip(oldest.order.ids, rows or [], strict=True), strict=True))
        for place in [*dropped, *(place for places, _ in raised for place in places)]:
            del held[oldest.turns[place]]
        return held

    def _undo_collating(self) -> None:
        """A batch cannot be split into rows, so they are decoded again with the same seeds."""
        collated = [each for each in self._decoded if each.decoded.rows is None]
        orders = [each.order._replace(collate=False) for each in collated]
        for each, again in zip(collated, self._workers.decode_again(orders), strict=True):
            if again.raised:
                places, error = again.raised[0]
                where = self._name_records([each.order.ids[place] for place in places])
                self._inconsistency = with_place(error, where)
            elif again.dropped:
                self._inconsistency = BadData(
                    "the transform has dropped a record that it kept before, "
                    f"{self._name_records([each.order.ids[again.dropped[0]]])}. It must decide "
                    "from its record and the global random generators alone"
                )
            each.decoded = Decoded(again.rows or [], None, False, [], [])

    def _name_records(self, ids: list[int]) -> str:
        where = name_record(self._plan, ids[0])
        if self._indices is not None:
            where = f"the sampler's {reprlib.repr(self._indices[ids[0]])}"
        return f"in {where}" if len(ids) == 1 else f"in the batch that starts with {where}"
