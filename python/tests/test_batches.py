"""Without a `collate_fn`, a batch of files holds columns, whichever way its rows have come."""

import io
import json
import random
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from harness import Master
from ranks import on_ranks
from test_parquet import TYPES, exactly

import croupier
from croupier.torch import Loader, Mix, Source

ROWS = 120
NUMBER_LISTS = {
    "vectors": pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.float16(), 2)),
    "tokens": pa.array([[], [65535], [1, 2]], pa.list_(pa.uint16())),
    "flags": pa.array([[True], [False], [True, False]]),
    "points": pa.array([[[1.5, 2]], [[3, 4], [5, 6]], [[7]]], pa.list_(pa.list_(pa.float32()))),
    "box": pa.array(
        [{"x": 1, "ys": [0.5]}, {"x": -2, "ys": [1.5]}, {"x": 3, "ys": None}],
        pa.struct([("x", pa.int8()), ("ys", pa.list_(pa.float32()))]),
    ),
}


def dtype_of(kind):
    while True:
        if kind == pa.bool8() or pa.types.is_boolean(kind):
            return torch.bool
        if pa.types.is_integer(kind):
            return torch.int64
        if pa.types.is_floating(kind):
            return getattr(torch, f"float{kind.bit_width}")
        kind = getattr(kind, "storage_type", None) or getattr(kind, "value_type", None)
        if kind is None:
            return None


def expected(values, kind):
    """The batch of pyarrow's values, by the table in the manual."""
    if pa.types.is_struct(kind) and None not in values:
        return {it.name: expected([row[it.name] for row in values], it.type) for it in kind}
    dtype = dtype_of(kind)
    try:
        if dtype is None or "None" in repr(values):
            return values
        if not isinstance(values[0], list) or len(set(map(len, values))) == 1:
            return torch.tensor(values, dtype=dtype)
        joined = torch.tensor([item for row in values for item in row], dtype=dtype)
        return list(joined.split([len(row) for row in values]))
    except (OverflowError, RuntimeError, ValueError):
        return values


def shown(value):
    if isinstance(value, torch.Tensor):
        return "tensor", value.dtype, tuple(value.shape), repr(value.tolist())
    if isinstance(value, dict):
        return [(key, shown(each)) for key, each in value.items()]
    return list(map(shown, value)) if isinstance(value, list) else exactly(value)


