"""Batches whose rows are as many as fit a budget, and counting updates."""

import random
from itertools import islice

import pytest
import torch
from harness import write_numbers
from mixing import ranks
from ranks import kept, on_ranks

import croupier
from croupier.torch import Budget, Loader, Mix, Source

RECORDS = 3000


def clip(record):
    """Its id, as often as a long-tailed draw says. Three in ten are dropped."""
    id = int(record)
    return (
        [id] * min(round(random.Random(id).lognormvariate(2.5, 1)) + 1, 100) if kept(id) else None
    )


def parity(row):
    return row[0] % 2


@pytest.fixture(scope="module")
def pattern(tmp_path_factory):
    return write_numbers(tmp_path_factory.mktemp("numbers"), RECORDS, files=7)


def read(data, total, state=None, count=None, group=None, **options):
    budget = Budget(total // ranks(), size=len, group=group)
    loader = Loader(data, budget, shuffle=True, transform=clip, collate_fn=list, **options)
    if state:
        loader.load_state_dict(state)
    steps = []
    for batch in islice(loader, count):
        assert (len(batch) - 1) * max(map(len, batch)) <= budget.amount
        steps.append(batch[: len(batch) - loader.padding])
    return steps, loader.state_dict()


def read_with_workers(*arguments):
    return read(*arguments, num_workers=2)


def joined(*results):
    return [
        sorted(row for rows in step for row in rows)
        for step in zip(*(it[0] for it in results), strict=True)
    ]


@pytest.mark.parametrize("kind", ["files", "map-style", "mix"])
def test_steps_are_the_same_on_any_ranks_and_after_a_resume(pattern, kind):
    mix = Mix({"a": Source(pattern, 3), "b": Source(range(RECORDS, RECORDS + 50))})
    data = {"files": pattern, "map-style": range(RECORDS), "mix": mix}[kind]
    rest = 90 if kind == "mix" else None
    unbroken = joined(read(data, 600, None, rest and rest + 20, parity))
    before = on_ranks(2, read_with_workers, data, 600, None, 20, parity)
    after = on_ranks(3, read, data, 600, before[0][1], rest, parity)
    assert joined(*before) + joined(*after) == unbroken
    assert all(len(set(map(parity, step))) == 1 for step in unbroken)
    if kind != "mix":
        ids = sorted(row[0] for step in unbroken for row in step)
        assert ids == list(filter(kept, range(RECORDS)))


def test_padding_is_small_and_steps_come_in_no_order_of_size(pattern):
    steps, _ = read(pattern, 400)
    padded = [len(step) * max(map(len, step)) for step in steps]
    assert sum(len(row) for step in steps for row in step) > 0.93 * sum(padded)
    assert 360 < sum(padded) / len(padded) <= 400
    rises = [len(one) < len(next) for one, next in zip(steps, steps[1:], strict=False)]  # noqa: RUF007
    assert 0.35 < sum(rises) / len(rises) < 0.65


def test_a_changed_budget_repeats_and_skips_nothing_and_a_state_holds_no_rows(pattern):
    before, state = read(pattern, 400, count=30)
    after, _ = read(pattern, 150, state)
    ids = sorted(row[0] for step in before + after for row in step)
    assert ids == list(filter(kept, range(RECORDS)))
    assert len(state["position"]) < 4 * RECORDS


def test_a_mixs_weights_stay_shares_of_the_rows():
    mix = Mix({"a": Source(range(900), 3), "b": Source(range(1000, 1900))})
    ids = [row[0] for step in read(mix, 200, count=600)[0] for row in step]
    assert 0.73 < sum(id < 1000 for id in ids) / len(ids) < 0.77


def test_groups_alone_give_full_batches_of_one_shape():
    pictures = [torch.zeros(3, 2 + n % 5, 4) for n in range(1003)]
    loader = Loader(pictures, Budget(32, group=lambda it: it.shape), shuffle=True)
    assert sorted(len(batch) for batch in loader) == [8, 8, 9, 9, 9, *[32] * 30]
    assert loader.count() == (1003, 1003, 1003, 35)


def test_a_record_that_is_larger_than_the_budget_is_named(pattern):
    loader = Loader(pattern, Budget(3, size=len))
    with pytest.raises(
        croupier.InvalidArgument, match=r"size is 4.*of 3.*number \d+ of .*recordio"
    ):
        list(loader)


@pytest.mark.parametrize(
    ("data", "options", "words"),
    [
        ([{"input_ids": [1]}], {}, "count the keys"),
        ([[1]], {"drop_last": True}, "drop_last"),
        ([[1]], {"pack": 8}, "neither pack"),
        ([[1]], {"job": "shared"}, "joins no job"),
    ],
)
def test_what_a_budget_cannot_do_is_refused(data, options, words):
    with pytest.raises(croupier.InvalidArgument, match=words):
        list(Loader(data, Budget(8, size=len), **options))


def update(accumulation, state, until):
    loader = Loader(range(100), 3, shuffle=True)
    if state:
        loader.load_state_dict(state)
    updates = []
    for number, batches in loader.updates(until, accumulation):
        ids = torch.cat(batches).tolist()
        updates.append([(number, id) for id in ids[: len(ids) - loader.padding]])
    return updates, loader.state_dict()


def test_the_count_of_updates_survives_other_ranks_and_accumulation():
    before = on_ranks(4, update, 1, None, 10)
    after = on_ranks(2, update, 2, before[0][1], 20)
    assert joined(*before) + joined(*after) == joined(update(4, None, 20))
    assert joined(*after)[0][0][0] == 10


def real_rows_of_updates():
    loader = Loader(range(21), Budget(4, group=lambda n: n % 7), shuffle=True)
    ((_, batches),) = loader.updates(1, 7)
    parts = zip(batches, batches.ids, batches.padding, strict=True)
    assert all(batch.tolist() == ids for batch, ids, _ in parts)
    parts = zip(batches.ids, batches.padding, strict=True)
    return [id for ids, padding in parts for id in ids[: len(ids) - padding]]


def test_an_update_tells_the_filler_in_each_of_its_batches():
    assert sorted(id for rank in on_ranks(4, real_rows_of_updates) for id in rank) == [*range(21)]
