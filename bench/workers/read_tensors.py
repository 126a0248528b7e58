"""WORK FOLDER: times shuffled passes to tensors, set-up included, in turns with a peer's loop."""

import io
import json
import random
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import torch

# isort: split
import numpy
import pyarrow.parquet as pq
import webdataset
from PIL import Image
from torch.utils.data import DataLoader

from croupier.torch import Loader

ROUNDS, ROW_TOKENS, TOKEN_ROWS = 5, 2048, 8
Tensors = Iterable[torch.Tensor]
draw = numpy.random.default_rng(0)


def shuffled_tables(files: list[str]) -> Iterator[Any]:
    for path in draw.permutation(files):
        table = pq.read_table(path)
        yield table.take(draw.permutation(len(table))).combine_chunks()


def table_loop(files: list[str]) -> Tensors:
    for table in shuffled_tables(files):
        columns = {name: table[name].to_numpy() for name in table.column_names}
        for at in range(0, len(table), 4096):
            yield {name: torch.from_numpy(it[at : at + 4096]) for name, it in columns.items()}["f0"]


def vector_loop(files: list[str]) -> Tensors:
    for table in shuffled_tables(files):
        vectors = table["vector"].chunk(0).flatten().to_numpy().reshape(-1, 768)
        for at in range(0, len(vectors), 256):
            yield torch.from_numpy(vectors[at : at + 256])


def packing_loop(files: list[str]) -> Tensors:
    """It makes the labels and positions that keep the documents apart, as a Loader does."""
    size = TOKEN_ROWS * ROW_TOKENS
    for table in shuffled_tables(files):
        lists = table["input_ids"].chunk(0)
        tokens, starts = lists.flatten().to_numpy().astype("int64"), lists.offsets.to_numpy()
        positions = numpy.arange(len(tokens)) - numpy.repeat(starts[:-1], numpy.diff(starts))
        labels = numpy.where(positions == 0, -100, tokens)
        for at in range(0, len(tokens) - size + 1, size):
            parts = (it[at : at + size] for it in (tokens, labels, positions))
            batch = [torch.from_numpy(part.reshape(TOKEN_ROWS, -1)) for part in parts]
            yield batch[0].view(-1)


def memmap_loop(files: list[str]) -> Tensors:
    maps = [numpy.asarray(numpy.memmap(it, "uint16", "r")).reshape(-1, ROW_TOKENS) for it in files]
    order = draw.permutation(len(maps) * len(maps[0])).reshape(-1, TOKEN_ROWS).tolist()
    for windows in order:
        rows = [maps[window % len(maps)][window // len(maps)] for window in windows]
        yield torch.from_numpy(numpy.stack(rows)).view(-1)


def crop(sample: dict[str, Any]) -> tuple[torch.Tensor, int]:
    left, top = random.randrange(500 - 300), random.randrange(375 - 300)
    picture = Image.open(io.BytesIO(sample["jpg"]))
    cropped = picture.resize(
        (224, 224), Image.Resampling.BILINEAR, (left, top, left + 300, top + 300)
    )
    return torch.from_numpy(numpy.array(cropped)).permute(2, 0, 1), int(sample["cls"])


def webdataset_loop(files: list[str]) -> Tensors:
    samples = webdataset.WebDataset(files, shardshuffle=len(files)).shuffle(1000).map(crop)
    return (pictures for pictures, _ in DataLoader(samples, 64, num_workers=2))


def ours(size: int, pick: Callable[[Any], torch.Tensor], **options: Any) -> Callable[..., Tensors]:
    def read(files: list[str]) -> Tensors:
        with Loader(files, size, shuffle=True, **options) as loader:
            yield from map(pick, loader)

    return read


WORKS = {
    "table": (ours(4096, lambda batch: batch["f0"]), table_loop),
    "vectors": (ours(256, lambda batch: batch["vector"]), vector_loop),
    "documents": (ours(8, lambda batch: batch["input_ids"].view(-1), pack=2048), packing_loop),
    "windows": (ours(8, lambda batch: batch.view(-1), dtype="uint16", window=2048), memmap_loop),
    "pictures": (ours(64, lambda batch: batch[0], transform=crop, num_workers=2), webdataset_loop),
}


def main(work: str, folder: str) -> None:
    torch.set_num_threads(1)
    files, counts = sorted(map(str, Path(folder).iterdir())), []
    rates: list[list[float]] = [[], []]
    for _ in range(ROUNDS):
        for read, its_rates in zip(WORKS[work], rates, strict=True):
            began = time.perf_counter()
            counts.append(sum(map(len, read(files))))
            its_rates.append(counts[-1] / (time.perf_counter() - began))
    # The plain loop leaves out what does not fill a packed batch at the end of each file.
    if min(counts) < (0.99 if work == "documents" else 1) * max(counts):
        raise SystemExit(f"the passes differ in length: {counts}")
    print(json.dumps(rates))


if __name__ == "__main__":
    main(*sys.argv[1:])
