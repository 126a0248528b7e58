"""Holdouts, exclusions and counts, and each kind of table on every way to read it."""

import json
from itertools import islice

import pandas
import pyarrow.parquet
import pytest
import torch.distributed as dist
from harness import COMMAND, damage, run, write_numbers
from mixing import Tokenize, all_tokens
from ranks import drop_30_percent, kept, on_ranks
from rows import rows_of
from torch.utils.data import BatchSampler

import croupier
from croupier.torch import Loader, Mix, Pack, Source

RECORDS = 240
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "tsv.gz": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "json": lambda frame, path: frame.to_json(path, orient="records"),
    "arrow": lambda frame, path: frame.to_feather(path, chunksize=7),
    "parquet": lambda frame, path: frame.to_parquet(path),
}


def write(folder, kind, files=range(3)):
    """The split `train` has the ids below RECORDS. Returns the options that read it."""
    for split, file in [("test", 9), *(("train", file) for file in files)]:
        ids = range(file * 80, file * 80 + 80)
        (folder / split).mkdir(parents=True, exist_ok=True)
        if kind != "files":
            WRITERS[kind](pandas.DataFrame({"id": ids}), folder / split / f"{file}.{kind}")
            continue
        for id in ids:
            (folder / split / f"{id:03}.png").write_text(str(id))
    return {"split": "train"} | ({"format": "files"} if kind == "files" else {})


def id_of(row):
    return int(row["id"] if "id" in row else row["bytes"])


def ids_of(source, **options):
    return rows_of(source, transform=id_of, **options)


def steps_of(source, state, count):
    """Global steps of 12 rows, and the state after them."""
    loader = Loader(source, 12 // dist.get_world_size(), shuffle=True, transform=id_of)
    if state:
        loader.load_state_dict(state)
    steps = [batch[: len(batch) - loader.padding].tolist() for batch in islice(loader, count)]
    return steps, loader.state_dict()


def joined(results):
    ranks = [steps for steps, _ in results]
    return [sorted(id for rows in step for id in rows) for step in zip(*ranks, strict=True)]


@pytest.mark.parametrize("kind", [*WRITERS, "files"])
def test_each_format_resumes_exactly_on_other_ranks(tmp_path, kind):
    train, _ = Source(tmp_path, **write(tmp_path, kind)).holdout(0.2)
    unbroken = [sorted(it.tolist()) for it in Loader(train, 12, shuffle=True, transform=id_of)]
    before = on_ranks(2, steps_of, train, None, 5)
    after = on_ranks(3, steps_of, train, before[0][1], None)
    assert joined(before) + joined(after) == unbroken


@pytest.mark.parametrize("kind", ["csv", "json", "arrow", "files"])
def test_the_client_map_and_the_command_read_each_format(tmp_path, kind, master, job):
    data = tmp_path / "data"
    options = write(data, kind)
    with croupier.Client(master.addr, job) as client:
        client.set_dataset(data, shuffle=True, **options)
        assert sorted(map(id_of, client.records(0))) == list(range(RECORDS))
    croupier.map(lambda batch: batch, data, tmp_path / "out", progress=False, **options)
    rows = pyarrow.parquet.read_table(tmp_path / "out").to_pylist()
    assert sorted(map(id_of, rows)) == list(range(RECORDS))
    flags = [f"--{name}={value}" for name, value in options.items()]
    shown = json.loads(run([*COMMAND, "inspect", data, *flags, "--record", 81, "--json"]))
    assert "train/" in shown["file"] and "81" in json.dumps(shown)
    run([*COMMAND, "convert", data, *flags, "--output", tmp_path / "converted/part"])
    assert rows_of(tmp_path / "converted") == rows_of(data, **options)


@pytest.mark.parametrize("kind", ["tsv.gz", "parquet", "files"])
def test_a_holdout_divides_the_records_and_stays_put_when_files_are_added(tmp_path, kind):
    source = Source(tmp_path, **write(tmp_path, kind, files=[0, 2]))
    before = ids_of(source.holdout(0.1)[1])
    write(tmp_path, kind, files=[1])
    train, val = source.holdout(0.1)
    assert sorted(ids_of(train, shuffle=True) + ids_of(val)) == list(range(RECORDS))
    assert [id for id in ids_of(val) if not 80 <= id < 160] == before
    assert 10 < len(Loader(val)) == len(ids_of(val)) < 40
    assert ids_of(source.holdout(0.1, seed=1)[1]) != ids_of(val)

    rest, test = train.holdout(17)
    assert sorted(ids_of(rest) + ids_of(test)) == ids_of(train)
    loader = Loader(test, 17, shuffle=True)
    (batch,) = loader
    ids = map(int, batch["bytes" if kind == "files" else "id"])
    numbers = [0 if kind == "files" else id % 80 for id in ids]
    assert [loader.locate(id).number for id in loader.ids] == numbers


def test_the_small_side_reads_only_its_chunks_and_no_state_fits_both(tmp_path, master):
    train, val = Source(write_numbers(tmp_path, 400, files=40), transform=int).holdout(3)
    held = rows_of(val, addr=master.addr)
    for file in set(range(40)) - {id // 10 for id in held}:
        damage(tmp_path / f"{file:03}.recordio")
    assert rows_of(val) == held and len(held) == 3
    with pytest.raises(croupier.DatasetMismatch):
        Loader(train).load_state_dict(stepped(Loader(val)))


def stepped(loader):
    next(loader.steps(1))
    return loader.state_dict()


def test_map_style_data_has_holdouts_too():
    train, val = Source(range(100, 300)).holdout(0.25)
    assert sorted(rows_of(train) + rows_of(val)) == list(range(100, 300))
    assert 30 < len(Loader(val)) < 70
    mix = Mix({"a": Source(train, 3), "b": val})
    assert len(set(Loader(mix, 8).peek().tolist()) & set(rows_of(val))) == 2


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Source(range(9)).holdout(1.0), "share between 0 and 1"),
        (lambda: Source(range(9)).holdout(0), "share between 0 and 1"),
        (lambda: Source(range(9)).holdout(9), "leaves none"),
        (lambda: Source(range(9)).holdout(1e-9), "leaves a side empty"),
        (lambda: Source(range(9), exclude=[1]).holdout(2), "hold out first"),
        (lambda: Loader(range(9), exclude=[9]).peek(), "record 9, and the data has 9"),
        (lambda: Loader(range(9), exclude=range(9)).peek(), "all 9"),
        (lambda: Loader(range(9), sampler=[0], exclude=[1]), "sampler"),
        (lambda: Loader(Source("a", columns="x"), columns="y"), "columns once"),
        (lambda: Loader(Mix({"a": Source(range(9))})).count(), "endless"),
    ],
)
def test_a_choice_that_cannot_hold_is_refused(make, words):
    with pytest.raises(croupier.InvalidArgument, match=words):
        make()


