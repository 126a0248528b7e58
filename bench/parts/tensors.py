"""Files to tensors beside a plain loop, and what a step of images costs the training thread."""

import os
from statistics import median

from processes import OUTPUT, on_ranks, scratch, worker
from report import Report, rounded, spread, table

# By work: its title, what is counted, its peer and the target.
WORKS = {
    "table": ("Parquet, 40 numeric columns", "rows", "pyarrow", 1.0),
    "vectors": ("Parquet, 768 floats in a row", "rows", "pyarrow", 1.0),
    "documents": ("Parquet token lists, packed", "tokens", "pyarrow and NumPy", 1.5),
    "windows": ("Windows of `.bin` files", "tokens", "`numpy.memmap`", 0.5),
    "pictures": ("JPEGs from tars, 2 workers", "pictures", "webdataset", 1.05),
}


def run(report: Report) -> None:
    folder, python, rows = OUTPUT / "tensors", os.environ["BENCH_LOADERS_PYTHON"], []
    if not folder.exists():
        with scratch() as partial:
            worker("write_tensors.py", f"{partial}/data", python=python)
            os.rename(f"{partial}/data", folder)
    for name, (title, unit, peer, target) in WORKS.items():
        ours, theirs = worker("read_tensors.py", name, folder / name, python=python)
        rows.append((f"{title}: {unit}", spread(ours), peer, spread(theirs)))
        report.at_least(f"{title} ÷ {peer}", median(ours) / median(theirs), target)
    table(["A second", "Croupier", "Peer", "The peer"], rows)


def steps(report: Report) -> None:
    rows = []
    for ranks in (1, 2):
        results = on_ranks("image_steps.py", ranks)
        for name, (wall, cpu) in results.items():
            rows.append((ranks, name, rounded(wall), rounded(cpu)))
            if name in ("1% dropped", "A mix"):
                where = f"{name.lower()}, ranks: {ranks}"
                thread, rate = cpu / results["`DataLoader`"][1], results["`Loader`"][0] / wall
                report.at_most(
                    f"The training thread's CPU ÷ a `DataLoader`'s, {where}", thread, 1.5
                )
                report.at_least(f"Steps a second ÷ without drops, {where}", rate, 0.6)
    table(["Ranks", "64 images from 2 workers", "ms a step", "The training thread's CPU, ms"], rows)
