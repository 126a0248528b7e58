"""Ends a client as its program ends: by `with`, by `close()`, or by neither.

The records in hand are committed only if nothing says that the work on them was cut short.
"""

import atexit
import inspect
import sys
import threading
import traceback
import weakref
from collections.abc import Iterator
from typing import Any

from . import _native
from ._blame import current_errors, is_in_signal_handler, is_success, may_be_a_records_fault
from ._errors import Error, InvalidArgument, NoMoreTasks, PassFinished, PassNotStarted, describe

# Exceptions that only end a loop or answer a call, and so cut no work short.
_ANSWERS = (StopIteration, PassFinished, NoMoreTasks, PassNotStarted)
# By module: the functions that take items from an iterator before the earlier ones are done.
_POOL_FUNCTIONS = {
    "concurrent.futures._base": ("map",),
    "concurrent.futures.process": ("map", "_get_chunks"),
    "multiprocessing.pool": ("_map_async", "_get_tasks", "_guarded_task_generation"),
}

_unclosed: "weakref.WeakSet[Ending]" = weakref.WeakSet()
# Clients that were dropped before the end of a pass which they had read to the end.
_dropped: list[_native.Client] = []


class Ending:
    """Tracks whether the work on a client's records was finished or cut short.

    The client and its iterators share one.
    """

    def __init__(self, native: _native.Client, auto_commit: bool) -> None:
        self._native, self._auto_commit = native, auto_commit
        self._iterator: weakref.ref[Iterator[Any]] | None = None
        self._reader: threading.Thread | None = None
        self._forget_errors()
        _unclosed.add(self)

    def _forget_errors(self) -> None:
        """A program that reads again has recovered from all exceptions so far."""
        self._earlier_errors = current_errors()
        self._has_loop_raised = False
        # Set if a generator, such as tqdm's, wraps the loop. `break` and an error then look alike.
        self._may_have_raised = False
        # The exception that ended the loop, if the records in hand may have caused it.
        self._crash: str | None = None

    def goes_on(self) -> None:
        """Hands back the records of a loop that raised. Call it before any implicit commit."""
        if self._has_loop_raised:
            self._has_loop_raised = False
            self._native.hand_back_in_hand()

    def reads(self, iterator: Iterator[Any] | None) -> None:
        self.goes_on()
        self._forget_errors()
        self._iterator = None if iterator is None else weakref.ref(iterator)
        self._reader = threading.current_thread()

    def check_consumer(self) -> None:
        """The binding calls this when a loop over one of the client's iterators starts."""
        self._reader = threading.current_thread()
        caller = sys._getframe().f_back
        if caller is None or not self._auto_commit:
            return
        if caller.f_code.co_name in _POOL_FUNCTIONS.get(caller.f_globals.get("__name__", ""), ()):
            raise InvalidArgument(
                "a pool's map takes records before the earlier ones are done, and auto_commit "
                "would count those as done. Map over one batch at a time, or pass "
                "auto_commit=False and commit each batch when it is done"
            )

    def takes_first(self) -> None:
        """The binding calls this when an iterator is asked for its first item."""
        caller = sys._getframe().f_back
        self._may_have_raised = bool(caller and caller.f_code.co_flags & inspect.CO_GENERATOR)

    def loop_raised(self, error: BaseException) -> None:
        """The binding calls this when an exception drops one of the client's iterators."""
        if not isinstance(error, (GeneratorExit, *_ANSWERS)) and not is_success(error):
            self._has_loop_raised, self._crash = True, _crash_by(error)

    def close(self, error: BaseException | None) -> None:
        """`error` is the exception that leaves a `with` block or is under way, if there is one."""
        _unclosed.discard(self)
        has_loop_raised, self._has_loop_raised = self._has_loop_raised, False
        if error is not None and not is_success(error):
            self._native.abort(_crash_by(error))
        elif has_loop_raised:
            self._native.abort(self._crash)
        elif error is not None or self._may_have_raised or self._may_be_at_work():
            self._native.finish()
        else:
            self._native.close()

    def new_error(self) -> BaseException | None:
        """The exception that is under way, unless it already was when the program last read."""
        for error in current_errors():
            is_earlier = any(error is earlier for earlier in self._earlier_errors)
            if not is_earlier and not isinstance(error, _ANSWERS):
                return error
        return None

    def abandon(self, error: BaseException | None) -> None:
        """Ends a client that the program never closed. Nothing more is committed."""
        if error is not None or self._has_loop_raised:
            self.close(error)
        elif self._native.leave_unfinished_pass():
            _dropped.append(self._native)

    def _may_be_at_work(self) -> bool:
        """Whether the caller runs beside the work on the records in hand, and not after it."""
        if self._iterator is not None and self._iterator() is None:
            return False
        return self._reader is not None and (
            self._reader is not threading.current_thread()
            or is_in_signal_handler()
            # In a function of `atexit`, nothing shows whether `sys.exit` has cut the work short.
            or not threading.main_thread().is_alive()
        )

    def __del__(self) -> None:
        self.abandon(None)


def _crash_by(error: BaseException) -> str | None:
    return describe(error) if may_be_a_records_fault(error) else None


@atexit.register
def _end_unclosed_clients() -> None:
    for ending in list(_unclosed):
        ending.abandon(ending.new_error())
    while _dropped:
        try:
            _dropped.pop().finish()
        except Error:
            # An exception from here would leave the exit status at 0.
            traceback.print_exc()
            _native.fail_at_exit()
