"""Runs an iteration's decoding and collating: in this process, or ahead of need in workers."""

import itertools
import os
import socket
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.utils.data import DataLoader

from ..._errors import Closed
from .._decoding.decoder import AnyDecoder, Decoded
from .pipe import Message, Pipe
from .process import CANCEL, Kept, SentError, WorkerProcess
from .rows import unwrap

# A wait for a worker is cut into slices, so that `stop` ends it.
_SLICE_SECONDS = 0.05


class WorkerOptions(NamedTuple):
    """As for `DataLoader`."""

    num_workers: int
    pin_memory: bool
    worker_init_fn: Callable[[int], None] | None
    multiprocessing_context: Any
    prefetch_factor: int | None
    persistent_workers: bool
    timeout: float


class Jobs:
    """One iteration's jobs. A job is a function that returns its result.

    This base class has no workers, so calling a job does the work.
    """

    # How many rounds to order before the first is needed.
    ahead = 1
    # Whether training is waiting. Only that time counts against the user's timeout.
    is_awaited = True

    def __init__(self, decoder: AnyDecoder) -> None:
        self.decoder = decoder
        self.is_stopped = False

    def decode(self, order: Any, keeps_rows: bool) -> Callable[[], Decoded]:
        """With `keeps_rows`, the rows may stay in their worker, and a `Kept` stands for them."""
        return partial(self.decoder.decode, order)

    def rows_of(self, rows: Any) -> list[Any]:
        return list(rows)

    def release(self, rows: Any) -> None:
        """Nobody needs these rows any more."""

    def collate(self, rows: Any, seed: int, number: int) -> Callable[[], Any]:
        return lambda: self.decoder.collate(list(map(unwrap, rows)), seed, number)

    def stop(self) -> None:
        self.is_stopped = True


class _Pool:
    """The worker processes."""

    def __init__(self, decoder: AnyDecoder, options: WorkerOptions, seed: int) -> None:
        pairs = [socket.socketpair() for _ in range(options.num_workers)]
        self.pipes = [Pipe(ours) for ours, _ in pairs]
        self.numbers = itertools.count()
        served = WorkerProcess(decoder, options.worker_init_fn, [theirs for _, theirs in pairs])
        try:
            launched: Any = iter(
                DataLoader(
                    served,
                    batch_size=None,
                    sampler=range(options.num_workers),
                    num_workers=options.num_workers,
                    multiprocessing_context=options.multiprocessing_context,
                    # Without this, DataLoader would draw its seed from the global generator.
                    generator=torch.Generator().manual_seed(seed),
                )
            )
        finally:
            for _, theirs in pairs:
                theirs.close()
        self.processes = launched._workers
        self.close = weakref.finalize(self, _hang_up, self.pipes, launched, os.getpid())


def _hang_up(pipes: list[Pipe], launched: Any, owner: int) -> None:
    if os.getpid() == owner:
        for pipe in pipes:
            with suppress(OSError):
                pipe.hang_up()
        launched._shutdown_workers()


