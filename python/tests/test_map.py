"""What `croupier.map` gives a function, takes from it, and does on a second run."""

import asyncio
import json
import os
import re
import shutil
import urllib.request
from collections import Counter
from decimal import Decimal
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from harness import write_numbers
from mapping import ids_in, lengths, names_in, write_corpus, write_file

import croupier
from croupier.torch import Loader


@pytest.fixture
def corpus(tmp_path):
    return write_corpus(tmp_path / "corpus", 3000)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


class Spy:
    def __init__(self):
        self.ids = []

    def __call__(self, batch):
        self.ids += batch["id"].tolist()
        return lengths(batch)


@pytest.mark.parametrize("workers", [0, 2])
def test_each_input_gets_its_output(corpus, out, workers):
    result = croupier.map(lambda batch: lengths(batch), corpus, out, workers=workers)
    assert result == (3000, 3000, [])
    rows = pq.read_table(out).sort_by("id").to_pylist()
    assert rows == [{"id": n, "length": len(f"text {n}")} for n in range(3000)]
    assert "_SUCCESS" in names_in(out)
    assert len(names_in(out)) <= 1 + max(1, 4 * workers)
    assert not list((out / ".croupier/staged").iterdir())


def test_a_second_run_computes_only_what_the_folder_lacks(corpus, out):
    croupier.map(lengths, corpus, out)
    files, spy = names_in(out), Spy()
    assert croupier.map(spy, corpus, out) == (3000, 3000, [])
    assert (spy.ids, names_in(out)) == ([], files)

    # It sorts first, and so moves every id.
    write_file(corpus / "a/new.parquet", range(3000, 3100))
    assert croupier.map(spy, corpus, out) == (3100, 3100, [])
    assert spy.ids == list(range(3000, 3100))

    lost = pq.read_table(out / files[1])["id"].to_pylist()
    (out / files[1]).unlink()
    shutil.rmtree(out / ".croupier")
    croupier.map(spy := Spy(), corpus, out)
    assert (spy.ids, ids_in(out)) == (lost, list(range(3100)))


def test_a_finished_folder_loads_no_model(corpus, out):
    croupier.map(lengths, corpus, out)

    class Model:
        def __init__(self):
            raise AssertionError

    assert croupier.map(Model, corpus, out, workers=1).done == 3000


def test_inputs_may_move_or_leave_but_not_change(corpus, out, tmp_path):
    spy, lines = Spy(), tmp_path / "lines"
    lines.mkdir()
    for name in "ab":
        (lines / f"{name}.csv").write_text(f"text\n{name}\n")
    croupier.map(lambda batch: batch, lines, tmp_path / "texts")
    moved = lines.rename(tmp_path / "moved")
    assert croupier.map(spy, moved, tmp_path / "texts").done == 2
    (moved / "a.csv").rename(moved / "renamed.csv")
    with pytest.raises(croupier.DatasetMismatch, match=r"renamed\.csv may be a copy"):
        croupier.map(spy, moved, tmp_path / "texts")

    # A footer does not prove that a file in another place is the same one, and a link does.
    croupier.map(lengths, corpus, out)
    moved = corpus.rename(tmp_path / "elsewhere")
    with pytest.raises(croupier.DatasetMismatch, match="give the old path"):
        croupier.map(spy, moved, out)
    corpus.symlink_to(moved)
    (corpus / "part-0.parquet").unlink()
    assert croupier.map(spy, corpus, out) == (2000, 3000, [])

    write_file(corpus / "part-1.parquet", range(5))
    with pytest.raises(croupier.DatasetMismatch, match=r"part-1\.parquet has changed"):
        croupier.map(spy, corpus, out)
    assert (spy.ids, ids_in(out)) == ([], list(range(3000)))
    assert "_SUCCESS" not in names_in(out)


