"""`croupier.map`. Only `launcher` and what it imports need the packages of the `map` extra."""

import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from .. import _arguments
from .._arguments import OnFailure, Path, Patterns, ReadOptions, whole
from .._client import FailedRecord
from .._errors import AllTasksFailed, InvalidArgument, TasksFailed, warn
from .task import PLACE_COLUMNS, Task, is_async

if TYPE_CHECKING:
    from typing_extensions import Unpack

_USUAL_CONCURRENCY = 64


class MapResult(NamedTuple):
    """The account of an output folder, over all runs."""

    done: int
    """The inputs whose outputs are in the folder."""
    rows: int
    """The rows in the folder."""
    failed: list[FailedRecord]
    """All other inputs. The next run tries them again."""


def map(
    function: Callable[..., Any],
    patterns: Patterns,
    output: Path,
    *,
    batch_size: int = 256,
    workers: int | None = None,
    concurrency: int | None = None,
    schema: Any = None,
    on_failure: OnFailure = "raise",
    overwrite: bool = False,
    progress: bool = True,
    engine: Literal["local", "ray"] = "local",
    resources: Mapping[str, Any] | None = None,
    addr: str | None = None,
    job: str | None = None,
    task_timeout: float | None = None,
    max_failures: int | None = None,
    timeout: float | None = None,
    read_ahead_bytes: int = 64 << 20,
    **reading: "Unpack[ReadOptions]",
) -> MapResult:
    """Writes `function`'s output for each input into a folder of Parquet files, exactly once.

    After a crash or a kill, make the same call again: it computes only what the folder lacks.

    Args:
        function: Gets a batch as columns, with NumPy arrays for numbers. Returns columns, a list of
            dicts or an Arrow table, with any number of rows. An `async def` gets one row, and
            returns a dict or `None`. A class is made once in each worker, and then called.
        patterns: The input: files, globs, folders or URLs.
        output: A folder on disk, or in S3, Google Cloud Storage or Azure.
        batch_size: The most records in one call of `function`.
        workers: How many processes run `function`. One that dies is started again. 0 runs it in
            this process. Default: 0, or on Ray as many as the cluster has room for.
        concurrency: How many calls of an `async def` are in flight in each worker. Default: 64.
        schema: The output's `pyarrow.Schema`. Default: that of the first outputs.
        on_failure: If records fail, "raise" raises `TasksFailed` once all other records are done.
            "warn" warns, and returns the result.
        overwrite: Starts afresh. Only files that `map` wrote are removed.
        progress: Whether to show a bar on standard error.
        engine: "local" runs the workers on this machine, and "ray" as Ray's actors.
        resources: Each Ray actor's options, such as `{"num_gpus": 1}`.
        addr: A shared master. Without `addr`, `job` and `CROUPIER_ADDR`, a private one is started.
        job: How the job's name on a shared master starts. Default: the output folder's name.
        task_timeout: The seconds after which a call of an `async def` fails, and a call of any
            other function ends its worker.
        max_failures: As for `Client.set_dataset`.
        timeout: For how many seconds to retry a master that does not answer. Default: 600.
        read_ahead_bytes: The most bytes that each worker reads ahead.
        **reading: How to read the files: see `ReadOptions`. Among the `columns`, `"__file__"` and
            `"__row__"` add each input's file and its number there.

    Returns:
        The account of the output folder, over all runs.
    """
    try:
        from . import launcher
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"{error}. Run: pip install 'croupier[map]'") from None
    if not callable(function):
        raise TypeError(f"the first argument must be a function or a class, not {function!r}")
    if concurrency is not None and not is_async(function):
        raise InvalidArgument("concurrency is for an async def; give other functions more workers")
    if engine not in ("local", "ray"):
        raise InvalidArgument(f'engine must be "local" or "ray", not {engine!r}')
    if resources is not None and engine != "ray":
        raise InvalidArgument('resources are for engine="ray"')
    if workers is not None:
        workers = whole("workers", workers, least=int(engine == "ray"), bits=16)
    concurrency = _USUAL_CONCURRENCY if concurrency is None else concurrency
    options = _arguments.read_options(reading)
    names = options.get("columns", [])
    options["columns"] = [name for name in names if name not in PLACE_COLUMNS] or None
    dataset = _arguments.dataset(
        patterns, options, task_timeout=task_timeout, max_failures=max_failures
    )
    task = Task(
        function=function,
        output=_arguments.location(output),
        options=_arguments.client_options(
            addr, job, timeout=timeout, on_failure=on_failure, read_ahead_bytes=read_ahead_bytes
        ),
        place_columns=[name for name in names if name in PLACE_COLUMNS],
        batch_size=whole("batch_size", batch_size, least=1, bits=32),
        concurrency=whole("concurrency", concurrency, least=1, bits=32),
        schema=schema,
        call_timeout=task_timeout,
    )
    crew = launcher.Crew(engine == "ray", workers, resources or {})
    is_shared = bool(addr or job or os.environ.get("CROUPIER_ADDR"))
    if task_timeout is not None and not (workers or crew.is_on_ray or is_async(function)):
        raise InvalidArgument("task_timeout ends a worker process, so it needs workers=1 or more")
    done, rows, failed = launcher.run(task, dataset, crew, is_shared, bool(overwrite), progress)
    result = MapResult(done, rows, [FailedRecord(*record) for record in failed])
    if result.failed:
        _tell_failures(result, on_failure)
    return result


def _tell_failures(result: MapResult, on_failure: OnFailure) -> None:
    first = result.failed[0]
    text = (
        f"{len(result.failed):,} records have no output, and {result.done:,} are done. The first "
        f"is record {first.number} of {first.file}: {first.cause}"
    )
    if not result.done:
        raise AllTasksFailed(text)
    if on_failure == "warn":
        return warn(text)
    raise TasksFailed(
        f'{text}. Mend the cause and run again, or list them all with on_failure="warn"'
    )
