"""A driver does what a `Run` says: it has rounds decoded, exchanges rows and makes batches.

Its collective calls depend only on facts that all ranks share, so the ranks stay in step.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from functools import partial
from typing import Any, NamedTuple

from ..._errors import BadData, Closed, describe, of_rank
from ..._native import Dealt, PlannedStep, Round, Run
from .._decoding.decoder import Decoded
from .._ranks.group import Maximum, Ranks
from .._workers.pool import Jobs
from .._workers.rows import size_of, unwrap
from .held_rows import HeldRows, check_keys, copy_of, lend_a_row
from .open_sources import OpenSources, with_place

# The `doing` of a driver's collective calls. See `Ranks`.
_DOING = "reading a pass"


class Step(NamedTuple):
    batch: Any
    ids: list[Any]
    padding: int
    is_last: bool


class Made(NamedTuple):
    planned: PlannedStep
    # None at the end of a pass.
    step: Step | None
    # Gives the rows as `collate_fn` got them, if they were packed or hold filler.
    rows: Callable[[], list[Any]] | None = None


class Driver:
    def __init__(
        self,
        run: Run,
        sources: OpenSources,
        ranks: Ranks,
        jobs: Jobs,
        collating: int,
        warn: Callable[[str], None],
    ) -> None:
        """`collating` is how many steps may wait for their workers, on all ranks."""
        self._run, self._sources, self._ranks, self._jobs = run, sources, ranks, jobs
        self._decoder = jobs.decoder
        self._most_collating, self._warn = collating, warn
        self._ordered: deque[tuple[Round, Callable[[], Decoded]]] = deque()
        self._decoded: deque[tuple[Round, Decoded]] = deque()
        self._under_way: deque[Maximum] = deque()
        self._held = HeldRows(ranks, self._decoder.is_packed)
        # The errors that are still to be raised, by their record's key.
        self._errors: dict[int, Exception] = {}
        self._fatal: Exception | None = None

    def outcomes(self) -> Generator[Made | Exception, None, None]:
        """The steps, and the errors that all ranks raise and can go on from."""
        collating: deque[Callable[[], Made]] = deque()
        try:
            while True:
                try:
                    planned = self._plan()
                except Exception:
                    yield from _finish(collating, 0)
                    raise
                if isinstance(planned, Exception):
                    yield from _finish(collating, 0)
                    yield planned
                    continue
                if planned.was_expected and self._decoder.collates_early:
                    yield self._collated_round(planned)
                else:
                    collating.append(self._begin_batch(planned))
                    yield from _finish(collating, 0 if planned.is_last else self._most_collating)
                if planned.is_last:
                    return
        finally:
            self._run.close()

    def _plan(self) -> PlannedStep | Exception:
        while True:
            action, details = self._run.poll()
            if action == "step":
                for warning in self._run.take_warnings():
                    self._warn(warning)
                step: PlannedStep = details
                return step
            if action == "decode":
                self._decode()
            elif action == "send":
                self._under_way.append(self._ranks.maximum(_DOING, details))
            elif action == "receive":
                self._receive()
            else:
                rank, key, cause = details
                own = self._errors.pop(key, self._fatal) if rank == self._ranks.rank else None
                return own or of_rank(rank, cause)

    def _decode(self) -> None:
        try:
            if self._fatal is not None or self._jobs.is_stopped:
                raise self._fatal or Closed("the iteration is over")
            self._order_ahead()
            round, job = self._ordered.popleft()
            decoded = job()
            if self._jobs.ahead > 1:
                self._order_ahead()
        except Exception as error:
            self._fatal = error
            self._run.broke(describe(error))
            return
        self._decoded.append((round, decoded))
        raised = [self._note_error(round, *each) for each in decoded.raised]
        sizes = decoded.sizes
        if self._decoder.is_packed:
            sizes = [len(each or ()) for each in decoded.rows]
        memory = 0 if self._ranks.size == 1 else size_of(decoded.batch or decoded.rows)
        outcome = decoded.dropped, raised, sizes, decoded.groups, memory
        for warning in self._run.decoded(round, *outcome):
            self._warn(warning)

    def _order_ahead(self) -> None:
        while len(self._ordered) < self._jobs.ahead and (round := self._run.order()):
            order = self._decoder.order(round, self._sources.plans, self._sources.indices)
            self._ordered.append((round, self._jobs.decode(order, round.expects_whole)))

    def _note_error(
        self, round: Round, places: list[int], error: Exception
    ) -> tuple[list[int], str]:
        keys, ids, cause = round.keys(), round.ids(), describe(error)
        where = self._sources.name(round.sources()[places[0]], [ids[at] for at in places])
        self._errors[min(keys[at] for at in places)] = with_place(error, where)
        return places, f"{cause} ({where})"

    def _receive(self) -> None:
        maximum, reports = self._under_way.popleft().result(), []
        if maximum[0]:
            reports = self._ranks.gather_bytes(_DOING, self._run.report(), maximum[0])
        for file, (rank, cause) in self._run.received(maximum, reports).items():
            can_open = self._ranks.gather(_DOING, partial(self._sources.readers[0].can_open, file))
            if any(can_open) and not can_open[rank]:
                raise BadData(
                    f"rank {rank} cannot open a file that rank {can_open.index(True)} can: {cause}"
                )
        for warning in self._run.take_warnings():
            self._warn(warning)

    def _collated_round(self, planned: PlannedStep) -> Made:
        """The step for a round that lost no record, and that was collated while it was decoded."""
        round, decoded = self._decoded.popleft()
        self._jobs.release(decoded.rows)
        assert decoded.batch is not None
        return Made(planned, Step(decoded.batch[0], round.ids(), 0, planned.is_last))

    def _begin_batch(self, planned: PlannedStep) -> Callable[[], Made]:
        """Starts collating. The returned function waits, and raises on all ranks if any fails."""
        dealt = planned.dealt
        if dealt is None and planned.was_expected is None:
            return lambda: Made(planned, None)
        try:
            make = self._of_round(planned) if dealt is None else self._of_rows(planned, dealt)
        except Exception as error:
            make = partial(_raise, error)
        return partial(self._ranks.together, _DOING, partial(self._unless_stopped, make))

    def _unless_stopped(self, make: Callable[[], Made]) -> Made:
        if self._jobs.is_stopped:
            raise Closed("the iteration is over")
        return make()

    def _of_round(self, planned: PlannedStep) -> Callable[[], Made]:
        if self._decoded[0][1].batch is not None:
            made = self._collated_round(planned)
            return lambda: made
        round, decoded = self._decoded.popleft()
        return self._collate(planned, decoded.rows, round.ids(), 0)

    def _of_rows(self, planned: PlannedStep, dealt: Dealt) -> Callable[[], Made]:
        def open_rounds() -> None:
            for round, decoded in [self._decoded.popleft() for _ in range(dealt.rounds)]:
                self._held.add(round, self._jobs.rows_of(decoded.rows), decoded.lost())

        is_packed, found, filler = self._decoder.is_packed, None, []
        try:
            found = self._held.deal(dealt, open_rounds)
        finally:
            if is_packed and planned.is_last:
                filler = lend_a_row(self._ranks, _DOING, found)
        if found is None:
            # Another rank failed to send its rows. Its error is then raised on all ranks.
            return lambda: Made(planned, None)
        names, held = self._sources.names, [each for row in found for each in row]
        ids = [(names[source], id) if self._sources.is_mix else id for source, id, _ in held]
        rows: list[Any]
        if is_packed:
            check_keys(held or filler, names)
            rows = [[each for _, _, each in row] for row in (found if held else [filler])]
        else:
            rows = [row for _, _, row in held]
            rows[len(rows) - dealt.padding :] = map(copy_of, rows[len(rows) - dealt.padding :])
        return self._collate(planned, rows, ids, dealt.padding)

    def _collate(
        self, planned: PlannedStep, rows: Any, ids: list[Any], padding: int
    ) -> Callable[[], Made]:
        seed, number = planned.collate_seed
        job = self._jobs.collate(rows, seed, ids[0] if number is None else number)
        given = partial(self._given_rows, rows) if padding or self._decoder.is_packed else None

        def make() -> Made:
            try:
                return Made(planned, Step(job(), ids, padding, planned.is_last), given)
            except Exception as error:
                if number is None and not self._jobs.is_stopped:
                    with_place(error, self._sources.name(0, ids))
                raise

        return make

    def _given_rows(self, rows: list[Any]) -> list[Any]:
        return self._decoder.given_rows(list(map(unwrap, rows)))


def _finish(collating: deque[Callable[[], Made]], most: int) -> Iterator[Made]:
    while len(collating) > most:
        yield collating.popleft()()


def _raise(error: Exception) -> Made:
    raise error
