"""Samplers, and the other arguments and attributes that a `DataLoader` has."""

import inspect
import itertools
import json
import pickle
import random
import time
from collections import Counter

import pytest
import torch
import torch.distributed.checkpoint as dcp
from harness import write_numbers
from mixing import ranks
from ranks import on_ranks
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    DistributedSampler,
    RandomSampler,
    Subset,
    TensorDataset,
    WeightedRandomSampler,
)

import croupier
from croupier.torch import Loader, Mix, Source

DATA = range(100, 160)


class Buckets:
    """Batches of uneven sizes, and another number of them in each pass."""

    draws = 0

    def __iter__(self):
        self.draws += 1
        indices = random.sample(range(len(DATA)), len(DATA))
        while indices:
            size = random.randint(1, 6)
            yield indices[:size]
            indices = indices[size:]


def with_draw(item):
    return item, random.random()


def make(kind, **options):
    options |= {"transform": with_draw, "collate_fn": list, "seed": 3}
    if kind == "buckets":
        return Loader(DATA, batch_sampler=Buckets(), **options)
    generator = torch.Generator().manual_seed(random.getrandbits(32)) if kind == "own" else None
    sampler = WeightedRandomSampler([1] * 50 + [20] * 10, 45, generator=generator)
    return Loader(DATA, 6 // ranks(), sampler=sampler, **options)


def run(workers, states, steps):
    results = {}
    for kind in ("weighted", "own", "buckets"):
        loader, batches = make(kind, num_workers=workers), []
        if states:
            loader.load_state_dict(json.loads(states[kind]))
        passes = (batch for _ in loader.passes(3) for batch in loader)
        for batch in itertools.islice(passes, steps):
            assert [item for item, _ in batch] == [DATA[index] for index in loader.ids]
            batches.append(batch[: len(batch) - loader.padding])
        results[kind] = batches, json.dumps(loader.state_dict())
    return results


def test_draws_are_dealt_across_ranks_and_resume_exactly():
    unbroken, states = run(0, None, None), None
    rows, buckets = {kind: [] for kind in unbroken}, []
    for size, workers, steps in [(2, 0, 5), (3, 1, 3), (1, 0, 9), (2, 0, None)]:
        results = on_ranks(size, run, workers, states, steps)
        states = {kind: results[0][kind][1] for kind in unbroken}
        for kind in unbroken:
            together = list(zip(*(result[kind][0] for result in results), strict=True))
            rows[kind] += [row for step in together for batch in step for row in batch]
        buckets += [batch for step in together for batch in step if batch]
    for kind, (batches, _) in unbroken.items():
        assert rows[kind] == [row for batch in batches for row in batch]
        # An index that is drawn twice is augmented twice.
        assert len({draw for _, draw in rows[kind]}) == len(rows[kind])
    assert buckets == unbroken["buckets"][0]
    assert Counter(item for item, _ in rows["buckets"]) == dict.fromkeys(DATA, 3)
    assert sum(item >= 150 for item, _ in rows["weighted"]) > 90
    assert [item for item, _ in rows["own"][:45]] != [item for item, _ in rows["own"][45:90]]


def test_a_sampler_is_drawn_once_for_each_pass_and_leaves_the_generators_alone():
    loader, before = make("buckets"), random.getstate()
    for _ in range(3):
        first = loader.peek()
        assert next(iter(pickle.loads(pickle.dumps(loader)))) == first
        assert list(loader)[:1] == [first]
    assert loader.batch_sampler.draws == 3
    assert random.getstate() == before


def test_set_epoch_reaches_the_sampler_and_its_attributes_can_be_changed():
    class Window:
        size = 2

        def set_epoch(self, epoch):
            self.start = epoch

        def __iter__(self):
            return iter(["abcdefghi"[self.start + at] for at in range(self.size)])

    loader = Loader({key: ord(key) for key in "abcdefghi"}, 5, sampler=Window())
    assert [loader.ids for _ in loader] == [["a", "b"]]
    loader.sampler.size += 1
    loader.sampler.set_epoch(5)
    assert [batch.tolist() for batch in loader] == [list(b"fgh")]


def test_a_batch_sampler_has_a_length_and_drops_rows():
    sampler = BatchSampler(range(9), 2, drop_last=False)
    loader = Loader(range(9), batch_sampler=sampler, transform=lambda n: None if 1 < n < 5 else n)
    assert (len(loader), loader.batch_size, loader.batch_sampler) == (5, None, sampler)
    assert [(b.tolist(), loader.ids) for b in loader] == [
        (b, b) for b in ([0, 1], [5], [6, 7], [8])
    ]


def test_a_sampler_that_draws_otherwise_after_a_resume_is_refused():
    class Private:
        def __iter__(self):
            return iter(random.SystemRandom().sample(range(60), 60))

    first, second = (Loader(DATA, 6, sampler=Private()) for _ in range(2))
    list(first.steps(1))
    second.load_state_dict(first.state_dict())
    for _ in range(2):
        with pytest.raises(croupier.DatasetMismatch, match=r"for pass 0.*set_epoch\(1\)"):
            list(second)
    second.set_epoch(1)
    assert sorted(torch.cat(list(second)).tolist()) == list(DATA)
    with pytest.raises(croupier.DatasetMismatch, match="only one has a sampler"):
        Loader(DATA, 6).load_state_dict(first.state_dict())


class Endless:
    def __iter__(self):
        return itertools.repeat(0)


class Share(list):
    rank, num_replicas = 0, 2


class Understated(list):
    def __len__(self):
        return 1


SPLIT = DistributedSampler(DATA, num_replicas=2, rank=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampler": SPLIT}, "remove the DistributedSampler"),
        ({"batch_sampler": BatchSampler(SPLIT, 2, False)}, "remove the DistributedSampler"),
        ({"sampler": Share([0, 2])}, "Share gives one rank's share.*num_replicas=1"),
        ({"sampler": [1], "shuffle": True}, "leave shuffle out"),
        ({"batch_sampler": [[1]], "batch_size": 2}, "leave sampler, batch_size"),
        ({"batch_sampler": [1]}, "lists of indices"),
        ({"sampler": [1], "data": "a.txt"}, "pass shuffle=True"),
        ({"sampler": [1], "data": Mix({"a": Source(DATA)})}, "map-style"),
        ({"sampler": [1], "job": "shared"}, "Subset"),
        ({"sampler": iter([1])}, "empty after one pass"),
        ({"sampler": Understated([1, 2])}, "gave 2 indices, and its len"),
        ({"sampler": []}, "gave nothing"),
        ({"sampler": Endless()}, "must give one pass and end"),
        ({"sampler": RandomSampler(DATA, True, 10**12)}, "above the limit"),
        ({"pin_memory_device": "cuda:1"}, "set_device"),
        ({"generator": torch.Generator(), "seed": 1}, "not both"),
    ],
)
def test_what_cannot_work_says_what_to_write(options, message):
    with pytest.raises(croupier.InvalidArgument, match=message):
        list(Loader(**{"data": DATA, **options}))


