"""Corpora of real size and shape, faked with hard links: their start, reads, memory and shuffle."""

import os
from typing import Any, NamedTuple

from processes import BUILD, result_of, running, scratch, worker
from report import Report, rounded, table


class Corpus(NamedTuple):
    file: str
    copies: int
    # How many records are read. That is about ten chunks of each lane.
    records: int
    sources: int = 1


CORPORA = {
    "FineWeb": Corpus("fineweb.parquet", 25_000, 2_000_000),
    "A mix of 50 such": Corpus("fineweb.parquet", 100, 2_000_000, sources=50),
    "DCLM": Corpus("dclm.jsonl.zst", 27_838, 2_000_000),
    "A tenth of DCLM": Corpus("dclm.jsonl.zst", 2_784, 2_000_000),
    "LAION": Corpus("laion.tar", 40_000, 80_000),
    "Hub pictures, 110 KB": Corpus("pictures.parquet", 1000, 130_000),
    "Hub pictures, 1 MB": Corpus("large.parquet", 1000, 16_000),
    "Videos, 20 MB": Corpus("videos.tar", 1000, 1000),
}


def measure(folder: str, name: str, corpus: Corpus) -> dict[str, Any]:
    python, indexes = os.environ["BENCH_TORCH_PYTHON"], []
    for source in range(corpus.sources):
        links = f"{folder}/{name}/{source}"
        command = (BUILD / "examples/corpora", f"{folder}/{corpus.file}", corpus.copies, links)
        with running(*command) as process:
            reads = result_of(process)
        indexes.append(f"{links}/data.index")
    arguments = (f"{folder}/{name}/state", corpus.records, *indexes)
    fresh, resumed = (worker("read_corpus.py", *arguments, python=python) for _ in range(2))
    return {**fresh, "resumed": resumed, "reads": [fresh["read"] * times for times in reads]}


def run(report: Report) -> None:
    with scratch() as folder:
        worker("write_corpora.py", folder, python=os.environ["BENCH_TORCH_PYTHON"])
        all = {name: measure(folder, name, corpus) for name, corpus in CORPORA.items()}

    def start(figures: dict[str, Any]) -> str:
        return f"{rounded(figures['first_megabytes'])} MB, {figures['first_seconds']:.1f} s"

    table(
        ["Corpus", "Lanes", "Classes", "Opening", "First batch", "Resumed", "Reading, MiB"],
        [
            (
                name,
                it["lanes"],
                rounded(it["classes"]) if it["classes"] else "",
                f"{it['open_seconds']:.1f} s, {rounded(it['plan_mebibytes'])} MiB",
                start(it),
                start(it["resumed"]),
                rounded(it["mebibytes"]),
            )
            for name, it in all.items()
        ],
    )
    rows = [(name, *map(rounded, it["reads"])) for name, it in all.items() if "mix" not in name]
    table(["Bytes read for each delivered", "1 rank", "8", "64", "1,024"], rows)

    report.at_least("Classes in a step, tars", all["LAION"]["classes"], 100)
    report.at_least("Classes in a step, Parquet", all["Hub pictures, 110 KB"]["classes"], 100)
    report.at_least("Classes in a step, rows of 1 MB", all["Hub pictures, 1 MB"]["classes"], 15.5)
    report.at_most("DCLM: MB before the first batch", all["DCLM"]["first_megabytes"], 300)
    report.at_most("FineWeb: bytes read, 1 rank", all["FineWeb"]["read"], 1.15)
    report.at_most("FineWeb: bytes read, 64 ranks", all["FineWeb"]["reads"][2], 1.4)
    report.at_most("A mix: bytes read", all["A mix of 50 such"]["read"], 1.5)
    for name in ("FineWeb", "DCLM"):
        report.at_most(f"{name}: MiB of its plan", all[name]["plan_mebibytes"], 100)
    for figure in ("open_seconds", "plan_mebibytes"):
        growth = all["DCLM"][figure] / all["A tenth of DCLM"][figure]
        report.at_most(f"DCLM ÷ a tenth of it: {figure}", growth, 10)


def shuffle(report: Report) -> None:
    with scratch() as folder:
        orders = worker("shuffle_quality.py", folder, python=os.environ["BENCH_TORCH_PYTHON"])
    rows = [(name, f"{it[0]:.0f}", f"{it[1]:.1f} ± {it[2]:.1f}") for name, it in orders.items()]
    table(["Order", "Classes in a step", "Accuracy, %"], rows)
    lost = orders["A uniform shuffle"][1] - orders["`Loader`"][1]
    report.at_most("Points of accuracy below a uniform shuffle", lost, 1.5)
