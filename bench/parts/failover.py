"""Failover between two masters. The program shares its harness with the tests."""

import os
import subprocess

from report import Report


def run(_: Report) -> None:
    # The same packages as in the first build, or the libraries would be built again.
    packages = os.environ["BENCH_PACKAGES"].split()
    cargo = ["cargo", "bench", "--quiet", "--frozen", *packages, "--bench", "failover"]
    subprocess.run(cargo, env={"ROUNDS": "5", **os.environ}, check=True)
