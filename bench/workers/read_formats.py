"""WORK FOLDER COUNT [READER...]: times the loaders of one format, each at its best settings.

Each loader has a process of its own. They take turns, so that noise hits all.
"""

import json
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import format_readers as readers
import numpy
import torch
from format_readers import PADDING, ROW_TOKENS, Batches

# A loader whose passes have taken ENOUGH_SECONDS stops at the fewest.
FEWEST_ROUNDS, ROUNDS, ENOUGH_SECONDS = 3, 7, 6
# A pass is cut short this long after its first batch.
TRIAL_SECONDS, PASS_SECONDS = 1.5, 8
UNCACHED = "Croupier, no index cache"

Settings = dict[str, Any]


class Reader(NamedTuple):
    read: Callable[..., Batches]
    choices: list[Settings]


class Pass(NamedTuple):
    rate: float
    seconds: float
    whole: bool


def grid(**values: list[Any]) -> list[Settings]:
    return [dict(zip(values, each, strict=True)) for each in product(*values.values())]


def ours(read: Callable[..., Batches]) -> dict[str, Reader]:
    return dict.fromkeys(["Croupier", UNCACHED], Reader(read, grid(num_workers=[0, 1, 2])))


HUGGING_FACE = Reader(
    readers.hugging_face,
    grid(num_workers=[0], buffer_size=[1000, 10_000], max_buffer_input_shards=[1, 10])
    + grid(num_workers=[1, 2], buffer_size=[1000], max_buffer_input_shards=[1]),
)
LINES = {**ours(readers.croupier_columns), "Hugging Face streaming": HUGGING_FACE}
WORKS = {
    "loads": {
        **ours(readers.croupier_loads),
        "A bare loop, unshuffled": Reader(readers.bare_loop, grid(mode=["r", "rb"])),
    },
    "jsonl": LINES,
    "zstd": LINES,
    "csv": LINES,
    "arrow": LINES,
    "parquet": {
        **LINES,
        "litData": Reader(
            readers.litdata,
            # Without low_memory it uses Polars, which hangs in a forked worker.
            grid(num_workers=[0, 2], low_memory=[True]) + grid(num_workers=[0], low_memory=[False]),
        ),
        "Zephon": Reader(
            readers.zephon,
            grid(runner=["inline", "threads"], fetch=[6000], row_group_cache=[False, True]),
        ),
        "pyarrow, unshuffled": Reader(
            readers.pyarrow_dicts, grid(batch_size=[64, 1000], use_threads=[False, True])
        ),
    },
    "webdataset": {
        **ours(readers.croupier_samples),
        "webdataset": Reader(readers.webdataset, grid(num_workers=[0, 1, 2], buffer=[100, 1000])),
    },
    "tokens": {
        "Croupier": Reader(readers.croupier_tokens, grid(num_workers=[0, 1, 2])),
        "The tokenizer alone": Reader(
            readers.tokenizer_alone,
            grid(call=["encode_batch", "encode_batch_fast"], batch_size=[256]),
        ),
        "Zephon": Reader(
            readers.zephon_tokens,
            # Its processes take longer to start than a pass takes, and are slower when forked.
            grid(runner=["threads"], parallelism=[2, 4]) + grid(runner=["inline"], parallelism=[1]),
        ),
    },
}


def tally(batches: list[Any]) -> Any:
    return numpy.bincount(numpy.concatenate(batches), minlength=PADDING + 1)


def all_tokens(folder: Path) -> Any:
    return tally(list(readers.tokenizer_alone(folder, "encode_batch_fast", 256)))


def one_pass(
    work: str, name: str, folder: Path, settings: Settings, limit: float, expected: Any
) -> Pass:
    """`expected` says how often each number or token is in the data."""
    if name == UNCACHED:
        os.environ["CROUPIER_INDEX_CACHE"] = "off"
    whole = True
    began = time.perf_counter()
    batches = WORKS[work][name].read(folder, **settings)
    arrived = [next(batches)]
    first = time.perf_counter()
    for batch in batches:
        arrived.append(batch)
        if time.perf_counter() - first > limit:
            whole = False
            break
    set_up, reading = first - began, time.perf_counter() - first
    del batches

    counts = numpy.bincount(numpy.concatenate(arrived), minlength=len(expected))
    if work == "tokens":
        counts[PADDING] = 0
    # Zephon drops the tokens that do not fill a last row.
    spared = ROW_TOKENS - 1 if (work, name) == ("tokens", "Zephon") else 0
    missing = expected.sum() - counts.sum()
    if (counts > expected).any() or (whole and missing > spared):
        raise RuntimeError(f"{name}, {settings}: not each record once; {missing} are missing")
    # A part of a pass bears only its share of the set-up.
    rate = 1 / (set_up / expected.sum() + reading / counts.sum())
    return Pass(float(rate), set_up + reading, whole)


def measure(work: str, folder: Path, count: int, names: list[str]) -> dict[str, object]:
    with ExitStack() as stack:
        fork = multiprocessing.get_context("fork")
        processes = {name: stack.enter_context(ProcessPoolExecutor(1, fork)) for name in names}
        expected = numpy.ones(count, int)
        if work == "tokens":
            with ProcessPoolExecutor(1, fork) as process:
                expected = process.submit(all_tokens, folder).result()

        def run(name: str, settings: Settings, limit: float) -> Pass:
            arguments = work, name, folder, settings, limit, expected
            result = processes[name].submit(one_pass, *arguments).result()
            print(f"{name}, {settings}: {result.rate:,.0f}", file=sys.stderr)
            return result

        def best_settings(name: str) -> Settings:
            choices = WORKS[work][name].choices
            # This pays for the imports and the indexes.
            run(name, choices[0], 0)
            return max(choices, key=lambda settings: run(name, settings, TRIAL_SECONDS).rate)

        best = {name: best_settings(name) for name in names}
        passes: dict[str, list[Pass]] = {name: [] for name in names}
        for turn, name in product(range(ROUNDS), names):
            if turn < FEWEST_ROUNDS or sum(p.seconds for p in passes[name]) < ENOUGH_SECONDS:
                passes[name].append(run(name, best[name], PASS_SECONDS))
    return {
        name: {
            "settings": best[name],
            "rates": [each.rate for each in passes[name]],
            "whole": all(each.whole for each in passes[name]),
        }
        for name in names
    }


if __name__ == "__main__":
    work, folder, count = sys.argv[1], Path(sys.argv[2]).absolute(), int(sys.argv[3])
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        os.environ.pop("CROUPIER_INDEX_CACHE", None)
        for variable in ("BENCH_SCRATCH", "CROUPIER_CACHE_DIR", "HF_HOME", "HOME"):
            os.environ[variable] = scratch
        os.environ["HF_HUB_OFFLINE"] = "1"
        print(json.dumps(measure(work, folder, count, sys.argv[4:] or list(WORKS[work]))))
