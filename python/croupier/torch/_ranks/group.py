"""The ranks that step together, and the collective calls between them."""

import atexit
import copy
import os
import pickle
import threading
import time
import zlib
from array import array
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from datetime import timedelta
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

import torch
import torch.distributed as dist

from ..._errors import Error, InvalidArgument, describe, of_rank, warn
from ..._native import WaitTimer
from .channel import open_channel
from .waits import timed

T = TypeVar("T")

_WARN_SECONDS = 30.0
# A wait is cut into slices, so that Ctrl-C ends it.
_SLICE_SECONDS = 0.25
# Every collective call starts with an all-reduce that has room for this many numbers. Its size is
# fixed, so ranks that make different calls get an error and do not hang.
_NUMBERS = 3
# Where torchrun, MPI and srun put the number of ranks. The first variable that is set counts.
_COUNTS_OF_RANKS = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")

_channels: "WeakKeyDictionary[dist.ProcessGroup, Any]" = WeakKeyDictionary()
# The latest operations. gloo's threads must not be left to free tensors while Python exits.
_recent: deque[Any] = deque(maxlen=32)


def _finish_recent() -> None:
    deadline = time.monotonic() + 2
    for work in list(_recent):
        with suppress(RuntimeError):
            work.wait(timedelta(seconds=max(deadline - time.monotonic(), 0.001)))


atexit.register(_finish_recent)
os.register_at_fork(after_in_child=lambda: atexit.unregister(_finish_recent))


def default_group() -> "dist.ProcessGroup | None":
    return dist.group.WORLD if dist.is_available() and dist.is_initialized() else None


def group_of(ranks: Any) -> "dist.ProcessGroup | None":
    names = getattr(ranks, "mesh_dim_names", ())
    if getattr(ranks, "ndim", 1) != 1:
        raise InvalidArgument(
            f"process_group is a mesh of {ranks.ndim} dimensions, named {names}; "
            'give the one that divides the data, such as mesh["dp"]'
        )
    group: dist.ProcessGroup | None = ranks.get_group() if hasattr(ranks, "ndim") else ranks
    return group


def refuse_ranks_without_group() -> None:
    """Raises if a launcher started several ranks with no group: all would get the same batches."""
    name = next((name for name in _COUNTS_OF_RANKS if name in os.environ), None)
    if name is not None and os.environ[name].isdecimal() and int(os.environ[name]) > 1:
        raise InvalidArgument(
            f"{name} is {os.environ[name]} and there is no process group, so every process would "
            "get the same batches. Call init_process_group first, or pass distributed=False to "
            "give this process all the data. To look at a batch before that, use peek()"
        )


def claim_job(group: "dist.ProcessGroup", job: str) -> None:
    """Refuses a second group of this run in one job: the groups may hold parts of one model."""
    members = dist.get_process_group_ranks(group)
    if len(members) == dist.get_world_size():
        return
    # The store may outlive a restart on other ranks.
    key = f"croupier/{dist.get_world_size()}/job/{job}"
    store = dist.distributed_c10d._get_default_store()
    if store.compare_set(key, "", repr(members)).decode() != repr(members):
        raise InvalidArgument(
            f"two process groups of this run name job {job!r}, so they would divide its records, "
            "and tensor- or pipeline-parallel peers would get different batches. Leave job= out. "
            "To share a job among independent groups, launch each on its own"
        )


def _warn_of_wait(doing: str) -> None:
    warn(
        f"this rank's Loader has waited {_WARN_SECONDS:g} s for the other ranks while {doing}. "
        "All ranks must use a Loader alike; if only this one does, pass distributed=False"
    )


def _open_channel(group: "dist.ProcessGroup") -> Any:
    timer = threading.Timer(_WARN_SECONDS, _warn_of_wait, ["starting"])
    timer.daemon = True
    timer.start()
    try:
        return open_channel(group)
    finally:
        timer.cancel()


def _tensor(buffer: Any, dtype: torch.dtype = torch.uint8) -> torch.Tensor:
    # gloo writes from its own thread, which may not touch an inference tensor.
    with torch.inference_mode(False):
        return torch.frombuffer(buffer, dtype=dtype)