def test_a_new_input_that_looks_like_an_old_one_is_never_passed_over(tmp_path, out):
    for name, ids in [("jan", [0, 1, 2, 9]), ("feb", [0, 5, 6, 9])]:
        (tmp_path / name).mkdir()
        pq.write_table(pa.table({"id": ids}), tmp_path / name / "0.parquet", compression="none")
        np.save(tmp_path / f"{name}/0.npy", np.array([[0] * 999, [*[0] * 995, *ids]]))
    for pattern, folder in [("0.parquet", out), ("0.npy", tmp_path / "arrays")]:
        croupier.map(lambda batch: [], tmp_path / "jan" / pattern, folder)
        away = (tmp_path / "jan" / pattern).rename(tmp_path / "away")
        with pytest.raises(croupier.DatasetMismatch, match="may be a copy"):
            croupier.map(lambda batch: [], tmp_path / "feb" / pattern, folder)
        away.rename(tmp_path / "jan" / pattern)
    assert croupier.map(lambda batch: batch, tmp_path / "*/0.parquet", out) == (8, 4, [])

    for day in (1, 2):
        write_file(tmp_path / f"days/day={day}/0.parquet", [7])
        croupier.map(lambda it: it, tmp_path / "days", tmp_path / "daily", columns=["id", "day"])
        shutil.rmtree(tmp_path / "days")
    assert sorted(pq.read_table(tmp_path / "daily")["day"].to_pylist()) == [1, 2]


def test_columns_pass_through_whole_whatever_their_first_values(tmp_path, out):
    def late(first, last, kind):
        return pa.array([first, first, last], kind)

    moment = 1_700_000_000_123_456_789
    table = pa.table(
        {
            "price": late(Decimal("1.50"), Decimal("12345.25"), pa.decimal128(12, 2)),
            "float": late(0.1, None, pa.float32()),
            "count": late(None, 5, pa.int64()),
            "boxes": late([], [{"x": 1}], pa.list_(pa.struct({"x": pa.int64()}))),
            "map": late([("a", 1)], [("b", None)], pa.map_(pa.string(), pa.int64())),
            "words": late([("a", "b")], None, pa.map_(pa.string(), pa.string())),
            "hash": late(1, 2**64 - 1, pa.uint64()),
            "at": late(0, moment, pa.timestamp("ns", "UTC")),
            "spans": late([0], [moment], pa.list_(pa.duration("ns"))),
        }
    )
    for number in range(3):
        pq.write_table(table[number : number + 1], tmp_path / f"{number}.parquet")
        croupier.map(lambda batch: batch, tmp_path / "*.parquet", out)
    assert pq.read_table(out).cast(table.schema) == table

    async def renamed(row):
        return {"when": row["at"]}

    croupier.map(renamed, tmp_path / "2.parquet", out, overwrite=True)
    assert pq.read_table(out)["when"].to_pylist() == table["at"].to_pylist()[2:]
    assert pq.read_table(out)["when"].cast(pa.int64()).to_pylist() == [moment]


def test_a_data_frame_keeps_its_categories_its_gaps_and_its_named_index(corpus, out):
    def frame(batch):
        ids = batch["id"]
        columns = {"id": ids, "name": pd.Categorical(batch["text"]), "odd": ids}
        frame = pd.DataFrame(columns).astype({"odd": "Int64"}).set_index("id")
        frame.loc[ids % 2 == 0, "odd"] = None
        return frame if ids[0] < 1000 else dict(frame.reset_index().items())

    croupier.map(frame, corpus, out, batch_size=50)
    assert pq.read_table(out).sort_by("id").to_pylist() == [
        {"id": n, "name": f"text {n}", "odd": n if n % 2 else None} for n in range(3000)
    ]


def test_an_async_class_takes_arguments_and_may_reuse_its_buffer(corpus, out):
    class Scale:
        def __init__(self, factor):
            self.factor, self.buffer = factor, np.zeros(1)

        async def __call__(self, row):
            if row["id"] == 5:
                raise asyncio.CancelledError
            self.buffer[:] = row["id"] * self.factor
            return {"id": row["id"], "v": self.buffer}

    with pytest.raises(croupier.TasksFailed, match=r"1 records.*record 5 .*Cancelled"):
        croupier.map(partial(Scale, factor=2), corpus, out)
    assert all(row["v"] == [2 * row["id"]] for row in pq.read_table(out).to_pylist())


