"""The client for independent trainers that share a named job."""

import json
from collections.abc import Iterable, Iterator
from types import TracebackType
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _arguments, _native
from ._arguments import OnFailure, Path, Patterns, ReadOptions, whole
from ._ending import Ending
from ._errors import InvalidArgument, describe

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Batch(list[Any]):
    """A list of records, as `Client.batches` yields it.

    A pickled copy keeps its ids, but cannot be committed.
    """

    _taken: _native.Taken | None = None
    _ids: tuple[int, ...] = ()

    @property
    def ids(self) -> list[int]:
        """Each record's id: its number, from 0, when the files are laid end to end."""
        return list(self._ids) if self._taken is None else self._taken.ids()

    def __getstate__(self) -> dict[str, Any]:
        return {"_ids": tuple(self.ids)}


class FailedRecord(NamedTuple):
    """A record that failed in a pass.

    Attributes:
        id: The record's id.
        file: The file that holds the record. `None` if the data set has no files.
        number: The record's number in that file, from 0.
        cause: Why the record failed.
    """

    id: int
    file: str | None
    number: int
    cause: str


class Client:
    """One trainer of a job. Threads may share a client; a forked child must make its own.

    A record is `bytes`, a dict or an array, depending on its format. After `set_dataset(length=n)`,
    a record is an `int`. Calls that wait release the GIL, and Ctrl-C interrupts them.

    Args:
        addr: The masters, comma-separated. Default: `CROUPIER_ADDR`, or 127.0.0.1:7070.
        job: The name of the job to read. Default: `CROUPIER_JOB`, or "default".
        name: A label for status pages. Default: made of the host, the process and its rank.
        timeout: For how many seconds to retry a master that does not answer. Default: 600.
        auto_commit: Whether asking for more records marks the earlier ones as consumed. Turn it
            off if the work on them finishes later, as in a pool, and `commit` each batch.
        on_failure: With "raise", a pass with failed records raises `TasksFailed` at its end,
            unless trainers gave them all up with `fail`. "warn" goes on without them.
        read_ahead_bytes: The most bytes to read ahead. Default: 256 MiB.
        via_master: Has the master read the files, for a trainer that cannot.
        token: The token that the master asks for. Default: `CROUPIER_TOKEN`.
        token_file: A file that holds the token. Default: `CROUPIER_TOKEN_FILE`.
        tls_ca: A PEM file of the authorities to trust. Default: `CROUPIER_TLS_CA`. Any TLS file,
            or an `https://` address, turns TLS on.
        tls_cert: This client's certificate, as a PEM file. Default: `CROUPIER_TLS_CLIENT_CERT`.
        tls_key: That certificate's key, as a PEM file. Default: `CROUPIER_TLS_CLIENT_KEY`.
    """

    def __init__(
        self,
        addr: str | None = None,
        job: str | None = None,
        *,
        name: str | None = None,
        timeout: float | None = None,
        auto_commit: bool = True,
        on_failure: OnFailure = "raise",
        read_ahead_bytes: int | None = None,
        via_master: bool = False,
        token: str | None = None,
        token_file: Path | None = None,
        tls_ca: Path | None = None,
        tls_cert: Path | None = None,
        tls_key: Path | None = None,
    ) -> None:
        options = _arguments.client_options(
            addr,
            job,
            name=name,
            timeout=timeout,
            auto_commit=auto_commit,
            on_failure=on_failure,
            read_ahead_bytes=read_ahead_bytes,
            via_master=via_master,
            token=token,
            token_file=token_file,
            tls_ca=tls_ca,
            tls_cert=tls_cert,
            tls_key=tls_key,
        )
        self._native = _native.Client(options)
        self._ending = Ending(self._native, auto_commit)

    def set_dataset(
        self,
        patterns: Patterns | None = None,
        *,
        length: int | None = None,
        chunks_per_task: int | None = None,
        records_per_task: int | None = None,
        shuffle: bool = False,
        seed: int = 0,
        task_timeout: float | None = None,
        max_failures: int | None = None,
        passes: int | None = None,
        **reading: "Unpack[ReadOptions]",
    ) -> int:
        """Creates the job, or joins it if it has the same data set. Returns the current pass.

        Args:
            patterns: The data: files, globs, folders or URLs.
            length: In place of `patterns`, makes the records the integers below this number.
            chunks_per_task: The size of a task, in chunks. The default suits the data.
            records_per_task: The size of a task, in records.
            shuffle: Whether each pass has a random order of its own.
            seed: Decides that order, together with the pass's number.
            task_timeout: The seconds after which the master takes back a silent trainer's
                records. Default: the master's setting.
            max_failures: A record fails after this many damaged reads, or deaths of its trainers.
                Default: the master's setting.
            passes: The job is finished after this many passes, or after as many as a trainer
                asks of `passes()` if that is more.
            **reading: How to read the files: see `ReadOptions`.
        """
        dataset = _arguments.dataset(
            patterns,
            reading,
            length=length,
            chunks_per_task=chunks_per_task,
            records_per_task=records_per_task,
            shuffle=shuffle,
            seed=seed,
            task_timeout=task_timeout,
            max_failures=max_failures,
            passes=passes,
        )
        return self._native.set_dataset(dataset)

    def passes(self, until: int) -> Iterator[int]:
        """Yields the number of the job's current pass, until that number reaches `until`.

        Warns if the job is already that far.
        """
        until = whole("until", until)
        current = None
        self._ending.goes_on()
        while (current := self._native.next_pass(current, until)) is not None:
            yield current
            self._ending.goes_on()

    def records(self, pass_number: int, /) -> Iterator[Any]:
        """Yields this trainer's records of a pass, and ends when the pass does."""
        records = self._native.records(whole("the pass", pass_number), self._ending)
        self._ending.reads(records)
        return records

    def batches(self, pass_number: int, /, size: int) -> Iterator[Batch]:
        """Like `records`, in lists of `size`. Yields a shorter list rather than wait for more.

        Without `auto_commit`, the iterator ends early when the pass may be waiting for this
        trainer's uncommitted batches. Commit those inside a loop over `passes()`, which then
        yields the same pass again.
        """
        size = whole("size", size, least=1)
        batches = self._native.batches(whole("the pass", pass_number), size, Batch, self._ending)
        self._ending.reads(batches)
        return batches

    def next_record(self, pass_number: int, /) -> Any:
        """Returns one record, or raises `PassFinished`, `NoMoreTasks` or `PassNotStarted`.

        After the last two, just call again: that call waits for news, for up to a second.
        """
        self._ending.reads(None)
        return self._native.next_record(whole("the pass", pass_number))

    def commit(self, batch: Batch | None = None) -> bool:
        """Marks `batch`, or all delivered records, as consumed. Waits until the master stores that.

        The first commit of a record is the one that counts, however late it comes.

        Returns:
            Whether this trainer's commit was the first for every record of `batch`. Without a
                batch, for every record that this trainer consumed since the last such call.
        """
        return self._native.commit(None if batch is None else _taken(batch, "commit"))

    def uncounted(self, batch: Batch) -> list[int]:
        """The ids in a committed batch that do not count for this trainer. See `commit`."""
        return self._native.uncounted(_taken(batch, "uncounted"))

    def position(self) -> bytes:
        """Commits, and returns a bookmark of the job's consumed records. Save it with the model.

        The position is exact once all other trainers have committed and paused.
        """
        self._ending.goes_on()
        return self._native.position()

    def restore(self, position: bytes) -> int:
        """Moves the whole job to a position, and returns its pass. One trainer calls this."""
        return self._native.restore(bytes(memoryview(position)))

    def skip_pass(self, pass_number: int, /) -> int:
        """Ends that pass if it is the current one, and returns the job's pass."""
        self._ending.goes_on()
        return self._native.skip_pass(whole("the pass", pass_number))

    def request_save_model(self, seconds: float) -> bool:
        """Whether this trainer should save the model. No other trainer gets True for `seconds`."""
        return self._native.request_save_model(seconds)

    def status(self) -> dict[str, Any]:
        """The job's pass, queues, trainers, ledgers and `finished`: the protocol's `JobStatus`."""
        return status_of(self._native)

    def fail(self, batch_or_ids: Batch | Iterable[int], cause: str | BaseException) -> None:
        """Gives up on a batch, or on some of its `ids`, before they are committed.

        Those records count as failed at once, with `cause` as the reason. The rest of their batch
        is committed as usual.
        """
        ids = batch_or_ids.ids if isinstance(batch_or_ids, Batch) else batch_or_ids
        self._native.fail([whole("an id", number) for number in ids], describe(cause))

    def failed(self, pass_number: int, /) -> list[FailedRecord]:
        """The records that have failed in that pass, by id."""
        found = self._native.failed(whole("the pass", pass_number))
        return [FailedRecord(id, file or None, number, cause) for id, file, number, cause in found]

    def retry_failed(self, pass_number: int | None = None, /) -> int:
        """Has the master deal a pass's failed records again, and returns their count.

        If the pass has ended, the job goes back to it, unless a trainer has gone on to a later
        one. The default is the current pass, or the one before if nobody has gone on.
        """
        if pass_number is not None:
            pass_number = whole("the pass", pass_number)
        return self._native.retry_failed(pass_number)

    def delete_job(self) -> bool:
        """Removes the job for all its trainers, and returns whether it existed."""
        return self._native.delete_job()

    def close(self) -> None:
        """Commits the records in hand if `auto_commit` is on, and hands the rest back.

        While an exception is under way, as in `finally`, nothing is committed, just as with
        `with`. If `batches()` ended before its pass did, `close` waits for the pass, and raises
        `PassStalled` if nobody is left to finish it.
        """
        self._ending.close(self._ending.new_error())

    def __enter__(self) -> "Client":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        """Closes. After an exception it hands back the records in hand, which may be to blame."""
        self._ending.close(error)


def status_of(client: _native.Client) -> dict[str, Any]:
    status: dict[str, Any] = json.loads(client.status_json())
    return status


def _taken(batch: Batch, call: str) -> _native.Taken:
    taken: _native.Taken | None = getattr(batch, "_taken", None)
    if taken is None:
        raise InvalidArgument(f"{call} takes a batch as batches() gave it, not a copy or a part")
    return taken
