"""What a worker process does: it decodes rounds, keeps or hands over their rows, and collates."""

import os
import pickle
import socket
import traceback
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch.utils.data import Dataset, get_worker_info
from torch.utils.data._utils.collate import collate_tensor_fn, default_collate_fn_map

from ..._errors import describe
from .._decoding.decoder import AnyDecoder, Decoded
from .pipe import Message, Pipe
from .rows import stack_for_sending, unwrap, wrap

# The number of the message that cancels all jobs so far.
CANCEL = -1
_PARENT_CHECK_SECONDS = 1.0


class Kept(NamedTuple):
    """Stands for the rows that a decoding job has left in its worker."""

    worker: int
    job: int


class _WorkerTraceback(Exception):
    """Shows where in a worker an error was raised."""


class SentError(NamedTuple):
    error: Exception
    trace: str

    @classmethod
    def of(cls, error: Exception) -> "SentError":
        trace = "".join(traceback.format_exception(error))
        try:
            return cls(pickle.loads(pickle.dumps(error)), trace)
        except Exception:
            return cls(RuntimeError(describe(error)), trace)

    def received(self) -> Exception:
        self.error.__cause__ = _WorkerTraceback(self.trace)
        return self.error


class WorkerProcess(Dataset[None]):
    """A worker's main loop, in the form of a data set.

    A `DataLoader` starts the workers, so that they start and fail in the familiar way. Each worker
    looks up its own number, and that `__getitem__` serves jobs until the pipe ends.
    """

    def __init__(
        self,
        decoder: AnyDecoder,
        worker_init_fn: Callable[[int], None] | None,
        ends: list[socket.socket],
    ) -> None:
        self._decoder = decoder
        self._worker_init_fn = worker_init_fn
        self._ends = ends
        self._kept: dict[int, list[Any]] = {}

    def __getitem__(self, worker: int) -> None:
        pipe = Pipe(self._ends.pop(worker))
        for end in self._ends:
            end.close()
        # The user's code expects `get_worker_info().dataset` to be its own data set.
        object.__setattr__(get_worker_info(), "dataset", self._decoder.dataset)
        if default_collate_fn_map[torch.Tensor] is collate_tensor_fn:
            default_collate_fn_map[torch.Tensor] = stack_for_sending
        failure = None
        try:
            if self._worker_init_fn is not None:
                self._worker_init_fn(worker)
        except Exception as error:
            failure = SentError.of(error)
        with suppress(EOFError, ConnectionError):
            self._serve(pipe, worker, failure)

    def _serve(self, pipe: Pipe, worker: int, failure: SentError | None) -> None:
        parent = os.getppid()
        urgent: deque[Message] = deque()
        others: deque[Message] = deque()
        while os.getppid() == parent:
            if pipe.can_receive(0 if urgent or others else _PARENT_CHECK_SECONDS):
                message = pipe.receive()
                (urgent if message.is_urgent else others).append(message)
                if message.number == CANCEL:
                    for each in (urgent, others, self._kept):
                        each.clear()
            elif urgent or others:
                job = (urgent or others).popleft()
                try:
                    name, arguments = job.load()
                    work = getattr(self, name)
                    pipe.send(job.number, failure or work(Kept(worker, job.number), *arguments))
                except Exception as error:
                    pipe.send(job.number, SentError.of(error))

    def decode(self, job: Kept, order: Any, keeps_rows: bool, released: list[int]) -> Decoded:
        for number in released:
            self._kept.pop(number, None)
        decoded = self._decoder.decode(order)
        rows: Any = decoded.rows
        if keeps_rows and not decoded.lost():
            self._kept[job.job], rows = rows, job
        elif not self._decoder.is_packed:
            rows = wrap(list(rows), decoded.lost())
        raised: Any = [(places, SentError.of(error)) for places, error in decoded.raised]
        return decoded._replace(rows=rows, raised=raised)

    def hand_over(self, _: Kept, rows: Kept) -> list[Any]:
        return wrap(list(self._kept.pop(rows.job)), set())

    def collate(self, _: Kept, rows: list[Any] | Kept, seed: int, number: int) -> tuple[Any]:
        """Returns the batch in a tuple, so that no batch can be mistaken for a `SentError`."""
        given = self._kept.pop(rows.job) if isinstance(rows, Kept) else map(unwrap, rows)
        return (self._decoder.collate(list(given), seed, number),)
