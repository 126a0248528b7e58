"""Shows how far the first scan of a data set has come, once that has taken a while."""

import sys
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any

from . import _native
from ._errors import Error

_QUIET_SECONDS = 2.0
# The time between two lines when stderr is not a terminal.
_LOG_SECONDS = 30.0
# The rate is that of the last minute, since files that are cached pass at once.
_RATE_SECONDS = 60.0
# A scan that takes this long is worth saving.
_LONG_SECONDS = 20.0
_ADVICE = (
    "this scan is cached here, file by file, and goes on after a kill. To spare other machines "
    "the wait, save it with `croupier index DATA --output data.index`, and read that file"
)

# The bytes that are scanned, and all bytes. None while that is not known.
Measure = Callable[[], tuple[int, int] | None]


class IndexingLine:
    def __init__(self, measure: Measure, is_shown: bool, where: str = "") -> None:
        self._measure, self._where = measure, where
        self._began = time.monotonic()
        self._due = self._began + _QUIET_SECONDS if is_shown else float("inf")
        self._samples: deque[tuple[float, int]] = deque()
        self._is_open = self._has_advised = False

    def show(self) -> None:
        now = time.monotonic()
        if now < self._due:
            return
        text, left = self._describe(now)
        if now - self._began + left >= _LONG_SECONDS and left and not self._has_advised:
            self.close()
            self._has_advised = True
            print(f"croupier: {_ADVICE}", file=sys.stderr)
        self._is_open = sys.stderr.isatty()
        if self._is_open:
            print(f"\rcroupier: {text}\x1b[K", end="", file=sys.stderr, flush=True)
        else:
            print(f"croupier: {text}", file=sys.stderr, flush=True)
            # The second line is the first that can tell the time left.
            self._due = now + (_QUIET_SECONDS if len(self._samples) == 1 else _LOG_SECONDS)

    def close(self) -> None:
        if self._is_open:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    def _describe(self, now: float) -> tuple[str, float]:
        """The line, and the seconds left, which are 0 until they are known."""
        if (measured := self._measure()) is None:
            return f"waiting for the master's index, {now - self._began:.0f} s", 0
        done, total = measured
        while len(self._samples) > 1 and self._samples[1][0] < now - _RATE_SECONDS:
            self._samples.popleft()
        self._samples.append((now, done))
        then, before = self._samples[0]
        left = (total - done) * (now - then) / (done - before) if done > before else 0
        share = done / max(total, 1)
        text = f"indexing [{'#' * int(20 * share):<20}] {share:.0%} of {total / 1e6:,.0f} MB"
        ending = f", {timedelta(seconds=round(left))} left" if left else ""
        return text + self._where + ending, left


def on_master(options: dict[str, Any]) -> Measure:
    """Measures the master's indexing, for all jobs whose names start with `options["job"]`."""
    client = _native.Client(options | {"timeout": 0})

    def measure() -> tuple[int, int] | None:
        with suppress(Error):
            return client.indexing()
        return None

    return measure