class _PoolJobs(Jobs):
    """One thread gives the jobs and waits for them. Any thread may stop them."""

    def __init__(self, decoder: AnyDecoder, pool: _Pool, options: WorkerOptions) -> None:
        super().__init__(decoder)
        self.ahead = options.num_workers * (options.prefetch_factor or 2)
        self._pool, self._options = pool, options
        self._decoding = itertools.cycle(range(options.num_workers))
        self._collating = itertools.cycle(range(options.num_workers))
        # Each job's reply, by the job's number. None until the reply has come.
        self._replies: dict[int, Message | None] = {}
        self._released: list[list[int]] = [[] for _ in pool.pipes]
        self._is_broken = False
        # Reentrant, since the garbage collector may call `stop` on the thread that holds the lock.
        self._lock = threading.RLock()

    def decode(self, order: Any, keeps_rows: bool) -> Callable[[], Decoded]:
        worker = next(self._decoding)
        released, self._released[worker] = self._released[worker], []
        job = self._give(worker, "decode", order, keeps_rows, released)

        def result() -> Decoded:
            decoded = job()
            raised = [(places, error.received()) for places, error in decoded.raised]
            return Decoded(*decoded._replace(raised=raised))

        return result

    def rows_of(self, rows: Any) -> list[Any]:
        return list(self._give(rows.worker, "hand_over", rows)() if type(rows) is Kept else rows)

    def release(self, rows: Any) -> None:
        if type(rows) is Kept:
            self._released[rows.worker].append(rows.job)

    def collate(self, rows: Any, seed: int, number: int) -> Callable[[], Any]:
        if self.decoder.collates_natively:
            return super().collate(rows, seed, number)
        worker = rows.worker if type(rows) is Kept else next(self._collating)
        job = self._give(worker, "collate", rows, seed, number)
        return lambda: job()[0]

    def stop(self) -> None:
        was_stopped, self.is_stopped = self.is_stopped, True
        if was_stopped:
            return
        with self._lock:
            self._replies.clear()
            with suppress(EOFError, OSError):
                if self._options.persistent_workers and not self._is_broken:
                    for worker in range(len(self._pool.pipes)):
                        self._send(worker, CANCEL, None, is_urgent=True)
                    return
        self._pool.close()

    def _give(self, worker: int, name: str, *arguments: Any) -> Callable[[], Any]:
        number = next(self._pool.numbers)
        with self._lock:
            self._check_running()
            self._replies[number] = None
            # If the worker has died, `_await` reports that.
            with suppress(EOFError, ConnectionError):
                self._send(worker, number, (name, arguments), is_urgent=name != "decode")
        return partial(self._await, worker, number)

    def _send(self, worker: int, number: int, value: Any, is_urgent: bool) -> None:
        # The worker may be waiting for room for its own replies.
        while not self._pool.pipes[worker].can_send():
            self._receive(worker)
        self._pool.pipes[worker].send(number, value, is_urgent)

    def _receive(self, worker: int) -> bool:
        pipe = self._pool.pipes[worker]
        if not pipe.can_receive(_SLICE_SECONDS):
            return False
        if (reply := pipe.receive()).number in self._replies:
            self._replies[reply.number] = reply
        return True

    def _await(self, worker: int, number: int) -> Any:
        process, timeout, since = self._pool.processes[worker], self._options.timeout, None
        while (reply := self._replies.get(number)) is None:
            since = (since or time.monotonic()) if self.is_awaited else None
            if timeout and since and time.monotonic() - since > timeout:
                self._is_broken = True
                raise RuntimeError(f"DataLoader timed out after {timeout} seconds")
            with self._lock:
                self._check_running()
                with suppress(EOFError, ConnectionError):
                    if self._receive(worker) or process.is_alive():
                        continue
            self._is_broken = True
            raise RuntimeError(f"DataLoader worker (pid {process.pid}) exited unexpectedly")
        self._replies.pop(number, None)
        result = reply.load()
        if type(result) is SentError:
            raise result.received()
        return result

    def _check_running(self) -> None:
        if self.is_stopped:
            raise Closed("the iteration is over")


class Workers:
    """A decoder, and the processes that run it. Persistent ones serve several iterations."""

    def __init__(self, decoder: AnyDecoder, options: WorkerOptions) -> None:
        # Making a DataLoader checks the options, with PyTorch's own errors.
        DataLoader(range(1), **options._asdict())  # type: ignore[arg-type]
        self.decoder, self.options = decoder, options
        self._pool: _Pool | None = None

    def start(self, seed: int) -> Jobs:
        if not self.options.num_workers:
            return Jobs(self.decoder)
        pool = self._pool
        if not (pool and pool.close.alive and all(each.is_alive() for each in pool.processes)):
            pool = self._pool = _Pool(self.decoder, self.options, seed % 2**63)
        return _PoolJobs(self.decoder, pool, self.options)
