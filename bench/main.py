"""Runs the parts of the benchmark, and prints their figures. Start it with `bench/run`."""

import argparse
import os
import platform
import signal
import socket
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path

from parts import (
    corpora,
    dispatch,
    failover,
    formats,
    indexing,
    loader,
    mapping,
    memory,
    passes,
    reading,
    remote,
    tensors,
)
from processes import OUTPUT
from report import Report

PARTS: dict[str, Callable[[Report], None]] = {
    "reading": reading.run,
    "loader": loader.run,
    **{name: partial(formats.run, name) for name in formats.WORKS},
    "tensors": tensors.run,
    "steps": tensors.steps,
    "remote": remote.run,
    "order": loader.costs,
    "mix": loader.mix,
    "budget": loader.budget,
    "corpora": corpora.run,
    "shuffle": corpora.shuffle,
    "map": mapping.run,
    "dispatch": dispatch.run,
    "crowd": dispatch.crowd,
    "passes": passes.run,
    "memory": memory.run,
    "indexing": indexing.run,
    "failover": failover.run,
}


def machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    gibibytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    etcd = subprocess.check_output(["etcd", "--version"], text=True).split()[2]
    return (
        f"{len(os.sched_getaffinity(0))} cores of {next(models, platform.machine())}, "
        f"{gibibytes:.0f} GiB, Linux {platform.release()}, "
        f"Python {platform.python_version()}, etcd {etcd}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run", description="Measures Croupier.")
    choices = f"of: {', '.join(PARTS)}; formats stands for {', '.join(formats.WORKS)}"
    parser.add_argument("parts", nargs="*", metavar="PART", help=choices)
    groups = {"formats": list(formats.WORKS)}
    named = parser.parse_args().parts or list(PARTS)
    chosen = [part for name in named for part in groups.get(name, [name])]
    if unknown := [name for name in chosen if name not in PARTS]:
        parser.error(f"no part is named {unknown[0]!r}; choose from {', '.join(PARTS)}")
    # Some kernels put unused tunnel devices in every namespace.
    if len(Path("/proc/net/route").read_text().splitlines()) > 1:
        interfaces = ", ".join(name for _, name in socket.if_nameindex())
        parser.error(f"this network has routes ({interfaces}); start the benchmark with bench/run")

    # Unwinding stops the servers.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print(machine())
    report, failed = Report(), []
    for name in chosen:
        print(f"\n## {name} (load average {os.getloadavg()[0]:.1f})", flush=True)
        began = time.monotonic()
        try:
            PARTS[name](report)
        except Exception:
            traceback.print_exc()
            failed.append(name)
        print(f"\n({time.monotonic() - began:.0f} s)", flush=True)
    report.print_targets()
    if report.rates:
        report.plot(OUTPUT / "performance.svg")
        print(f"\nPlot: {OUTPUT / 'performance.svg'}")
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
