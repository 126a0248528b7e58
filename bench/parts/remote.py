"""One rank's Loader on S3, with 30 ms added to each request and with none."""

import os
import sys
from pathlib import Path
from statistics import median
from typing import Any

from data import DOCUMENTS, SAMPLES, formats_folder
from processes import WORKERS, free_port, scratch, serving, worker
from report import Report, rounded, spread, table

# The folder, its files' ending, its records, and how many copies exceed the read-ahead budget.
FORMATS = {
    "Parquet": ("parquet", "parquet", DOCUMENTS, 6),
    "JSON Lines": ("jsonl", "jsonl", DOCUMENTS, 6),
    "WebDataset": ("webdataset", "tar", SAMPLES, 3),
}


def measure(name: str, ending: str, count: int, copies: int) -> Any:
    port, python = free_port(), os.environ["BENCH_TORCH_PYTHON"]
    with scratch() as folder:
        for file in (formats_folder() / name).iterdir():
            for copy in range(copies):
                Path(folder, f"{copy}-{file.name}").hardlink_to(file)
        with serving(port, sys.executable, WORKERS / "slow_s3.py", port, folder) as server:
            return worker("read_remote.py", server.addr, ending, count, copies, python=python)


def run(report: Report) -> None:
    rows = []
    for title, data in FORMATS.items():
        delays = list(zip(*measure(*data), strict=True))
        near, far = ([each["rate"] for each in passes] for passes in delays)
        starts = (rounded(median(each["start"] for each in passes)) for passes in delays)
        rows.append((title, spread(near), spread(far), " and ".join(starts)))
        report.at_least(f"S3 with 30 ms ÷ with none, {title}", median(far) / median(near), 0.8)
    header = "Records a second after the first batch", "With 30 ms", "Seconds to the first batch"
    table(["From S3, shuffled", *header], rows)
