"""Workers on this machine.

They are fresh interpreters that get the function from cloudpickle. A fork would inherit CUDA and
threads, and multiprocessing's spawn would run the user's script again.
"""

import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection

from .pool import Complaint, Died, Served
from .stopping import stopping_on_signals

_MAIN = f"import sys; sys.path[:] = sys.argv[2:]; import {__name__} as it; it.serve()"
# How long an idle worker gets for its exit handlers.
_EXIT_SECONDS = 2


class Process:
    def __init__(self, task: bytes, number: int, workers: int) -> None:
        self._unsent = [task]
        self._is_idle = False
        self._connection, theirs = Pipe()
        # PyTorch and NumPy would otherwise each take all cores in each worker.
        threads = {"OMP_NUM_THREADS": str(max(1, _cores() // workers))}
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _MAIN, str(theirs.fileno()), *sys.path],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=threads | os.environ | {"LOCAL_RANK": str(number)},
            )

    def work(self, order: bytes, follows_broken: bool) -> Complaint | None:
        self._is_idle = False
        with suppress(OSError, EOFError):
            while self._unsent:
                self._connection.send_bytes(self._unsent.pop())
            self._connection.send((order, follows_broken))
            # A child of the worker may keep the pipe open.
            while not self._connection.poll(1) and self._process.poll() is None:
                pass
            if self._connection.poll():
                complaint: Complaint | None = self._connection.recv()
                self._is_idle = True
                return complaint
        status = self._process.wait()
        how = signal.strsignal(-status) if status < 0 else f"status {status}"
        raise Died(f"process {self._process.pid} has ended ({how})")

    def stop(self) -> None:
        self._process.terminate()

    def kill(self) -> None:
        if self._is_idle:
            with suppress(OSError, subprocess.TimeoutExpired):
                self._connection.send_bytes(b"")
                self._process.wait(_EXIT_SECONDS)
        self._process.kill()
        self._process.wait()


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def serve() -> None:
    descriptor = int(sys.argv[1])
    del sys.argv[1:]
    os.set_inheritable(descriptor, False)
    connection = Connection(descriptor)
    messages: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def receive() -> None:
        with suppress(OSError, EOFError):
            while True:
                messages.put(connection.recv_bytes())
        # The launcher is gone, and perhaps its master.
        os._exit(1)

    threading.Thread(target=receive, daemon=True).start()
    # Ctrl-C reaches the launcher too, which passes it on as SIGTERM.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    with stopping_on_signals():
        served = Served(messages.get())
        while message := messages.get():
            connection.send(served.work(*pickle.loads(message)))
