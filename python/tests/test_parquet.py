"""Parquet rows are what pyarrow reads."""

import json
import os
import pickle
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harness import COMMAND, SAMPLES, Master, run

import croupier
from croupier import _values
from croupier._native import unpack_row
from croupier.torch import Loader

MOMENTS = [datetime(2024, 7, 1, 12, 30, 5, 123000), datetime(1969, 12, 31, 23, 59, 59, 999000)]
SECONDS = [moment.replace(microsecond=0) for moment in MOMENTS]
IMAGE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
TEXTS = ["", "naïve 🂡" * 40]


def column(kind, first, second):
    return pa.array([first, None, second], kind)


def extension(kind, first, second):
    return pa.ExtensionArray.from_storage(kind, column(kind.storage_type, first, second))


def integers(name):
    return column(name, int(np.iinfo(name).min), int(np.iinfo(name).max))


TYPES = {
    "null": pa.nulls(3),
    "bool": column(pa.bool_(), True, False),
    **{f"{u}int{bits}": integers(f"{u}int{bits}") for u in ("", "u") for bits in (8, 16, 32, 64)},
    "float16": pa.array(np.array([0.1, 0, -np.inf], "float16"), mask=np.array([0, 1, 0], bool)),
    "float32": column(pa.float32(), 0.1, float("nan")),
    "float64": column(pa.float64(), -0.0, 1e300),
    "decimal32": column(pa.decimal32(5, 2), Decimal("-0.05"), Decimal("999.99")),
    "decimal64": column(pa.decimal64(18, 0), Decimal(0), Decimal(-(10**17))),
    "decimal128": column(pa.decimal128(38, 10), Decimal("1e-10"), Decimal("-1e27")),
    "decimal256": column(pa.decimal256(76, 40), Decimal("-1e-40"), Decimal("9" * 36)),
    "date32": column(pa.date32(), date.min, date.max),
    "date64": column(pa.date64(), date(1969, 12, 31), date(2024, 2, 29)),
    "time s": column(pa.time32("s"), time.min, time(23, 59, 59)),
    "time ms": column(pa.time32("ms"), time.min, time(1, 2, 3, 4000)),
    **{f"time {unit}": column(pa.time64(unit), time.min, time.max) for unit in ("us", "ns")},
    **{
        f"timestamp {unit} {zone}": column(pa.timestamp(unit, zone), *moments)
        for unit, moments in [("s", SECONDS), ("ms", MOMENTS), ("us", MOMENTS), ("ns", MOMENTS)]
        for zone in (None, "UTC", "Europe/Paris", "-03:30")
    },
    **{
        f"duration {unit}": column(pa.duration(unit), timedelta(days=400), timedelta(seconds=-1))
        for unit in ("s", "ms", "us", "ns")
    },
    **{
        str(kind): column(kind, *TEXTS)
        for kind in (pa.string(), pa.large_string(), pa.string_view())
    },
    **{
        str(kind): column(kind, b"", b"\xff\0" * 40_000)
        for kind in (pa.binary(), pa.large_binary(), pa.binary_view())
    },
    "fixed binary": column(pa.binary(16), bytes(16), bytes(range(16))),
    "dictionary": column(pa.string(), *TEXTS).dictionary_encode(),
    "dictionary of numbers": column(pa.int16(), 7, 7).dictionary_encode(),
    "uuid": extension(pa.uuid(), UUID(int=1).bytes, UUID(int=2**127).bytes),
    "json": extension(pa.json_(), '{"a": 1}', "[]"),
    "bool8": extension(pa.bool8(), 0, 2),
    "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(12.0).reshape(3, 2, 2)),
    **{
        kind.__name__: column(kind(pa.int32()), [], [1, None, -70_000] * 9)
        for kind in (pa.list_, pa.large_list, pa.list_view, pa.large_list_view)
    },
    "fixed list": pa.array([[1, 2], [None, 4], [5, 6]], pa.list_(pa.float32(), 2)),
    "lists of lists": column(pa.list_(pa.list_(pa.string())), [[], None], [TEXTS, [None]]),
    "image": column(IMAGE, {"bytes": b"\x89PNG", "path": None}, {"bytes": None, "path": "a.png"}),
    "images": column(pa.list_(IMAGE), [None], [{"bytes": b"1", "path": "a"}, {}]),
    "map": column(pa.map_(pa.string(), pa.int8()), [], [("a", 1), ("a", None)]),
    "map of maps": column(
        pa.map_(pa.int32(), pa.map_(pa.string(), pa.duration("s"))),
        [(1, None)],
        [(2, [("x", timedelta(1))]), (3, [])],
    ),
    "struct of times": column(
        pa.struct([("at", pa.list_(pa.timestamp("s", "Asia/Tokyo"))), ("é" * 200, pa.date32())]),
        {"at": SECONDS},
        {"é" * 200: date(2000, 1, 1)},
    ),
}


