"""Where a Loader's next iteration starts, and the session and the workers that it needs."""

import os
import time
import weakref
from collections.abc import Callable
from typing import Any

import torch.distributed as dist

from .._arguments import whole
from .._errors import Closed, InvalidArgument
from .._native import MixProgress, Progress
from . import _state
from ._data import Data
from ._driver import Step
from ._frameworks import announce
from ._iteration import Iteration
from ._looks import Looks
from ._pass_session import PassSession
from ._ranks import Ranks, default_group, refuse_ranks_without_group
from ._session import Batching, Session
from ._state import State
from ._workers import AnyDecoder, WorkerOptions, Workers


class Lifecycle:
    """The base of `Loader`, which documents these attributes and sets those that are arguments."""

    batch_size: int | None
    drop_last: bool
    lanes: int | None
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
        self._session: Session[Any] | None = None
        # The workers, and the attributes that they were made from.
        self._workers: tuple[Workers, tuple[Any, ...]] | None = None
        # The state at which the next session starts, as after a fork or unpickling.
        self._carried = State()
        self._iterations = 0
        self._looks: Looks | None = None
        # Whether the latest iteration came from `steps`, which goes on where it stopped.
        self._is_stepping = False
        # The pass that `passes` has last yielded.
        self._yielded_pass: int | None = None
        # If a loaded state is from the end of a pass, that pass.
        self._ended_pass: int | None = None
        # Whether `set_epoch` has asked for that pass, so that the next iteration is empty.
        self._is_spent = False
        # Whether the Lightning callback chooses the passes, in place of `sampler.set_epoch`.
        self._has_callback = False
        # The state before the latest iteration. The callback loads it to undo a prefetch.
        self._began_at: dict[str, Any] | None = None
        self._closed = False
        # Whether a batch with real rows comes without its filler, as in Lightning's evaluation.
        self._omits_filler = False

    def __getstate__(self) -> dict[str, Any]:
        """A copy makes its own connection, and begins where a new iteration would."""
        fresh = {"_session": None, "_workers": None, "_looks": None}
        return self.__dict__ | fresh | {"_carried": self._to_carry()}

    def _begin(self, goes_on: bool) -> Iteration:
        announce(self, "iteration")
        session = self._open()
        if session.ranks.group is None and self._distributed and not session.is_shared:
            refuse_ranks_without_group()
        if self._looks is not None:
            own = self._looks.next_start(self._state(session.upcoming()))
            # The ranks may call from different places.
            if (start := session.ranks.broadcast("starting", lambda: own)) is not None:
                self._move(start, takes_back=True)
        session = self._prepare()
        unfinished = self._state() if session.progress.is_begun else None
        if unfinished is not None and not goes_on:
            session.skip_pass()
        session = self._draw(session, session.progress)
        self._data.refresh_fingerprints()
        if self._looks is None and not goes_on:
            passes = session.progress.pass_number, self._ended_pass
            self._looks = Looks(self._state(), *passes, unfinished)
        self._iterations += 1
        self._is_stepping, self._ended_pass = goes_on, None
        self._began_at = _state.to_dict(self._state(), self._own_rank())
        self._show(self.step)
        workers = self._current_workers()
        workers.omits_filler = self._omits_filler
        return Iteration(session, self._batching(), workers)

    def _show(self, step: int, taken: Step | None = None) -> None:
        """Sets the attributes that describe the batch in hand."""
        _, ids, padding, is_last = taken or Step(None, [], 0, False)
        vars(self).update(ids=ids, padding=padding, step=step, is_last=is_last)

    def _undo_looks(self, goes_on: bool) -> None:
        looks, self._looks = self._looks, None
        if looks is not None:
            self._move((goes_on and looks.unfinished) or looks.origin, takes_back=True)
            self._ended_pass = looks.ended_pass

    def _move(self, state: State, takes_back: bool = False) -> None:
        session = self._open()
        if self._data.sampling is not None and state.stamp is not None:
            session.finish_iteration()
            self._data.sampling.restore(state.stamp)
            session = self._resize(session, state.stamp.length)
        self._iterations += 1
        (session.take_back if takes_back else session.load)(state, self._batching())
        self._show(session.progress.step)

    def _state(self, progress: Progress | MixProgress | None = None) -> State:
        """The state at `progress`, or else where the Loader stands."""
        state = self._carried
        if (session := self._session) is not None:
            progress = session.progress if progress is None else progress
            state = State(bytes(progress), progress.step, session.failed)
        stamp = self._data.sampling.stamp if self._data.sampling else None
        return state._replace(stamp=stamp, fingerprints=self._data.fingerprints)

    def _own_rank(self) -> int | None:
        """This process's rank, if there are others and the Loader has nothing to do with them."""
        world = None if self._distributed else default_group()
        return None if world is None or world.size() == 1 else world.rank()

    def _prepare(self) -> Session[Any]:
        """Ends the iteration under way, if there is one."""
        self._open().finish_iteration()
        return self._follow_dataset()

    def _follow_dataset(self) -> Session[Any]:
        old, length = self._open(), self._data.followed_length()
        session = old if length is None else self._resize(old, length)
        if session is not old and self._looks is not None:
            origin = session.progress.copy()
            origin.set_epoch(self._looks.pass_number)
            self._looks.restart_at(self._state(origin))
        return session

    def _draw(self, session: Session[Any], progress: Progress) -> Session[Any]:
        """Draws the sampler's indices for that pass, if there is one. Returns the session."""
        if (sampling := self._data.sampling) is not None:
            resumes = progress.step > 0
            indices = sampling.draw(session.ranks, session.seed, progress.pass_number, resumes)
            session = self._resize(session, len(indices))
            assert isinstance(session, PassSession)
            session.indices = indices
        return session

    def _resize(self, old: Session[Any], length: int) -> Session[Any]:
        """If the length has changed, opens a new session, which starts its pass afresh."""
        if not self._data.set_length(length):
            return old
        session = self._new_session(old.ranks)
        assert isinstance(session, PassSession)
        session.count_failed(old.failed)
        if not session.is_shared:
            session.move_to(old.upcoming().on(session.plan))
        old.close(acknowledge=True)
        self._session = session
        return session

    def _records(self) -> int:
        known = self._data.known_records()
        return self._last_or_new_session().records if known is None else known

    def _batching(self) -> Batching:
        size = 1 if self.batch_size is None else whole("batch_size", self.batch_size, least=1)
        lanes = None if self.lanes is None else whole("lanes", self.lanes, least=1, bits=16)
        if self._data.given_sampler(gives_batches=True) is not None and self.batch_size is not None:
            raise InvalidArgument("the batch_sampler decides each batch's size; change that")
        return Batching(size, bool(self.drop_last), lanes)

    def _decoder(self) -> AnyDecoder:
        return self._data.decoder(self.transform, self.collate_fn, self.batch_size is not None)

    def _worker_options(self) -> WorkerOptions:
        return WorkerOptions(*(getattr(self, name) for name in WorkerOptions._fields))

    def _current_workers(self) -> Workers:
        options = self._worker_options()
        parts = (
            self._data.dataset,
            self.transform,
            self.collate_fn,
            self.batch_size is None,
            *options,
        )
        if self._workers is None or list(map(id, parts)) != list(map(id, self._workers[1])):
            self._workers = Workers(self._decoder(), options), parts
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

    def _to_carry(self) -> State:
        """The state at which a session that replaces this one should start."""
        if self._session is None:
            return self._carried
        # The master remembers a shared job, which others may have moved on.
        if self._session.is_shared:
            return State()
        return self._state(self._session.upcoming()) if self._looks is None else self._looks.origin

    def _last_or_new_session(self) -> Session[Any]:
        """For queries such as `len`, which must work after the Loader or its group is closed."""
        if self._session is not None and (self._closed or self._group() is None):
            return self._session
        return self._open()

    def _new_session(self, ranks: Ranks) -> Session[Any]:
        session = self._data.open(ranks, self._options, self._name, self._batching())
        weakref.finalize(self, session.close, False)
        return session

    def _open(self) -> Session[Any]:
        """The session, which is made anew after a fork or a change of process group."""
        if self._closed:
            raise Closed("the Loader is closed")
        old, group = self._session, self._group()
        if old is not None:
            if old.pid == os.getpid() and old.ranks.group is group:
                return old
            self._carried, self._session, self._workers = self._to_carry(), None, None
            self._looks = None
            old.close(acknowledge=True)
        session = self._new_session(Ranks(group))
        carried = session.ranks.broadcast("starting", lambda: self._carried)
        if carried.position:
            session.load(carried, self._batching())
        self._session = session
        return session


class Batches:
    """What `iter(loader)` gives. It does nothing until its first batch is asked for."""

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
        if self._iteration is None and self._loader._is_spent:
            self._loader._is_spent, self._is_closed = False, not self._goes_on
        if self._is_closed:
            raise StopIteration
        loader, began = self._loader, time.perf_counter()
        try:
            if self._iteration is None:
                self._iteration = loader._begin(self._goes_on)
            elif not self.is_overtaken:
                loader._looks = None
            step = self._iteration.next()
        finally:
            loader.wait_seconds += time.perf_counter() - began
        if step is None:
            self._is_closed, loader._looks = True, None
            raise StopIteration
        step = loader._data.for_caller(step)
        loader._show(self._iteration.step, step)
        return step.batch

    def close(self) -> None:
        self._is_closed = True
        if self._iteration is not None and not self.is_overtaken:
            self._iteration.stop()
            if self._loader._looks is not None:
                self._loader._looks.is_open = False

    __del__ = close