def test_an_error_names_the_samplers_index():
    with pytest.raises(IndexError, match="the sampler's 99"):
        list(Loader(DATA, sampler=[1, 99]))


def test_every_argument_of_a_dataloader_is_taken_in_its_place_and_is_an_attribute():
    theirs, ours = (inspect.signature(kind).parameters for kind in (DataLoader, Loader))
    positional = [name for name, each in theirs.items() if each.kind != each.KEYWORD_ONLY]
    assert list(ours)[1 : len(positional)] == positional[1:]
    loader = Loader(**{name: each.default for name, each in theirs.items()} | {"dataset": DATA})
    assert all(hasattr(loader, name) for name in theirs)
    assert [batch.tolist() for batch in loader] == [[item] for item in DATA]


def test_a_generator_gives_the_seed():
    seeded = Loader(DATA, 60, True, generator=torch.Generator().manual_seed(7), in_order=False)
    assert seeded.peek().tolist() == Loader(DATA, 60, True, seed=7).peek().tolist()


def test_without_a_batch_size_each_item_is_a_batch():
    data = torch.arange(12).view(6, 2)
    for options in ({}, {"sampler": BatchSampler(range(6), 4, False)}):
        ours, theirs = (kind(data, None, **options) for kind in (Loader, DataLoader))
        assert [each.tolist() for each in ours] == [each.tolist() for each in theirs]
        assert len(ours) == len(theirs)


