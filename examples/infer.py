"""Batch inference by independent workers. Kill or add any of them: every image gets its output.

    croupier run --trainers 2 -- python examples/infer.py digits

It reads the checkpoint that train.py left, and writes "ID<tab>DIGIT" lines into digits/outputs.
A batch is committed only once its file is on disk. A worker that dies between the two leaves an
id in two files, so read the outputs by id.

A record that cannot be decoded is given up, and listed at the end. Once its cause is mended, run
again with --retry against the same master or --state-dir: only the failed records are dealt.
"""

import argparse
import os
import sys
import uuid
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import torch
from digits import decode, make_model

import croupier

MAX_OPEN_BATCHES = 4


def write_durably(folder: Path, text: str) -> None:
    partial = folder / f"{uuid.uuid4().hex}.partial"
    with partial.open("w") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    partial.rename(partial.with_suffix(".tsv"))
    descriptor = os.open(folder, os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)


@torch.no_grad()
def main(folder: Path, retry: bool = False) -> list[croupier.FailedRecord]:
    model = make_model()
    model.load_state_dict(torch.load(folder / "checkpoint.pt")["model"])
    outputs = folder / "outputs"
    outputs.mkdir(exist_ok=True)

    def label(batch: croupier.Batch) -> dict[int, int]:
        images = {}
        for number, record in zip(batch.ids, batch, strict=True):
            try:
                images[number] = decode(record)[0]
            except ValueError as error:
                client.fail([number], str(error))
        digits = model(torch.stack([*images.values()])).argmax(1).tolist() if images else []
        return dict(zip(images, digits, strict=True))

    def store(batch: croupier.Batch, digits: dict[int, int]) -> None:
        pairs = digits.items()
        write_durably(outputs, "".join(f"{number}\t{digit}\n" for number, digit in pairs))
        client.commit(batch)

    # Failed records are listed at the end, so they need not raise.
    client = croupier.Client(auto_commit=False, on_failure="warn")
    with client, ThreadPoolExecutor(2) as writers:
        client.set_dataset(folder / "test")
        if retry:
            print(f"retrying {client.retry_failed(0)} records")
        writing: deque[Future[None]] = deque()
        # batches() ends when the pass waits for open batches. passes() comes back to the pass
        # until it is over, so this worker takes on the records of one that dies meanwhile.
        for pass_number in client.passes(1):
            for batch in client.batches(pass_number, 16):
                writing.append(writers.submit(store, batch, label(batch)))
                if len(writing) > MAX_OPEN_BATCHES:
                    writing.popleft().result()
            while writing:
                writing.popleft().result()
        return client.failed(0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Labels the test images with train.py's model.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--retry", action="store_true", help="deal the failed records again")
    arguments = parser.parse_args()
    failed = main(arguments.folder, arguments.retry)
    for record in failed:
        print(f"no output for {record.id}, in {record.file}: {record.cause}", file=sys.stderr)
    sys.exit(3 if failed else 0)
