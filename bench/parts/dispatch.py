"""Tasks dealt and finished a second, and what each costs the master and etcd."""

import os
from statistics import median

from processes import etcd, free_port, load, master, serving, worker
from report import Report, rounded, spread, table

ROUNDS = 3
CROWD, CROWD_SECONDS = 2000, 30
LOADS: dict[str, list[object]] = {
    "Croupier, 10,000 tasks": [10_000, "--passes=20"],
    "Croupier, 1,000,000 tasks": [1_000_000],
    "Croupier, `GetTask` and `FinishTask`": [20_000, "--plain-calls"],
}
FENCED = "etcd, fenced transactions in sequence"
COSTS = ["Master's CPU, µs", "etcd's CPU, µs", "Bytes sent to etcd", "etcd commits"]

Run = dict[str, float]


def per_task(runs: list[Run], counter: str) -> float:
    return median(run[counter] / run["count"] for run in runs)


def costs(runs: list[Run]) -> list[str]:
    units = {"master_cpu": 1e6, "etcd_cpu": 1e6, "bytes": 1, "commits": 1}
    return [rounded(per_task(runs, counter) * unit) for counter, unit in units.items()]


def dlrover() -> dict[str, list[float]]:
    python, port = os.environ["BENCH_DLROVER_PYTHON"], free_port()
    # It would log two lines for each task.
    os.environ["DLROVER_LOG_LEVEL"] = "WARNING"
    flags = "--platform=local", "--job_name=bench", "--node_num=1", f"--port={port}"
    rates = {}
    for trainers in (4, 64):
        with serving(port, python, "-m", "dlrover.python.master.main", *flags) as server:
            name = f"DLRover, {trainers} trainers"
            rates[name] = worker("dlrover_trainers.py", server.addr, trainers, python=python)
    return rates


def run(report: Report) -> None:
    runs: dict[str, list[Run]] = {name: [] for name in [*LOADS, FENCED]}
    for _ in range(ROUNDS):
        with etcd() as store:
            runs[FENCED].append(load("fenced", store.addr, store=store))
            with master(store) as server:
                for name, flags in LOADS.items():
                    runs[name].append(
                        load("tasks", server.addr, *flags, store=store, master=server)
                    )
    rates = {name: [run["count"] / run["seconds"] for run in each] for name, each in runs.items()}
    peers = dlrover()
    rows = [[name, spread(rates[name]), *costs(runs[name])] for name in runs]
    rows += [[name, spread(each), *[""] * len(COSTS)] for name, each in peers.items()]
    table(["64 trainers; costs are for a task", "Tasks a second", *COSTS], rows)

    few, many, _ = LOADS
    ours, fenced = median(rates[few]), median(rates[FENCED])
    best_peer = max(map(median, peers.values()))
    report.at_least("Tasks a second ÷ etcd's fenced transactions", ours / fenced, 10)
    report.at_least("Tasks a second ÷ DLRover", ours / best_peer, 15)
    report.at_least("Tasks a second, 1,000,000 ÷ 10,000 tasks", median(rates[many]) / ours, 0.8)
    growth = per_task(runs[many], "bytes") / per_task(runs[few], "bytes")
    report.at_most("Bytes for a task, 1,000,000 ÷ 10,000 tasks", growth, 1)
    report.rates["Tasks a second"] = {
        "Croupier, on etcd": ours,
        "etcd, fenced transactions": fenced,
        "DLRover, in memory": best_peer,
    }


def crowd(report: Report) -> None:
    with etcd() as store, master(store) as server:
        run = load("crowd", server.addr, CROWD, CROWD_SECONDS, store=store, master=server)
        figures = {
            "Tasks a second": rounded(run["count"] / run["seconds"]),
            "Wait for a task, p50 and p99, ms": percentiles(run, "wait"),
            "Storing one task and dealing the next, p50 and p99, ms": percentiles(
                run, "round_trip"
            ),
            **{f"{name}, for a task": cost for name, cost in zip(COSTS, costs([run]), strict=True)},
            "Heartbeats for a task": rounded(run["heartbeats_per_task"]),
            "Master's peak memory, MB": rounded(server.peak_megabytes()),
        }
    table([f"{CROWD:,} trainers for {CROWD_SECONDS} s", "Figure"], figures.items())
    report.at_most(f"Tasks that came twice, {CROWD:,} trainers", run["redealt"], 0)
    report.at_most("Heartbeats for a task, at a task a second", run["heartbeats_per_task"], 1.2)
    served = run["count"] / run["master_cpu"]
    report.at_least("Trainers at a task a second for one core of the master", served, 5000)


def percentiles(run: Run, name: str) -> str:
    return " and ".join(rounded(run[f"{name}_p{percent}"]) for percent in (50, 99))
