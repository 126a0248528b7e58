"""Reads from Python's own state why a trainer stops, and whether its records may be the cause."""

import inspect
import signal
import sys
import traceback
from collections.abc import Iterable
from types import FrameType

from ._errors import CroupierWarning, Error

# Schedulers and people send these. SIGALRM is left out: it usually times the work on a record.
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
# The exit statuses by which shells report those signals.
_STOP_STATUSES = tuple(128 + number for number in _STOP_SIGNALS)


def is_success(error: BaseException) -> bool:
    return isinstance(error, SystemExit) and error.code in (None, 0)


def may_be_a_records_fault(error: BaseException) -> bool:
    if isinstance(error, SystemExit):
        if is_success(error) or error.code in _STOP_STATUSES:
            return False
    elif not isinstance(error, Exception) or isinstance(error, Error | CroupierWarning):
        return False
    return not _has_handler(_STOP_SIGNALS, traceback.walk_tb(error.__traceback__))


def is_in_signal_handler() -> bool:
    return _has_handler(signal.valid_signals(), traceback.walk_stack(inspect.currentframe()))


def is_cut_short() -> bool:
    """Whether the caller runs because of an exception or a signal."""
    return sys.exc_info()[1] is not None or is_in_signal_handler()


def current_errors() -> list[BaseException]:
    """The exception that this thread is handling, and the one that ended the main program."""
    errors = (sys.exc_info()[1], getattr(sys, "last_value", None))
    return [error for error in errors if error is not None]


def _has_handler(signals: Iterable[int], frames: Iterable[tuple[FrameType, int]]) -> bool:
    codes = {_code_of(signal.getsignal(number)) for number in signals}
    return any(frame.f_code in codes for frame, _ in frames)


def _code_of(handler: object) -> object:
    """A handler is a function, a method, a partial or an object that can be called."""
    handler = getattr(handler, "func", handler)
    if callable(handler) and not inspect.isroutine(handler):
        handler = type(handler).__call__
    return getattr(handler, "__code__", None)
