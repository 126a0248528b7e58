"""Carries out what `Passes` decides, and keeps the session and the workers that a Loader needs.

A *look* is an iteration that takes one batch only, as `next(iter(loader))` does. A look consumes
nothing: it is *taken back*, so that the next loop starts with the same batch.
"""

import copy
import inspect
import os
import time
import traceback
import weakref
from collections.abc import Callable
from typing import Any

import torch.distributed as dist
from torch.utils.data import default_collate

from .._arguments import whole
from .._errors import Closed, InvalidArgument
from .._native import Passes, Plan, Progress
from ._data import Data
from ._decoding.decoder import Collate
from ._decoding.native import NativeDecoder
from ._frameworks import announce, is_wished
from ._inputs.budget import Budget
from ._ranks.group import Ranks, default_group, refuse_ranks_without_group
from ._sessions.counting import Count, count_by_reading, discard
from ._sessions.iteration import Iteration
from ._sessions.session import Session
from ._sessions.state import LoaderState
from ._steps.driver import Step
from ._steps.reading import Batching, Making, Reading
from ._workers.pool import WorkerOptions, Workers


class Lifecycle:
    """The base of `Loader`. `Loader` documents the attributes below, and sets its arguments."""

    batch_size: int | None
    budget: Budget | None
    drop_last: bool
    _lanes: int | None
    transform: Callable[[Any], Any] | None
    collate_fn: Callable[[Any], Any]
    ids: list[Any]
    padding: int
    step: int
    is_last: bool

    def __init__(
        self,
        data: Data,
        options: dict[str, Any],
        name: str | None,
        process_group: "dist.ProcessGroup | None",
        distributed: bool,
    ) -> None:
        self._show(0)
        self.wait_seconds = 0.0
        self._data = data
        self._options = options
        self._name = name
        self._process_group = process_group
        self._distributed = distributed
        self._session: Session | None = None
        # The workers, and the attributes that they were made from.
        self._workers: tuple[Workers, tuple[Any, ...]] | None = None
        # The state at which the next session starts, as after a fork or unpickling.
        self._carried = LoaderState()
        self._passes: Passes[LoaderState] = Passes(b"")
        # The updates that `updates` has counted, and the steps that were taken by then.
        self._updates = (0, 0)
        self._closed = False

    def __getstate__(self) -> dict[str, Any]:
        """A copy makes its own connection, and begins where a new iteration would."""
        fresh = {"_session": None, "_workers": None, "_passes": copy.copy(self._passes)}
        return self.__dict__ | fresh | {"_carried": self._to_carry()}

    def _begin(self, goes_on: bool) -> Iteration:
        announce(self, "iteration")
        session, caller = self._open(), _caller()
        if session.ranks.group is None and self._distributed and not session.is_shared:
            refuse_ranks_without_group()
        if self._passes.look_origin() is not None:
            own = self._passes.before_iteration(caller, self._state(session.upcoming()))
            # The ranks may call from different lines of code, so rank 0's decision counts for all.
            self._take_back(session.ranks.broadcast("starting", lambda: own))
        session = self._prepare()
        unfinished = self._state() if session.progress.is_begun else None
        if unfinished is not None and not goes_on:
            session.skip_pass()
        session = self._draw(session, session.progress)
        self._data.refresh_fingerprints()
        if goes_on:
            self._passes.begin_stepping()
        else:
            self._passes.begin(caller, session.progress.pass_number, self._state(), unfinished)
        announce(self, "begun")
        self._show(self.step)
        making = self._making(session, self._current_workers(session.sources.plans))
        return Iteration(session, making._replace(omits_filler=is_wished(self, "omits_filler")))

    def _making(self, session: Session, workers: Workers) -> Making:
        if self._data.has_sources:
            plans = session.sources.plans
            session.ranks.together("starting", lambda: self._data.check_lengths(plans))
        options = self._worker_options()
        # Without workers, the user's functions must run on the training thread, whose random
        # generators they share.
        is_native = isinstance(workers.decoder, NativeDecoder)
        looks_ahead = options.num_workers > 0 or (is_native and options.pin_memory)
        return Making(self._batching(), workers, looks_ahead, collate_fn=self.collate_fn)

    def _preview(self, session: Session, progress: Progress, is_counting: bool = False) -> Reading:
        """Reads from `progress`, and moves neither the Loader nor its job."""
        options = self._worker_options()._replace(persistent_workers=False)
        plans, collate_fn = session.sources.plans, None
        if is_counting:
            options = options._replace(pin_memory=False)
            collate_fn = discard if self._data.pack is None else default_collate
        making = self._making(session, self._new_workers(plans, options, collate_fn))
        # An iteration may be under way, whose driver has the other thread's channel.
        return session.preview(progress, making._replace(looks_ahead=False))

    def _upcoming(self) -> tuple[Session, Progress]:
        """Where the next batch comes from."""
        self._take_back(self._passes.before_peek())
        session = self._open()
        if not session.is_reading:
            session = self._follow_dataset()
        goes_on = session.is_reading or self._passes.is_stepping()
        progress = session.progress.copy() if goes_on else session.upcoming()
        if (drawn := self._draw(session, progress)) is not session:
            session, progress = drawn, drawn.progress.copy()
        return session, progress

    def _count(self, session: Session, progress: Progress) -> Count:
        """Counts from `progress` to the end of its pass."""
        data, batching = self._data, self._batching()
        if not (data.has_sources or data.has_transforms(self.transform)):
            rows = session.records - len(data.excluded[0])
            steps = session.length(batching, rows)
            if batching.drop_last:
                rows = steps * batching.batch_size * session.ranks.size
            if data.given_sampler(gives_batches=True) is not None:
                rows = sum(map(len, session.sources.indices or ()))
            return Count(rows, rows, None, steps)

        def rows_in(step: Step) -> int:
            step = data.for_caller(step)
            return len(step.ids if data.pack is None else step.batch["input_ids"]) - step.padding

        reading = self._preview(session, progress, is_counting=True)
        return count_by_reading(session, reading, progress, rows_in)

    def _show(self, step: int, taken: Step | None = None) -> None:
        """Sets the attributes that describe the batch in hand."""
        _, ids, padding, is_last = taken or Step(None, [], 0, False)
        vars(self).update(ids=ids, padding=padding, step=step, is_last=is_last)

    def _take_back(self, before_looks: LoaderState | None) -> None:
        if before_looks is not None:
            self._move(before_looks, takes_back=True)

    def _move(self, state: LoaderState, takes_back: bool = False) -> None:
        session = self._open()
        if self._data.sampling is not None and state.stamp is not None:
            session.finish_iteration()
            self._data.sampling.restore(state.stamp)
            session = self._resize(session, state.stamp.length)
        (session.take_back if takes_back else session.load)(state, self._batching())
        self._updates = state.updates
        self._show(session.progress.step)

    def _state(self, progress: Progress | None = None) -> LoaderState:
        """The state at `progress`, or else where the Loader stands."""
        state = self._carried
        if (session := self._session) is not None:
            progress = session.progress if progress is None else progress
            state = LoaderState(bytes(progress), progress.step, session.failed)
        stamp = self._data.sampling.stamp if self._data.sampling else None
        return state._replace(
            stamp=stamp, fingerprints=self._data.fingerprints, updates=self._updates
        )

    def _own_rank(self) -> int | None:
        """This process's rank, if there are several and the Loader has `distributed=False`."""
        world = None if self._distributed else default_group()
        return None if world is None or world.size() == 1 else world.rank()

    def _prepare(self) -> Session:
        """Ends the iteration under way, if there is one."""
        self._open().finish_iteration()
        return self._follow_dataset()

    def _follow_dataset(self) -> Session:
        old, length = self._open(), self._data.followed_length()
        session = old if length is None else self._resize(old, length)
        if session is not old and (looked_at := self._passes.look_origin()) is not None:
            origin = session.progress.copy()
            origin.set_epoch(looked_at[0])
            self._passes.restart_looks_at(self._state(origin))
        return session

    def _draw(self, session: Session, progress: Progress) -> Session:
        """Has the sampler, if any, draw the pass of `progress`. Returns the session to use."""
        if (sampling := self._data.sampling) is not None:
            resumes = progress.step > 0
            indices = sampling.draw(session.ranks, session.seed, progress.pass_number, resumes)
            session = self._resize(session, len(indices))
            session.sources = session.sources._replace(indices=indices)
        return session

    def _resize(self, old: Session, length: int) -> Session:
        """If the length has changed, opens a new session, which starts its pass afresh."""
        if not self._data.set_length(length):
            return old
        session = self._new_session(old.ranks)
        session.count_failed(old.failed)
        if not session.is_shared:
            session.move_to(old.upcoming().on(session.sources.plans[0]))
        old.close(acknowledge=True)
        self._session = session
        return session

    def _records(self) -> int:
        known = self._data.known_records()
        return self._last_or_new_session().records if known is None else known

    def _batching(self) -> Batching:
        size = 1 if self.batch_size is None else whole("batch_size", self.batch_size, least=1)
        lanes = None if self._lanes is None else whole("lanes", self._lanes, least=1, bits=16)
        if self._data.given_sampler(gives_batches=True) is not None and self.batch_size is not None:
            raise InvalidArgument("the batch_sampler decides each batch's size; change that")
        if isinstance(self.budget, Budget) != self._data.has_budget or (
            self.budget and self.batch_size
        ):
            raise InvalidArgument("to go between a batch_size and a Budget, make a new Loader")
        if self.budget is None:
            return Batching(size, bool(self.drop_last), lanes, None)
        if self.drop_last:
            raise InvalidArgument("batches under a Budget differ in size; leave drop_last out")
        return Batching(self.budget.amount, False, lanes, self.budget.size is not None)

    def _new_workers(
        self, plans: list[Plan], options: WorkerOptions, collate_fn: Collate | None = None
    ) -> Workers:
        """A `collate_fn` takes the place of the user's, and always gets a list of rows."""
        takes_rows = any(it is not None for it in (self.batch_size, self.budget, collate_fn))
        decoder = self._data.decoder(
            self.transform, collate_fn or self.collate_fn, takes_rows, self.budget, plans
        )
        if isinstance(decoder, NativeDecoder):
            options = WorkerOptions(0, options.pin_memory, None, None, None, False, 0)
        return Workers(decoder, options)

    def _worker_options(self) -> WorkerOptions:
        return WorkerOptions(*(getattr(self, name) for name in WorkerOptions._fields))

    def _current_workers(self, plans: list[Plan]) -> Workers:
        options = self._worker_options()
        parts = (
            self._data.dataset,
            self.transform,
            self.collate_fn,
            self.batch_size is None,
            self.budget,
            *options,
        )
        if self._workers is None or list(map(id, parts)) != list(map(id, self._workers[1])):
            self._workers = self._new_workers(plans, options), parts
        return self._workers[0]

    def _close(self, acknowledge: bool) -> None:
        self._closed = True
        self._workers = None
        if self._session is not None:
            self._session.close(acknowledge)

    def _group(self) -> "dist.ProcessGroup | None":
        if self._process_group is not None or not self._distributed:
            return self._process_group
        return default_group()

    def _to_carry(self) -> LoaderState:
        """The state at which a session that replaces this one should start."""
        if self._session is None:
            return self._carried
        # The master remembers a shared job, which others may have moved on.
        if self._session.is_shared:
            return LoaderState()
        looked_at = self._passes.look_origin()
        return self._state(self._session.upcoming()) if looked_at is None else looked_at[1]

    def _last_or_new_session(self) -> Session:
        """For queries such as `len`, which must work after the Loader or its group is closed."""
        if self._session is not None and (self._closed or self._group() is None):
            return self._session
        return self._open()

    def _new_session(self, ranks: Ranks) -> Session:
        session = self._data.open(ranks, self._options, self._name, self._batching())
        weakref.finalize(self, session.close, False)
        return session

    def _open(self) -> Session:
        """The session, which is made anew after a fork or a change of process group."""
        if self._closed:
            raise Closed("the Loader is closed")
        old, group = self._session, self._group()
        if old is not None:
            if old.pid == os.getpid() and old.ranks.group is group:
                return old
            self._carried, self._session, self._workers = self._to_carry(), None, None
            self._passes.forget_looks()
            old.close(acknowledge=True)
        session = self._new_session(Ranks(group))
        carried = session.ranks.broadcast("starting", lambda: self._carried)
        if carried.position:
            session.load(carried, self._batching())
        self._session = session
        return session