def _finish(work: Any, doing: str, waits: WaitTimer) -> None:
    _recent.append(work)
    if not work.is_completed():
        with timed(waits.await_ranks):
            _block_on(work, doing)
    work.wait()


def _block_on(work: Any, doing: str) -> None:
    began, warned = time.monotonic(), False
    while not work.is_completed():
        # A slice that times out raises too. If the operation itself fails, `_finish` raises that.
        with suppress(RuntimeError):
            work.wait(timedelta(seconds=_SLICE_SECONDS))
        if not warned and time.monotonic() - began > _WARN_SECONDS:
            warned = True
            _warn_of_wait(doing)


class Maximum:
    """The largest of each number over all ranks. It is taken in the background.

    A hash of `doing` goes along, to check that the ranks make the same call. So does each rank's
    wait for data, from which they learn the slowest rank.
    """

    def __init__(self, channel: Any, doing: str, numbers: Sequence[int], waits: WaitTimer) -> None:
        tag = zlib.crc32(doing.encode())
        self._doing, self._count, self._waits = doing, len(numbers), waits
        padding = [0] * (_NUMBERS - len(numbers))
        self._numbers = array("q", [tag, -tag, *numbers, *padding, waits.packed()])
        options = dist.AllreduceOptions()
        options.reduceOp = cast(Any, dist.ReduceOp.MAX)
        self._work = channel.allreduce([_tensor(self._numbers, torch.int64)], options)
        _recent.append(self._work)

    def result(self) -> tuple[int, ...]:
        _finish(self._work, self._doing, self._waits)
        if self._numbers[0] != -self._numbers[1]:
            raise Error(
                f"the ranks are out of step: this one is {self._doing}, and another is not. "
                "Make the same calls on all ranks, or pass distributed=False"
            )
        self._waits.agree(self._numbers[-1])
        return tuple(self._numbers[2 : 2 + self._count])