def exactly(value):
    """Tells apart what `==` does not: types, the order of keys, zones, scales and NaN."""
    if isinstance(value, dict):
        return {"dict": exactly(list(value.items()))}
    if isinstance(value, list | tuple):
        return type(value)(map(exactly, value))
    # Where pandas is installed, pyarrow gives its subclass for nanoseconds.
    if isinstance(value, timedelta):
        return repr(timedelta(value.days, value.seconds, value.microseconds))
    return (value.isoformat(), value.tzname()) if isinstance(value, datetime) else repr(value)


def from_client(master, job, path, **options):
    with croupier.Client(master.addr, job, on_failure="raise") as client:
        return list(client.records(client.set_dataset(path, **options)))


def from_loader(path, **options):
    loader = Loader(path, 64, collate_fn=list, on_failure="raise", **options)
    return [row for batch in loader for row in batch]


def check(master, job, path, **options):
    expected = pq.ParquetFile(path).read(**options).to_pylist()
    for rows in from_client(master, job, path, **options), from_loader(path, **options):
        assert len(rows) == len(expected)
        for row, wanted in zip(rows, expected, strict=True):
            assert exactly(row) == exactly(wanted)


@pytest.mark.parametrize(
    "options",
    [
        *({"compression": codec} for codec in ("none", "snappy", "gzip", "brotli", "lz4", "zstd")),
        {"data_page_version": "2.0", "compression": "gzip", "write_page_checksum": True},
        {"use_dictionary": False, "row_group_size": 2, "write_page_index": True},
        {"use_deprecated_int96_timestamps": True, "store_decimal_as_integer": True},
        {"version": "1.0", "use_compliant_nested_type": False},
        {"store_schema": False},
    ],
    ids=str,
)
def test_every_type(master, job, tmp_path, options):
    pq.write_table(pa.table(TYPES), tmp_path / "a.parquet", **options)
    check(master, job, tmp_path / "a.parquet")


def test_every_encoding(master, job, tmp_path):
    texts = [None if row % 5 == 0 else f"row {row * row}" for row in range(700)]
    columns = {
        "DELTA_BINARY_PACKED": range(700),
        "DELTA_LENGTH_BYTE_ARRAY": texts,
        "DELTA_BYTE_ARRAY": texts,
        "BYTE_STREAM_SPLIT": np.arange(700) / 7,
        "RLE": np.arange(700) % 3 == 0,
    }
    table = pa.table({**columns, "nulls": pa.nulls(700, pa.string())})
    encodings = {name: name for name in columns} | {"nulls": "DELTA_BYTE_ARRAY"}
    pq.write_table(table, tmp_path / "a.parquet", use_dictionary=False, column_encoding=encodings)
    check(master, job, tmp_path / "a.parquet")


@pytest.mark.parametrize("path", sorted(SAMPLES.glob("*.parquet")), ids=os.path.basename)
def test_public_files(master, job, path):
    check(master, job, path)


def test_columns(master, job, tmp_path):
    pq.write_table(pa.table(TYPES), tmp_path / "a.parquet")
    check(master, job, tmp_path / "a.parquet", columns=["map", "bool", "image", "uuid"])
    with pytest.raises(croupier.Error, match=r'no file has the column "txt".*"null", "bool"'):
        from_loader(tmp_path / "a.parquet", columns=["txt"])