class Batches:
    """The iterator that `iter(loader)` returns. No work starts until the first `next`."""

    def __init__(self, loader: Lifecycle, goes_on: bool) -> None:
        self._loader = loader
        self._goes_on = goes_on
        self._iteration: Iteration | None = None
        self._is_closed = False

    @property
    def is_overtaken(self) -> bool:
        return self._iteration is not None and self._iteration.is_overtaken

    def __iter__(self) -> "Batches":
        return self

    def __next__(self) -> Any:
        if self._iteration is None and self._loader._passes.take_spent():
            self._is_closed = not self._goes_on
        if self._is_closed:
            raise StopIteration
        loader, began = self._loader, time.perf_counter()
        try:
            if self._iteration is None:
                self._iteration = loader._begin(self._goes_on)
            elif not self.is_overtaken:
                loader._passes.forget_looks()
            step = self._iteration.next()
        finally:
            loader.wait_seconds += time.perf_counter() - began
        if step is None:
            self._is_closed = True
            loader._passes.forget_looks()
            raise StopIteration
        step = loader._data.for_caller(step)
        loader._show(self._iteration.step, step)
        return step.batch

    def close(self) -> None:
        self._is_closed = True
        if self._iteration is not None and not self.is_overtaken:
            self._iteration.stop()
            self._loader._passes.close_iteration()

    __del__ = close


def _caller() -> int:
    """A hash of the call stack outside this package, which tells one calling place from another."""
    frames = traceback.walk_stack(inspect.currentframe())
    package = __name__.rpartition(".")[0]
    outer = (it for it in frames if not it[0].f_globals.get("__name__", "").startswith(package))
    return hash(tuple((frame.f_code, line) for frame, line in outer))
