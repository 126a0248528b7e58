"""`next(iter(loader))` costs nothing, and still gives new batches to a loop that uses only that."""

import pickle
from itertools import islice, product

import pytest
import torch
from ranks import ids, on_ranks, read
from torch.utils.data import RandomSampler

import croupier
from croupier.torch import Loader, Mix, Source

pytestmark = pytest.mark.filterwarnings("error::croupier.CroupierWarning")
DATA = range(1000, 1040)
KINDS = {
    "shuffled": lambda: Loader(DATA, 4, True, collate_fn=list),
    "one batch": lambda: Loader(DATA, 40, True, collate_fn=list),
    "sampler": lambda: Loader(DATA, 4, sampler=RandomSampler(DATA), collate_fn=list),
    "mix": lambda: Loader(Mix({"a": Source(DATA)}), 4, True, collate_fn=list),
    "packed": lambda: Loader(DATA, 2, True, transform=lambda n: [n] * 3, pack=5, collate_fn=tokens),
}


def tokens(rows):
    return [row["input_ids"].tolist() for row in rows]


def by_loop(loader):
    return list(islice(loader, 30))


def by_passes(loader):
    return [(epoch, list(loader)) for epoch in loader.passes(2)]


def by_set_epoch(loader):
    return [loader.set_epoch(epoch) or by_loop(loader) for epoch in range(2)]


def by_steps(loader):
    return list(loader.steps(25))


def by_a_copy(loader):
    return by_loop(pickle.loads(pickle.dumps(loader)))


def after_peek(loader):
    return loader.peek(), by_loop(loader)


WAYS = [by_loop, by_passes, by_set_epoch, by_steps, after_peek]


@pytest.mark.parametrize(
    ("kind", "train"), [each for each in product(KINDS, WAYS) if each != ("mix", by_passes)]
)
def test_looks_change_nothing_that_follows(kind, train):
    for done, looks in (0, 1), (0, 3), (3, 1), (3, 3), (10, 1):
        saved, plain, looked_at = (KINDS[kind]() for _ in range(3))
        if done:
            list(saved.steps(min(done, 1) if kind == "one batch" else done))
            plain.load_state_dict(saved.state_dict())
            looked_at.load_state_dict(saved.state_dict())
        for _ in range(looks):
            next(iter(looked_at))
        assert train(looked_at) == train(plain)


def test_a_copy_and_another_data_set_start_before_the_look():
    loader = KINDS["shuffled"]()
    first = next(iter(loader))
    assert by_a_copy(loader)[0] == first
    loader.dataset = range(9)
    assert len(loader.peek()) == 4
    assert by_passes(loader) == by_passes(Loader(range(9), 4, True, collate_fn=list))


@pytest.mark.parametrize("kind", KINDS)
def test_a_loop_of_looks_gets_new_batches(kind):
    loader, batches = KINDS[kind](), []
    for step in range(20):
        batches.append(next(iter(loader)))
        if step == 9:
            assert next(iter(loader)) == batches[0]
    assert len(set(map(repr, batches))) == 20


def test_a_look_in_each_epoch_and_a_break_after_one_batch_keep_the_passes():
    loader, firsts = KINDS["shuffled"](), []
    expected = by_passes(KINDS["shuffled"]())
    for epoch in loader.passes(2):
        next(iter(loader))
        assert (epoch, list(loader)) == expected[epoch]
    loader.set_epoch(0)
    for _ in loader.passes(2):
        for batch in loader:
            firsts.append(batch)
            break
    assert firsts == [batches[0] for _, batches in expected]


def test_passes_go_on_where_they_stopped_and_ask_about_another_loop():
    loader, expected = KINDS["shuffled"](), by_passes(KINDS["shuffled"]())
    list(islice(loader, 2))
    with pytest.raises(croupier.InvalidArgument, match=r"after 2 batches.*set_epoch\(0\)"):
        by_passes(loader)
    loader.set_epoch(0)
    next(loader.passes(2))
    head = list(islice(loader, 3))
    (_, rest), second = by_passes(loader)
    assert [(0, head + rest), second] == expected


@pytest.mark.parametrize("kind", KINDS)
def test_a_state_counts_no_look_but_the_batch_in_hand(kind):
    for done in 0, 2, 10:
        loader, resumed = KINDS[kind](), KINDS[kind]()
        list(loader.steps(done))
        next(iter(loader))
        resumed.load_state_dict(loader.state_dict())
        assert by_steps(resumed) == by_steps(KINDS[kind]())[done:]
    for _ in (loader := KINDS[kind]()):
        resumed.load_state_dict(loader.state_dict())
        break
    assert by_steps(resumed) == by_steps(KINDS[kind]())[1:]


@pytest.mark.parametrize("kind", KINDS)
def test_a_look_between_steps_costs_nothing(kind):
    loader, steps = KINDS[kind](), []
    for step in loader.steps(25):
        steps.append(step)
        if step[0] % 4 == 2:
            next(iter(loader))
    assert steps == by_steps(KINDS[kind]())


def look_and_read(options):
    with Loader(range(40), 4, True, **options) as loader:
        for _ in range(1 if options["job"] else 2):
            if torch.distributed.get_rank():
                next(iter(loader))
            else:
                assert len(next(iter(loader))) == 4
        (steps,) = [read(loader) for _ in loader.passes(1)]
        return steps


@pytest.mark.parametrize("is_named", [False, True])
def test_a_look_costs_nothing_on_ranks_with_a_master(master, job, is_named):
    options = {"addr": master.addr, "job": job if is_named else None}
    assert ids(*on_ranks(2, look_and_read, options)) == list(range(40))