class Ranks:
    """A process group, or this process alone. Rank 0 leads.

    If the `work` of a collective call raises on one rank, the call raises on all. `doing` names the
    call in messages, and must be the same on all ranks.
    """

    def __init__(self, group: "dist.ProcessGroup | None") -> None:
        self.group = group
        self.rank = 0 if group is None else dist.get_rank(group)
        if self.rank < 0:
            raise InvalidArgument("this rank is not a member of process_group")
        self.size = 1 if group is None else dist.get_world_size(group)
        self.leads = self.rank == 0
        self.waits = WaitTimer(self.rank)
        self._channel: Any = None
        if group is not None and self.size > 1:
            if group not in _channels:
                _channels[group] = _open_channel(group)
            self._channel = _channels[group]
        self._of_another_thread: Ranks | None = None
        # The latest thread to use these ranks, if they are for another thread.
        self.thread: threading.Thread | None = None

    def for_another_thread(self) -> "Ranks":
        """The same ranks on a second channel, since a channel's calls must come in one order."""
        if self._of_another_thread is None:
            other = copy.copy(self)
            if self.group is not None and self.size > 1:
                other._channel = _open_channel(self.group)
            self._of_another_thread = other
        return self._of_another_thread

    def maximum(self, doing: str, numbers: Sequence[int]) -> Maximum:
        """Starts an all-reduce. Call it only if there are several ranks."""
        return Maximum(self._channel, doing, numbers, self.waits)

    def largest(self, doing: str, numbers: Sequence[int]) -> Sequence[int]:
        """The largest of each number over all ranks. Raises if the ranks differ in `doing`."""
        return numbers if self.size == 1 else self.maximum(doing, numbers).result()

    def together(self, doing: str, work: Callable[[], T]) -> T:
        """Runs `work` on every rank, and returns this rank's result."""
        if self.size == 1:
            return work()
        results: list[T] = []
        self._attempt(doing, lambda: results.append(work()))
        return results[0]

    def gather(self, doing: str, work: Callable[[], T]) -> list[T]:
        """Runs `work` on every rank, and returns all the results."""
        if self.size == 1:
            return [work()]
        message, size = self._attempt(doing, work)
        return [pickle.loads(each) for each in self.gather_bytes(doing, message, size)]

    def broadcast(self, doing: str, work: Callable[[], T]) -> T:
        """Runs `work` on rank 0, and returns its result on all ranks."""
        if self.size == 1:
            return work()
        message, size = self._attempt(doing, lambda: work() if self.leads else None)
        return cast(T, pickle.loads(self._broadcast_bytes(doing, message, size, 0)))

    def broadcast_slow(self, doing: str, work: Callable[[], T]) -> T:
        """As `broadcast`, for work that may outlast the group's timeout."""
        outcome = self.keep_alive(doing, lambda: work() if self.leads else None)
        return cast(T, self.broadcast(doing, outcome.result))

    def keep_alive(
        self, doing: str, work: Callable[[], T], show: Callable[[], None] = lambda: None
    ) -> "Future[T]":
        """Runs `work` in a thread, and waits until all ranks are done.

        Meanwhile the ranks keep meeting, so that the group does not time out, and call `show`.
        """
        outcome: Future[T] = Future()

        def run() -> None:
            try:
                outcome.set_result(work())
            except BaseException as error:
                outcome.set_exception(error)

        threading.Thread(target=run, name="croupier-wait", daemon=True).start()
        while True:
            is_busy = len(wait([outcome], _SLICE_SECONDS).not_done)
            if self.size > 1:
                (is_busy,) = self.maximum(doing, [is_busy]).result()
            if not is_busy:
                return outcome
            show()

    def gather_bytes(self, doing: str, message: bytes, size: int) -> list[bytes]:
        """Every rank's message, padded with zeros to `size`."""
        everyones = bytearray(size * self.size)
        outputs, mine = _tensor(everyones).split(size), bytearray(message.ljust(size, b"\0"))
        _finish(self._channel.allgather([list(outputs)], [_tensor(mine)]), doing, self.waits)
        return [bytes(everyones[at : at + size]) for at in range(0, len(everyones), size)]

    def swap(self, messages: dict[int, bytes], senders: Sequence[int]) -> list[bytearray]:
        """Sends each message to its rank, and returns one from each of `senders`."""
        if not messages and not senders:
            return []
        with timed(self.waits.await_ranks):
            return self._swap(messages, senders)

    def _swap(self, messages: dict[int, bytes], senders: Sequence[int]) -> list[bytearray]:
        sending = []
        for rank, message in messages.items():
            size = _tensor(array("q", [len(message)]), torch.int64)
            sending.append(self._channel.send([size], rank, 0))
            sending.append(self._channel.send([_tensor(bytearray(message))], rank, 1))
        received = []
        for rank in senders:
            sizes = array("q", [0])
            self._channel.recv([_tensor(sizes, torch.int64)], rank, 0).wait()
            received.append(bytearray(sizes[0]))
            self._channel.recv([_tensor(received[-1])], rank, 1).wait()
        for work in sending:
            work.wait()
        return received

    def _attempt(self, doing: str, work: Callable[[], object]) -> tuple[bytes, int]:
        """Runs `work`, and returns its pickled result and the size of the longest on any rank.

        If `work` raises on any rank, all ranks raise.
        """
        try:
            message, error = pickle.dumps(work()), None
        except Exception as raised:
            message, error = pickle.dumps(describe(raised)), raised
        failed = 0 if error is None else self.size - self.rank
        size, failed = self.maximum(doing, [len(message), failed]).result()
        if not failed:
            return message, size
        description = pickle.loads(self._broadcast_bytes(doing, message, size, self.size - failed))
        raise error or of_rank(self.size - failed, description)

    def _broadcast_bytes(self, doing: str, message: bytes, size: int, root: int) -> bytearray:
        buffer, options = bytearray(message.ljust(size, b"\0")), dist.BroadcastOptions()
        options.rootRank = root
        _finish(self._channel.broadcast([_tensor(buffer)], options), doing, self.waits)
        return buffer
