"""A mix gives each source its share, and the same rows however it is run or resumed."""

import json
import os
import pickle
import random
from collections import Counter
from itertools import islice

import pytest
import torch
from harness import Master, damage, until, write_numbers
from mixing import Tokenize, all_tokens, ranks, rows_of, three_sources, tokens_of
from ranks import on_ranks
from torch.utils.data import Subset

import croupier
from croupier.torch import Loader, Mix, Pack, Source

RECORDS, GLOBAL_BATCH, STEPS = 131, 6, 40
PACKS = {"rows": None, "split": 32, "whole": Pack(48, split=False)}


@pytest.fixture(scope="module")
def pattern(tmp_path_factory):
    return write_numbers(tmp_path_factory.mktemp("numbers"), RECORDS, files=7)


def ids_in(loader, steps):
    return [id for _ in loader.steps(steps) for id in loader.ids]


def run(pattern, workers, states, stop):
    """For each way to pack: each step's rows, and the state and the accounts at the end."""
    results = {}
    for name, pack in PACKS.items():
        options = {"pack": pack} if pack else {"collate_fn": list}
        size = GLOBAL_BATCH // ranks()
        loader = Loader(three_sources(pattern), size, True, num_workers=workers, **options)
        if states:
            loader.load_state_dict(json.loads(states[name]))
        steps = [rows_of(batch) if pack else batch for _, batch in loader.steps(stop)]
        results[name] = steps, json.dumps(loader.state_dict()), loader.sources
    return results


def joined(results, name):
    steps = zip(*(result[name][0] for result in results), strict=True)
    rows = [[row for batch in step for row in batch] for step in steps]
    return rows if PACKS[name] else [sorted(step, key=repr) for step in rows]


def test_steps_are_the_same_on_any_ranks_and_workers_and_after_any_resume(pattern):
    unbroken = [run(pattern, 0, None, STEPS)]
    steps, states = {name: [] for name in PACKS}, None
    for size, workers, stop in [(2, 0, 7), (3, 1, 22), (6, 0, 23), (1, 2, STEPS)]:
        results = on_ranks(size, run, pattern, workers, states, stop)
        states = {name: results[0][name][1] for name in PACKS}
        for name in PACKS:
            assert all(result[name][1:] == results[0][name][1:] for result in results)
            steps[name] += joined(results, name)
    for name in PACKS:
        assert steps[name] == joined(unbroken, name)
        assert results[0][name][1:] == unbroken[0][name][1:]
        assert len(states[name]) < 2500


def test_shares_hold_over_any_thousand_rows_and_a_tiny_weight_comes(pattern):
    weights = {"files": 0.6, "long": 0.2999, "short": 0.1, "rare": 0.0001, "off": 0}
    data = {"files": pattern, "short": range(3)}
    mix = Mix({n: Source(data.get(n, range(5000)), w, transform=int) for n, w in weights.items()})
    loader = Loader(mix, 100, shuffle=True)
    ids = ids_in(loader, 200)
    for start in range(0, len(ids) - 1000, 137):
        counts = Counter(name for name, _ in ids[start : start + 1000])
        assert all(abs(counts[name] - 1000 * weight) < 3 for name, weight in weights.items())
    counts = Counter(name for name, _ in ids)
    assert (counts["rare"], counts["off"]) == (2, 0)
    assert {name: each.records for name, each in loader.sources.items()} == {"off": 0, **counts}
    assert loader.sources["files"].weight == 0.6
    assert loader.sources["files"].passes == counts["files"] // RECORDS

    files = [id for name, id in ids if name == "files"]
    passes = [files[at : at + RECORDS] for at in range(0, 10 * RECORDS, RECORDS)]
    assert all(sorted(each) == list(range(RECORDS)) for each in passes)
    assert len(set(map(tuple, passes))) == 10


def test_subsets_balance_classes():
    labelled = [(number, int(number >= 990)) for number in range(1000)]
    parts = {"common": range(990), "rare": range(990, 1000)}
    loader = Loader(Mix({k: Source(Subset(labelled, v)) for k, v in parts.items()}), 10, True)
    assert [labels.sum() for _, labels in islice(loader, 20)] == [5] * 20


