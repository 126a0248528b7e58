"""The Loader beside other loaders, format by format."""

import os
from statistics import median
from typing import NamedTuple

from data import DOCUMENTS, SAMPLES, formats_folder
from processes import worker
from report import Report, spread, table

HUGGING_FACE = "Hugging Face streaming"


class Work(NamedTuple):
    title: str
    folder: str
    # Each is held against the fastest of its peers.
    targets: dict[tuple[str, ...], float]
    records: int = DOCUMENTS
    unit: str = "rows"


WORKS = {
    "loads": Work("JSON Lines with `json.loads`", "jsonl", {("A bare loop, unshuffled",): 0.7}),
    "jsonl": Work("JSON Lines with `columns=`", "jsonl", {(HUGGING_FACE,): 2}),
    "zstd": Work("JSON Lines in zstd with `columns=`", "zstd", {(HUGGING_FACE,): 2}),
    "csv": Work("CSV", "csv", {(HUGGING_FACE,): 1}),
    "arrow": Work("Arrow", "arrow", {(HUGGING_FACE,): 1}),
    "parquet": Work(
        "Parquet", "parquet", {("litData", "Zephon", HUGGING_FACE): 3, ("pyarrow, unshuffled",): 1}
    ),
    "webdataset": Work("WebDataset", "webdataset", {("webdataset",): 3}, SAMPLES, "samples"),
    "tokens": Work(
        "Tokenised and packed",
        "tokens",
        {("The tokenizer alone",): 0.7, ("Zephon",): 2},
        unit="tokens",
    ),
}


def run(name: str, report: Report) -> None:
    work, python = WORKS[name], os.environ["BENCH_LOADERS_PYTHON"]
    folder = formats_folder() / work.folder
    results = worker("read_formats.py", name, folder, work.records, python=python)
    rows = [
        (
            reader,
            spread(result["rates"]) + ("" if result["whole"] else ", on part of a pass"),
            ", ".join(f"`{key}={value}`" for key, value in result["settings"].items()),
        )
        for reader, result in results.items()
    ]
    table([work.title, f"{work.unit.capitalize()} a second", "Best settings"], rows)

    rates = {reader: median(result["rates"]) for reader, result in results.items()}
    for peers, target in work.targets.items():
        peer = max(peers, key=rates.__getitem__)
        report.at_least(f"{work.title} ÷ {peer}", rates["Croupier"] / rates[peer], target)
    report.rates[f"{work.title.replace('`', '')}, {work.unit} a second"] = rates
