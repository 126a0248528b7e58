"""Keeps a number of workers at work, each in a process that is started again when it dies."""

import sys
import threading
import traceback
from collections.abc import Callable
from typing import Protocol

import cloudpickle

from .._errors import Error, InvalidArgument, from_reason, warn
from .task import Task
from .worker import Broken, Worker

# How long workers get to publish, after they are told to stop.
_STOP_SECONDS = 20
# The run fails after this many deaths without progress, times (workers + 1). Records that kill
# their workers would not explain so many.
_MAX_DEATHS = 10

# The class of an error, and its message. The error itself might not unpickle.
Complaint = tuple[str, str]
_BROKEN = "broken"


class Died(Exception):
    """A worker's process has ended. The message says how."""


class Remote(Protocol):
    """A `Served` in another process."""

    def work(self, order: bytes, follows_broken: bool) -> Complaint | None:
        """Works on one round. Raises `Died` if the process ends."""

    def stop(self) -> None:
        """Has the worker publish its finished work, and leave the round."""

    def kill(self) -> None: ...


def pickled(task: Task) -> bytes:
    try:
        return bytes(cloudpickle.dumps(task))
    except Exception as error:
        raise InvalidArgument(
            f"the function cannot be sent to workers ({error}). Give a class, and make what it "
            "needs in its __init__; or pass workers=0"
        ) from error


class Served:
    """A worker in a process of its own."""

    def __init__(self, task: bytes) -> None:
        self._task = task
        self._worker: Worker | None = None

    def work(self, order: bytes, follows_broken: bool) -> Complaint | None:
        try:
            if self._worker is None:
                self._worker = Worker(cloudpickle.loads(self._task), may_exit=True)
                self._task = b""
            self._worker.work(order, follows_broken)
        except Broken as error:
            return _BROKEN, str(error)
        except Error as error:
            kind = next(kind for kind in type(error).__mro__ if Error in (kind, *kind.__bases__))
            return kind.__name__.upper(), str(error)
        except Exception:
            return "", f"a worker cannot run the function:\n{traceback.format_exc()}"
        finally:
            sys.stdout.flush()
        return None

    def stop(self) -> None:
        if self._worker is not None:
            self._worker.should_leave.set()


class Pool:
    """`start` is given a worker's number. `progress` gives a count that rises while all is well."""

    def __init__(self, size: int, start: Callable[[int], Remote], progress: Callable[[], int]):
        self._start, self._progress = start, progress
        self._changed = threading.Condition()
        self._order: bytes | None = None
        self._is_closed = False
        self._remotes: dict[int, Remote] = {}
        self._at_work: set[int] = set()
        self._error: BaseException | None = None
        self._untold_deaths: list[str] = []
        self._deaths_in_a_row = self._progress_at_death = 0
        self._threads = [
            threading.Thread(target=self._supervise, args=(number,), daemon=True)
            for number in range(size)
        ]

    def work(self, order: bytes) -> None:
        with self._changed:
            is_first, self._order = self._order is None, order
            self._changed.notify_all()
        for thread in self._threads if is_first else []:
            thread.start()

    def wait(self) -> None:
        """Returns when it is time to ask the master again. Raises what has stopped a worker."""
        with self._changed:
            self._changed.wait(1 if len(self._at_work) == len(self._threads) else 0.05)
            deaths, self._untold_deaths = self._untold_deaths, []
        if self._error is not None:
            raise self._error
        for death in deaths:
            warn(f"starting a worker again, since {death}")

    def close(self, is_finished: bool) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        try:
            with self._changed:
                for number in [] if is_finished else self._at_work:
                    self._remotes[number].stop()
                self._changed.wait_for(lambda: is_finished or not self._at_work, _STOP_SECONDS)
        finally:
            for remote in list(self._remotes.values()):
                remote.kill()

    def _supervise(self, number: int) -> None:
        finished, follows_broken = None, False
        while True:
            with self._changed:
                while not (self._is_closed or self._error) and self._order is finished:
                    self._changed.wait()
                if self._is_closed or self._error or (order := self._order) is None:
                    return
            try:
                complaint = self._remote_at_work(number).work(order, follows_broken)
                if follows_broken := complaint is not None and complaint[0] == _BROKEN:
                    raise Died(complaint and complaint[1])
                if complaint is not None:
                    raise from_reason(*complaint)
                finished = order
            except Died as death:
                self._note_death(number, str(death))
            except Exception as error:
                self._error = self._error or error
            with self._changed:
                self._at_work.discard(number)
                self._changed.notify_all()

    def _remote_at_work(self, number: int) -> Remote:
        with self._changed:
            if self._is_closed:
                raise Died("the run is over")
            if number not in self._remotes:
                self._remotes[number] = self._start(number)
            self._at_work.add(number)
            return self._remotes[number]

    def _note_death(self, number: int, cause: str) -> None:
        with self._changed:
            self._at_work.discard(number)
            if remote := self._remotes.pop(number, None):
                remote.kill()
            if self._progress() > self._progress_at_death:
                self._progress_at_death, self._deaths_in_a_row = self._progress(), 0
            self._deaths_in_a_row += 1
            self._untold_deaths.append(cause)
            if self._deaths_in_a_row >= _MAX_DEATHS * (len(self._threads) + 1):
                self._error = Error(
                    f"workers have died {self._deaths_in_a_row} times in a row without any "
                    f"progress. The last time, {cause}. If memory runs out, lower batch_size or "
                    "workers; workers=0 shows a crash in this process"
                )
