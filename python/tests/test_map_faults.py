"""`croupier.map` with real processes that are killed, stopped and frozen.

CHAOS_FAULTS and CHAOS_SEED choose a longer or another storm.
"""

import json
import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest
from harness import COMMAND, PATIENCE_SECONDS, free_port, started, until
from mapping import ids_in, names_in, write_corpus
from s3_server import s3_server

import croupier

SCRIPT = Path(__file__).parent / "scripts/mapping_run.py"
FAULTS, SEED = int(os.environ.get("CHAOS_FAULTS", 12)), int(os.environ.get("CHAOS_SEED", 1))


@pytest.fixture(params=["disk", "s3"])
def out(request, tmp_path, monkeypatch):
    if request.param == "disk":
        yield tmp_path / "out"
        return
    (tmp_path / "s3").mkdir()
    with s3_server(tmp_path / "s3") as s3:
        for name, value in s3.variables.items():
            monkeypatch.setenv(name, value)
        yield "s3://data/some where/out"


def launch(tmp_path, out, workers, **variables):
    command = [sys.executable, SCRIPT, tmp_path / "corpus", out, tmp_path, str(workers)]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, env=os.environ | variables, start_new_session=True
    )


def computed(tmp_path):
    return [int(word) for log in tmp_path.glob("*.ids") for word in log.read_text().split()]


def workers_of(launcher):
    found = []
    with suppress(OSError):
        for thread in Path(f"/proc/{launcher.pid}/task").iterdir():
            found += map(int, (thread / "children").read_text().split())
    return found


def kill_with_workers(launcher):
    if launcher.poll() is None:
        os.killpg(launcher.pid, signal.SIGKILL)
    launcher.communicate()


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_publishes_what_is_finished_at_once(tmp_path, workers, number):
    write_corpus(tmp_path / "corpus", 100_000)
    launcher = launch(tmp_path, tmp_path / "out", workers)
    until(lambda: len(computed(tmp_path)) > 500)
    # A terminal signals the whole group, and Kubernetes the first process alone.
    (os.killpg if number == signal.SIGINT else os.kill)(launcher.pid, number)
    launcher.communicate(timeout=PATIENCE_SECONDS)
    assert launcher.returncode == -number
    published = ids_in(tmp_path / "out")
    assert len(computed(tmp_path)) - 16 * max(workers, 1) <= len(published) < 100_000
    croupier.map(lambda batch: {"id": batch["id"]}, tmp_path / "corpus", tmp_path / "out")
    assert ids_in(tmp_path / "out") == list(range(100_000))


def test_workers_end_with_a_launcher_that_is_killed(tmp_path):
    write_corpus(tmp_path / "corpus", 100_000)
    launcher = launch(tmp_path, tmp_path / "out", 2)
    until(lambda: computed(tmp_path))
    launcher.kill()
    # They hold its standard output.
    assert launcher.communicate(timeout=PATIENCE_SECONDS)[0] == b""


def test_a_large_file_and_a_second_run(tmp_path, out):
    def bulky(batch):
        return {"id": batch["id"], "noise": [os.urandom(20_000) for _ in batch["id"]]}

    corpus = write_corpus(tmp_path / "corpus", 1000)
    assert croupier.map(bulky, corpus, out) == (1000, 1000, [])
    assert croupier.map(lambda batch: 1 / 0, corpus, out) == (1000, 1000, [])
    assert (ids_in(out), len(names_in(out))) == (list(range(1000)), 2)
    assert croupier.map(lambda batch: [], corpus, out, overwrite=True) == (1000, 0, [])
    assert names_in(out) == ["_SUCCESS"]


