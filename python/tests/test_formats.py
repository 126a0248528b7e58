"""Each format gives what its own library reads, from disk and S3, on every path to a trainer."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

import msgpack
import numpy
import pyarrow
import pyarrow.parquet
import pytest
import webdataset
import zstandard
from harness import COMMAND, ROOT, SAMPLES, Master, run
from ranks import on_ranks
from s3_server import s3_server

import croupier
from croupier.torch import Loader

FILES, ROWS = 3, 40


class Data(NamedTuple):
    pattern: str
    options: dict[str, Any]
    expected: list[Any]

    @property
    def flags(self):
        values = {k: ",".join(v) if k == "columns" else v for k, v in self.options.items()}
        return [f"--{name}={value}" for name, value in values.items()]


def rows_of(file):
    numbers = range(file * ROWS, (file + 1) * ROWS)
    return [{"id": n, "text": f"ü {n} " * n, "tags": [{"n": n, "x": None}]} for n in numbers]


def read_parquet(paths):
    return [row for path in paths for row in pyarrow.parquet.read_table(path).to_pylist()]


def read_tars(paths):
    options = {"shardshuffle": False, "empty_check": False}
    samples = webdataset.WebDataset([str(path) for path in paths], **options)
    return [{k: v for k, v in s.items() if k not in ("__url__", "__local_path__")} for s in samples]


def parquet(folder):
    paths = [folder / f"{file}.parquet" for file in range(FILES)]
    for file, path in enumerate(paths):
        table = pyarrow.Table.from_pylist(rows_of(file))
        pyarrow.parquet.write_table(table, path, row_group_size=16)
    return {}, read_parquet(paths)


def tar(folder):
    paths = [folder / name for name in ("0.tar", "1.tar.gz", "2.tar")]
    for file, path in enumerate(paths):
        with webdataset.TarWriter(str(path)) as writer:
            for row in rows_of(file):
                writer.write({"__key__": f"{'long/' * 30}{row['id']}", "json": row, "txt": "a"})
    return {}, read_tars(paths)


def zstd(folder):
    for file in range(FILES):
        frames = [zstandard.compress(f"{json.dumps(row)}\n".encode()) for row in rows_of(file)]
        (folder / f"{file}.json.zst").write_bytes(b"".join(frames))
    rows = []
    for path in sorted(folder.iterdir()):
        with zstandard.open(path, "rt", encoding="utf-8") as lines:
            rows += map(json.loads, lines)
    return {"columns": ["tags", "text"]}, [{"tags": r["tags"], "text": r["text"]} for r in rows]


def tokens(folder):
    arrays = numpy.arange(FILES * ROWS * 8, dtype="uint16").reshape(FILES, -1)
    for file, array in enumerate(arrays):
        numpy.save(folder / f"{file}.npy", array)
    return {"window": 8}, arrays.reshape(-1, 8).tolist()


def sample(path):
    def copy(folder):
        shutil.copy(path, folder)
        return {}, (read_tars if path.suffix == ".tar" else read_parquet)([path])

    return pytest.param(copy, id=path.name)


WRITERS = [parquet, tar, zstd, tokens]
PUBLIC = [sample(path) for path in sorted([*SAMPLES.glob("*.parquet"), *SAMPLES.glob("*.tar")])]


def written(write, folder):
    (folder / "data").mkdir()
    return Data(str(folder / "data"), *write(folder / "data"))


def plain(records):
    return [each.tolist() if isinstance(each, numpy.ndarray) else each for each in records]


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as s3, pytest.MonkeyPatch.context() as patch:
        for name, value in s3.variables.items():
            patch.setenv(name, value)
        yield s3


def uploaded(data, s3, job):
    for path in Path(data.pattern).iterdir():
        s3.put(f"{job}/{path.name}", path.read_bytes())
    return data._replace(pattern=f"s3://data/{job}/")


@pytest.mark.parametrize("write", WRITERS + PUBLIC)
def test_a_loader_reads_in_order_shuffled_and_across_a_resume(write, tmp_path, s3, job):
    on_disk = written(write, tmp_path)
    for data in (on_disk, uploaded(on_disk, s3, job)):
        options = {"collate_fn": plain, **data.options}
        with Loader(data.pattern, 7, **options) as loader:
            assert [row for batch in loader for row in batch] == data.expected

        size = max(1, len(data.expected) // 5)
        with Loader(data.pattern, size, shuffle=True, **options) as loader:
            steps = [(loader.ids, batch, loader.state_dict()) for batch in loader]
        by_id = sorted(pair for ids, rows, _ in steps for pair in zip(ids, rows, strict=True))
        assert by_id == list(enumerate(data.expected))
        with Loader(data.pattern, size, shuffle=True, **options) as loader:
            loader.load_state_dict(steps[0][2])
            if len(steps) > 1:
                assert list(loader) == [rows for _, rows, _ in steps[1:]]


@pytest.mark.parametrize("write", WRITERS)
def test_a_client_reads_files_and_objects_itself_and_through_the_master(write, tmp_path, s3, job):
    on_disk = written(write, tmp_path)
    roots = ["--data-root", on_disk.pattern, "--data-root", "s3://data"]
    with Master(tmp_path, *roots) as master:
        for name, data in [("disk", on_disk), ("s3", uploaded(on_disk, s3, job))]:
            with croupier.Client(master.addr, name) as client:
                client.set_dataset(data.pattern, shuffle=True, **data.options)
                first = next(client.batches(0, 10))
                client.commit()
                position = client.position()
                list(client.records(0))
            with croupier.Client(master.addr, name, via_master=True) as client:
                client.restore(position)
                batches = [first, *client.batches(0, 10)]
            pairs = (zip(batch.ids, plain(batch), strict=True) for batch in batches)
            assert sorted(pair for each in pairs for pair in each) == list(enumerate(data.expected))


@pytest.mark.parametrize("write", WRITERS)
def test_the_command_and_plain_grpc_get_the_documented_bytes(write, tmp_path, monkeypatch):
    data = written(write, tmp_path)
    with Master(tmp_path, "--data-root", data.pattern) as master:
        monkeypatch.setenv("CROUPIER_ADDR", master.addr)
        by_command = run([*COMMAND, "read", data.pattern, *data.flags, "--output=hex"])
        by_grpc = run([sys.executable, ROOT / "examples/grpc_trainer.py", "--passes=2"])
        shown = run([*COMMAND, "read", "--passes=3", "--output=lines"]).splitlines()
    for output in (by_command, by_grpc):
        records = [bytes.fromhex(line.split("\t")[-1]) for line in output.splitlines()]
        unpack = msgpack.unpackb if write is not tokens else lambda r: numpy.frombuffer(r, "<u2")
        assert plain(map(unpack, records)) == data.expected
    as_json = json.loads(json.dumps(data.expected, default=bytes.decode))
    assert list(map(json.loads, shown)) == as_json
    inspected = run([*COMMAND, "inspect", data.pattern, *data.flags, "--record=50"])
    assert json.loads(inspected) == as_json[50]


@pytest.mark.parametrize("write", WRITERS)
def test_converted_files_give_the_same_values_in_the_seeds_order(write, tmp_path):
    data = written(write, tmp_path)

    def converted(*flags):
        output = tmp_path / "".join(["out", *flags])
        run([*COMMAND, "convert", data.pattern, *data.flags, f"--output={output}/", *flags])
        with Loader(output, 1000, collate_fn=plain) as loader:
            return loader.peek()

    assert converted("--files=4") == data.expected
    shuffled = converted("--shuffle")
    assert shuffled != data.expected
    assert sorted(shuffled, key=data.expected.index) == data.expected
    assert converted("--shuffle", "--files=3") == shuffled != converted("--shuffle", "--seed=1")


def write_shard(path, rows):
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    elif path.suffix == ".jsonl":
        path.write_text("\n".join(map(json.dumps, rows)) + "\n")
    else:
        with webdataset.TarWriter(str(path)) as writer:
            for row in rows:
                writer.write({"__key__": path.stem, **row})


def sparse_shards(folder, suffix):
    shards = [[{"txt": "a"}], [], [{"txt": "b", "text": "c"}], [{"txt": "d"}]]
    (folder / "data").mkdir()
    for number, rows in enumerate(shards):
        write_shard(folder / f"data/{number}.{suffix}", rows)
    return folder / "data"


def column_or_refusal(data, column):
    try:
        with Loader(data, 4, columns=[column], collate_fn=list) as loader:
            return [row[column] for batch in loader for row in batch]
    except croupier.Error as error:
        return str(error)


@pytest.mark.parametrize("suffix", ["jsonl", "parquet", "tar"])
def test_a_column_may_be_absent_from_some_shards_but_not_from_all(master, job, tmp_path, suffix):
    data, refusal = sparse_shards(tmp_path, suffix), 'no file has the column "txet"'
    expected = [None, b"c" if suffix == "tar" else "c", None]
    for _ in "scanned", "cached":
        assert column_or_refusal(data, "text") == expected
        assert refusal in column_or_refusal(data, "txet")
        with croupier.Client(master.addr, job) as client:
            with pytest.raises(croupier.Error, match=refusal):
                client.set_dataset(data, columns=["txet"])
            client.set_dataset(data, columns=["text"])
    with croupier.Client(master.addr, job) as client:
        assert [row["text"] for row in client.records(0)] == expected
    for command in (
        ["inspect"],
        ["inspect", "--record=0"],
        ["convert", "--output", tmp_path / "out"],
        ["index", "--output", tmp_path / "a.index"],
    ):
        misspelt = [*COMMAND, *command, data, "--columns=txet"]
        refused = subprocess.run(misspelt, capture_output=True, text=True, check=False)
        assert refused.returncode != 0 and refusal in refused.stderr
        run([*COMMAND, *command, data, "--columns=text"])


def both_columns(data):
    return column_or_refusal(data, "text"), column_or_refusal(data, "txet")


def test_ranks_that_share_the_indexing_agree_on_what_is_absent(tmp_path):
    outcomes = on_ranks(2, both_columns, sparse_shards(tmp_path, "jsonl"))
    assert {value for values, _ in outcomes for value in values} == {None, "c"}
    assert all('no file has the column "txet"' in refusal for _, refusal in outcomes)
