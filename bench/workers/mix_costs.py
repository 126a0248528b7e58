"""FOLDER: a rank's memory over a packed mix of 50 sources, on data that it writes there."""

import gzip
import json
import os
import sys
import time
from pathlib import Path
from typing import Any

# First, since it may need a newer C++ library than the one that pyarrow would load.
import torch

# isort: split
import pyarrow
import pyarrow.parquet
import zstandard
from loader_costs import counter, in_processes

import croupier
from croupier.torch import Loader, Mix, Source

SOURCES, FILES, RECORDS, RECORD_BYTES = 50, 4, 10_000, 4000
STEPS = 1500


def write_one_of_each_format(folder: Path) -> None:
    texts = [os.urandom(RECORD_BYTES // 2).hex() for _ in range(RECORDS)]
    lines = "".join(f'{{"text": "{text}"}}\n' for text in texts).encode()
    (folder / "a.jsonl.gz").write_bytes(gzip.compress(lines, 1))
    (folder / "a.jsonl.zst").write_bytes(zstandard.compress(lines))
    (folder / "a.bin").write_bytes("".join(texts).encode())
    pyarrow.parquet.write_table(pyarrow.table({"text": texts}), folder / "a.parquet")
    with croupier.Writer(folder / "a.recordio") as writer:
        for text in texts:
            writer.write(text.encode())


def tokenize(record: Any) -> list[int]:
    return list(range(50))


def growth(folder: Path, budget_mib: int) -> float:
    """By how many MiB a rank grows when read-ahead outruns it."""
    sources = {}
    for place in sorted(each for each in folder.iterdir() if each.is_dir()):
        is_tokens = any(place.glob("*.bin"))
        options: dict[str, Any] = {"dtype": "uint16", "window": 2000} if is_tokens else {}
        sources[place.name] = Source(place, transform=tokenize, **options)
    budget = {"read_ahead_bytes": budget_mib << 20}
    loader = Loader(Mix(sources), 8, shuffle=True, pack=512, client_options=budget)
    assert len(loader.sources) == SOURCES
    before = peak = counter("status", "RssAnon")
    for step, _ in loader.steps(STEPS):
        if step % (STEPS // 10) == 1:
            time.sleep(0.5)
        peak = max(peak, counter("status", "RssAnon"))
    return (peak - before) / 1024


if __name__ == "__main__":
    torch.set_num_threads(1)
    folder = Path(sys.argv[1])
    in_processes(write_one_of_each_format, [(folder,)])
    formats = sorted(folder.iterdir())
    for number in range(SOURCES):
        file = formats[number % len(formats)]
        (folder / str(number)).mkdir()
        for copy in range(FILES):
            (folder / str(number) / f"{copy}{file.name}").hardlink_to(file)
    budgets = (128, 256, 1024)
    print(json.dumps({each: in_processes(growth, [(folder, each)])[0] for each in budgets}))
