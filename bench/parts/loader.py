"""The Loader beside a DataLoader with a DistributedSampler."""

import os
from contextlib import ExitStack
from statistics import median

from processes import WORKERS, free_port, result_of, running
from report import Report, spread, table


def run(report: Report) -> None:
    command, rows = (os.environ["BENCH_TORCH_PYTHON"], WORKERS / "loader_ranks.py"), []
    for ranks in (1, 2):
        port = free_port()
        with ExitStack() as stack:
            start = stack.enter_context
            processes = [start(running(*command, rank, ranks, port)) for rank in range(ranks)]
            results, *_ = map(result_of, processes)
        for step, rates in results.items():
            ratio = median(rates["Loader"]) / median(rates["DataLoader"])
            rows.append((ranks, step, *map(spread, rates.values()), f"{ratio:.2f}"))
            if step == "nothing":
                report.at_least(f"`Loader` ÷ `DataLoader`, ranks: {ranks}", ratio, 0.9)
    table(["Ranks", "A step trains", "`Loader`, rows a second", "`DataLoader`", "Ratio"], rows)
