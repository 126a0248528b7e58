"""One shuffled pass over a folder with each loader, set-up included.

Each yields, batch by batch, its records' numbers or its tokens. A peer is imported by its own
reader, so that it changes nothing in another's process.
"""

import json
import os
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, cast

from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from croupier.torch import Loader, Pack

BATCH, COLUMNS = 64, ["id", "text"]
PACKED_BATCH, ROW_TOKENS = 8, 2048
END_OF_TEXT, PADDING = 50256, 50257

Batches = Iterator[Any]


def files(folder: Path) -> list[str]:
    return sorted(map(str, folder.glob("[0-9][0-9].*")))


def ids(rows: list[dict[str, Any]]) -> list[int]:
    return [row["id"] for row in rows]


def labels(samples: list[dict[str, Any]]) -> list[int]:
    return [int(sample["cls"]) for sample in samples]


def croupier_batches(folder: Path, batch: int = BATCH, **options: Any) -> Batches:
    with Loader(files(folder), batch, shuffle=True, **options) as loader:
        for each in loader:
            yield each, loader.padding


def croupier_rows(folder: Path, **options: Any) -> Batches:
    for rows, padding in croupier_batches(folder, collate_fn=list, **options):
        yield ids(rows)[: len(rows) - padding]


def croupier_loads(folder: Path, num_workers: int) -> Batches:
    return croupier_rows(folder, transform=json.loads, num_workers=num_workers)


def croupier_columns(folder: Path, num_workers: int) -> Batches:
    for batch, _ in croupier_batches(folder, columns=COLUMNS, num_workers=num_workers):
        yield batch["id"].tolist()


def croupier_samples(folder: Path, num_workers: int) -> Batches:
    for samples, padding in croupier_batches(folder, collate_fn=list, num_workers=num_workers):
        yield labels(samples)[: len(samples) - padding]


@cache
def gpt2() -> Any:
    from tokenizers import Tokenizer

    return Tokenizer.from_file(os.environ["BENCH_TOKENIZER"])


def croupier_tokens(folder: Path, num_workers: int) -> Batches:
    tokenizer = gpt2()

    def tokenize(row: dict[str, str]) -> list[int]:
        return [*tokenizer.encode(row["text"]).ids, END_OF_TEXT]

    options = {"columns": ["text"], "transform": tokenize, "num_workers": num_workers}
    pack = Pack(ROW_TOKENS, pad_id=PADDING)
    for batch, _ in croupier_batches(folder, PACKED_BATCH, pack=pack, **options):
        # A copy, since a worker's tensor holds a file open.
        yield batch["input_ids"].numpy().flatten()


def bare_loop(folder: Path, mode: str) -> Batches:
    for path in files(folder):
        with open(path, mode, buffering=1 << 20) as lines:
            yield [json.loads(line)["id"] for line in lines]


def pyarrow_dicts(folder: Path, batch_size: int, use_threads: bool) -> Batches:
    from pyarrow.parquet import ParquetFile

    for path in files(folder):
        file = ParquetFile(path, page_checksum_verification=True)
        for batch in file.iter_batches(batch_size, use_threads=use_threads):
            yield ids(batch.to_pylist())


@cache
def texts(folder: Path) -> list[str]:
    from pyarrow.parquet import read_table

    return list(read_table(files(folder))["text"].to_pylist())


def tokenizer_alone(folder: Path, call: str, batch_size: int) -> Batches:
    """On all cores, with the texts in memory."""
    documents, encode = texts(folder), getattr(gpt2(), call)
    for first in range(0, len(documents), batch_size):
        for encoding in encode(documents[first : first + batch_size]):
            yield [*encoding.ids, END_OF_TEXT]


