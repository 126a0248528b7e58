"""WHAT FOLDER: the length of each of a million texts of 1 KB, from Parquet to Parquet."""

import json
import os
import resource
import shutil
import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy
import pyarrow as pa
import pyarrow.parquet as pq

import croupier

FILES, ROWS, BATCH = 16, 1_000_000, 256
WHAT, FOLDER = sys.argv[1], Path(sys.argv[2])
CORPUS, OUT, STARTED = FOLDER / "corpus", FOLDER / "out", FOLDER / "started"


def lengths(batch: Any) -> dict[str, Any]:
    return {"id": batch["id"], "length": [len(text) for text in batch["text"]]}


class Lengths:
    def __init__(self) -> None:
        self.has_started = False

    def __call__(self, batch: Any) -> dict[str, Any]:
        if not self.has_started:
            self.has_started = True
            with STARTED.open("a") as log:
                print(time.time(), file=log)
        return lengths(batch)


def write() -> dict[str, float]:
    draw, rows = numpy.random.default_rng(0), ROWS // FILES
    letters = numpy.array(list("abcdefghijklmnopqrstuvwxyz"))
    words = numpy.array(["".join(draw.choice(letters, 2 + n % 7)) for n in range(50_000)], object)
    CORPUS.mkdir()
    for file in range(FILES):
        texts = [" ".join(text) for text in words[draw.zipf(1.2, (rows, 170)) % len(words)]]
        table = pa.table({"id": numpy.arange(rows) + file * rows, "text": texts})
        pq.write_table(table, CORPUS / f"{file:02}.parquet", row_group_size=10_000)
    return {}


def ours(corpus: Path, workers: int, rows: int) -> dict[str, float]:
    STARTED.unlink(missing_ok=True)
    began = time.time()
    result = croupier.map(Lengths, corpus, OUT, batch_size=BATCH, workers=workers, progress=False)
    rate = rows / (time.time() - began)
    assert result.rows == rows
    start = min(map(float, STARTED.read_text().split())) - began
    megabytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6
    return {"rate": rate, "start": start, "megabytes": megabytes}


def loop() -> dict[str, float]:
    began = time.time()
    OUT.mkdir()
    for path in sorted(CORPUS.iterdir()):
        batches = pq.ParquetFile(path).iter_batches(BATCH)
        columns = ({"id": it["id"].to_numpy(), "text": it["text"].to_pylist()} for it in batches)
        table = pa.concat_tables(pa.table(lengths(batch)) for batch in columns)
        pq.write_table(table, OUT / path.name)
    return {"rate": ROWS / (time.time() - began)}


def on_ray() -> dict[str, float]:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    import ray
    from ray.data.checkpoint import CheckpointConfig

    # Its sockets need a short path.
    with tempfile.TemporaryDirectory(dir="/tmp") as own:
        ray.init("local", include_dashboard=False, _node_ip_address="127.0.0.1", _temp_dir=own)
        context: Any = ray.data.DataContext.get_current()
        context.checkpoint_config = CheckpointConfig("id", checkpoint_path=f"{own}/checkpoints")
        began = time.time()
        data = ray.data.read_parquet(str(CORPUS))
        data.map_batches(lengths, batch_size=BATCH).write_parquet(str(OUT))
        rate = ROWS / (time.time() - began)
        ray.shutdown()
    return {"rate": rate}


def tenfold() -> dict[str, float]:
    (links := FOLDER / "tenfold").mkdir()
    for copy in range(10):
        for path in CORPUS.iterdir():
            os.link(path, links / f"{copy}-{path.name}")
    return ours(links, 2, 10 * ROWS)


def restart() -> dict[str, float]:
    """A run that closes a file for each batch makes the 10,000. One more input file is left."""
    from croupier._map.output import Output

    _, *others = sorted(CORPUS.iterdir())
    with patch.object(Output, "is_due", return_value=True):
        croupier.map(lengths, others, OUT, batch_size=ROWS // 11_000, progress=False)
    assert len(os.listdir(OUT)) > 10_000
    return ours(CORPUS, 2, ROWS)


WORKS = {
    "2 workers": lambda: ours(CORPUS, 2, ROWS),
    "0 workers": lambda: ours(CORPUS, 0, ROWS),
    "ray": on_ray,
    **{work.__name__: work for work in (write, loop, tenfold, restart)},
}
shutil.rmtree(OUT, ignore_errors=True)
figures = WORKS[WHAT]()
if WHAT not in ("write", "tenfold"):
    ids = numpy.sort(pq.read_table(OUT)["id"].to_numpy())
    assert numpy.array_equal(ids, numpy.arange(ROWS)), "an output is missing, or came twice"
print(json.dumps(figures))
