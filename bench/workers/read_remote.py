"""ADDR ENDING COUNT COPIES: times one rank's Loader on slow_s3.py, with and without a delay."""

import json
import os
import sys
import tempfile
import time

import numpy
import torch
from format_readers import BATCH, COLUMNS, ids, labels

from croupier.torch import Loader

ROUNDS = 3
BUCKETS = ("ms0", "ms30")

addr, ending = sys.argv[1:3]
count, copies = map(int, sys.argv[3:])
columns, numbers_of = (None, labels) if ending == "tar" else (COLUMNS, ids)


def loader_of(bucket: str) -> Loader:
    return Loader(f"s3://{bucket}/*.{ending}", BATCH, True, columns=columns, collate_fn=numbers_of)


def one_pass(bucket: str) -> dict[str, float]:
    """The rate is from the first batch to the last, as that of a long pass would be."""
    began = time.perf_counter()
    with loader_of(bucket) as loader:
        batches = iter(loader)
        arrived = [next(batches)]
        first = time.perf_counter()
        arrived.extend(batches)
        seconds = time.perf_counter() - first
    if numpy.bincount(numpy.concatenate(arrived)).tolist() != [copies] * count:
        raise SystemExit(f"what arrived is not each of {count} records {copies} times")
    return {"rate": (count * copies - BATCH) / seconds, "start": first - began}


torch.set_num_threads(1)
with tempfile.TemporaryDirectory() as cache:
    for name in [name for name in os.environ if name.startswith(("AWS_", "CROUPIER_"))]:
        del os.environ[name]
    # An explicit endpoint and keys, so that nothing asks a metadata service.
    os.environ.update(
        AWS_ENDPOINT_URL=f"http://{addr}",
        AWS_ACCESS_KEY_ID="bench",
        AWS_SECRET_ACCESS_KEY="bench",
        AWS_REGION="us-east-1",
        CROUPIER_CACHE_DIR=cache,
    )
    # This fills the index cache.
    for bucket in BUCKETS:
        with loader_of(bucket) as loader:
            len(loader)
    print(json.dumps([[one_pass(bucket) for bucket in BUCKETS] for _ in range(ROUNDS)]))