def test_overwrite_starts_afresh_but_not_for_a_mistyped_input(corpus, out):
    croupier.map(lengths, corpus, out)
    (out / ".notes").write_text("mine")
    with pytest.raises(croupier.Error, match="corpse"):
        croupier.map(lengths, corpus.with_name("corpse"), out, overwrite=True)
    assert ids_in(out) == list(range(3000))
    result = croupier.map(lambda batch: {"id": batch["id"][:1]}, corpus, out, overwrite=True)
    assert pq.read_table(out).column_names == ["id"]
    assert (result.done, result.rows) == (3000, len(ids_in(out)))
    assert result.rows < 100
    assert (out / ".notes").read_text() == "mine"


def test_inputs_without_rows_are_done_too(corpus, out):
    assert croupier.map(lambda batch: [], corpus, out) == (3000, 0, [])
    assert names_in(out) == ["_SUCCESS"]
    write_file(corpus / "more.parquet", [7000])
    assert croupier.map(lengths, corpus, out) == (3001, 1, [])
    assert ids_in(out) == [7000]


def test_a_batch_is_the_loaders_with_numpy_arrays(tmp_path, out):
    rows = [
        {"id": n, "vector": [n / 2] * 3, "tokens": [1] * n, "meta": {"a": n}, "note": None}
        for n in range(1, 5)
    ]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "rows.parquet")
    batches = []
    croupier.map(lambda batch: batches.append(batch) or batch, tmp_path / "rows.parquet", out)
    with Loader(tmp_path / "rows.parquet", batch_size=4, shuffle=False) as loader:
        expected = next(iter(loader))
    (batch,) = batches
    for got, tensor in [
        (batch["id"], expected["id"]),
        (batch["vector"], expected["vector"]),
        (batch["meta"]["a"], expected["meta"]["a"]),
        *zip(batch["tokens"], expected["tokens"], strict=True),
    ]:
        np.testing.assert_array_equal(got, tensor.numpy(), strict=True)
    assert pq.read_table(out).to_pylist() == rows


def test_file_and_row_name_inputs_of_any_format(tmp_path, out):
    pattern = write_numbers(tmp_path / "numbers", 10, files=2)
    croupier.map(lambda batch: batch, pattern, out, columns=["__file__", "__row__"], batch_size=3)
    assert pq.read_table(out).to_pylist() == [
        {
            "record": b"%d" % n,
            "__file__": f"{tmp_path}/numbers/00{n // 5}.recordio",
            "__row__": n % 5,
        }
        for n in range(10)
    ]
    (tmp_path / "a.jsonl").write_text('{"x": 1, "y": 2}\n{"x": 3}\n')
    croupier.map(lambda batch: batch, tmp_path / "a.jsonl", out / "_", columns=["x", "__row__"])
    assert pq.read_table(next((out / "_").glob("*.parquet"))).to_pydict() == {
        "x": [1, 3],
        "__row__": [0, 1],
    }


REUSED = np.zeros((256, 2), np.float32)


def in_a_reused_buffer(ids):
    REUSED[: len(ids)] = ids[:, None]
    return REUSED[: len(ids)]


def reused_in_arrow(ids):
    flat = pa.array(in_a_reused_buffer(ids).ravel())
    return pa.table({"id": ids, "v": pa.FixedSizeListArray.from_arrays(flat, 2)})


@pytest.mark.parametrize(
    "make",
    [
        lambda ids: {"id": ids, "v": in_a_reused_buffer(ids)},
        lambda ids: {"id": ids, "v": torch.tensor(in_a_reused_buffer(ids), requires_grad=True)},
        lambda ids: [{"id": n, "v": torch.tensor([n, n]).float()} for n in torch.tensor(ids)],
        lambda ids: [{"id": n, "v": v} for n, v in zip(ids, in_a_reused_buffer(ids), strict=True)],
        reused_in_arrow,
        lambda ids: reused_in_arrow(ids).to_pandas().iloc[::-1],
    ],
)
def test_outputs_come_in_many_shapes_and_are_copied(corpus, out, make):
    croupier.map(lambda batch: make(batch["id"]), corpus, out)
    table = pq.read_table(out).sort_by("id")
    assert table.to_pylist() == [{"id": n, "v": [n, n]} for n in range(3000)]
    assert table.schema.field("v").type.value_type == pa.float32()


