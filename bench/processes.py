"""Starts the servers and the workers, and reads what they use."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

BUILD = Path(os.environ["BENCH_BUILD"])
CROUPIER = BUILD / "croupier"
# Beside the build, so that stores are on a real disk even where /tmp is not.
OUTPUT = BUILD / "bench"
WORKERS = Path(__file__).parent / "workers"
_START_SECONDS = 60
_HANG_SECONDS = 600


@dataclass
class Server:
    addr: str
    pid: int

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def peak_megabytes(self) -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6

    def metric(self, name: str) -> float:
        with urllib.request.urlopen(f"http://{self.addr}/metrics") as page:
            lines = page.read().decode().splitlines()
        return next(float(line.split()[1]) for line in lines if line.startswith(f"{name} "))


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def scratch() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(dir=OUTPUT)


@contextmanager
def running(*command: object) -> Iterator["subprocess.Popen[str]"]:
    """Kills it and its children at the end, or if it hangs. Its log is shown after an error."""
    arguments = list(map(str, command))
    with (
        tempfile.TemporaryFile("a+") as log,
        subprocess.Popen(
            arguments, stdout=subprocess.PIPE, stderr=log, text=True, start_new_session=True
        ) as process,
    ):

        def kill() -> None:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)

        watchdog = threading.Timer(_HANG_SECONDS, kill)
        watchdog.start()
        try:
            yield process
        except Exception:
            log.seek(0)
            print(*arguments, "\n", *log.readlines()[-20:], file=sys.stderr)
            raise
        finally:
            watchdog.cancel()
            kill()


@contextmanager
def serving(port: int, *command: object) -> Iterator[Server]:
    with running(*command) as process:
        deadline = time.monotonic() + _START_SECONDS
        while process.poll() is None and time.monotonic() < deadline:
            with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.02)
        else:
            raise RuntimeError(f"{command[0]} does not listen")
        yield Server(f"127.0.0.1:{port}", process.pid)


@contextmanager
def etcd() -> Iterator[Server]:
    """One member, with its default settings."""
    port, peers = free_port(), f"http://127.0.0.1:{free_port()}"
    flags = [f"--{use}-client-urls=http://127.0.0.1:{port}" for use in ("listen", "advertise")]
    flags += [f"--{use}-peer-urls={peers}" for use in ("listen", "initial-advertise")]
    with (
        scratch() as folder,
        serving(
            port, "etcd", f"--data-dir={folder}", f"--initial-cluster=default={peers}", *flags
        ) as server,
    ):
        yield server


@contextmanager
def master(store: Server | None = None) -> Iterator[Server]:
    """On that etcd, or else on a state folder."""
    port = free_port()
    with scratch() as folder:
        flag = f"--state-dir={folder}" if store is None else f"--etcd=http://{store.addr}"
        with serving(port, CROUPIER, "master", f"--listen=127.0.0.1:{port}", flag) as server:
            yield server


def result_of(process: "subprocess.Popen[str]") -> Any:
    """The last line of its output, once it has passed its own checks."""
    assert process.stdout is not None
    output = process.stdout.read()
    if process.wait() != 0:
        raise RuntimeError(f"exit status {process.returncode}")
    return json.loads(output.splitlines()[-1])


def worker(script: str, *arguments: object, python: str = sys.executable) -> Any:
    with running(python, WORKERS / script, *arguments) as process:
        return result_of(process)


def on_ranks(script: str, ranks: int) -> Any:
    """Rank 0's result. The script takes its rank, the number of ranks and their port."""
    command, port = (os.environ["BENCH_TORCH_PYTHON"], WORKERS / script), free_port()
    with ExitStack() as stack:
        start = stack.enter_context
        processes = [start(running(*command, rank, ranks, port)) for rank in range(ranks)]
        first, *_ = map(result_of, processes)
    return first


def load(*arguments: object, store: Server, master: Server | None = None) -> dict[str, float]:
    """A load generator's result, and what the servers used during the measurement."""

    def counters() -> dict[str, float]:
        return {
            "master_cpu": master.cpu_seconds() if master else 0,
            "etcd_cpu": store.cpu_seconds(),
            "bytes": store.metric("etcd_network_client_grpc_received_bytes_total"),
            "commits": store.metric("etcd_server_proposals_committed_total"),
        }

    with running(BUILD / "examples/load", *arguments) as process:
        assert process.stdout is not None
        process.stdout.readline()
        before = counters()
        line = process.stdout.readline()
        used = {name: after - before[name] for name, after in counters().items()}
        if process.wait() != 0:
            raise RuntimeError(f"exit status {process.returncode}")
        figures: dict[str, float] = json.loads(line)
        return used | figures