class Masters:
    """Two, on a real etcd."""

    def __init__(self, etcd):
        self._etcd, self._ports = etcd, [free_port(), free_port()]
        self.addr = ",".join(f"127.0.0.1:{port}" for port in self._ports)
        self._processes = [self._start(port) for port in self._ports]

    def _start(self, port):
        flags = ["--etcd", self._etcd, "--lease-ttl", "2s", "--trainer-timeout", "2s"]
        command = [*COMMAND, "master", "--listen", f"127.0.0.1:{port}", *flags]
        return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def _leads(self, port):
        command = ["curl", "-s", "--noproxy", "*", f"http://127.0.0.1:{port}/metrics"]
        return "croupier_leader 1" in subprocess.run(command, capture_output=True, text=True).stdout

    def fail_over(self):
        (place,) = until(lambda: [n for n, port in enumerate(self._ports) if self._leads(port)][:1])
        self._processes[place].kill()
        self._processes[place].wait()
        self._processes[place] = self._start(self._ports[place])

    def close(self):
        for process in self._processes:
            process.kill()
            process.wait()


@contextmanager
def masters_on_etcd(folder):
    clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    flags = [f"--{use}-client-urls={clients}" for use in ("listen", "advertise")]
    flags += [f"--{use}-peer-urls={peers}" for use in ("listen", "initial-advertise")]
    command = ["etcd", f"--data-dir={folder}", f"--initial-cluster=default={peers}", *flags]
    with started(command, stderr=subprocess.DEVNULL):
        masters = Masters(clients)
        try:
            yield masters
        finally:
            masters.close()


def test_each_output_comes_once_through_a_storm(tmp_path, out):
    records, draw, struck = 4000 * FAULTS, random.Random(SEED), Counter()
    raises, kills = 777, records - 777
    write_corpus(tmp_path / "corpus", records, files=7)
    kinds = [signal.SIGKILL, signal.SIGTERM, signal.SIGSTOP] * 3 + ["failover", "everything", "one"]
    frozen, launchers = [], []

    def signal_worker(launcher, worker, number):
        if worker in workers_of(launcher):
            with suppress(ProcessLookupError):
                os.kill(worker, number)

    with ExitStack() as stack:
        masters = stack.enter_context(masters_on_etcd(tmp_path / "etcd"))
        variables = {"CROUPIER_ADDR": masters.addr, "RAISES": str(raises), "KILLS": str(kills)}
        stack.callback(lambda: [kill_with_workers(launcher) for launcher in launchers])

        def replace(place):
            kill_with_workers(launchers[place])
            launchers[place] = launch(tmp_path, out, 2, SMALL_FILES="", **variables)

        launchers += [launch(tmp_path, out, 2, SMALL_FILES="", **variables) for _ in range(2)]
        while struck.total() < FAULTS:
            for kind in draw.sample(kinds, len(kinds))[: FAULTS - struck.total()]:
                # Each fault strikes a run that has got going again, at a random moment.
                files = len(names_in(out))
                until(lambda: len(names_in(out)) > files + 2 or thaw(frozen, signal_worker))  # noqa: B023
                time.sleep(draw.uniform(0, 0.3))
                assert [launcher.poll() for launcher in launchers] == [None, None]
                if kind == "failover":
                    masters.fail_over()
                elif kind in ("everything", "one"):
                    for place in (0, 1) if kind == "everything" else [draw.randrange(2)]:
                        replace(place)
                else:
                    found = until(lambda: [(it, n) for it in launchers for n in workers_of(it)])
                    victim = draw.choice(found)
                    signal_worker(*victim, kind)
                    if kind == signal.SIGSTOP:
                        frozen.append((time.monotonic() + draw.uniform(0.5, 6), victim))
                struck[getattr(kind, "name", kind)] += 1
                thaw(frozen, signal_worker)
                if struck.total() % 10 == 0:
                    assert len(seen := ids_in(out)) == len(set(seen))

        (tmp_path / "hurry").touch()
        until(lambda: thaw(frozen, signal_worker) or not frozen)
        for launcher in launchers:
            output, _ = launcher.communicate(timeout=PATIENCE_SECONDS)
            assert json.loads(output) == [raises, kills]
    assert ids_in(out) == [n for n in range(records) if n not in (raises, kills)]
    again = len(computed(tmp_path)) - records + 2
    print(
        f"{dict(struck)}: {records} records in {len(names_in(out))} files, {again} computed again"
    )


def thaw(frozen, signal_worker):
    for entry in [entry for entry in frozen if entry[0] <= time.monotonic()]:
        frozen.remove(entry)
        signal_worker(*entry[1], signal.SIGCONT)
