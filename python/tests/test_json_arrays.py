"""A `.json` that is one array of objects, and the types of JSON's columns."""

import gzip
import json

import datasets
import pandas
import pytest
import torch
from rows import rows_of

import croupier
from croupier.torch import Loader

ROWS = [
    {
        "instruction": f'Say "{n}" with ]}}, {{[ and \\',
        "messages": [{"role": "user", "content": "é한😀\n" * (n % 3)}],
        "score": n / 2,
    }
    | ({"input": "x"} if n % 4 else {})
    for n in range(30)
]
FILLED = [row | {"input": row.get("input")} for row in ROWS]


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("name", ["a.json", "a.json.gz"])
def test_rows_equal_those_of_hugging_face(tmp_path, name, indent):
    content = json.dumps(ROWS, indent=indent).encode()
    (tmp_path / name).write_bytes(gzip.compress(content) if "gz" in name else content)
    theirs = datasets.Dataset.from_json(str(tmp_path / name), cache_dir=tmp_path / "cache")
    assert rows_of(tmp_path / name) == theirs.to_list() == FILLED


def test_other_writers_and_editors_give_the_same_rows(tmp_path):
    pandas.DataFrame(FILLED).to_json(tmp_path / "a.json", orient="records", indent=1)
    text = json.dumps(ROWS, indent="\t", ensure_ascii=False)
    (tmp_path / "b.json").write_text(f"\n{text}\n\n", "utf-8-sig", newline="\r\n")
    (tmp_path / "c.json").write_text("[]")
    assert rows_of(tmp_path) == FILLED * 2
    assert rows_of(tmp_path, columns=["score"])[1] == {"score": 0.5}


def test_objects_may_span_chunks(tmp_path):
    rows = [{"text": '\\"}' * (900_000 if n in (0, 77) else n)} for n in range(1500)]
    (tmp_path / "a.json").write_text(json.dumps(rows))
    assert rows_of(tmp_path) == rows


def test_lines_that_are_each_an_array_stay_lines(tmp_path):
    (tmp_path / "a.json").write_text('[{"a": 1}]\n[{"a": 2}]\n')
    assert rows_of(tmp_path) == [b'[{"a": 1}]', b'[{"a": 2}]']


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('[{"a": 1}, {"a": 2}', "cut short"),
        ('[{"a": 1}, {"a": "x', "cut short"),
        ('[{"a": 1}, {"a": 2},', "cut short"),
        ('[{"a": 1} {"a": 2}]', "offset 10: a comma is missing"),
        ('[{"a": 1}, 2]', "no object"),
        ('[{"a": 1}, {"a": oops}]', "offset 11: this item is not JSON"),
        ('[\n{"a": 1}]\n[\n{"a": 2}]', "more follows"),
    ],
)
def test_a_broken_array_is_refused(tmp_path, content, words):
    (tmp_path / "a.json").write_text(content)
    with pytest.raises(croupier.Error, match=f"a.json: .*{words}"):
        rows_of(tmp_path)


@pytest.mark.parametrize("transform", [None, dict])
@pytest.mark.parametrize("name", ["json", "jsonl"])
def test_a_columns_type_does_not_depend_on_its_batch(tmp_path, name, transform):
    whole = {"x": 1, "list": [1, 2], "meta": {"x": 1}, "n": 1}
    broken = {"x": 0.5, "list": [1, 0.5], "meta": {"x": 0.5}, "n": 2}
    for number, row in enumerate([whole, broken]):
        text = json.dumps([row] * 2) if name == "json" else f"{json.dumps(row)}\n" * 2
        (tmp_path / f"{number}.{name}").write_text(text)
    for batch in Loader(tmp_path, 2, columns=list(whole), transform=transform):
        floats = batch["x"], batch["list"], batch["meta"]["x"]
        assert ({it.dtype for it in floats}, batch["n"].dtype) == ({torch.float64}, torch.int64)


def test_a_column_of_several_kinds_is_a_list_in_every_batch(tmp_path):
    rows = [{"id": id, "flag": flag} for id, flag in [(1, True), ("a", 2), ({"k": 1}, 3)]]
    (tmp_path / "a.json").write_text(json.dumps(rows))
    assert list(Loader(tmp_path)) == [{key: [it] for key, it in row.items()} for row in rows]
