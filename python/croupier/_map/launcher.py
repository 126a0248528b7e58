"""One call of `map`: its master, its workers, and the rounds that the binding decides on."""

import os
import secrets
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from .. import _native
from .._errors import InvalidArgument
from .pool import Pool, pickled
from .processes import Process
from .progress import Progress
from .schema import Schema
from .stopping import stopping_on_signals
from .task import Task
from .worker import Worker

if TYPE_CHECKING:
    from .actors import Cluster

# The inputs done, the rows, and each failed record's id, file, number and cause.
Outcome = tuple[int, int, list[tuple[int, str, int, str]]]


class Crew(NamedTuple):
    is_on_ray: bool
    workers: int | None
    resources: Mapping[str, Any]


class InProcess:
    """Takes the place of a `Pool` for `workers=0`, and runs the worker in this process."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._worker: Worker | None = None

    def work(self, order: bytes) -> None:
        self._worker = self._worker or Worker(self._task, may_exit=False)
        self._worker.work(order)

    def wait(self) -> None:
        time.sleep(0.05)

    def close(self, is_finished: bool) -> None:
        if self._worker is not None:
            self._worker.close()


def run(
    task: Task, dataset: dict[str, Any], crew: Crew, is_shared: bool, overwrite: bool, shows: bool
) -> Outcome:
    try:
        Schema(task.schema)
    except TypeError as error:
        raise InvalidArgument(f"schema must be a pyarrow.Schema: {error}") from None
    outcome: Outcome | None = None
    with stopping_on_signals(), ExitStack() as stack:
        cluster = _cluster(crew)
        name = os.path.basename(task.output)[:50] or "map"
        options, page = task.options | {"job": task.options["job"] or name}, None
        if not is_shared:
            access, page = _start_master(stack, cluster.host if cluster else None)
            options |= access
        elif cluster:
            options |= _access_for_actors(options)
        progress = Progress(options, shows, page)
        workers = _workers(task._replace(options=options), crew, cluster, progress.most)
        launcher = _native.MapRun(options, dataset, task.output, overwrite)
        stack.callback(launcher.close)
        stack.callback(lambda: progress.close(outcome and outcome[0] + len(outcome[2])))
        stack.callback(lambda: workers.close(is_finished=outcome is not None))
        while outcome is None:
            with progress.indexing():
                job, order = launcher.enter()
            if launcher.poll():
                progress.follow(job)
                workers.work(order)
                while launcher.poll():
                    workers.wait()
            outcome = launcher.conclude()
    return outcome


def _cluster(crew: Crew) -> "Cluster | None":
    if not crew.is_on_ray:
        return None
    from .actors import Cluster

    return Cluster(crew.resources)


def _workers(
    task: Task, crew: Crew, cluster: "Cluster | None", progress: Callable[[], int]
) -> Pool | InProcess:
    if cluster is not None:
        return Pool(crew.workers or cluster.room(), cluster.starter(pickled(task)), progress)
    if crew.workers:
        return Pool(crew.workers, partial(Process, pickled(task), workers=crew.workers), progress)
    return InProcess(task)


def _start_master(stack: ExitStack, host: str | None) -> tuple[dict[str, Any], str]:
    """Starts a private master, with a token if it serves other hosts.

    Returns the client options that reach the master, and where its status page is.
    """
    token = secrets.token_hex(32) if host else None
    master = _native.PrivateMaster(host or "127.0.0.1", token)
    stack.callback(master.close)
    page = f"http://{master.addr}"
    if token is not None:
        # Only this user can read the file, where anyone might read the log.
        file = stack.enter_context(tempfile.NamedTemporaryFile("w", prefix="croupier-token-"))  # noqa: SIM115
        print(token, file=file, flush=True)
        page += f", with the password in {file.name}"
    return {"addr": master.addr, "token": token, "is_private": True}, page


def _access_for_actors(options: dict[str, Any]) -> dict[str, Any]:
    """The master's address and token, since actors lack this process's environment variables."""
    path = os.environ.get("CROUPIER_TOKEN_FILE")
    token = os.environ.get("CROUPIER_TOKEN")
    if path and not token:
        with open(path) as file:
            token = file.read()
    return {"addr": options["addr"] or os.environ.get("CROUPIER_ADDR"), "token": token}