def test_a_worker_that_hangs_times_out():
    with pytest.raises(RuntimeError, match="timed out"):
        list(Loader([600], transform=time.sleep, num_workers=1, timeout=0.1))


def lengths(pattern):
    loader = Loader(pattern, 4)
    return len(loader.dataset), len(loader.sampler), len(loader)


def test_files_have_a_length_and_no_items(tmp_path):
    pattern = write_numbers(tmp_path, 37)
    assert on_ranks(2, lengths, pattern) == [(37, 19, 5)] * 2
    assert len(Loader(Mix({"a": Source(pattern), "b": Source(DATA)})).dataset) == 97
    with pytest.raises(TypeError, match="peek"):
        Loader(pattern).dataset[0]
    with pytest.raises(TypeError, match=r"loader\.ids"):
        list(Loader(pattern).sampler)


def test_attributes_that_cannot_work_say_what_to_write():
    loader = Loader(DATA, 4)
    for name in ("sampler", "batch_sampler"):
        with pytest.raises(AttributeError, match=f"new Loader with {name}="):
            setattr(loader, name, [1])
    with pytest.raises(AttributeError, match="given no sampler"):
        _ = loader.sampler.num_replicas
    with pytest.raises(AttributeError, match="given no sampler"):
        loader.sampler.shuffle = True
    with pytest.raises(croupier.InvalidArgument, match="map-style"):
        loader.dataset = None
    assert make("buckets")
    with pytest.raises(TypeError, match="Buckets has none"):
        len(make("buckets"))


def test_files_take_their_own_dataset_back(tmp_path):
    loader = Loader(write_numbers(tmp_path, 5), 5, collate_fn=list)
    before = list(loader)
    loader.dataset = loader.dataset
    assert list(loader) == before


@pytest.mark.filterwarnings("ignore:torch.distributed is", "error::croupier.CroupierWarning")
@pytest.mark.parametrize("kind", ["weighted", "buckets"])
@pytest.mark.parametrize("has_master", [False, True])
def test_a_draw_resumes_from_a_distributed_checkpoint(kind, has_master, master, tmp_path):
    options = {"addr": master.addr} if has_master else {}
    unbroken = list(make(kind).steps(45))
    with make(kind, **options) as first, make(kind, **options) as second:
        steps = list(first.steps(23))
        dcp.save({"loader": first}, checkpoint_id=tmp_path)
        dcp.load({"loader": second}, checkpoint_id=tmp_path)
        assert steps + list(second.steps(45)) == unbroken


@pytest.mark.parametrize("workers", [0, 1])
def test_tensors_are_batched_as_a_dataloader_does(workers):
    tensors = TensorDataset(torch.rand(3, 11).T, torch.arange(11), torch.rand(11, 2, 2).half())
    for data in (tensors, Subset(tensors, [9, 2, 2, 4, -1, 0, 7])):
        pairs = zip(Loader(data, 4, num_workers=workers), DataLoader(data, 4), strict=True)
        for ours, theirs in pairs:
            assert type(ours) is type(theirs)
            torch.testing.assert_close(ours, theirs, rtol=0, atol=0, check_stride=True)