@pytest.mark.parametrize("pack", [32, Pack(48, split=False)])
def test_a_curriculum_skips_and_repeats_nothing(pattern, pack):
    def stage(steps, state, **weights):
        data = {"files": (pattern, 1), "long": (range(500), 2), "new": (range(300), 3)}
        mix = {n: Source(data[n][0], w, transform=Tokenize(data[n][1])) for n, w in weights.items()}
        loader = Loader(Mix(mix), 4, shuffle=True, pack=pack)
        if state:
            loader.load_state_dict(state)
        rows.extend(row for _, batch in loader.steps(steps) for row in rows_of(batch))
        return loader.state_dict()

    rows = []
    state = stage(5, None, files=1, long=9)
    state = stage(9, state, long=1, files=4, new=1)
    with pytest.warns(croupier.CroupierWarning, match="source 'files' is not in this mix"):
        state = stage(14, state, long=1, new=1)
    state = stage(15, state, long=1, new=2)
    stage(250, state, files=1, long=3, new=2)
    for source, records in [(1, RECORDS), (2, 500), (3, 300)]:
        expected = all_tokens(source, records)
        assert sorted(tokens_of(source, rows)[: len(expected)]) == expected


def test_an_iteration_goes_on_where_the_last_stopped(pattern):
    def make():
        return Loader(three_sources(pattern), 2, shuffle=True, pack=16)

    expected, loader = [rows_of(batch) for batch in islice(make(), 6)], make()
    batches = list(islice(loader, 2))
    assert rows_of(loader.peek()) == expected[2]
    loader.set_epoch(1)
    batches += islice(loader, 2)
    batches += [batch for _, batch in pickle.loads(pickle.dumps(loader)).steps(6)]
    assert list(map(rows_of, batches)) == expected
    assert loader.step == 4 and loader


def draw(record):
    return random.random()


def test_sources_of_one_length_differ_in_order_and_in_draws():
    loader = Loader(Mix({n: Source(range(50), transform=draw) for n in "ab"}), 100, shuffle=True)
    assert len(set(next(iter(loader)).tolist())) == 100
    assert [id for _, id in loader.ids[::2]] != [id for _, id in loader.ids[1::2]]


