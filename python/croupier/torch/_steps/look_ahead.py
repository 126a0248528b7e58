"""Runs a driver on a thread of its own, so that training only takes finished batches.

The driver always stays `_STEPS_AHEAD` steps ahead: when training has taken 5 steps, 7 have been
requested. Requested steps are made even after a stop, though without decoding. So ranks that take
the same steps make the same collective calls, and need not agree on where to stop.
"""

import atexit
import os
import threading
import time
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from queue import Empty, SimpleQueue
from typing import Generic, TypeVar
from weakref import WeakKeyDictionary

T = TypeVar("T")

_STEPS_AHEAD = 2
_SLICE_SECONDS = 0.1
_EXIT_SECONDS = 2.0

# Each thread that may be running, and what stops its work.
_running: "WeakKeyDictionary[threading.Thread, Callable[[], None]]" = WeakKeyDictionary()
os.register_at_fork(after_in_child=_running.clear)


class LookAhead(Generic[T]):
    def __init__(
        self,
        items: Generator[T, None, None],
        stop_work: Callable[[], None],
        earlier: threading.Thread | None,
    ) -> None:
        """The new thread first waits for the thread `earlier`, which uses the same channel."""
        self._requests: SimpleQueue[bool] = SimpleQueue()
        self._results: SimpleQueue[tuple[T] | BaseException] = SimpleQueue()
        for _ in range(_STEPS_AHEAD):
            self._requests.put(True)
        arguments = (items, self._requests, self._results, earlier)
        self.thread = threading.Thread(target=_serve, args=arguments, name="croupier-driver")
        self.thread.daemon = True
        requests = self._requests

        def stop() -> None:
            requests.put(False)
            stop_work()

        _running[self.thread] = self.stop = stop
        self.thread.start()

    def next(self, meanwhile: Callable[[], None]) -> T:
        while True:
            with suppress(Empty):
                result = self._results.get(timeout=_SLICE_SECONDS)
                break
            meanwhile()
        if isinstance(result, BaseException):
            raise result
        self._requests.put(True)
        return result[0]


def _serve(
    items: Generator[T, None, None],
    requests: "SimpleQueue[bool]",
    results: "SimpleQueue[tuple[T] | BaseException]",
    earlier: threading.Thread | None,
) -> None:
    if earlier is not None:
        earlier.join()
    try:
        with closing(items):
            while requests.get():
                results.put((next(items),))
    except BaseException as error:
        results.put(error)
    finally:
        _running.pop(threading.current_thread(), None)


@atexit.register
def _end_threads() -> None:
    """Stops the threads at exit. One that returned from gloo later would abort the process."""
    running, deadline = dict(_running), time.monotonic() + _EXIT_SECONDS
    for stop in running.values():
        stop()
    for thread in running:
        thread.join(max(deadline - time.monotonic(), 0))
