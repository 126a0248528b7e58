"""Corpora for `croupier.map`, and what a plain reader finds in its folders."""

import os

import numpy as np
import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq


def write_file(path, ids):
    path.parent.mkdir(parents=True, exist_ok=True)
    table = pa.table({"id": np.array(ids), "text": [f"text {number}" for number in ids]})
    pq.write_table(table, path, row_group_size=500)


def write_corpus(folder, records, files=3):
    """Files whose rows hold their own ids. Returns their folder."""
    for file in range(files):
        ids = range(records * file // files, records * (file + 1) // files)
        write_file(folder / f"part-{file}.parquet", ids)
    return folder


def lengths(batch):
    return {"id": batch["id"], "length": [len(text) for text in batch["text"]]}


def _file_system(folder):
    if not str(folder).startswith("s3://"):
        return pyarrow.fs.LocalFileSystem(), str(folder)
    # The tests' server, with its keys, so that nothing else is asked.
    store = pyarrow.fs.S3FileSystem(
        access_key=os.environ["AWS_ACCESS_KEY_ID"],
        secret_key=os.environ["AWS_SECRET_ACCESS_KEY"],
        endpoint_override=os.environ["AWS_ENDPOINT_URL"],
        region=os.environ["AWS_REGION"],
    )
    return store, folder.removeprefix("s3://")


def names_in(folder):
    system, path = _file_system(folder)
    found = system.get_file_info(pyarrow.fs.FileSelector(path, allow_not_found=True))
    return sorted(info.base_name for info in found if not info.base_name.startswith("."))


def ids_in(folder):
    system, path = _file_system(folder)
    if not any(name.endswith(".parquet") for name in names_in(folder)):
        return []
    return sorted(pq.read_table(path, filesystem=system)["id"].to_pylist())
