"""The end of a pass, on etcd: a slow trainer, and the pause before the next pass."""

from itertools import product
from statistics import median

from data import SMALL
from processes import etcd, load, master
from report import Report, rounded, spread, table

ROUNDS = 3
PASSES = 21


def run(report: Report) -> None:
    with etcd() as store, master(store) as server:
        place = server.addr, SMALL.folder()
        dealt = [load("straggler", *place, store=store) for _ in range(ROUNDS)]
        static = load("straggler", *place, "--static-split", store=store)
        gaps = {
            (trainers, "shuffled" if flags else "in order"): load(
                "boundary", *place, trainers, PASSES, *flags, store=store
            )
            for trainers, flags in product((1, 4), ([], ["--shuffle"]))
        }
    seconds, ideal = [run["seconds"] for run in dealt], static["ideal"]
    times = {
        "Ideal": rounded(ideal),
        "Ideal, at the paces that the trainers kept": spread([run["work"] for run in dealt]),
        "Croupier": spread(seconds),
        "Static split": rounded(static["seconds"]),
    }
    table(["One of 4 trainers is 10 times slower", "Seconds"], times.items())
    report.at_most("A pass with a slow trainer ÷ the ideal", median(seconds) / ideal, 1.1)

    rows = [(*case, rounded(gap["median"]), rounded(gap["most"])) for case, gap in gaps.items()]
    table(["Trainers", "Order", "Between passes, median, ms", "Longest"], rows)
    slowest = max(gap["median"] for gap in gaps.values())
    report.at_most("Between passes, in the slowest case, ms", slowest, 20)
