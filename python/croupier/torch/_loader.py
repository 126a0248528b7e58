"""The Loader's public interface: its arguments, attributes and methods.

Behind it, from the longest-lived part to the shortest:

- `Lifecycle` moves the Loader to where each iteration starts, and opens the data anew if need be.
- `Data` describes what is read.
- A `Session` is that data, opened by one group of ranks. It holds the index and the progress.
- An `Iteration` is one `for batch in loader`. It takes steps from a `Reading`.
- A `Driver` carries out the schedule, which is computed in Rust. It has the `Workers` decode each
  round's records and collate each step's rows. With workers, it has a thread of its own.

docs/background/architecture.md defines turns and rounds.
"""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing
from types import TracebackType
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist
from torch.utils.data import default_collate, default_convert

from .. import _arguments
from .._arguments import OnFailure, ReadOptions, whole
from .._blame import is_cut_short
from .._errors import DatasetMismatch, Error, InvalidArgument, PassStalled, warn
from ._data import Data
from ._frameworks import announce, is_wished
from ._inputs.budget import Budget
from ._inputs.mix import Pack, SourceAccount
from ._inputs.source import Source
from ._lifecycle import Batches, Lifecycle
from ._ranks.group import group_of
from ._ranks.waits import Waits
from ._sessions.counting import Count
from ._sessions.sampling import Sampling, check_sampler
from ._sessions.session import Location
from ._sessions.state import from_dict, to_dict
from ._stand_ins import Files, Sampler
from ._steps.update import Update

if TYPE_CHECKING:
    from typing_extensions import Unpack

# Nothing reads these after the Loader is made, so an assignment would be ignored.
_FIXED = frozenset(
    {
        *("data", "shuffle", "sampler", "batch_sampler", "generator", "pin_memory_device", "pack"),
        *("seed", "name", "addr", "job", "process_group", "distributed", "on_failure"),
        *("exclude", "chunks_per_task", "records_per_task", "client_options"),
        *ReadOptions.__annotations__,
    }
)
_REPORTED = frozenset({"ids", "padding", "step", "is_last"})


