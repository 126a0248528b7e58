"""The Loader beside a DataLoader with a DistributedSampler, and what its fixed order costs."""

import os
from statistics import median
from typing import Any

from processes import BUILD, on_ranks, result_of, running, scratch, worker
from report import Report, rounded, spread, table


def run(report: Report) -> None:
    rows = []
    for ranks in (1, 2):
        results = on_ranks("loader_ranks.py", ranks)
        for step, rates in results.items():
            ratio = median(rates["Loader"]) / median(rates["DataLoader"])
            rows.append((ranks, step, *map(spread, rates.values()), f"{ratio:.2f}"))
            if step == "nothing":
                report.at_least(f"`Loader` ÷ `DataLoader`, ranks: {ranks}", ratio, 1)
    table(["Ranks", "A step trains", "`Loader`, rows a second", "`DataLoader`", "Ratio"], rows)


def budget(report: Report) -> None:
    results = on_ranks("budget_ranks.py", 2)
    rows = [
        (name, f"{it['padding']:.1%}", f"{it['slowest']:.1%}", int(it["peak"]), spread(it["rates"]))
        for name, it in results.items()
    ]
    table(
        ["", "Padding", "Slowest rank over the mean", "Peak tokens", "Real tokens a second"], rows
    )
    ours, fixed = results.values()
    report.at_most("Padding under a budget, %", 100 * ours["padding"], 10)
    report.at_most("The slowest rank's cost over the mean, %", 100 * ours["slowest"], 5)
    report.at_least("`Budget` ÷ fixed batches", median(ours["rates"]) / median(fixed["rates"]), 1.5)


def cost(what: str) -> Any:
    with scratch() as folder:
        return worker("loader_costs.py", what, folder, python=os.environ["BENCH_TORCH_PYTHON"])


def schedule_ms(*drop_one_in: int) -> float:
    with running(BUILD / "examples/load", "schedule", 4096, 32, *drop_one_in) as process:
        return float(result_of(process)["step_ms"])


def costs(report: Report) -> None:
    report.at_most("A rank's schedule among 4,096, ms a step", schedule_ms(), 1)
    report.at_most("The same with 1% of the records dropped", schedule_ms(100), 1)
    (chunks, state), gzip = cost("chunks"), cost("gzip")
    rows = {"1,000 chunks": (chunks, 1.4), "64 gzip files": (gzip, 2)}
    for name, (ratios, target) in rows.items():
        report.at_most(f"Bytes that ranks read ÷ the data, {name}", max(ratios.values()), target)
    figures = [(name, *map(rounded, ratios.values())) for name, (ratios, _) in rows.items()]
    table(["Bytes read ÷ the data, by ranks", *chunks], figures)
    report.at_most("A `Loader`'s state with 64 lanes, bytes", state, 4096)
    for budget, growth in cost("memory").items():
        report.at_most(f"A rank's growth with a budget of {budget} MiB, MiB", growth, int(budget))


def mix(report: Report) -> None:
    with scratch() as folder:
        growths = worker("mix_costs.py", folder, python=os.environ["BENCH_TORCH_PYTHON"])
    for budget, growth in growths.items():
        name = f"A rank's growth over 50 sources with a budget of {budget} MiB, MiB"
        report.at_most(name, growth, int(budget))
