"""Starts and stops the processes that the tests need."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import croupier

ROOT = Path(__file__).resolve().parents[2]
# Public files, which are not ours to ship.
SAMPLES = Path(os.environ.get("CROUPIER_SAMPLES", ROOT.parent / "shared/samples"))
COMMAND = [sys.executable, "-m", "croupier"]
PATIENCE_SECONDS = 600


class Master:
    def __init__(self, folder, *flags, listen="127.0.0.1:0"):
        arguments = ["master", "--listen", listen, "--state-dir", folder / "state", *flags]
        self.process = subprocess.Popen([*COMMAND, *arguments], stdout=subprocess.PIPE, text=True)
        self.addr = self.process.stdout.readline().strip()
        assert self.addr, "the master did not start"

    def jobs(self):
        status = run([*COMMAND, "status", "--addr", self.addr, "--json"])
        return {job["name"]: job for job in json.loads(status)["jobs"]}

    def status(self, job):
        with croupier.Client(self.addr, job) as client:
            return client.status()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()


@contextmanager
def started(command, **options):
    """A process that is gone after the block. SIGTERM lets a launcher end its children."""
    with subprocess.Popen([str(word) for word in command], text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def run(command, **options):
    """Returns the output of a command that must succeed."""
    with started(command, stdout=subprocess.PIPE, **options) as process:
        output, _ = process.communicate(timeout=PATIENCE_SECONDS)
    assert process.returncode == 0, output
    return output


def torchrun(ranks, *arguments):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--rdzv-backend=c10d"]
    return [*launcher, "--rdzv-endpoint=127.0.0.1:0", f"--nproc-per-node={ranks}", *arguments]


def until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


def in_private_network(function, folder):
    """For frameworks that listen on every address: `function` runs where there is only loopback."""
    isolate = ["unshare", "--net", "--uts", *(["--map-root-user"] if os.geteuid() else [])]
    call = f"import harness; harness.enter({function.__module__!r}, {function.__name__!r})"
    run([*isolate, sys.executable, "-c", call, folder], cwd=Path(__file__).parent)


def enter(module, function):
    subprocess.run([shutil.which("ip"), "link", "set", "lo", "up"], check=True)
    socket.sethostname("localhost")
    # The function may leave this folder before it imports a helper.
    sys.path.insert(0, os.getcwd())
    getattr(__import__(module), function)(Path(sys.argv[1]))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def write_numbers(folder, count, files=1):
    """Files whose records are their own ids, in decimal. Returns their pattern."""
    folder.mkdir(parents=True, exist_ok=True)
    for file in range(files):
        with croupier.Writer(folder / f"{file:03}.recordio", "none") as writer:
            for number in range(count * file // files, count * (file + 1) // files):
                writer.write(b"%d" % number)
    return str(folder / "*.recordio")


def damage(path):
    """Flips a bit of the last record, which indexing does not read."""
    content = bytearray(path.read_bytes())
    content[-1] ^= 1
    path.write_bytes(content)