@pytest.mark.parametrize(
    "options",
    [{}, {"data_page_size": 4096}, {"write_page_index": True}, {"data_page_version": "2.0"}],
    ids=str,
)
def test_a_large_row_group_shuffles_in_parts(tmp_path, options):
    rows = [
        {
            "id": row,
            "text": f"{row:.>900}",
            "turns": [{"role": "user", "tokens": [row] * turn} for turn in range(row % 4)],
        }
        for row in range(6000)
    ]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet", **options)
    read = from_loader(tmp_path / "a.parquet", shuffle=True)
    assert len({row["id"] // 1500 for row in read[:200]}) == 4
    assert sorted(read, key=lambda row: row["id"]) == rows


def test_page_checksums_are_verified(tmp_path):
    path = tmp_path / "a.parquet"
    options = {"compression": "none", "write_statistics": False, "write_page_checksum": True}
    pq.write_table(pa.table({"text": ["some words"]}), path, **options)
    path.write_bytes(path.read_bytes().replace(b"some words", b"some worms"))
    with pytest.raises(croupier.Error, match=r'a\.parquet: at offset 4: .*"text".*checksum'):
        from_loader(path)


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_row_group_whose_long_rows_lie_together(tmp_path, shuffle):
    texts = pa.chunked_array([["short"] * 98_500, *[["x" * 200_000] * 100] * 15])
    table = pa.table({"id": range(100_000), "text": texts})
    pq.write_table(table, tmp_path / "a.parquet", compression="zstd")

    def measured(rows):
        return [(row["id"], len(row["text"])) for row in rows]

    with Loader(tmp_path, 500, shuffle, collate_fn=measured, on_failure="raise") as loader:
        sizes = sorted(pair for batch in loader for pair in batch)
    assert sizes == list(enumerate([5] * 98_500 + [200_000] * 1500))


@pytest.mark.parametrize("via_master", [False, True])
def test_pictures_that_all_share_one_page(tmp_path, job, via_master):
    def picture(number):
        return number.to_bytes(2, "big") * 250_000

    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"image": list(map(picture, range(540)))}), path, compression="zstd")
    (column,) = pq.read_metadata(path).row_group(0).to_dict()["columns"]
    assert column["total_uncompressed_size"] > 256 << 20
    with (
        Master(tmp_path, "--data-root", tmp_path) as master,
        croupier.Client(master.addr, job, on_failure="raise", via_master=via_master) as client,
    ):
        rows = client.records(client.set_dataset(path))
        assert [row["image"] == picture(n) for n, row in enumerate(rows)] == [True] * 540


def write_partitions(root, folders):
    for number, folder in enumerate(folders):
        (root / folder).mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table({"id": [number, -number]}), root / folder / "0.parquet")
    return root


@pytest.mark.parametrize(
    "folders",
    [
        ["lang=en/n=1", "lang=en/n=2"],
        ["lang=en/year=2024", "lang=fr/year=-7", "lang=fr/year=007"],
        ["n=0x1F", "n=__HIVE_DEFAULT_PARTITION__", "other"],
        ["n=1/m=1/k=1", "n=3000000000/m=+1/k=1.5"],
        ["a%20b=", "a%20b=%zz", "a%20b=c%2Fd+=e"],
    ],
    ids=str,
)
def test_folders_that_name_columns(master, job, tmp_path, folders):
    root = write_partitions(tmp_path / "lr=0.1" / "table", folders)
    expected = exactly(pq.read_table(root).to_pylist())
    pattern = root / "**/*.parquet"
    assert exactly(from_loader(pattern)) == exactly(from_client(master, job, pattern)) == expected


def test_a_folders_column_on_every_path(tmp_path, job):
    root = write_partitions(tmp_path / "table", ["lang=en", "lang=fr"])
    pattern, expected = root / "*/*.parquet", pq.read_table(root).to_pylist()
    for columns in ["lang"], ["lang", "id"], ["id"]:
        chosen = pq.read_table(root, columns=columns).to_pylist()
        assert exactly(from_loader(pattern, columns=columns)) == exactly(chosen)
    run([*COMMAND, "index", pattern, "--output", root / "all.index"])
    run([*COMMAND, "convert", pattern, "--output", tmp_path / "out/a"])
    assert from_loader(root / "all.index") == from_loader(tmp_path / "out") == expected
    assert json.loads(run([*COMMAND, "inspect", pattern, "--record=3"])) == expected[3]
    with (
        Master(tmp_path, "--data-root", root) as master,
        croupier.Client(master.addr, job, via_master=True) as client,
    ):
        assert list(client.records(client.set_dataset(pattern))) == expected

    pq.write_table(pa.table({"lang": ["own"]}), root / "lang=fr/0.parquet")
    assert from_loader(pattern)[-1] == {"lang": "own"}


