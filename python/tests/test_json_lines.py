"""JSON Lines as Python's own libraries write and read it."""

import gzip
import io
import json
from itertools import islice

import pytest
import zstandard

import croupier
from croupier.torch import Loader

pytestmark = pytest.mark.filterwarnings(
    "ignore:This DataLoader will create", "ignore:This process .* is multi-threaded"
)

COLUMNS = ["value", "id"]
VALUES = [
    None,
    True,
    -0.0,
    0.1,
    5e-324,
    float("nan"),
    float("-inf"),
    2**64 - 1,
    -(10**40),
    "",
    'é한😀 "\\/\b\f\n\r\t\0\u2028',
    "\ud83d and \ude00",
    {"b": [1, {"\udc00": []}], "a": {}},
    json.loads("[" * 199 + '"deep"' + "]" * 199),
]
LINES = [
    *(json.dumps({"id": 0, "other": value, "value": value}).encode() for value in VALUES),
    *(json.dumps({"value": v}, ensure_ascii=False).encode(errors="surrogatepass") for v in VALUES),
    b'{"value": 1, "value": {"a": 1, "b": 2, "a": 3, "c": 1E400}, "i\\u0064": 7}',
    b' { "id" : -0 }\t',
]


def long_window(data):
    parameters = zstandard.ZstdCompressionParameters.from_level(1, window_log=31)
    packed = io.BytesIO()
    with zstandard.ZstdCompressor(compression_params=parameters).stream_writer(
        packed, closefd=False
    ) as writer:
        writer.write(data)
    assert zstandard.get_frame_parameters(packed.getvalue()).window_size == 2**31
    return packed.getvalue()


def many_frames(data):
    skippable = b"\x50\x2a\x4d\x18\x02\0\0\0hi"
    pieces = (data[at : at + 100] for at in range(0, len(data), 100))
    return b"".join(skippable + zstandard.compress(piece) for piece in pieces)


def padded_members(data):
    return b"".join(gzip.compress(piece) + bytes(300) for piece in (data[:50], data[50:]))


PACKERS = {
    "0.json": bytes,
    "1.json.gz": gzip.compress,
    "2.jsonl.gz": padded_members,
    "3.json.zst": zstandard.compress,
    "4.jsonl.zst": long_window,
    "5.jsonl.zstd": many_frames,
}
ALL_LINES = LINES * len(PACKERS)


@pytest.fixture
def folder(tmp_path):
    for name, pack in PACKERS.items():
        (tmp_path / name).write_bytes(pack(b"\n".join(LINES) + b"\n"))
    return f"{tmp_path}/*.{{json,gz,zst,zstd}}"


def expected(line):
    """As text, in which NaN equals itself, 1 is not 1.0, and the order of keys counts."""
    return repr({name: json.loads(line).get(name) for name in COLUMNS})


def rows(batches):
    return [repr(row) for batch in batches for row in batch]


def test_records_are_the_lines(master, job, folder):
    with croupier.Client(master.addr, job) as client:
        client.set_dataset(folder)
        assert list(client.records(0)) == ALL_LINES
    assert [line for batch in Loader(folder, 16) for line in batch] == ALL_LINES


def test_a_clients_rows_are_those_of_json_loads_under_the_ids_of_their_lines(master, job, folder):
    with croupier.Client(master.addr, job) as client:
        client.set_dataset(folder, columns=COLUMNS, shuffle=True)
        batches = list(client.batches(0, 16))
    ids = [n for batch in batches for n in batch.ids]
    assert sorted(ids) == list(range(len(ALL_LINES))) != ids
    assert rows(batches) == [expected(ALL_LINES[n]) for n in ids]


@pytest.mark.parametrize(("shuffle", "workers"), [(False, 0), (True, 1)])
def test_a_loaders_rows_are_those_of_json_loads_across_a_resume(folder, shuffle, workers):
    lines = [line for batch in Loader(folder, 16, shuffle) for line in batch]
    first, second = (
        Loader(folder, 16, shuffle, columns=COLUMNS, collate_fn=list, num_workers=workers)
        for _ in range(2)
    )
    read = rows(islice(first, 3))
    second.load_state_dict(first.state_dict())
    assert read + rows(second) == list(map(expected, lines))


def test_a_bad_line_fails_alone(master, job, tmp_path):
    lines = [b'{"id": %d}\n' % n for n in range(9)]
    lines[4] = b'{"id": oops}\n'
    path = tmp_path / "a.jsonl.zst"
    path.write_bytes(zstandard.compress(b"".join(lines)))
    healthy, named = [0, 1, 2, 3, 5, 6, 7, 8], "a.jsonl.zst: at offset 40 .* is not JSON"
    with croupier.Client(master.addr, job, on_failure="warn") as client:
        client.set_dataset(str(path), columns=["id"])
        with pytest.warns(croupier.CroupierWarning, match=named):
            assert sorted(row["id"] for row in client.records(0)) == healthy
        assert [record.id for record in client.failed(0)] == [4]
    with pytest.raises(croupier.TasksFailed, match=named):
        list(Loader(str(path), 4, columns=["id"]))
    with pytest.warns(croupier.CroupierWarning, match=named):
        batches = list(Loader(str(path), 4, columns=["id"], on_failure="warn"))
    assert [n for batch in batches for n in batch["id"].tolist()] == healthy


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.jsonl", json.dumps([{"id": 1}] * 50).encode(), "one JSON list"),
        ("a.json", json.dumps({"id": 1}, indent=2).encode(), "one JSON document"),
        ("a.json.gz", gzip.compress(b'{"id": 1}' * 50), "no line breaks"),
        ("a.jsonl.zst", zstandard.compress(b'{"id": 1}\n' * 50)[:-1], "cut short"),
        ("a.jsonl", b'{"ID": 1}\n', 'no file has the column "id", and this one has ."ID".'),
    ],
    ids=["list", "pretty", "unbroken", "cut", "misspelt"],
)
def test_a_refusal_names_the_file_and_the_cause(tmp_path, name, content, words):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(croupier.Error, match=f"{name}: .*{words}"):
        list(Loader(str(tmp_path / name), columns=["id"]))


def test_a_folder_names_a_column_of_json_lines_too(tmp_path):
    for lang in "en", "fr":
        (tmp_path / f"lang={lang}").mkdir()
        (tmp_path / f"lang={lang}/0.jsonl").write_text('{"id": 1}\n')
    loader = Loader(tmp_path / "*/*.jsonl", 2, columns=["lang", "id"], collate_fn=list)
    assert loader.peek() == [{"lang": "en", "id": 1}, {"lang": "fr", "id": 1}]
