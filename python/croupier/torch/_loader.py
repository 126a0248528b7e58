"""The Loader's public interface: its arguments, its state, and which ranks it belongs to.

Behind it, from the longest-lived part to the shortest:

- `Data` describes what is read.
- A `Session` is that data, opened by one group of ranks. It holds the index and the progress.
- An `Iteration` is one `for batch in loader`.
- A `Driver` carries out the schedule, which is computed in Rust. It sends each round's records to
  the `Workers` as an `Order` to decode, and builds batches from the rows that come back.

docs/architecture.md defines turns and rounds.
"""

import os
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import TracebackType
from typing import Any

import torch
import torch.distributed as dist
from torch.utils.data import default_collate, default_convert

from .. import _arguments
from .._arguments import FileOrder, OnFailure, whole
from .._errors import Closed, DatasetMismatch, Error, InvalidArgument, PassStalled, warn
from .._native import MixProgress, Progress
from . import _state
from ._data import Data
from ._driver import Step
from ._frameworks import announce
from ._iteration import Iteration
from ._looks import Looks
from ._mix import Pack, Source, SourceAccount
from ._mix_session import MixSession
from ._pass_session import PassSession
from ._ranks import Ranks, default_group, group_of, refuse_ranks_without_group
from ._sampling import Sampling, check_sampler
from ._session import Batching, Location, Session
from ._stand_ins import Files, Sampler
from ._state import State
from ._waits import Waits
from ._workers import AnyDecoder, WorkerOptions, Workers

# Nothing reads these after the Loader is made, so an assignment would be ignored.
_FIXED = frozenset(
    {
        *("data", "shuffle", "sampler", "batch_sampler", "generator", "pin_memory_device", "pack"),
        *("seed", "name", "addr", "job", "process_group", "distributed", "on_failure", "format"),
        *("columns", "dtype", "window", "file_order", "chunks_per_task", "records_per_task"),
        "client_options",
    }
)
_REPORTED = frozenset({"ids", "padding", "step", "is_last"})