class Loader(Lifecycle):
    """Replaces `DataLoader` and `DistributedSampler`, for ranks that step together.

    A step holds the same rows on any number of ranks with the same global batch size. Each
    iteration is a new pass, except that the one after `load_state_dict` finishes the saved pass.
    Under `torch.distributed`, all ranks must make the Loader and use it alike; only `state_dict`,
    `locate`, `len`, `waits` and `close` may be called on one rank alone.

    An assignment to one of `DataLoader`'s arguments, or to `transform` or `lanes`, takes effect
    with the next iteration, or raises if it cannot.

    Args:
        data: File patterns, a map-style data set, a `Source` or a `Mix`.
        batch_size: The rows for each rank and step, or a `Budget`. `None` makes each row a batch.
        shuffle: Whether each pass has a random order of its own.
        sampler: Gives one pass's indices into a map-style data set, for all ranks together.
            Rank 0 draws them under the pass's seed, and the Loader divides them.
        batch_sampler: Like `sampler`, but gives lists of indices. Each rank gets whole batches.
        num_workers: How many processes run `__getitem__`, `transform` and `collate_fn`. Files
            that need none of those are batched in Rust, and start no worker.
        collate_fn: Makes a batch from a list of rows. By default, files are batched by column, and
            a map-style data set by PyTorch's `default_collate`.
        pin_memory: Whether batches come in pinned memory, for faster copies to a GPU.
        drop_last: Ends a pass when the rows left cannot fill a step. Otherwise a rank that is
            short in the last step gets filler: see `padding`.
        timeout: The most seconds to wait for a worker. 0 sets no limit.
        worker_init_fn: Is called in each worker as it starts, with the worker's number.
        multiprocessing_context: How workers are started, as for `DataLoader`.
        generator: Another way to give `seed`: the Loader takes this generator's initial seed.
        prefetch_factor: How many batches each worker prepares ahead. Default: 2.
        persistent_workers: Whether the workers stay alive between iterations.
        pin_memory_device: Refused. Call `torch.cuda.set_device` instead.
        in_order: Accepted and ignored. Batches always come in order.
        dataset: `DataLoader`'s name for `data`.
        transform: Makes a row from a record, or from a data set's item. Returning `None` drops
            the record. In a mix, it runs after each source's own transform.
        pack: Packs the token ids that the transform returns into rows: a length, or a `Pack`.
        exclude: The ids of records to pass over, as for `Source`.
        seed: With the pass, decides the shuffle and the random numbers that `transform` and the
            data set draw. Rank 0's seed is used, and global seeds have no effect. Default: that
            of `generator`, or 0.
        lanes: How many spans of a pass's order are read side by side. The default depends on the
            data alone, and a saved state keeps its lanes.
        name: Labels the job that the Loader makes on a master.
        addr: The masters, comma-separated. Default: `CROUPIER_ADDR`, or else no master.
        job: A named job to join, and to leave in place. Default: a fresh one, removed at the end.
        process_group: The ranks that share the data: a group, or a one-dimensional `DeviceMesh`.
            Default: all.
        distributed: `False` gives all the data to this rank alone.
        on_failure: With "raise", records that cannot be read raise `TasksFailed` at the step that
            needs them. "warn" goes on without them.
        chunks_per_task: The size of a task, in chunks. The default suits the data.
        records_per_task: The size of a task, in records.
        client_options: More arguments of `Client`, such as `token` or `read_ahead_bytes`.
        **reading: How to read files: see `ReadOptions`.

    Attributes:
        budget (Budget | None): The `Budget`, if the Loader has one. `batch_size` is then `None`.
        ids (list): The record id behind each row of the batch in hand, filler included, or behind
            each packed sequence. In a mix, an id is a source's name and a number.
        padding (int): How many rows at the end of the batch in hand are filler: rows that only
            even out the ranks' last step. Leave them out of metrics.
        step (int): How many batches this pass has given, counting the one in hand.
        is_last (bool): Whether the batch in hand ends the iteration.
        wait_seconds (float): How long this rank has waited for batches so far.
    """

    shuffle: bool
    seed: int
    generator: torch.Generator | None
    pin_memory_device: str

    def __init__(
        self,
        data: Any = None,
        batch_size: int | Budget | None = 1,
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
        exclude: Iterable[int] | None = None,
        seed: int | None = None,
        lanes: int | None = None,
        name: str | None = None,
        addr: str | None = None,
        job: str | None = None,
        process_group: "dist.ProcessGroup | dist.DeviceMesh | None" = None,
        distributed: bool = True,
        on_failure: OnFailure = "raise",
        chunks_per_task: int | None = None,
        records_per_task: int | None = None,
        client_options: Mapping[str, Any] | None = None,
        **reading: "Unpack[ReadOptions]",
    ) -> None:
        if (data is None) == (dataset is None):
            raise TypeError("give the Loader its data once: first, or as data= or dataset=")
        source = Source(
            dataset if data is None else data,
            exclude=exclude,
            chunks_per_task=chunks_per_task,
            records_per_task=records_per_task,
            **reading,
        )
        data = source.data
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
        self.budget = None
        if isinstance(batch_size, Budget):
            if not (pack is None and sampler is None and batch_sampler is None):
                raise InvalidArgument("a Budget goes with neither pack= nor a sampler")
            self.budget, batch_size = batch_size, None
        sampling = None
        if sampler is not None or batch_sampler is not None:
            batching = batch_size not in (1, None) or drop_last
            check_sampler(data, sampler, batch_sampler, shuffle, batching, pack or job)
            given = batch_sampler if sampler is None else sampler
            sampling = Sampling(given, sampler is None, len(data))
        self.batch_size = batch_size if batch_sampler is None else None
        self.drop_last = drop_last
        self.transform = transform
        is_unbatched = batch_size is None and batch_sampler is None and self.budget is None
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
        self.lanes = lanes
        self._client_options = client_options
        options = _arguments.client_options(
            addr, job, auto_commit=False, on_failure=on_failure, **(client_options or {})
        )
        pack = pack if pack is None or isinstance(pack, Pack) else Pack(pack)
        shuffling = (self.shuffle, whole("seed", seed))
        described = Data(
            source, shuffling, pack, bool(self.budget), sampling, is_named=job is not None
        )
        super().__init__(described, options, name, group_of(process_group), distributed)
        announce(self, "making")
        # These two calls check the arguments.
        self._batching()
        self._new_workers([], self._worker_options())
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
    def lanes(self) -> int:
        """How many spans of a pass's order are read side by side. Assign `None` for the default."""
        return self._lanes or self._last_or_new_session().progress.default_lanes

    @lanes.setter
    def lanes(self, lanes: int | None) -> None:
        self._lanes = lanes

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
        """A stand-in for a `DistributedSampler`, with `set_epoch` and `len`.

        Its other attributes are those of the sampler that the Loader was given.
        """
        announce(self, "sampler")

        def set_epoch(epoch: int) -> None:
            # Frameworks call this by themselves. A named job ignores it, and counts its own passes.
            if self._options["job"] is None and not is_wished(self, "chooses_passes"):
                self.set_epoch(epoch)

        def count() -> int:
            return -(-self._records() // self._last_or_new_session().ranks.size)

        return Sampler(set_epoch, count, self._data.given_sampler(gives_batches=False))

    @property
    def batch_sampler(self) -> Any:
        """The `batch_sampler` that the Loader was given, or `None`."""
        announce(self, "sampler")
        return self._data.given_sampler(gives_batches=True)

    @property
    def sources(self) -> dict[str, SourceAccount]:
        """What each source has given so far, by name, with a `Mix`, `pack` or a `Budget`.

        A data set outside a mix is called "data".
        """
        return self._last_or_new_session().accounts()

    def __len__(self) -> int:
        """The steps of a full pass, on each rank. Drops and exclusions make a pass shorter."""
        if self._data.has_sources:
            why = "a mix is endless" if self._data.is_mix else "only loader.count() can tell it"
            raise TypeError(f"this Loader has no len(), since {why}; train with loader.steps(n)")
        announce(self, "length")
        return self._last_or_new_session().length(self._batching(), self._records())

    def __bool__(self) -> bool:
        # Python would call len(), which a Loader with sources or a sampler may lack. Such a Loader
        # is never empty.
        if self._data.has_sources or self._data.sampling is not None:
            return True
        return self._last_or_new_session().length(self._batching(), self._records()) > 0

    def __iter__(self) -> Iterator[Any]:
        """Yields this rank's batches of one pass."""
        return Batches(self, goes_on=False)

    def passes(self, until: int) -> Iterator[int]:
        """Yields the number of the pass that the next iteration reads, until it reaches `until`.

        A resumed script thus needs no epoch counter of its own.
        """
        until = whole("until", until)
        if self._data.is_mix:
            raise InvalidArgument("a mix is endless, and has no passes; use loader.steps(n)")
        self._take_back(self._passes.undo_looks(goes_on=True))
        if (session := self._prepare()).progress.is_begun and not session.is_named:
            self._passes.check_may_go_on(session.progress.pass_number, session.progress.step)
            self._move(self._state())
        previous = None
        self._passes.take_spent()
        while True:
            session = self._prepare()
            self._passes.forget_looks()
            unread = previous == session.progress.pass_number and self._passes.is_unread(previous)
            if unread or session.progress.is_begun:
                session.skip_pass()
            session.catch_up()
            number = session.progress.pass_number
            if unread and previous == number:
                raise PassStalled(f"pass {number} is unread; iterate over the Loader")
            if number >= until:
                break
            self._passes.yield_pass(previous := number)
            yield number
        if previous is None and until > 0:
            warn(f"passes({until}) has nothing to do: the job is at pass {number}")

    def steps(self, until: int) -> Generator[tuple[int, Any], None, None]:
        """Yields (step, batch) from where the Loader stands, until `until` steps are done in all.

        Steps count from 0 over all passes. A state that is loaded meanwhile takes effect.
        """
        until = whole("until", until)
        self._take_back(self._passes.undo_looks(goes_on=True))
        empty_passes = 0
        while self._open().progress.steps < until:
            batches = Batches(self, goes_on=True)
            empty_passes += 1
            for batch in batches:
                empty_passes = 0
                yield self._open().progress.steps - 1, batch
                self._take_back(self._passes.undo_looks(goes_on=True))
                if self._open().progress.steps >= until or batches.is_overtaken:
                    break
            batches.close()
            # One empty pass is fine: a loaded state may have had nothing left of its pass.
            if empty_passes > 1 and not self._open().is_shared:
                raise Error("a whole pass gave no batch, so the steps would never end")

    def updates(self, until: int, accumulation: int) -> Iterator[tuple[int, Update]]:
        """Yields (update, batches) for gradient accumulation, across passes.

        A state keeps the count of updates, so the count holds when a run resumes with half of the
        ranks and twice the accumulation. `batches` is a list, which also has each batch's `ids`
        and `padding`.

        Args:
            until: How many updates the whole run has.
            accumulation: The batches in an update. A pass's last update may have fewer.
        """
        until, size = whole("until", until), whole("accumulation", accumulation, least=1)
        self._take_back(self._passes.undo_looks(goes_on=True))
        with closing(self.steps(2**63)) as steps:
            while True:
                counted, counted_steps = self._updates
                update = counted + max(self._open().progress.steps - counted_steps, 0) // size
                if update >= until:
                    return
                batches = Update()
                while not batches or (len(batches) < size and not self.is_last):
                    batches.append(next(steps)[1])
                    batches.ids.append(self.ids)
                    batches.padding.append(self.padding)
                self._updates = update + 1, self._open().progress.steps
                yield update, batches

    def peek(self) -> Any:
        """Returns the next batch without consuming it. All ranks must call this."""
        session, progress = self._upcoming()
        reading = self._preview(session, progress)
        try:
            step = reading.next().step
        finally:
            reading.stop()
        if step is None:
            raise Error(f"pass {progress.pass_number} has no batch to come")
        return self._data.for_caller(step).batch

    def count(self, epoch: int | None = None) -> Count:
        """Counts the exact records, rows, tokens and steps of a whole pass, and consumes nothing.

        The data is read only if there is a `transform`, `pack` or a `Budget`. The ranks and their
        workers share that work, so all ranks must call this.

        Args:
            epoch: The pass. Default: the one that the next batch comes from.
        """
        if self._data.is_mix:
            raise InvalidArgument("a mix is endless; count each source in a Loader of its own")
        session, progress = self._upcoming()
        number = progress.pass_number
        if epoch not in (None, number) and self._data.sampling is not None:
            raise InvalidArgument("a sampler is drawn for one pass at a time; leave epoch out")
        progress.end_pass()
        progress.set_epoch(number if epoch is None else whole("epoch", epoch))
        return self._count(session, progress)

    def waits(self) -> Waits | None:
        """How much of the last 15 to 30 seconds went to waiting for data, on which rank and why.

        One rank may call this alone. Returns `None` until a batch has been asked for.
        """
        return None if self._session is None else self._session.waits()

    def locate(self, id: Any) -> Location:
        """The file that holds a record, and its number there."""
        if self._data.sampling is not None:
            return Location(None, id)
        return self._last_or_new_session().locate(id)

    def set_epoch(self, epoch: int) -> None:
        """Has the next iteration read pass `epoch`, or go on in that pass after `load_state_dict`.

        A mix has no passes and a named job counts its own, so neither is moved.
        """
        epoch = whole("epoch", epoch)
        if self._data.is_mix:
            # Frameworks call this by themselves. A mix has no passes, so it is ignored.
            return
        self._take_back(self._passes.before_set_epoch(epoch))
        session = self._prepare()
        if session.is_named:
            session.catch_up()
            if epoch != (number := session.progress.pass_number):
                warn(f"set_epoch({epoch}) does not move job {session.job!r} from pass {number}")
            return
        if not self._passes.set_epoch(epoch):
            return
        if session.progress.is_begun:
            session.skip_pass()
        if epoch != session.progress.pass_number:
            session.progress.set_epoch(epoch)
            session.move_to(session.progress)

    def state_dict(self) -> dict[str, Any]:
        """The Loader's progress as a small dict of plain data, the same on every rank.

        The batch in hand counts as trained, so save the state after the optimizer's step.
        """
        return to_dict(self._passes.state_to_save() or self._state(), self._own_rank())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resumes from the state of any Loader with the same data, shuffle and seed.

        The ranks, batch size and workers may differ, and so may a mix's weights and sources.

        Raises:
            DatasetMismatch: The state is from other data, or from another seed.
        """
        own = from_dict(state, self._own_rank())
        session = self._follow_dataset()
        saved = session.ranks.broadcast("loading a state", lambda: own)
        if (saved.stamp is None) != (self._data.sampling is None) and saved.position:
            raise DatasetMismatch("of the state's Loader and this one, only one has a sampler")
        session.ranks.together(
            "loading a state", lambda: self._data.check_fingerprints(saved.fingerprints)
        )
        self._move(saved)
        self._data.carry_fingerprints(saved.fingerprints)
        self._passes.load(self._open().progress.pass_number, self.step)
        if self.failed:
            warn(f"the run that saved this state has gone on without {self.failed} failed records")

    def close(self) -> None:
        """Counts the batch in hand as consumed, ends the workers and removes a fresh job.

        While an exception is under way, as in `finally`, that batch is handed back.
        """
        self._close(acknowledge=not is_cut_short())

    def __enter__(self) -> "Loader":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._close(acknowledge=kind is None)
