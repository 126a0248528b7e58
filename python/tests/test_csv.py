"""CSV and TSV as pandas, Polars, Excel and Hugging Face write them."""

import csv
import gzip
import io

import datasets
import pandas
import polars
import pytest
import torch
import zstandard
from rows import rows_of

import croupier
from croupier.torch import Loader

ROWS = [
    {
        "id": n,
        "price": n / 4 if n % 3 else None,
        "ok": n % 2 == 0,
        "text": ["plain", 'a "b", c', "two\nlines\r\nand\tmore", "é한😀", " padded "][n % 5],
    }
    for n in range(40)
]
CLEAN = b"id,text\n1,a\n2,b\n"


def written(tmp_path, content, name="a.csv"):
    (tmp_path / name).write_bytes(content)
    return tmp_path / name


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.csv.gz", "a.tsv.zst"])
def test_rows_equal_those_of_hugging_face_on_files_that_pandas_wrote(tmp_path, name):
    path, sep = tmp_path / name, "\t" if "tsv" in name else ","
    pandas.DataFrame(ROWS).to_csv(path, sep=sep)
    theirs = datasets.Dataset.from_csv(str(path), sep=sep, cache_dir=tmp_path / "cache")
    assert repr(rows_of(path)) == repr(theirs.to_list())


def test_other_writers_files_give_the_rows_back(tmp_path):
    polars.DataFrame(ROWS).write_csv(tmp_path / "polars.csv")
    datasets.Dataset.from_list(ROWS).to_csv(tmp_path / "datasets.csv")
    with open(tmp_path / "quoted.csv", "w", newline="", encoding="utf-8-sig") as file:
        writer = csv.DictWriter(file, ROWS[0], quoting=csv.QUOTE_ALL)
        writer.writeheader()
        writer.writerows(ROWS)
    for path in tmp_path.iterdir():
        assert repr(rows_of(path)) == repr(ROWS), path


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf" + CLEAN.replace(b"\n", b"\r\n"),
        CLEAN.replace(b"\n", b"\r"),
        CLEAN.rstrip(),
        b"\n\n" + CLEAN.replace(b"\n", b"\n\n") + b",\n,\n",
        b"id,text,,\n1,a,,\n2,b,,\n,,,",
        b"id,text\n1,a,\n2,b,\n",
        b"id , text\n 1,a\n2 ,b\n",
        b"sep=;\r\n" + CLEAN.replace(b",", b";"),
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_ones_rows(tmp_path, content):
    assert rows_of(written(tmp_path, content)) == [{"id": 1, "text": "a"}, {"id": 2, "text": "b"}]


@pytest.mark.parametrize(
    ("content", "words", "cure", "first"),
    [
        (b"a;b\n1;x\n", 'delimiter ";"', {"delimiter": ";"}, {"a": 1, "b": "x"}),
        (b"sep=;\na;b\n1,5;x\n2;y\n", "decimal", {"decimal": ","}, {"a": 1.5, "b": "x"}),
        (b"3,x\n4,y\n", "looks like data", {"column_names": ["n", "t"]}, {"n": 3, "t": "x"}),
        (b"k,2019\nx,4\n", "looks like data", {"format": "csv-unchecked"}, {"k": "x", "2019": 4}),
        (b'a,b\n"x,1\ny,2\n"z" !,3\n', "quote", {"quotechar": ""}, {"a": '"x', "b": 1}),
        (b"a,a,b\n1,2,x\n", "two columns", {"columns": ["b"]}, {"b": "x"}),
        (b"a\n1\n", 'no file has the column "b"', None, {"columns": ["b"]}),
        (CLEAN, "is a header", None, {"column_names": ["id", "text"]}),
        (b"Sales 2024\nid,text\n1,a\n", "title", None, {}),
        (b"Sales 2024,\nid,text\n1,a\n", "title", None, {}),
        (CLEAN + CLEAN, "offset 16: the header comes again", None, {}),
        (CLEAN + b"3", "offset 16: this row has 1 fields for 2", None, {}),
        (CLEAN + b'3,"cut', "quote", None, {}),
        ("a,b\n1,é\n".encode("cp1252"), "CSV UTF-8", None, {}),
        (CLEAN.decode().encode("utf-16"), "UTF-16", None, {}),
    ],
)
def test_an_ambiguous_file_is_refused_with_a_cure_that_works(tmp_path, content, words, cure, first):
    path = written(tmp_path, content)
    with pytest.raises(croupier.InvalidArgument, match=f"a.csv: .*{words}"):
        rows_of(path, **({} if cure else first))
    assert cure is None or rows_of(path, **cure)[0] == first


def test_a_column_is_numeric_only_if_all_its_values_in_the_data_set_are(tmp_path):
    written(tmp_path, b"zip,n,x,big,none\n12,1,1,1,\n34,2,2,2,\n")
    written(tmp_path, b"x,n,zip,big,none\n.5,3,007,98765432109876543210,\n", "b.csv")
    batches = list(Loader(tmp_path, 2))
    assert [batch["zip"] for batch in batches] == [["12", "34"], ["007"]]
    assert [batch["big"] for batch in batches] == [["1", "2"], ["98765432109876543210"]]
    assert {(it["n"].dtype, it["x"].dtype) for it in batches} == {(torch.int64, torch.float64)}
    assert repr(rows_of(tmp_path, columns=["x", "none"])[0]) == "{'x': 1.0, 'none': None}"


@pytest.mark.parametrize("pack", [bytes, gzip.compress, zstandard.compress])
def test_rows_and_line_breaks_may_span_chunks(tmp_path, pack):
    texts = [f'"{n}",\n' * (400_000 if n == 700 else n % 900) for n in range(1500)]
    content = io.StringIO()
    csv.writer(content).writerows([("id", "text"), *enumerate(texts)])
    rows = rows_of(written(tmp_path, pack(content.getvalue().encode())))
    assert rows == [{"id": n, "text": text or None} for n, text in enumerate(texts)]


def test_a_wide_table_and_its_folders_columns(tmp_path):
    names = [f"pixel{n}" for n in range(5000)]
    for day in (1, 2):
        (tmp_path / f"day={day}").mkdir()
        frame = pandas.DataFrame([range(5000)], columns=names)
        frame.to_csv(tmp_path / f"day={day}/0.csv", index=False)
    assert rows_of(tmp_path)[1] == {**dict(zip(names, range(5000), strict=True)), "day": 2}
