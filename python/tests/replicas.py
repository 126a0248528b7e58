"""torchft's replicas as processes, with a model whose weights count each record of each pass."""

import json
import multiprocessing
import os
import signal
import socket
import subprocess
from contextlib import contextmanager
from datetime import timedelta

import torch
import torch.distributed as dist
import torchft
from harness import PATIENCE_SECONDS, free_port, started, until

from croupier.integrations.torchft import Loader

RECORDS, PASSES, JOB = 300, 3, "counts"
TIMEOUT = timedelta(seconds=20)


@contextmanager
def lighthouse(least=1):
    port = free_port()
    flags = f"--min_replicas {least} --join_timeout_ms 20000 --heartbeat_timeout_ms 1000"
    command = ["torchft_lighthouse", "--bind", f"127.0.0.1:{port}", *flags.split()]
    with started([*command, "--quorum_tick_ms", 10], stderr=subprocess.DEVNULL) as process:
        os.environ["TORCHFT_LIGHTHOUSE"] = f"http://127.0.0.1:{port}"
        until(lambda: socket.socket().connect_ex(("127.0.0.1", port)) == 0)
        try:
            yield
        finally:
            process.kill()


@contextmanager
def processes():
    """Gives a function that forks. What it has started is gone after the block."""
    children = []

    def start(function, *arguments, **options):
        process = multiprocessing.get_context("fork").Process
        children.append(process(target=function, args=arguments, kwargs=options))
        children[-1].start()
        return children[-1]

    try:
        yield start
    finally:
        for child in children:
            child.kill()


def exit_code(process):
    process.join(PATIENCE_SECONDS)
    return process.exitcode


def die():
    os.kill(os.getpid(), signal.SIGKILL)


class Counts(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.counts = torch.nn.Parameter(torch.zeros(PASSES, RECORDS, dtype=torch.float64))

    def forward(self, pass_number, ids):
        return -self.counts[pass_number, ids].sum()


class Replica:
    """One rank of a replica group. It pays no heed to filler."""

    def __init__(self, folder, name, data=range(RECORDS), rank=(0, 1), managing=None, **options):
        self.folder, self.name, self.model = folder, f"{name}-{rank[0]}", Counts()
        port = options.pop("store_port", 0)
        self.store = dist.TCPStore("127.0.0.1", port, None, rank[0] == 0, wait_for_workers=False)
        if rank[1] > 1:
            dist.init_process_group("gloo", store=self.store, rank=rank[0], world_size=rank[1])
        self.manager = torchft.Manager(
            torchft.ProcessGroupGloo(timedelta(seconds=4)),
            self.model.load_state_dict,
            self.model.state_dict,
            **{"min_replica_size": 1, **(managing or {})},
            rank=rank[0],
            world_size=rank[1],
            store_addr="127.0.0.1",
            store_port=self.store.port,
            hostname="localhost",
            timeout=TIMEOUT,
        )
        options = {"shuffle": True, "records_per_task": 10, "job": JOB} | options
        self.loader = Loader(self.manager, data, 4, **options)
        self.optimizer = self.loader.optimizer(torch.optim.SGD(self.model.parameters(), lr=1))
        self.parts = {"model": self.model, "manager": self.manager, "loader": self.loader}
        self.pass_number = self.real_batches = 0

    def meet(self, *names):
        """So that none trains alone before the others have started."""
        (self.folder / f"{self.name}.here").touch()
        until(lambda: all((self.folder / f"{name}-0.here").exists() for name in names))

    def train(self, at=lambda moment: None):
        synced, ends = torchft.DistributedDataParallel(self.manager, self.model), {}
        for number in self.loader.passes(PASSES):
            for ids in self.loader:
                assert ids.tolist() == self.loader.ids
                self.pass_number = number
                self.real_batches += not self.loader.padding
                self.optimizer.zero_grad()
                at("before the all-reduce")
                # torchft takes the mean.
                try:
                    (synced(number, ids) * self.manager.num_participants()).backward()
                except AssertionError:
                    # torchft 0.2's hook fails if the step has already met an error.
                    assert self.manager.errored()
                    synced = torchft.DistributedDataParallel(self.manager, self.model)
                if dist.is_initialized():
                    dist.all_reduce(self.model.counts.grad)
                at("after the all-reduce")
                self.optimizer.step()
                at("after the commit")
            ends[number] = self.manager.current_step()
        self.finish(ends=ends)

    def finish(self, **more):
        self.loader.close()
        counts = self.model.counts.detach().round(decimals=6).tolist()
        result = {"counts": counts, "real_batches": self.real_batches, **more}
        (self.folder / f"{self.name}.json").write_text(json.dumps(result))


def result(folder, name, rank=0):
    return json.loads((folder / f"{name}-{rank}.json").read_text())