class Loader:
    """Gives ranks that step together the same rows in each step, however many they are.

    Each iteration is a new pass, except that the one after `load_state_dict` finishes the saved
    pass. Under `torch.distributed`, all ranks must make the Loader and use it alike; only
    `state_dict`, `locate`, `len`, `waits` and `close` are local.

    Args:
        data: File patterns, a map-style data set, or a `Mix` of those.
        batch_size: Rows for each rank and step.
        sampler, batch_sampler: They give a pass of a map-style data set for all ranks together.
            Rank 0 draws it under the pass's seed, and the Loader deals it.
        transform: Makes a row of a record, or of a data set's item. `None` drops the record.
            In a mix it follows each source's own.
        pack: Packs the token ids that the transform returns into rows: a length, or a `Pack`.
        seed: With the pass, it decides the shuffle and the random numbers that `transform` and
            the data set draw. Rank 0's seed is used. Global seeds have no effect on either.
            Default: that of `generator`, or 0.
        lanes: How many places of a pass's order are read side by side. Default: up to 64 for
            shuffled files. A state keeps it.
        name: Labels the job that the Loader makes on a master.
        addr: The masters, if any. Default: CROUPIER_ADDR.
        job: A job to join, and to leave in place. Default: a fresh one, removed at the end.
        process_group: The ranks that share the data, or a one-dimensional `DeviceMesh`.
            Default: all.
        distributed: `False` gives all the data to this rank alone.
        on_failure: Records that cannot be read raise `TasksFailed` at the step that needs them.
            "warn" goes on without them.
        format, columns, dtype, window, file_order, chunks_per_task, records_per_task: As for
            `Client.set_dataset`.
        client_options: More arguments of `Client`, such as `token` or `via_master`.

    The other arguments are those of `DataLoader`. An assignment to one of them, or to `transform`
    or `lanes`, takes effect with the next iteration, or raises.

    Attributes:
        ids: The record behind each row of the batch in hand, or behind each of its packed
            sequences. In a mix, an id is a source's name and a number.
        padding: How many rows at the end of the batch in hand are filler.
        step: How many batches this pass has given, counting the one in hand.
        is_last: Whether the batch in hand ends the iteration.
        wait_seconds: How long this rank has waited for batches so far.
    """

    ids: list[Any]
    padding: int
    step: int
    is_last: bool
    shuffle: bool
    seed: int
    generator: torch.Generator | None
    pin_memory_device: str

    def __init__(
        self,
        data: Any = None,
        batch_size: int | None = 1,
        shuffle: bool | None = False,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Iterable[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: torch.Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        dataset: Any = None,
        transform: Callable[[Any], Any] | None = None,
        pack: int | Pack | None = None,
        seed: int | None = None,
        lanes: int | None = None,
        name: str | None = None,
        addr: str | None = None,
        job: str | None = None,
        process_group: "dist.ProcessGroup | dist.DeviceMesh | None" = None,
        distributed: bool = True,
        on_failure: OnFailure = "raise",
        format: str | None = None,
        columns: Iterable[str] | None = None,
        dtype: Any = None,
        window: int | None = None,
        file_order: FileOrder | None = None,
        chunks_per_task: int | None = None,
        records_per_task: int | None = None,
        client_options: Mapping[str, Any] | None = None,
    ) -> None:
        if (data is None) == (dataset is None):
            raise TypeError("give the Loader its data once: first, or as data= or dataset=")
        data = dataset if data is None else data
        if pin_memory_device:
            raise InvalidArgument("leave pin_memory_device out, and call torch.cuda.set_device")
        if generator is not None and seed is not None:
            raise InvalidArgument("give seed= or generator=, not both")
        if seed is None:
            seed = 0 if generator is None else generator.initial_seed()
        if process_group is not None and not distributed:
            raise InvalidArgument("give process_group or distributed=False, not both")
        if job == "":
            raise InvalidArgument("job is empty; give a name, or None for a fresh job")
        sampling = None
        if sampler is not None or batch_sampler is not None:
            batching = batch_size not in (1, None) or drop_last
            check_sampler(data, sampler, batch_sampler, shuffle, batching, pack or job)
            given = batch_sampler if sampler is None else sampler
            sampling = Sampling(given, sampler is None, len(data))
        self.batch_size = batch_size if batch_sampler is None else None
        self.drop_last = drop_last
        self.transform = transform
        is_unbatched = batch_size is None and batch_sampler is None
        self.collate_fn = collate_fn or (default_convert if is_unbatched else default_collate)
        self.num_workers = num_workers
        self.pin_memory = pin_memory
        self.worker_init_fn = worker_init_fn
        self.multiprocessing_context = multiprocessing_context
        self.prefetch_factor = prefetch_factor
        self.persistent_workers = persistent_workers
        self.timeout = timeout
        vars(self).update(shuffle=bool(shuffle), seed=seed, generator=generator)
        vars(self).update(pin_memory_device=pin_memory_device)
        # Only for compatibility with DataLoader. Batches always come in order.
        self.in_order = in_order
        self._show(0)
        self.wait_seconds = 0.0
        self.lanes = lanes
        self._name = name
        self._options = _arguments.client_options(
            addr, job, auto_commit=False, on_failure=on_failure, **(client_options or {})
        )
        source = Source(
            data,
            format=format,
            columns=_arguments.column_names(columns) or None,
            dtype=dtype,
            window=window,
            file_order=file_order,
            chunks_per_task=chunks_per_task,
            records_per_task=records_per_task,
        )
        pack = pack if pack is None or isinstance(pack, Pack) else Pack(pack)
        shuffling = (self.shuffle, whole("seed", seed))
        self._data = Data(source, shuffling, pack, sampling, is_named=job is not None)
        self._process_group = group_of(process_group)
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
        announce(self, "making")
        # These two calls check the arguments.
        self._batching()
        self._current_workers()
        # Opening needs all ranks. Doing it now lets a single rank ask for len() later.
        # Without a group it is put off, because Lightning makes the group after the loaders.
        if self._group() is not None:
            self._open()

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _REPORTED:
            raise AttributeError(
                f"loader.{name} cannot be assigned; move the Loader with set_epoch or "
                "load_state_dict"
            )
        if name not in _FIXED:
            super().__setattr__(name, value)
        elif name not in vars(self) or vars(self)[name] != value:
            raise AttributeError(
                f"loader.{name} cannot be assigned; make a new Loader with {name}="
            )

    @property
    def failed(self) -> int:
        """How many records were left out since step 0, because they raised or could not be read."""
        return self._last_or_new_session().failed

    @property
    def job(self) -> str:
        """The job's name, as `croupier status` shows it."""
        return self._open().job

    @property
    def dataset(self) -> Any:
        """The map-style data set. For files or a mix, a stand-in whose `len` counts records."""
        return Files(self._records) if self._data.dataset is None else self._data.dataset

    @dataset.setter
    def dataset(self, dataset: Any) -> None:
        if not isinstance(dataset, Files | None):
            self._data.replace_dataset(dataset)
        # Assigning the stand-in back to a Loader of files is allowed, and changes nothing.
        elif self._data.dataset is not None:
            raise InvalidArgument("loader.dataset takes a map-style data set; make a new Loader")

    @property
    def sampler(self) -> Any:
        """It has `set_epoch` and `len`, for loops that were written for a `DistributedSampler`."""
        announce(self, "sampler")

        def set_epoch(epoch: int) -> None:
            # Frameworks call this by themselves. A named job ignores it, and counts its own passes.
            if self._options["job"] is None and not self._has_callback:
                self.set_epoch(epoch)

        def count() -> int:
            return -(-self._records() // self._last_or_new_session().ranks.size)

        return Sampler(set_epoch, count, self._data.given_sampler(gives_batches=False))

    @property
    def batch_sampler(self) -> Any:
        announce(self, "sampler")
        return self._data.given_sampler(gives_batches=True)

    @property
    def sources(self) -> dict[str, SourceAccount]:
        """What each source of a mix has given so far. One packed data set is called "data"."""
        session = self._last_or_new_session()
        return session.accounts() if isinstance(session, MixSession) else {}

    def __len__(self) -> int:
        """The steps of a full pass, on each rank. Drops and failures can make a pass shorter."""
        if self._data.mixes_or_packs:
            why = "a mix is endless" if self._data.is_mix else "packed rows cannot be counted ahead"
            raise TypeError(f"this Loader has no len(), since {why}; train with loader.steps(n)")
        announce(self, "length")
        session = self._last_or_new_session()
        assert isinstance(session, PassSession)
        return session.length(self._batching(), self._records())

    def __bool__(self) -> bool:
        # Python would call len(), which these may lack. None of them can be empty.
        if self._data.mixes_or_packs or self._data.sampling is not None:
            return True
        session = self._last_or_new_session()
        assert isinstance(session, PassSession)
        return session.length(self._batching(), self._records()) > 0

    def __iter__(self) -> Iterator[Any]:
        return _Batches(self, goes_on=False)

    def passes(self, until: int) -> Iterator[int]:
        """Yields the pass that the next iteration reads, until that is `until`."""
        until = whole("until", until)
        if self._data.is_mix:
            raise InvalidArgument("a mix is endless, and has no passes; use loader.steps(n)")
        self._undo_looks(goes_on=True)
        if (session := self._prepare()).progress.is_begun and not session.is_named:
            # The first iteration goes on in the pass that an earlier loop left unfinished.
            self._move(self._state())
        previous, self._is_spent = None, False
        while True:
            session, self._looks = self._prepare(), None
            unread = previous == (session.progress.pass_number, self._iterations)
            if unread or session.progress.is_begun:
                session.skip_pass()
            session.catch_up()
            number = session.progress.pass_number
            if unread and previous == (number, self._iterations):
                raise PassStalled(f"pass {number} is unread; iterate over the Loader")
            if number >= until:
                break
            previous = (number, self._iterations)
            yield number
        if previous is None and until > 0:
            warn(f"passes({until}) has nothing to do: the job is at pass {number}")

    def steps(self, until: int) -> Iterator[tuple[int, Any]]:
        """Yields (step, batch), across passes and from where the Loader stands, up to `until`.

        Steps count from 0 over all passes. A state that is loaded meanwhile takes effect.
        """
        until = whole("until", until)
        self._undo_looks(goes_on=True)
        empty_passes = 0
        while self._open().progress.steps < until:
            batches = _Batches(self, goes_on=True)
            empty_passes += 1
            for batch in batches:
                empty_passes = 0
                yield self._open().progress.steps - 1, batch
                self._undo_looks(goes_on=True)
                if self._open().progress.steps >= until or batches.is_overtaken:
                    break
            batches.close()
            # One empty pass is fine: a loaded state may have had nothing left of its pass.
            if empty_passes > 1 and not self._open().is_shared:
                raise Error("a whole pass gave no batch, so the steps would never end")

    def peek(self) -> Any:
        """The next batch. It consumes nothing."""
        if self._looks is not None and not self._looks.is_open:
            self._undo_looks(goes_on=True)
        session = self._open()
        if not session.is_driving:
            session = self._follow_dataset()
        goes_on = session.is_driving or self._is_stepping
        progress = session.progress.copy() if goes_on else session.upcoming()
        if (drawn := self._draw(session, progress)) is not session:
            session, progress = drawn, drawn.progress.copy()
        options = self._worker_options()._replace(persistent_workers=False)
        driver = session.preview(progress, self._batching(), Workers(self._decoder(), options))
        try:
            step = driver.next()
        finally:
            driver.stop()
        if step is None:
            raise Error(f"pass {progress.pass_number} has no batch to come")
        return self._data.for_caller(step).batch

    def waits(self) -> Waits | None:
        """How much of the last 15 to 30 seconds went to waiting for data, on which rank and why.

        It waits for no other rank. None until a batch has been asked for.
        """
        return None if self._session is None else self._session.waits()

    def locate(self, id: Any) -> Location:
        """The file that holds a record, and its number there."""
        if self._data.sampling is not None:
            return Location(None, id)
        return self._last_or_new_session().locate(id)

    def set_epoch(self, epoch: int) -> None:
        """Has the next iteration read that pass, or go on in it after `load_state_dict`."""
        epoch = whole("epoch", epoch)
        if self._data.is_mix:
            # Frameworks call this by themselves. A mix has no passes, so it is ignored.
            return
        if (looks := self._looks) is not None and epoch in (looks.pass_number, looks.ended_pass):
            self._undo_looks(goes_on=False)
        session, self._looks = self._prepare(), None
        if session.is_named:
            session.catch_up()
            if epoch != (number := session.progress.pass_number):
                warn(f"set_epoch({epoch}) does not move job {session.job!r} from pass {number}")
            return
        self._is_spent, self._is_stepping = epoch == self._ended_pass, False
        if self._is_spent:
            return
        self._ended_pass = None
        if session.progress.is_begun:
            session.skip_pass()
        if epoch != session.progress.pass_number:
            session.progress.set_epoch(epoch)
            session.move_to(session.progress)

    def state_dict(self) -> dict[str, Any]:
        """Small, plain data, the same on every rank. It counts the batches in hand as trained."""
        return _state.to_dict(self._state(), self._own_rank())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resumes from the state of any Loader with the same data, shuffle and seed.

        A mix may have other weights and sources than the one that saved the state.
        """
        own = _state.from_dict(state, self._own_rank())
        session = self._follow_dataset()
        saved = session.ranks.broadcast("loading a state", lambda: own)
        if (saved.stamp is None) != (self._data.sampling is None) and saved.position:
            raise DatasetMismatch("of the state's Loader and this one, only one has a sampler")
        session.ranks.together(
            "loading a state", lambda: self._data.check_fingerprints(saved.fingerprints)
        )
        self._move(saved)
        self._data.carry_fingerprints(saved.fingerprints)
        self._ended_pass = None if self.step else self._open().progress.pass_number - 1
        self._is_spent, self._looks = False, None
        if self.failed:
            warn(f"the run that saved this state has gone on without {self.failed} failed records")

    def close(self) -> None:
        """Counts the batch in hand as consumed, ends the workers and removes a fresh job."""
        self._close(acknowledge=True)

    def __enter__(self) -> "Loader":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._close(acknowledge=kind is None)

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
            start = self._looks.next_start(self._state(session.upcoming()))
            if start is not None:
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
        self._began_at = self.state_dict()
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
        if self.batch_sampler is not None and self.batch_size is not None:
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


class _Batches:
    """What `iter(loader)` gives. It does nothing until its first batch is asked for."""

    def __init__(self, loader: Loader, goes_on: bool) -> None:
        self._loader = loader
        self._goes_on = goes_on
        self._iteration: Iteration | None = None
        self._is_closed = False

    @property
    def is_overtaken(self) -> bool:
        return self._iteration is not None and self._iteration.is_overtaken

    def __iter__(self) -> "_Batches":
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