@pytest.fixture(scope="module")
def every_type(tmp_path_factory):
    """Three files. In the first, no chunk has the middle value of a column, which is its null."""
    folder, draw = tmp_path_factory.mktemp("types"), random.Random(0)
    columns = {name: it for name, it in TYPES.items() if "binary" not in name or "view" in name}
    for number, places in enumerate([(0, 2), (0, 0, 0, 0, 1, 2, 2, 2), (0, 1, 2)]):
        table = {
            name: pa.concat_arrays([values.slice(draw.choice(places), 1) for _ in range(ROWS // 3)])
            for name, values in (columns | NUMBER_LISTS).items()
        }
        pq.write_table(pa.table(table), folder / f"{number}.parquet", row_group_size=25)
    return folder


def check_types(folder, size, options=None, is_mix=False):
    table = pa.concat_tables(pq.ParquetFile(path).read() for path in sorted(folder.iterdir()))
    rows, data = table.to_pylist(), Mix({"a": Source(folder)}) if is_mix else folder
    with Loader(data, size, **{"shuffle": True, **(options or {})}) as loader:
        for _, batch in loader.steps(min(2 * ROWS // size, 60)):
            chosen = [rows[id[1] if is_mix else id] for id in loader.ids]
            assert list(batch) == table.column_names
            for field in table.schema:
                wanted = expected([row[field.name] for row in chosen], field.type)
                assert shown(batch[field.name]) == shown(wanted), field.name


@pytest.mark.parametrize("size", [1, 2, 7, 50])
@pytest.mark.parametrize("options", [{}, {"shuffle": False}, {"num_workers": 1, "seed": 1}])
def test_columns_of_every_type_are_pyarrows(every_type, size, options):
    check_types(every_type, size, options)


def test_so_are_those_of_a_mix_and_of_chunks_that_exceed_the_budget(every_type):
    check_types(every_type, 3, is_mix=True)
    check_types(every_type, 3, {"client_options": {"read_ahead_bytes": 20_000}})


@pytest.mark.parametrize("is_mix", [False, True])
def test_so_are_rows_that_pass_between_ranks(every_type, is_mix):
    on_ranks(3, check_types, every_type, 13, None, is_mix)


def test_so_are_rows_that_the_master_reads(every_type, tmp_path):
    with Master(tmp_path, "--data-root", every_type) as master:
        check_types(every_type, 2, {"addr": master.addr, "client_options": {"via_master": True}})


def unchanged(row):
    return row


@pytest.mark.parametrize("transform", [None, unchanged])
@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl"])
def test_a_row_of_the_tensor_is_a_row(tmp_path, name, transform):
    rows = [{"ids": [n, n + 1, n + 2], "some": [n] * n, "tags": ["a", "b"]} for n in range(1, 3)]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet")
    (tmp_path / "a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (batch,) = Loader(tmp_path / name, 2, columns=list(rows[0]), transform=transform)
    assert batch["ids"].tolist() == [[1, 2, 3], [2, 3, 4]]
    assert [each.tolist() for each in batch["some"]] == [[1], [2, 2]]
    assert batch["tags"] == [["a", "b"]] * 2


def test_a_column_is_in_every_batch_with_one_type(tmp_path):
    first = {"n": pa.array([1, 2], pa.int32()), "x": pa.array([1, 2], pa.float32())}
    pq.write_table(pa.table(first), tmp_path / "0.parquet")
    second = {"late": ["a", "b"], "x": pa.array([3, 4], pa.float16()), "n": [0.5, 1.5]}
    pq.write_table(pa.table(second), tmp_path / "1.parquet")
    for size in (1, 2, 3):
        batches = list(Loader(tmp_path, size))
        assert [it for batch in batches for it in batch["late"]] == [None, None, "a", "b"]
        assert torch.cat([batch["n"] for batch in batches]).tolist() == [1, 2, 0.5, 1.5]
        types = {(batch["n"].dtype, batch["x"].dtype) for batch in batches}
        assert types == {(torch.float64, torch.float32)}
    (batch,) = Loader(tmp_path, 4, transform=unchanged)
    assert batch["late"] == [None, None, "a", "b"]


@pytest.mark.parametrize(("size", "transform"), [(1, None), (3, None), (3, unchanged)])
def test_a_field_that_some_samples_lack_is_none_there(tmp_path, size, transform):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        for name in ("0.jpg", "1.jpg", "1.txt", "2.jpg"):
            member = tarfile.TarInfo(name)
            member.size = 1
            archive.addfile(member, io.BytesIO(b"x"))
    batches = Loader(tmp_path / "a.tar", size, transform=transform)
    assert [it for batch in batches for it in batch["txt"]] == [None, b"x", None]


def test_a_value_that_python_cannot_make_fails_alone(tmp_path):
    days = pa.array([0, 2**30, 1, 2], pa.int32()).cast(pa.date32())
    pq.write_table(pa.table({"day": days}), tmp_path / "a.parquet")
    batches = iter(Loader(tmp_path, 2))
    with pytest.raises(croupier.BadData, match=r"number 1 of .*a\.parquet"):
        next(batches)
    assert [day.day for day in next(batches)["day"]] == [1, 2]


def test_arrays_keep_their_type_and_shape(tmp_path):
    pictures = np.arange(5 * 6, dtype="uint8").reshape(5, 2, 3)
    np.save(tmp_path / "a.npy", pictures)
    batch = torch.cat(list(Loader(tmp_path / "a.npy", 2)))
    assert batch.dtype == torch.uint8 and batch.tolist() == pictures.tolist()


def test_token_lists_pack_as_they_do_through_a_transform(tmp_path):
    draw = random.Random(0)
    tokens = [[draw.randrange(60_000) for _ in range(draw.randrange(30))] for _ in range(200)]
    masks = [[draw.randrange(2) for _ in each] for each in tokens]
    table = {"input_ids": pa.array(tokens, pa.list_(pa.uint16())), "completion_mask": masks}
    pq.write_table(pa.table(table), tmp_path / "a.parquet", row_group_size=30)
    direct, transformed = (
        list(map(shown, Loader(tmp_path, 3, True, pack=16, transform=transform)))
        for transform in (None, unchanged)
    )
    assert len(direct) > 50 and direct == transformed
