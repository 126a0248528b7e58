"""Failover between two masters. The program shares its harness with the tests."""

import os
import subprocess

from report import Report


def run(_: Report) -> None:
    cargo = ["cargo", "bench", "--quiet", "--frozen", "--workspace", "--bench", "failover"]
    subprocess.run(cargo, env={"ROUNDS": "5", **os.environ}, check=True)
