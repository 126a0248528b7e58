"""Follows a round's job on a thread, since the calling thread may be running the function."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from tqdm.auto import tqdm

from .. import _native
from .._client import status_of
from .._errors import Error
from .._indexing_line import IndexingLine, on_master

_POLL_SECONDS = 0.5
# A log gets a line now and then, and a terminal or a notebook a bar that moves.
_LOG_SECONDS = 30
# Too short for the client to warn of an outage, which the launcher does.
_TIMEOUT_SECONDS = 2


class Progress:
    def __init__(self, options: dict[str, Any], is_shown: bool, page: str | None) -> None:
        self._options = options | {"timeout": _TIMEOUT_SECONDS}
        self._is_shown, self._page = is_shown, page
        self._bar: tqdm[Any] | None = None
        self._client: _native.Client | None = None
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._most = 0

    def most(self) -> int:
        """The highest count of finished records so far. Failures count only after a success."""
        return self._most

    @contextmanager
    def indexing(self) -> Iterator[None]:
        line, is_over = IndexingLine(on_master(self._options), self._is_shown), threading.Event()

        def show() -> None:
            while not is_over.wait(_POLL_SECONDS):
                line.show()
            line.close()

        thread = threading.Thread(target=show, daemon=True)
        thread.start()
        try:
            yield
        finally:
            is_over.set()
            thread.join()

    def follow(self, job: str) -> None:
        is_first = self._client is None
        self._client = _native.Client(self._options | {"job": job})
        if is_first:
            if self._is_shown and self._page:
                print(f"croupier: job {job} is shown at {self._page}", file=sys.stderr)
            self._update()
            self._thread.start()

    def close(self, records: int | None) -> None:
        """`records` is the final count, or None if the run did not finish."""
        self._closed.set()
        if self._thread.is_alive():
            self._thread.join()
        if self._bar is not None:
            self._bar.n = self._bar.n if records is None else records
            self._bar.close()

    def _follow(self) -> None:
        while not self._closed.wait(_POLL_SECONDS):
            self._update()

    def _update(self) -> None:
        assert self._client is not None
        with suppress(Error):
            job = status_of(self._client)
            if job["pass"] == 0:
                self._show(job)

    def _show(self, job: dict[str, Any]) -> None:
        worked = job["done"] + job["processed"]
        self._most = max(self._most, worked and worked + job["failed"])
        count, total = worked + job["failed"], job["dataset"]["records"]
        if not self._is_shown:
            return
        if self._bar is None:
            is_live = sys.stderr.isatty() or "ipykernel" in sys.modules
            self._bar = tqdm(
                total=total,
                initial=count,
                unit=" records",
                unit_scale=True,
                miniters=0,
                smoothing=0.05,
                mininterval=0 if is_live else _LOG_SECONDS,
                maxinterval=_LOG_SECONDS,
            )
        self._bar.total = total
        counts = {"workers": len(job["trainers"]), "failed": job["failed"]}
        self._bar.set_postfix(counts, refresh=False)
        self._bar.update(count - self._bar.n)