def test_a_shard_without_rows_or_columns_adds_nothing(tmp_path):
    pq.write_table(pa.table({}), tmp_path / "0.parquet")
    pq.write_table(pa.table({"__index_level_0__": pa.nulls(0)}), tmp_path / "1.parquet")
    pq.write_table(pa.table({"id": [7]}), tmp_path / "2.parquet")
    assert from_loader(tmp_path) == from_loader(tmp_path, columns=["id"]) == [{"id": 7}]


def test_nanoseconds_are_kept(tmp_path):
    kinds = {"at": pa.timestamp("ns", "+01:00"), "on": pa.time64("ns"), "for": pa.duration("ns")}
    table = pa.table({name: pa.array([1999], kind) for name, kind in kinds.items()})
    pq.write_table(table, tmp_path / "a.parquet")
    (row,) = pickle.loads(pickle.dumps(from_loader(tmp_path)))
    assert row["at"].isoformat() == "1970-01-01T01:00:00.000001+01:00"
    assert (row["on"], row["for"]) == (time(microsecond=1), timedelta(microseconds=1))
    assert [value.nanosecond for value in row.values()] == [999] * 3
    pq.write_table(table, tmp_path / "a.parquet", use_deprecated_int96_timestamps=True)
    (row,) = from_loader(tmp_path)
    assert (row["at"], row["at"].nanosecond) == (datetime(1970, 1, 1, microsecond=1), 999)


def test_times_at_the_edge_of_what_python_holds(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"at": [datetime.max]}), path, use_deprecated_int96_timestamps=True)
    assert from_loader(path) == [{"at": datetime.max}]
    pq.write_table(pa.table({"on": pa.array([2**31 - 1], pa.date32())}), path)
    with pytest.raises(croupier.BadData, match="Python cannot make"):
        from_loader(path)


def test_rows_share_their_keys():
    (first,), (second,) = (unpack_row(b"\x81\xa4text\x01") for _ in range(2))
    assert first == "text" and first is second


@pytest.mark.parametrize(
    "record",
    [
        b"",
        b"\xc1",
        b"\x81\xa4te",
        b"\xdd\xff\xff\xff\xff",
        b"\x91" * 9999,
        b"\x80\x80",
        b"\xd4\x07\0",
    ],
    ids=lambda record: record[:5].hex(),
)
def test_other_bytes_are_not_a_row(record):
    with pytest.raises(croupier.BadData, match="not a row"):
        unpack_row(record)


def one_by_one(client):
    while True:
        try:
            yield [client.next_record(0)]
        except croupier.NoMoreTasks:
            continue
        except croupier.PassFinished:
            return


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(
    "read",
    [
        lambda client: client.batches(0, 16),
        lambda client: ([row] for row in client.records(0)),
        one_by_one,
    ],
    ids=["batches", "records", "next_record"],
)
def test_rows_are_dealt_again_if_making_their_values_raises(
    read, shuffle, master, job, tmp_path, monkeypatch
):
    days = [date(2024, 1, 1) + timedelta(days=number) for number in range(200)]
    pq.write_table(pa.table({"day": days}), tmp_path / "days.parquet", row_group_size=20)
    make_date = _values._EXTENSIONS[1]
    interrupted = set(days[::37])

    def interrupt_once(data):
        day = make_date(data)
        if day in interrupted:
            interrupted.remove(day)
            raise KeyboardInterrupt
        return day

    monkeypatch.setitem(_values._EXTENSIONS, 1, interrupt_once)
    seen = []
    with croupier.Client(master.addr, job, on_failure="raise") as client:
        client.set_dataset(tmp_path, shuffle=shuffle)
        for _ in range(len(interrupted) + 1):
            with suppress(KeyboardInterrupt):
                for rows in read(client):
                    seen += [row["day"] for row in rows]
    assert not interrupted
    assert sorted(seen) == days


@pytest.mark.parametrize("budget", [1, 300_000, 600_000, 1_000_000])
def test_the_batches_do_not_depend_on_the_memory_budget(tmp_path, budget):
    for file in range(16):
        ids = range(file * 50, (file + 1) * 50)
        table = pa.table({"id": ids, "image": [{"bytes": b"%04d" % n * 500} for n in ids]})
        pq.write_table(table, tmp_path / f"{file:02}.parquet")

    def batches(**options):
        loader = Loader(str(tmp_path), 36, shuffle=True, lanes=4, client_options=options)
        return [(batch["id"].tolist(), batch["image"]) for batch in loader]

    assert batches(read_ahead_bytes=budget) == batches()