def test_types_are_not_decided_by_the_first_batch_alone(corpus, out):
    def row(n):
        late = {"late": [n]} if n > 2000 else {}
        return {"id": n, "score": 1 if n < 1000 else 0.5, "error": None} | late

    croupier.map(lambda batch: [row(n) for n in batch["id"].tolist()], corpus, out)
    write_file(corpus / "more.parquet", [3000])
    croupier.map(lambda batch: [{"id": 3000, "score": 2, "error": "no"}], corpus, out)
    assert len({pq.read_schema(file).remove_metadata() for file in out.glob("*.parquet")}) == 1
    expected = [{"late": None} | row(n) for n in range(3000)]
    expected.append({"id": 3000, "score": 2, "error": "no", "late": None})
    assert pq.read_table(out).sort_by("id").to_pylist() == expected


def test_a_given_schema_is_that_of_the_files(corpus, out):
    schema = pa.schema({"length": pa.int16(), "id": pa.uint32()})
    croupier.map(lengths, corpus, out, schema=schema)
    assert pq.read_table(out).schema == schema


def test_a_class_is_made_once_in_each_worker(corpus, out):
    class Model:
        def __init__(self):
            self.made = f"{os.environ['LOCAL_RANK']} {os.urandom(8).hex()}"

        def __call__(self, batch):
            (out.parent / self.made).touch()
            # Neither finishes before the other has begun.
            while len(list(out.parent.glob("? *"))) < 2:
                os.sched_yield()
            return {"id": batch["id"], "made": [self.made] * len(batch["id"])}

    croupier.map(Model, corpus, out, workers=2, batch_size=16)
    made = set(pq.read_table(out)["made"].to_pylist())
    assert sorted(name[0] for name in made) == ["0", "1"]


def test_an_async_function_has_its_concurrency_in_flight(corpus, out):
    class Service:
        counts = Counter()  # noqa: RUF012

        def __init__(self):
            self.is_full = asyncio.get_running_loop().create_future()
            self.has_gone_on = asyncio.Event()

        async def __call__(self, row):
            self.counts["now"] += 1
            self.counts["most"] = max(self.counts["most"], self.counts["now"])
            if self.counts["now"] == 40 and not self.is_full.done():
                self.is_full.set_result(None)
            await self.is_full
            # One slow call holds up no others.
            if row["id"] == 3:
                await self.has_gone_on.wait()
            elif row["id"] == 2500:
                self.has_gone_on.set()
            self.counts["now"] -= 1
            return {"id": row["id"], "row": row["__row__"]} if row["id"] % 2 else None

    async def in_a_notebook():
        return croupier.map(Service, corpus, out, concurrency=40, columns=["id", "__row__"])

    assert asyncio.run(in_a_notebook()) == (3000, 1500, [])
    assert (ids_in(out), Service.counts["most"]) == (list(range(1, 3000, 2)), 40)


def test_the_bar_and_the_status_page_show_the_job(corpus, out, capsys):
    shown, seen = [], {}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def look_in_the_last_batch(batch):
        shown.append(capsys.readouterr().err)
        job, page = re.search(r"job (out-\w+) is shown at (\S+)", "".join(shown)).groups()
        while 2999 in batch["id"] and not seen.get("processed"):
            with opener.open(f"{page}/page.json") as answer:
                seen.update(*(it for it in json.load(answer)["jobs"] if it["name"] == job))
        return lengths(batch)

    croupier.map(look_in_the_last_batch, corpus, out)
    assert 0 < seen["processed"] < 3000
    assert re.search(r"100%.*3\.00k/3\.00k \[.*<.*records/s", capsys.readouterr().err)
    croupier.map(lengths, corpus, out, overwrite=True, progress=False)
    assert capsys.readouterr().err == ""
