"""ADDR TRAINERS: times DLRover's master at dealing tasks and taking their acknowledgements."""

import json
import multiprocessing
import os
import sys
import time
import uuid
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from itertools import chain

from dlrover.proto import elastic_training_pb2
from dlrover.python.elastic_agent.master_client import GrpcMasterClient
from timing import check_once_each

TASKS = 3000
ROUNDS = 3


def connect(trainer: int) -> GrpcMasterClient:
    return GrpcMasterClient(sys.argv[1], trainer, "worker", 60)


def train(dataset: str, trainer: int) -> list[tuple[int, float]]:
    """Each task's record, and when it was finished."""
    master, finished = connect(trainer), []
    while (task := master.get_task(dataset)[1]).shard.end > 0:
        master.report_task_result(dataset, task.task_id, "")
        finished.append((task.shard.start, time.monotonic()))
    return finished


def train_all(dataset: str, trainers: range) -> list[tuple[int, float]]:
    with ThreadPoolExecutor(len(trainers)) as threads:
        return list(chain(*threads.map(train, [dataset] * len(trainers), trainers)))


def new_dataset() -> str:
    """A task for each record."""
    name = uuid.uuid4().hex
    connect(0).report_dataset_shard_params(
        batch_size=1,
        num_epochs=1,
        dataset_size=TASKS,
        num_minibatches_per_shard=1,
        dataset_name=name,
        task_type=elastic_training_pb2.TRAINING,
        storage_type="table",
    )
    return name


def rate(pool: ProcessPoolExecutor, shares: list[range], dataset: str) -> float:
    numbers, times = zip(*chain(*pool.map(train_all, [dataset] * len(shares), shares)), strict=True)
    check_once_each(numbers, TASKS)
    return TASKS / float(max(times) - min(times))


if __name__ == "__main__":
    # All at once, since the master exits when it has no unfinished data set.
    datasets = [new_dataset() for _ in range(ROUNDS)]
    processes = min(4, len(os.sched_getaffinity(0)))
    shares = [range(first, int(sys.argv[2]), processes) for first in range(processes)]
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
        print(json.dumps([rate(pool, shares, dataset) for dataset in datasets]))
