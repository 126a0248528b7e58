"""ADDR FOLDER COUNT SIZE BATCH...: times tf.data at its best, with and without its service."""

import json
import sys
import time
from collections.abc import Callable
from itertools import chain, product
from pathlib import Path

import tensorflow as tf
from timing import check_records, count_in_batches

ROUNDS = 3

files = sorted(map(str, Path(sys.argv[2]).iterdir()))
count, size, *batches = map(int, sys.argv[3:])
service = tf.data.experimental.service


def plain(batch: int, parallel: bool) -> tf.data.Dataset:
    names = tf.data.Dataset.from_tensor_slices(files)
    if parallel:
        records = names.interleave(
            tf.data.TFRecordDataset,
            block_length=batch,
            num_parallel_calls=tf.data.AUTOTUNE,
            deterministic=False,
        )
    else:
        records = names.flat_map(tf.data.TFRecordDataset)
    return records.batch(batch).prefetch(tf.data.AUTOTUNE)


def served(batch: int, parallel: bool) -> tf.data.Dataset:
    sharding = service.ShardingPolicy.DYNAMIC
    distribute = service.distribute(sharding, f"grpc://{sys.argv[1]}", compression=None)
    return plain(batch, parallel).apply(distribute)


def rate(dataset: tf.data.Dataset) -> float:
    """From the first batch to the last: the service starts and ends its passes on whole seconds."""
    times = []

    def timed(batch: tf.Tensor) -> list[bytes]:
        records: list[bytes] = batch.numpy()
        times.append(time.perf_counter())
        return records

    if (arrived := count_in_batches(map(timed, dataset))) != count:
        raise SystemExit(f"{arrived} of {count} records arrived")
    return count / (times[-1] - times[0])


def at_its_best(make: Callable[[int, bool], tf.data.Dataset]) -> dict[str, object]:
    batch, parallel = max(product(batches, [False, True]), key=lambda way: rate(make(*way)))
    dataset = make(batch, parallel)
    check_records(chain.from_iterable(dataset.as_numpy_iterator()), count, size)
    way = f"batches of {batch}, {'parallel' if parallel else 'serial'} reads"
    return {"way": way, "rates": [rate(dataset) for _ in range(ROUNDS)]}


results = {"TFRecordDataset": at_its_best(plain)}
results["tf.data service"] = at_its_best(served)
print(json.dumps(results))