def test_the_loaders_transform_follows_the_sources_and_its_options_are_defaults(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.jsonl").write_text('{"x": 1, "y": 2}\n{"x": 3, "y": 4}\n')
    a = Source(tmp_path / "a.jsonl", transform=lambda row: row if row["x"] > 1 else None)
    mix = Mix({"a": a, "b": Source(tmp_path / "b.jsonl", columns=["y"])})
    loader = Loader(mix, 4, columns=["x"], transform=str, collate_fn=list)
    assert next(iter(loader)) == ["{'x': 3}", "{'y': 2}", "{'x': 3}", "{'y': 4}"]
    assert loader.ids == [("a", 1), ("b", 0), ("a", 1), ("b", 1)]
    assert loader.locate(loader.ids[3]) == (str(tmp_path / "b.jsonl"), 1)
    assert (loader.sources["a"].dropped, loader.sources["a"].passes) == (2, 2)


def raise_on_five(record):
    if int(record) == 5:
        raise KeyError("five")
    return int(record)


def read_past_an_error():
    mix = Mix({"a": Source(range(20), transform=raise_on_five), "b": Source(range(100, 200))})
    loader = Loader(mix, 4 // ranks())
    batches, rows, errors = iter(loader), [], []
    while len(rows) < 20 // ranks():
        try:
            rows += next(batches).tolist()
        except (KeyError, croupier.Error) as error:
            errors.append((f"{error} {vars(error)}", loader.step))
    return rows, errors, loader.sources["a"].failed


@pytest.mark.parametrize("size", [1, 2])
def test_an_error_names_its_source_on_all_ranks_and_costs_only_its_record(size):
    results = on_ranks(size, read_past_an_error)
    expected = [*range(5), *range(6, 11), *range(100, 110)]
    assert sorted(row for rows, _, _ in results for row in rows) == expected
    for _, ((message, step),), failed in results:
        assert "five" in message and "in source 'a', record 5" in message
        assert (step, failed) == (2, 1)


def test_a_damaged_file_is_told_of_once_and_counted_in_each_pass(tmp_path):
    mix = Mix({"a": Source(write_numbers(tmp_path, 30, files=3), transform=int)})
    damage(tmp_path / "001.recordio")
    loader = Loader(mix, 5, on_failure="warn")
    with pytest.warns(croupier.CroupierWarning, match="source 'a'.*001.recordio") as warnings:
        assert ids_in(loader, 8) == [("a", id) for id in [*range(10), *range(20, 30)] * 2]
    assert (len(warnings), loader.sources["a"].failed) == (1, 20)


@pytest.mark.parametrize(
    ("source", "kind", "message"),
    [
        (Source(range(5), -1), croupier.InvalidArgument, "weight must be a finite number"),
        (Source(range(5), float("nan")), croupier.InvalidArgument, "not NaN"),
        (Source(range(5), float("inf")), croupier.InvalidArgument, "not inf"),
        (Source(range(5), "0.5"), TypeError, "weight must be a number"),
        (Source(range(5), torch.ones(2)), TypeError, "weight must be a number"),
        (Source(range(5), 10**400), TypeError, "weight must be a number"),
        (Source(range(5), transform="gpt2"), TypeError, "transform must be a function"),
        (Source(iter([1])), TypeError, "data must be file patterns"),
        (range(5), TypeError, "write Source"),
        (Source([]), croupier.BadData, "no records"),
        (Source("/no/such/*.jsonl"), croupier.Error, "/no/such"),
        (Source(range(5), columns=["a"]), croupier.InvalidArgument, "columns"),
        (Source(range(5), transform=lambda _: None), croupier.BadData, "whole pass was dropped"),
        (Source(range(5), transform=lambda _: []), croupier.BadData, "whole pass was dropped"),
        (Source(range(5), transform=str), croupier.InvalidArgument, "is text"),
        (Source([["a", "b"]]), croupier.InvalidArgument, "must hold token ids"),
        (Source([[0.5]]), croupier.InvalidArgument, "must hold token ids"),
        (Source(range(5)), croupier.InvalidArgument, "sequence of numbers, not int"),
        (Source([{"text": "a"}]), croupier.InvalidArgument, "dict with 'input_ids'"),
        (Source([{"input_ids": [1], "labels": []}]), croupier.InvalidArgument, "one length"),
        (Source([{"input_ids": [1], "mask": [1]}]), croupier.InvalidArgument, "same keys"),
    ],
)
def test_bad_input_names_its_source(source, kind, message):
    with pytest.raises(kind, match=message) as raised:
        ids_in(Loader(Mix({"good": Source([[1, 2]]), "bad": source}), 2, pack=4), 3)
    assert "source 'bad'" in str(raised.value)


def test_what_a_mix_cannot_do_says_what_to_write(pattern):
    mix = three_sources(pattern)
    for sources in ({}, {"a": Source(range(3), 0)}):
        with pytest.raises(croupier.InvalidArgument, match="weight is above 0"):
            Mix(sources)
    for unmixed in ({"a": Source(range(3))}, [Source(range(3))]):
        with pytest.raises(TypeError, match="write Mix"):
            Loader(unmixed)
    with pytest.raises(croupier.InvalidArgument, match="name="):
        Loader(mix, job="shared")
    with pytest.raises(TypeError, match=r"steps\(n\)"):
        len(Loader(mix))
    with pytest.raises(croupier.InvalidArgument, match=r"steps\(n\)"):
        next(Loader(mix).passes(1))

    mixed, plain = Loader(mix, pack=8), Loader(pattern, transform=int)
    for loader in mixed, plain:
        next(iter(loader))
    for loader, other in (mixed, plain), (plain, mixed):
        with pytest.raises(croupier.DatasetMismatch, match="Mix, pack= or"):
            loader.load_state_dict(other.state_dict())
    with pytest.raises(croupier.DatasetMismatch, match=r"source 'long'.*a new name"):
        Loader(Mix({"long": Source(range(7))})).load_state_dict(mixed.state_dict())
    shuffled = Loader(mix, shuffle=True, seed=1)
    shuffled.peek()
    with pytest.raises(croupier.DatasetMismatch, match="another shuffle=, seed="):
        Loader(mix, shuffle=True, seed=2).load_state_dict(shuffled.state_dict())


@pytest.mark.parametrize("via_master", [False, True])
def test_a_master_shows_what_the_loader_counts(pattern, tmp_path, via_master):
    def shown():
        sources = [job["source"] for job in master.jobs().values() if job.get("source")]
        fields = loader.sources["files"]._fields
        return {each["name"]: tuple(each[field] for field in fields) for each in sources}

    with Master(tmp_path, "--data-root", os.path.dirname(pattern)) as master:
        options = {"pack": Pack(24, split=False), "client_options": {"via_master": via_master}}
        loader = Loader(three_sources(pattern), 4, True, addr=master.addr, name="lm", **options)
        with pytest.warns(croupier.CroupierWarning, match="is cut"):
            ids = ids_in(loader, 70)
            assert ids == ids_in(Loader(three_sources(pattern), 4, True, pack=options["pack"]), 70)
        # The batch in hand counts once the next iteration begins.
        loader.load_state_dict(loader.state_dict())
        until(lambda: shown() == loader.sources)
        assert sorted(master.jobs()) == [f"{loader.job}/{name}" for name in loader.sources]
        loader.close()
        assert master.jobs() == {}
