"""`croupier.map` beside Ray Data and a bare loop; its start, its memory and its restart."""

import os
from statistics import median

from processes import scratch, worker
from report import Report, rounded, spread, table

RUNS = 3
WAYS = {
    "2 workers": "Croupier, 2 workers",
    "0 workers": "Croupier, in one process",
    "loop": "A bare pyarrow loop",
    "ray": "Ray Data with checkpoints, once Ray has started",
}


def run(report: Report) -> None:
    with scratch() as folder:

        def measure(what: str) -> dict[str, float]:
            python = os.environ["BENCH_TORCH_PYTHON"]
            figures: dict[str, float] = worker("map_costs.py", what, folder, python=python)
            return figures

        measure("write")
        runs = [{way: measure(way) for way in WAYS} for _ in range(RUNS)]
        tenfold, restart = measure("tenfold"), measure("restart")

    def figures(way: str, name: str) -> list[float]:
        return [each[way][name] for each in runs]

    rates = {way: figures(way, "rate") for way in WAYS}
    table(["1 GB of Parquet text", "Rows a second"], [(WAYS[it], spread(rates[it])) for it in WAYS])
    ours, memory = median(rates["2 workers"]), median(figures("2 workers", "megabytes"))
    print(f"\nA worker's peak: {rounded(memory)} MB, and {rounded(tenfold['megabytes'])} at 10 GB")
    report.at_least("`map` ÷ Ray Data", ours / median(rates["ray"]), 3)
    report.at_least("`map` ÷ a bare loop", ours / median(rates["loop"]), 1)
    report.at_most("Seconds until `map` works", median(figures("2 workers", "start")), 2)
    report.at_most("A worker's memory at 10 GB ÷ at 1 GB", tenfold["megabytes"] / memory, 1.1)
    report.at_most("Seconds to restart over 10,000 files", restart["start"], 10)
