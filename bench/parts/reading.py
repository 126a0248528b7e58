"""Records a second into one Python trainer."""

import sys
from itertools import product
from statistics import median

from data import LARGE, SMALL, TfRecords
from processes import WORKERS, free_port, master, serving, worker
from report import Report, spread, table


def measure(
    report: Report, data: TfRecords, batch: int, peer_batches: list[int]
) -> dict[str, float]:
    files = data.folder(), data.count, data.size
    with master() as server:
        rates = worker("read_croupier.py", *files, batch, server.addr, data.as_recordio())
    port = free_port()
    with serving(port, sys.executable, WORKERS / "tensorflow_service.py", port) as service:
        peers = worker("read_tensorflow.py", service.addr, *files, *peer_batches)
    rows = [(name, spread(each)) for name, each in rates.items()]
    rows += [(f"{name}, {peer['way']}", spread(peer["rates"])) for name, peer in peers.items()]
    table([f"{data.name} records; our batches hold {batch}", "Records a second"], rows)

    rates |= {name: peer["rates"] for name, peer in peers.items()}
    medians = {name: median(each) for name, each in rates.items()}
    plotted = {name: rate for name, rate in medians.items() if "one by one" not in name}
    plotted.pop("cat" if data is SMALL else "Python slices, batches")
    report.rates[f"{data.name} records a second"] = plotted
    return medians


def run(report: Report) -> None:
    small = measure(report, SMALL, 256, [256, 4096])
    large = measure(report, LARGE, 16, [4, 16, 64])
    for name, way in product(("TFRecord", "RecordIO"), ("one by one", "batches")):
        of_slices = 0.8 if (name, way) == ("RecordIO", "one by one") else 0.7
        for data, rates, targets in (
            (
                SMALL,
                small,
                {f"Python slices, {way}": of_slices, "tf.data service": 15, "TFRecordDataset": 8},
            ),
            (LARGE, large, {"cat": 0.5, "tf.data service": 4}),
        ):
            work, ours = f"{data.name} {name}, {way}", rates[f"Croupier, {name}, {way}"]
            for peer, target in targets.items():
                report.at_least(f"{work} ÷ {peer.partition(',')[0]}", ours / rates[peer], target)
            shuffled = rates[f"Croupier, {name}, shuffled, {way}"]
            report.at_least(f"{work}, shuffled ÷ in order", shuffled / ours, 0.7)
