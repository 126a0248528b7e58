"""SIGTERM and Ctrl-C cut the user's function short, but not the publishing of a file."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any


class Stop(BaseException):
    """The process is to end, once its finished work is published."""


class _State(threading.local):
    received: int | None = None
    is_deferring = False
    # Whether a Stop was raised. The cleanup that follows must not be cut short by another.
    has_raised = False


_state = _State()
# The program's own handlers, while ours stand in for them.
_replaced: dict[int, Any] = {}


def _restore_handlers() -> None:
    while _replaced:
        signal.signal(*_replaced.popitem())


# A process that the user's function forks must end when it is told to.
os.register_at_fork(after_in_child=_restore_handlers)


def _on_signal(number: int, frame: FrameType | None) -> None:
    if _state.received is None:
        _state.received = number
        if not _state.is_deferring:
            check_stop()
    elif number == signal.SIGINT:
        raise KeyboardInterrupt


def check_stop() -> None:
    """Raises if a signal has come. The user's function may have caught its first `Stop`."""
    if _state.received is not None:
        _state.has_raised = True
        raise Stop


@contextmanager
def deferred_stop() -> Iterator[None]:
    _state.is_deferring = True
    try:
        yield
    finally:
        _state.is_deferring = False
    if not _state.has_raised:
        check_stop()


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    """After the block has wound up, the signal goes to the handler that the program had."""
    is_outermost = threading.current_thread() is threading.main_thread() and not _replaced
    if not is_outermost:
        return (yield)
    try:
        for number in (signal.SIGTERM, signal.SIGINT):
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                _replaced[number] = signal.signal(number, _on_signal)
        yield
    except Stop:
        pass
    finally:
        _restore_handlers()
        received, _state.received, _state.has_raised = _state.received, None, False
    if received is not None:
        signal.raise_signal(received)
        raise SystemExit(128 + received)
