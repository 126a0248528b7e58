"""The ranks that step together, and how they tell each other things."""

import pickle
from collections.abc import Callable
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

import torch
import torch.distributed as dist

from .._errors import Error, InvalidArgument

T = TypeVar("T")

# A usual report fits in one frame, so an exchange costs one collective.
_FRAME_BYTES = 2048
_LENGTH_BYTES = 8

_gloo_twins: "WeakKeyDictionary[dist.ProcessGroup, dist.ProcessGroup]" = WeakKeyDictionary()


def default_group() -> "dist.ProcessGroup | None":
    return dist.group.WORLD if dist.is_available() and dist.is_initialized() else None


def _on_cpu(group: "dist.ProcessGroup") -> "dist.ProcessGroup":
    """The same ranks over gloo, so that a step never waits for a GPU."""
    if "gloo" in dist.get_backend(group):
        return group
    if group not in _gloo_twins:
        _gloo_twins[group] = dist.new_group(
            dist.get_process_group_ranks(group),
            backend="gloo",
            use_local_synchronization=group is not dist.group.WORLD,
        )
    return _gloo_twins[group]


class Ranks:
    """A process group, or this process alone. Rank 0 leads."""

    def __init__(self, group: "dist.ProcessGroup | None") -> None:
        self.group = group
        self.rank = 0 if group is None else dist.get_rank(group)
        if self.rank < 0:
            raise InvalidArgument("this rank is not a member of process_group")
        self.size = 1 if group is None else dist.get_world_size(group)
        self.leads = self.rank == 0
        self._channel = _on_cpu(group) if group is not None and self.size > 1 else None

    def gather(self, doing: str, work: Callable[[], T]) -> list[T]:
        """Every rank's result. If one rank raises, all do, so that none is left waiting."""
        if self._channel is None:
            return [work()]
        try:
            message = pickle.dumps((doing, work(), None))
        except Exception as error:
            # Another library's exception may not survive pickling.
            told = error if isinstance(error, Error) else Error(f"{type(error).__name__}: {error}")
            self._exchange(pickle.dumps((doing, None, told)))
            raise
        results = []
        for rank, answer in enumerate(self._exchange(message)):
            theirs, result, failure = pickle.loads(answer)
            if failure is not None:
                raise type(failure)(f"rank {rank} failed: {failure}")
            if theirs != doing:
                raise Error(
                    f"the ranks are out of step: this one is {doing}, and rank {rank} is {theirs}. "
                    "Make the same calls on all ranks, or pass distributed=False"
                )
            results.append(result)
        return results

    def ask(self, doing: str, work: Callable[[], T], rank: int = 0) -> T:
        """One rank's result, on all ranks."""
        return cast(T, self.gather(doing, lambda: work() if self.rank == rank else None)[rank])

    def _exchange(self, message: bytes) -> list[Any]:
        framed = len(message).to_bytes(_LENGTH_BYTES, "little") + message
        frames = self._all_gather(framed, _FRAME_BYTES)
        longest = _LENGTH_BYTES + max(int.from_bytes(f[:_LENGTH_BYTES], "little") for f in frames)
        if longest > _FRAME_BYTES:
            frames = self._all_gather(framed, longest)
        return [frame[_LENGTH_BYTES:] for frame in frames]

    def _all_gather(self, message: bytes, size: int) -> list[memoryview]:
        mine, everyones = bytearray(message[:size].ljust(size, b"\0")), bytearray(size * self.size)
        # gloo writes from its own thread, which may not touch an inference tensor.
        with torch.inference_mode(False):
            outputs = torch.frombuffer(everyones, dtype=torch.uint8).split(size)
            sent = torch.frombuffer(mine, dtype=torch.uint8)
            dist.all_gather(list(outputs), sent, group=self._channel)
        return [memoryview(everyones)[at : at + size] for at in range(0, len(everyones), size)]
