"""Does what one schedule says: it decodes, carries messages between ranks, and builds batches."""

import copy
import pickle
from collections import deque
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._errors import BadData, Error, describe, of_rank, warn
from .._native import Plan, Readers, Run
from ._decoding import Decoded, Order
from ._ranks import Maximum, Ranks
from ._rows import pack, size_of
from ._workers import Workers

_DOING = "reading a pass"


class Step(NamedTuple):
    batch: Any
    ids: list[int]
    padding: int
    is_last: bool


@dataclass(slots=True)
class _Round:
    turns: list[int]
    order: Order
    decoded: Decoded


class Driver:
    def __init__(
        self, run: Run, plan: Plan, ranks: Ranks, readers: Readers, workers: Workers
    ) -> None:
        self.run = run
        self._plan = plan
        self._ranks = ranks
        self._readers = readers
        self._workers = workers
        self._pass_seed = run.pass_seed
        self._ordered: deque[tuple[list[int], Order]] = deque()
        self._decoded: deque[_Round] = deque()
        self._under_way: deque[Maximum] = deque()
        # By turn: the ids and rows of rounds that a step has opened, and the errors yet to raise.
        self._rows: dict[int, tuple[int, Any]] = {}
        self._errors: dict[int, Exception] = {}
        self._fatal: Exception | None = None
        self._broken: Exception | None = None
        self._has_warned = False
        workers.start(self._next_order, (self._pass_seed + ranks.rank) % 2**63)

    def next(self) -> Step | None:
        if self._broken is not None:
            raise self._broken
        try:
            outcome = self._drive()
        except BaseException as error:
            # It came in the middle of an action, so going on could lose records.
            interrupted = Error("this iteration was interrupted; load a state or begin another")
            self._broken = error if isinstance(error, Exception) else interrupted
            raise
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def stop(self) -> None:
        self._workers.stop()
        self.run.stop()
        self._decoded.clear()
        self._rows.clear()

    def _drive(self) -> Step | Exception | None:
        """An error that it returns is one that the ranks have agreed to raise."""
        while True:
            action, details = self.run.poll()
            if action == "step":
                is_last, gathered = details
                return (
                    self._whole(is_last) if gathered is None else self._gather(is_last, *gathered)
                )
            if action == "decode":
                self._decode()
            elif action == "send":
                self._under_way.append(self._ranks.maximum(_DOING, details))
            elif action == "receive":
                self._receive()
            elif action == "raise":
                rank, turn, cause = details
                own = self._errors.pop(turn, self._fatal) if rank == self._ranks.rank else None
                return own or of_rank(rank, cause)
            else:
                self._warn_if_nothing_is_kept()
                return None

    def _next_order(self) -> Order | None:
        if (ordered := self.run.order()) is None:
            return None
        turns, ids, records, collate = ordered
        order = Order(self._pass_seed, ids, records, self._plan.record_kind, collate)
        self._ordered.append((turns, order))
        return order

    def _decode(self) -> None:
        if self._fatal is None:
            try:
                decoded = self._workers.next()
            except Exception as error:
                self._fatal = error
        if self._fatal is not None:
            self.run.broke(describe(self._fatal))
            return
        turns, order = self._ordered.popleft()
        self._decoded.append(_Round(turns, order, decoded))
        raised = []
        for places, raised_error in decoded.raised:
            lost = [turns[place] for place in places]
            cause = describe(raised_error)
            where = self._name_records([order.ids[place] for place in places])
            self._errors[min(lost)] = _with_place(raised_error, where)
            raised.append((lost, f"{cause} ({where})"))
        is_alone = self._ranks.size == 1
        size = 0 if is_alone else size_of(decoded.batch) + size_of(decoded.rows)
        self.run.decoded([turns[place] for place in decoded.dropped], raised, size)
        if is_alone and decoded.dropped:
            self._warn_if_nothing_is_kept()

    def _receive(self) -> None:
        maximum, reports = self._under_way.popleft().result(), []
        if maximum[0]:
            reports = self._ranks.gather_bytes(_DOING, self.run.report(), maximum[0])
        for file, (rank, cause) in self.run.received(maximum, reports):
            self._check_that_no_rank_can_open(file, rank, cause)
        if reports:
            self._warn_if_nothing_is_kept()

    def _check_that_no_rank_can_open(self, file: str, rank: int, cause: str) -> None:
        can_open = self._ranks.gather(_DOING, lambda: self._readers.can_open(file))
        if any(can_open) and not can_open[rank]:
            raise BadData(
                f"rank {rank} cannot open a file that rank {can_open.index(True)} can: {cause}"
            )

    def _warn_if_nothing_is_kept(self) -> None:
        if not self._has_warned and self.run.drops_everything:
            self._has_warned = True
            warn("the transform has returned None for every record, which drops it; return the row")

    def _whole(self, is_last: bool) -> Step:
        oldest = self._decoded.popleft()
        ids, (rows, batch, is_collated, *_) = oldest.order.ids, oldest.decoded
        if self.run.is_aligned:
            return Step(batch, ids, 0, is_last)

        def collate() -> Any:
            return self._workers.collate(rows or [], self._pass_seed, ids[0])

        batch = self._ranks.together(_DOING, (lambda: batch) if is_collated else collate)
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
        held = self._rows
        for _ in range(rounds):
            held.update(self._open_oldest())
        unsent = None
        try:
            messages = {rank: pack({turn: held[turn] for turn in sent}) for rank, sent in sends}
        except Exception as error:
            unsent = TypeError(f"rows must be picklable, to pass between ranks: {describe(error)}")
            messages = {rank: pack({}) for rank, _ in sends}
        received = self._ranks.swap(messages, senders)

        def build() -> Step | None:
            if unsent is not None:
                raise unsent
            for message in received:
                held.update(pickle.loads(message))
            if not all(turn in held for turn in turns):
                # Their sender raises, on all ranks.
                return None
            ids, rows = map(list, zip(*(held[turn] for turn in turns), strict=True))
            # Copies, because some collate functions change their rows.
            rows[len(rows) - padding :] = map(copy.copy, rows[len(rows) - padding :])
            return Step(self._workers.collate(rows, self._pass_seed, ids[0]), ids, padding, is_last)

        step = self._ranks.together(_DOING, build)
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
        """Rows cannot be had back from a batch, so they are made again, from the same seeds."""
        collated = [each for each in self._decoded if each.decoded.rows is None]
        orders = [each.order._replace(collate=False) for each in collated]
        for each, again in zip(collated, self._workers.decode_again(orders), strict=True):
            rows = again.rows or []
            if again.dropped or again.raised:
                rows = _with_stand_ins(rows, again.raised)
            each.decoded = Decoded(rows, None, False, [], [])

    def _name_records(self, ids: list[int]) -> str:
        place = self._plan.locate(ids[0])
        where = f"record {ids[0]}" + ("" if place is None else f", number {place[1]} of {place[0]}")
        return f"in {where}" if len(ids) == 1 else f"in the batch that starts with {where}"


def _with_stand_ins(rows: list[Any], raised: list[tuple[list[int], Exception]]) -> list[Any]:
    """The ranks have counted on all these rows, so each that is lost now repeats another."""
    kept = [row for row in rows if row is not None]
    if not kept:
        raise raised[0][1] if raised else BadData("the transform now drops a batch that it kept")
    warn("the transform has lost a record that it kept before; another row stands in for it")
    return [copy.copy(kept[0]) if row is None else row for row in rows]


def _with_place(error: Exception, where: str) -> Exception:
    if len(error.args) == 1 and error.args[0] == str(error):
        error.args = (f"{error} ({where})",)
    else:
        # Its message is made from other fields, which the caller may rely on.
        vars(error).setdefault("__notes__", []).append(where)
    return error
