"""Arrow files and streams as pyarrow, Polars and Hugging Face write them."""

import datetime
import decimal

import datasets
import polars
import pyarrow as pa
import pyarrow.feather
import pytest
import torch
from rows import rows_of

import croupier
from croupier.torch import Loader

pytestmark = pytest.mark.filterwarnings("ignore:passed over")

DAY = datetime.datetime(2024, 2, 29, 12, 30)
VALUES = {
    pa.int8(): -3,
    pa.uint64(): 2**64 - 1,
    pa.float32(): 0.5,
    pa.bool_(): True,
    pa.null(): None,
    pa.string(): "é한😀",
    pa.large_string(): "large",
    pa.string_view(): "a view of more than twelve bytes",
    pa.binary(): b"\0\xff",
    pa.large_binary(): b"large",
    pa.binary(2): b"ab",
    pa.date32(): DAY.date(),
    pa.date64(): DAY.date(),
    pa.time32("s"): DAY.time(),
    pa.timestamp("ms"): DAY,
    pa.duration("s"): datetime.timedelta(3),
    pa.decimal64(5, 2): decimal.Decimal("-0.50"),
    pa.list_(pa.int32()): [1, None],
    pa.large_list(pa.string()): ["a", "b"],
    pa.list_(pa.float32(), 2): [1, 2],
    pa.map_(pa.string(), pa.int8()): [("k", 1)],
    pa.struct({"bytes": pa.binary(), "path": pa.string()}): {"bytes": b"x", "path": None},
    pa.dictionary(pa.int8(), pa.string()): "class",
}
TABLE = pa.table({str(kind): pa.array([it, None, it] * 3, kind) for kind, it in VALUES.items()})


def write(path, table, new=pa.ipc.new_stream, rows=4, **options):
    with new(path, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, rows)
    return path


@pytest.mark.parametrize("new", [pa.ipc.new_stream, pa.ipc.new_file])
@pytest.mark.parametrize(
    "options", [{}, {"compression": "lz4"}, {"compression": "zstd"}, {"use_legacy_format": True}]
)
def test_rows_equal_pyarrows(tmp_path, new, options):
    path = write(tmp_path / "a.arrow", TABLE, new, **options)
    assert rows_of(path) == TABLE.to_pylist()
    assert Loader(path, 9).peek() == TABLE.to_pydict()
    assert list(rows_of(path, columns=["string", "int8"])[0]) == ["string", "int8"]


def test_numbers_come_as_tensors_from_each_writer(tmp_path):
    rows = [{"id": n, "vector": [n, 0.5], "tokens": [n] * (1 + n % 2)} for n in range(4)]
    kinds = {"id": pa.int16(), "vector": pa.list_(pa.float32(), 2), "tokens": pa.list_(pa.int32())}
    table = pa.Table.from_pylist(rows, pa.schema(kinds))
    pyarrow.feather.write_feather(table, tmp_path / "a.feather", chunksize=3)
    polars.from_arrow(table).write_ipc(tmp_path / "b.arrow")
    polars.from_arrow(table).write_ipc_stream(tmp_path / "c.arrows")
    for path in tmp_path.iterdir():
        batch = Loader(path, 4, shuffle=True).peek()
        shuffled = [rows[id] for id in batch["id"]]
        assert batch["vector"].dtype == torch.float32
        assert batch["vector"].tolist() == [row["vector"] for row in shuffled]
        assert [it.tolist() for it in batch["tokens"]] == [row["tokens"] for row in shuffled]


@pytest.mark.parametrize("deltas", [False, True])
def test_a_streams_dictionaries_change_between_batches(tmp_path, deltas):
    parts = [pa.array(words).dictionary_encode() for words in (["a"], ["a", "b"], ["c"])]
    table = pa.table({"word": pa.chunked_array(parts)})
    path = write(tmp_path / "a.arrow", table, emit_dictionary_deltas=deltas)
    assert rows_of(path) == table.to_pylist()


def test_a_saved_data_set_is_read_without_its_caches(tmp_path):
    rows = [{"text": f"row {n}" * 300, "label": n % 3} for n in range(2500)]
    saved = datasets.Dataset.from_list(rows)
    datasets.DatasetDict(books=saved, web=saved.select([0])).save_to_disk(
        tmp_path, num_shards={"books": 2, "web": 1}
    )
    books = datasets.load_from_disk(tmp_path / "books")
    books.map(lambda row: row).shuffle()
    assert len(list(tmp_path.glob("books/cache-*.arrow"))) == 2
    assert rows_of(tmp_path / "books") == rows_of(tmp_path, split="books") == books.to_list()
    with pytest.raises(croupier.InvalidArgument, match=r'"books", "web".; give split'):
        rows_of(tmp_path)


@pytest.mark.parametrize("new", [pa.ipc.new_stream, pa.ipc.new_file])
def test_a_file_that_is_cut_anywhere_is_refused(tmp_path, new):
    whole = write(tmp_path / "whole", pa.table({"id": range(8)}), new).read_bytes()
    for length in range(0, len(whole), 8):
        (tmp_path / "a.arrow").write_bytes(whole[:length])
        with pytest.raises(croupier.BadData, match="cut short"):
            rows_of(tmp_path / "a.arrow")


def test_streams_that_are_joined_without_their_end_markers_are_refused(tmp_path):
    whole = write(tmp_path / "a.arrow", pa.table({"id": range(8)}), pa.ipc.new_stream).read_bytes()
    (tmp_path / "a.arrow").write_bytes(whole[:-8] + whole)
    with pytest.raises(croupier.BadData, match="files are joined"):
        rows_of(tmp_path)


def test_a_column_that_cannot_be_read_is_named(tmp_path):
    runs = pa.RunEndEncodedArray.from_arrays([1], ["x"])
    path = write(tmp_path / "a.arrow", pa.table({"runs": runs, "id": [7]}))
    with pytest.raises(croupier.InvalidArgument, match=r'column "runs" is .*choose other'):
        rows_of(path)
    assert rows_of(path, columns=["id"]) == [{"id": 7}]