class HuggingFace(IterableDataset[Any]):
    """Batches of columns, as Python lists. `iter` is its fastest way, and ignores workers."""

    def __init__(self, folder: Path, shuffle: dict[str, int]) -> None:
        from datasets import load_dataset

        builder = folder.name if folder.name in ("parquet", "csv", "arrow") else "json"
        rows = load_dataset(builder, data_files=files(folder), split="train", streaming=True)
        # It shuffles Arrow tables about three times as fast as Python's rows.
        self.rows, self.shuffle = rows.with_format("arrow"), shuffle

    def __iter__(self) -> Batches:
        worker = get_worker_info()
        rows = self.rows.shard(worker.num_workers, worker.id) if worker else self.rows
        for batch in rows.shuffle(seed=0, **self.shuffle).iter(BATCH):
            yield batch.to_pydict()


def hugging_face(folder: Path, num_workers: int, **shuffle: int) -> Batches:
    batches: Iterable[Any] = HuggingFace(folder, shuffle)
    if num_workers:
        batches = DataLoader(cast(Any, batches), None, num_workers=num_workers, collate_fn=dict)
    for batch in batches:
        yield batch["id"]


@cache
def linked(folder: Path, peer: str) -> str:
    """The same files in a folder where the peer may keep its index."""
    own = Path(os.environ["BENCH_SCRATCH"], peer)
    own.mkdir()
    for path in map(Path, files(folder)):
        (own / path.name).hardlink_to(path)
    return str(own)


def litdata(folder: Path, num_workers: int, low_memory: bool) -> Batches:
    from litdata import StreamingDataset, index_parquet_dataset
    from litdata.streaming.item_loader import ParquetLoader

    place = linked(folder, "litdata")
    if not Path(place, "index.json").exists():
        index_parquet_dataset(place)
    rows = StreamingDataset(place, item_loader=ParquetLoader(low_memory=low_memory), shuffle=True)
    # Its own DataLoader would spawn workers, which takes longer than a pass.
    yield from map(ids, DataLoader(rows, BATCH, num_workers=num_workers, collate_fn=list))


def zephon_pipeline(folder: Path, fetch: int, row_group_cache: bool, **options: Any) -> Any:
    from zephon import Pipeline
    from zephon.io import Dataset
    from zephon.io.options import StoreOptions
    from zephon.work import StaticMixtureWorkSource

    dataset = Dataset.from_path("data", linked(folder, "zephon"))
    # It drops a last chunk that is not full, and these divide the data.
    work = StaticMixtureWorkSource([dataset], {"data": 1}, 6000, shuffle_within_shard=True)
    root = Path(os.environ["BENCH_SCRATCH"], "zephon-cache")
    cached = {"enabled": True, "root": root} if row_group_cache else False
    store = StoreOptions.from_any({"parquet": {"rg_cache": cached}})
    pipeline = Pipeline(work).fetch(parallelism=1, max_batch=fetch)
    return pipeline.options(io_options=store, auto_validation="off", **options)


def zephon(folder: Path, **options: Any) -> Batches:
    for batch in zephon_pipeline(folder, **options).batch(BATCH, drop_last=False):
        yield [record.payload["id"] for record in batch.records]


@cache
def transformers_gpt2() -> Any:
    from transformers import PreTrainedTokenizerFast

    make: Any = PreTrainedTokenizerFast
    return make(tokenizer_object=gpt2(), eos_token="<|endoftext|>")


def zephon_tokens(folder: Path, parallelism: int, **options: Any) -> Batches:
    pipeline = zephon_pipeline(folder, fetch=6000, row_group_cache=False, **options).tokenize(
        transformers_gpt2(),
        field="text",
        add_attention_mask=False,
        special_tokens="eos",
        parallelism=parallelism,
    )
    packed = pipeline.pack_flat(ROW_TOKENS, algorithm="wrap")
    for batch in packed.batch(PACKED_BATCH, drop_last=False):
        yield batch.to_training()["input_ids"].numpy().flatten()


def webdataset(folder: Path, num_workers: int, buffer: int) -> Batches:
    from webdataset import WebDataset

    paths = files(folder)
    samples = WebDataset(paths, shardshuffle=len(paths)).shuffle(buffer)
    yield from map(labels, DataLoader(samples, BATCH, num_workers=num_workers, collate_fn=list))
