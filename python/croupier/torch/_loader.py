"""The Loader's surface: its arguments, its state, and which ranks it belongs to."""

import os
import weakref
from collections.abc import Callable, Iterator, Mapping
from types import TracebackType
from typing import Any

import torch.distributed as dist
from torch.utils.data import IterableDataset, default_collate

from .. import _arguments
from .._arguments import OnFailure, whole
from .._errors import Closed, InvalidArgument, PassStalled, warn
from ._decoding import Decoder, Decoding
from ._feed import Shape
from ._ranks import Ranks, default_group
from ._session import Progress, Session

_STATE_VERSION = 1


class Loader:
    """Deals batches to ranks that step together, and resumes on any number of them.

    Each iteration is a new pass, except that the one after `load_state_dict` finishes the saved
    pass. Under `torch.distributed`, all ranks must make the Loader and use it alike; only
    `state_dict` and `close` are local.

    Args:
        data: File patterns, or a map-style data set.
        batch_size: Rows for each rank and step.
        transform: Makes a row of a record, or of a data set's item. `None` drops the record.
        seed: With the pass, it decides the shuffle. Rank 0's counts.
        addr: The masters. Default: CROUPIER_ADDR, or else a private master in rank 0.
        job: A job to join, and to leave in place. Default: a fresh one, removed at the end.
        process_group: The ranks that share the data. Default: all.
        distributed: `False` gives all the data to this rank alone.
        on_failure: Whether a pass with failed tasks gives a warning or `TasksFailed`.
        format, chunks_per_task, records_per_task: As for `Client.set_dataset`.
        client_options: More arguments of `Client`, such as `token` or `via_master`.

    The other arguments are those of `DataLoader`.

    Attributes:
        padding: How many rows at the end of the batch in hand are filler.
        step: How many batches this pass has given, counting the one in hand.
        is_last: Whether the batch in hand ends the iteration.
    """

    def __init__(
        self,
        data: Any,
        batch_size: int = 1,
        shuffle: bool = False,
        *,
        transform: Callable[[Any], Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        seed: int = 0,
        addr: str | None = None,
        job: str | None = None,
        process_group: "dist.ProcessGroup | None" = None,
        distributed: bool = True,
        on_failure: OnFailure = "warn",
        format: str | None = None,
        chunks_per_task: int | None = None,
        records_per_task: int | None = None,
        client_options: Mapping[str, Any] | None = None,
    ) -> None:
        files = _names_files(data)
        if process_group is not None and not distributed:
            raise InvalidArgument("give process_group or distributed=False, not both")
        if job == "":
            raise InvalidArgument("job is empty; give a name, or None for a fresh job")
        self.dataset = None if files else data
        self.batch_size = whole("batch_size", batch_size, least=1)
        self.padding = 0
        self.step = 0
        self.is_last = False
        self._shape = Shape(self.batch_size, bool(drop_last), not files, bool(shuffle))
        self._options = _arguments.client_options(
            addr, job, auto_commit=False, on_failure=on_failure, **(client_options or {})
        )
        self._data = _arguments.dataset(
            data if files else None,
            length=None if files else len(data),
            format=format,
            chunks_per_task=chunks_per_task,
            records_per_task=records_per_task,
            shuffle=shuffle,
            seed=seed,
            temporary=job is None,
        )
        self._decoder = Decoder(
            self.dataset, transform, collate_fn or default_collate, worker_init_fn
        )
        self._pool_options = {
            "num_workers": num_workers,
            "pin_memory": pin_memory,
            "multiprocessing_context": multiprocessing_context,
            "prefetch_factor": prefetch_factor,
            "persistent_workers": persistent_workers,
        }
        self._decoding: Decoding | None = Decoding(self._decoder, self._pool_options)
        self._process_group = process_group
        self._distributed = distributed
        self._session: Session | None = None
        # Where the next session starts.
        self._carried = Progress()
        self._iterations = 0
        self._closed = False
        # Now, while all ranks are here, so that one of them alone can ask for len() later.
        # Without a group it waits: Lightning, for one, makes the group after the loaders.
        if self._group() is not None:
            self._open()

    @property
    def job(self) -> str:
        """The job's name, as `croupier status` shows it."""
        return self._open().job

    def __len__(self) -> int:
        """The steps of a full pass, on each rank. Drops and failures can make a pass shorter."""
        # Closing, or the end of the process group, leaves the answer as it was.
        if self._session is not None and (self._closed or self._group() is None):
            return len(self._session)
        return len(self._open())

    def __iter__(self) -> Iterator[Any]:
        session = self._open()
        self._iterations += 1
        self._decoding = self._decoding or Decoding(self._decoder, self._pool_options)
        self.padding, self.is_last = 0, False
        for step in session.steps(self._decoding):
            self.padding, self.step, self.is_last = step.padding, step.number, step.is_last
            yield step.batch

    def passes(self, until: int) -> Iterator[int]:
        """Yields the pass that the next iteration reads, until that is `until`."""
        until = whole("until", until)
        previous = None
        while True:
            session = self._open()
            unread = previous == (session.pass_number, self._iterations)
            session.settle(skip=unread and not session.shared)
            session.catch_up()
            if unread and previous == (session.pass_number, self._iterations):
                raise PassStalled(f"pass {session.pass_number} is unread; iterate over the Loader")
            if session.pass_number >= until:
                break
            previous = (session.pass_number, self._iterations)
            yield session.pass_number
        if previous is None and until > 0:
            warn(f"passes({until}) has nothing to do: the job is at pass {session.pass_number}")

    def state_dict(self) -> dict[str, Any]:
        """Small, plain data, the same on every rank. It counts the batches in hand as trained."""
        progress = self._carried if self._session is None else self._session.progress()
        return {
            "version": _STATE_VERSION,
            "position": progress.position.hex(),
            "step": progress.step,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Goes back, or on, to a state of any Loader with the same data, shuffle and seed."""
        progress = _read_state(state)
        session = self._open()
        self._iterations += 1
        session.restore(progress)
        self.padding, self.step, self.is_last = 0, session.step, False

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
        return self.__dict__ | {"_session": None, "_decoding": None, "_carried": self._to_carry()}

    def _close(self, acknowledge: bool) -> None:
        self._closed = True
        self._decoding = None
        if self._session is not None:
            self._session.close(acknowledge)

    def _group(self) -> "dist.ProcessGroup | None":
        if self._process_group is not None or not self._distributed:
            return self._process_group
        return default_group()

    def _to_carry(self) -> Progress:
        session = self._session
        if session is None:
            return self._carried
        # The master remembers a shared job, which others may have moved on.
        return Progress() if session.shared and not session.private else session.progress(True)

    def _open(self) -> Session:
        """The session, which is made anew after a fork or a change of process group."""
        if self._closed:
            raise Closed("the Loader is closed")
        old, group = self._session, self._group()
        if old is not None:
            if old.pid == os.getpid() and old.ranks.group is group:
                return old
            self._carried, self._session, self._decoding = self._to_carry(), None, None
            old.close(acknowledge=True)
        session = Session(Ranks(group), self._options, self._data, self._shape)
        weakref.finalize(self, session.close, False)
        if session.ranks.ask("starting", lambda: bool(self._carried.position)):
            session.restore(self._carried)
        self._session = session
        return session


def _names_files(data: Any) -> bool:
    if isinstance(data, str | os.PathLike):
        return True
    if isinstance(data, list | tuple) and data:
        return all(isinstance(item, str | os.PathLike) for item in data)
    indexable = hasattr(data, "__getitem__") and hasattr(data, "__len__")
    if isinstance(data, IterableDataset) or not indexable:
        raise TypeError(
            "data must be file patterns, or a data set with __len__ and __getitem__, "
            f"not {type(data).__name__}"
        )
    return False


def _read_state(state: Mapping[str, Any]) -> Progress:
    try:
        version = state["version"]
        if version == _STATE_VERSION:
            return Progress(bytes.fromhex(state["position"]), whole("step", state["step"]))
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise InvalidArgument(f"this is not a state that a Loader saved: {error!r}") from None
    raise InvalidArgument(
        f"the state's version is {version!r}, and this Croupier reads {_STATE_VERSION}; upgrade"
    )
