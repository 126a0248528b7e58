"""Batch inference by independent workers. Kill or add any of them: every image gets its output.

    croupier run --trainers 2 -- python examples/infer.py digits

It reads the checkpoint that train.py left, and writes "ID<tab>DIGIT" lines into digits/outputs.
A batch is committed only once its file is on disk. A worker that dies between the two leaves an
id in two files, so read the outputs by id.
"""

import argparse
import os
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
def main(folder: Path) -> None:
    model = make_model()
    model.load_state_dict(torch.load(folder / "checkpoint.pt")["model"])
    outputs = folder / "outputs"
    outputs.mkdir(exist_ok=True)

    def store(batch: croupier.Batch, digits: list[int]) -> None:
        pairs = zip(batch.ids, digits, strict=True)
        write_durably(outputs, "".join(f"{number}\t{digit}\n" for number, digit in pairs))
        client.commit(batch)

    with croupier.Client(auto_commit=False) as client, ThreadPoolExecutor(2) as writers:
        client.set_dataset(folder / "test")
        writing: deque[Future[None]] = deque()
        for batch in client.batches(0, 16):
            images = torch.stack([decode(record)[0] for record in batch])
            writing.append(writers.submit(store, batch, model(images).argmax(1).tolist()))
            if len(writing) > MAX_OPEN_BATCHES:
                writing.popleft().result()
        for write in writing:
            write.result()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Labels the test images with train.py's model.")
    parser.add_argument("folder", type=Path)
    main(parser.parse_args().folder)