@pytest.mark.parametrize("is_files", [False, True])
def test_records_are_excluded_in_mid_run_and_nothing_else_moves(tmp_path, is_files):
    data = tmp_path if is_files else [{"id": id} for id in range(RECORDS)]
    source = Source(data, exclude=[5], **(write(tmp_path, "csv") if is_files else {}))
    before = on_ranks(2, steps_of, source, None, 6)
    seen = [id for step in joined(before) for id in step]
    after = joined(on_ranks(3, steps_of, Source(source, exclude=range(100)), before[0][1], None))
    rest = sorted(id for step in after for id in step)
    assert rest == sorted(set(range(100, RECORDS)) - set(seen))
    assert 5 not in seen and {len(step) for step in after[:-1]} == {12}


def test_a_document_that_waits_for_a_packed_row_can_be_excluded():
    options = {"shuffle": True, "transform": Tokenize(1), "pack": Pack(64, split=False)}
    first, gone = Loader(range(200), 2, **options), range(0, 200, 2)
    batches = [batch for _, batch in first.steps(3)]
    seen = {
        (token - 1) // 1000 % 10_000
        for it in batches
        for token in it["input_ids"].flatten().tolist()
    }
    second = Loader(range(200), 2, exclude=gone, **options)
    second.load_state_dict(first.state_dict())
    tokens = [
        t for batch in [*batches, *second] for t in batch["input_ids"].flatten().tolist() if t
    ]
    due = [t for t in all_tokens(1, 200) if (id := (t - 1) // 1000 % 10_000) in seen or id % 2]
    assert sorted(tokens) == due


def test_excluding_a_damaged_chunks_records_mends_a_run(tmp_path):
    pattern = write_numbers(tmp_path, 30, files=3)
    damage(tmp_path / "001.recordio")
    assert rows_of(pattern, transform=int, exclude=range(10, 20)) == [*range(10), *range(20, 30)]


def count_and_read(pattern, options):
    loader = Loader(pattern, 4, shuffle=True, **options)
    steps = loader.steps(10**9)
    next(steps)
    state, counts = loader.state_dict(), (loader.count(), loader.count(1))
    assert loader.state_dict() == state
    loader.set_epoch(1)
    return counts, sum(1 for _ in loader)


@pytest.mark.parametrize(
    ("options", "records", "tokens"),
    [
        ({"exclude": [1, 2]}, 129, None),
        ({"drop_last": True}, 128, None),
        ({"transform": drop_30_percent, "num_workers": 1}, sum(map(kept, range(131))), None),
        ({"transform": Tokenize(1), "pack": Pack(64, split=False)}, 112, len(all_tokens(1, 131))),
    ],
)
def test_a_count_is_exact_and_consumes_nothing(tmp_path, options, records, tokens):
    results = on_ranks(2, count_and_read, write_numbers(tmp_path, 131, files=3), options)
    assert results[0] == results[1]
    (first, second), steps = results[0]
    assert (first.records, first.tokens) == (second.records, second.tokens) == (records, tokens)
    assert steps == second.steps == -(-second.rows // 8)


def test_a_count_without_a_transform_reads_nothing(tmp_path):
    pattern = write_numbers(tmp_path, 30)
    damage(tmp_path / "000.recordio")
    assert Loader(pattern, 4).count() == (30, 30, None, 8)
    batches = BatchSampler(range(10), 4, False)
    assert Loader(range(30), batch_sampler=batches).count() == (10, 10, None, 3)
    assert Loader(range(30), batch_sampler=batches, transform=lambda n: n or None).count().rows == 9
