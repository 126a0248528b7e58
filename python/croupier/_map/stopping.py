"""SIGTERM and Ctrl-C cut the user's function short, but not the publishing of a file."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


class Stop(BaseException):
    """The process is to end, once its finished work is published."""


class _State(threading.local):
    received: int | None = None
    is_deferring = False
    # A Stop is under way, and what it runs on its way out must not be cut short.
    has_raised = False


_state = _State()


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
    is_main = threading.current_thread() is threading.main_thread()
    earlier = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT)}
    earlier = {n: it for n, it in earlier.items() if is_main and it not in (signal.SIG_IGN, None)}
    try:
        for number in earlier:
            signal.signal(number, _on_signal)
        yield
    except Stop:
        pass
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
        received, _state.received, _state.has_raised = _state.received, None, False
    if received is not None:
        signal.raise_signal(received)
        raise SystemExit(128 + received)
