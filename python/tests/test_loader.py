"""The Loader in one process."""

import gc
import json
import os
import pickle
from itertools import islice

import pytest
import torch
from harness import write_numbers
from ranks import check_pass, drop_30_percent, ids, kept, read, seen
from torch.utils.data import DataLoader, IterableDataset, TensorDataset, get_worker_info

import croupier
from croupier.torch import Loader

pytestmark = pytest.mark.filterwarnings(
    "ignore:'pin_memory' argument",
    "ignore:This DataLoader will create",
    "ignore:This process .* is multi-threaded",
)


def in_order(steps):
    return [number for step in steps for number in step.ids]


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("workers", [0, 2])
def test_it_gives_what_a_dataloader_gives(drop_last, workers):
    data = TensorDataset(torch.arange(46.0).view(23, 2), torch.arange(23))
    ours = Loader(data, 5, drop_last=drop_last, num_workers=workers, pin_memory=True)
    theirs = DataLoader(data, 5, drop_last=drop_last)
    assert len(ours) == len(theirs)
    for _ in range(2):
        torch.testing.assert_close(list(ours), list(theirs))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_workers": 1},
        {"num_workers": 4},
        {"num_workers": 2, "persistent_workers": True},
        {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": "spawn"},
    ],
    ids=str,
)
def test_workers_change_neither_the_records_nor_when_they_count(master, tmp_path, options):
    pattern = write_numbers(tmp_path, 300, files=3)
    with Loader(pattern, 8, True, transform=int, addr=master.addr, **options) as loader:
        passes = [read(loader) for _ in loader.passes(2)]
        for steps in passes:
            check_pass([steps], range(300))
        assert in_order(passes[0]) != in_order(passes[1])

        head = [seen(loader, batch) for batch in islice(loader, 5)]
        state = loader.state_dict()
        check_pass([read(loader)], range(300))
        ledger = master.status(loader.job)["ledgers"][2]
        assert (ledger["done"], ledger["skipped"]) == (40, 260)
        loader.load_state_dict(state)
        check_pass([head + read(loader)], range(300))


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("dropped", [{17}, set(range(90, 100)), set(range(40)), set(range(99))])
def test_drops_keep_the_order_and_leave_batches_whole(workers, dropped):
    def transform(number):
        return None if number in dropped else number

    steps = read(Loader(range(100), 4, transform=transform, num_workers=workers))
    check_pass([steps], set(range(100)) - dropped)
    assert in_order(steps) == ids(steps)
    assert all(len(step.ids) == 4 for step in steps[:-1])


def test_a_pass_may_be_empty():
    loader = Loader(range(3), 4, drop_last=True)
    assert [(epoch, list(loader)) for epoch in loader.passes(2)] == [(0, []), (1, [])]


def test_a_state_at_any_step_resumes_exactly(tmp_path):
    pattern = write_numbers(tmp_path, 60, files=2)
    loader = Loader(pattern, 7, True, transform=drop_30_percent)
    steps, states = zip(*((seen(loader, b), loader.state_dict()) for b in loader), strict=True)
    other = Loader(pattern, 3, True, transform=drop_30_percent, num_workers=1)
    for done, state in enumerate(states[:-1], 1):
        other.load_state_dict(json.loads(json.dumps(state)))
        assert ids(steps[:done], read(other)) == list(filter(kept, range(60)))


def test_asking_less_than_a_for_loop_does_no_harm(master):
    loader = Loader(range(10), 4, addr=master.addr)
    for _ in range(3):
        iter(loader)
        assert ids([seen(loader, b) for b in islice(loader, len(loader))]) == list(range(10))
    assert list(loader.passes(5)) == [3, 4]
    ledgers = master.status(loader.job)["ledgers"]
    assert [ledger["done"] for ledger in ledgers] == [10, 10, 10, 0, 0]
    with pytest.warns(croupier.CroupierWarning, match="nothing to do"):
        assert list(loader.passes(5)) == []


def test_an_overtaken_iteration_raises():
    loader = Loader(range(10), 2)
    old = iter(loader)
    next(old)
    new = iter(loader)
    assert next(new).tolist() == [0, 1]
    with pytest.raises(croupier.Error, match="begun another"):
        next(old)
    assert next(new).tolist() == [2, 3]


def test_a_fresh_job_goes_with_its_loader(master, monkeypatch):
    monkeypatch.setenv("CROUPIER_ADDR", master.addr)
    closed, dropped = Loader(range(5)), Loader(range(5))
    names = {closed.job, dropped.job}
    assert len(names & set(master.jobs())) == 2
    next(iter(dropped))
    closed.close()
    del dropped
    gc.collect()
    assert not names & set(master.jobs())
    assert len(closed) == 5
    with pytest.raises(croupier.Closed):
        list(closed)


def test_a_named_job_is_never_skipped_and_outlives_its_loaders(master, job):
    def join():
        return Loader(range(40), 4, addr=master.addr, job=job, num_workers=1)

    with join() as loader:
        steps = [seen(loader, batch) for _ in range(2) for batch in islice(loader, 2)]
    with pytest.raises(ZeroDivisionError), join() as loader:
        for _ in loader:
            1 / 0  # noqa: B018
    with join() as loader:
        assert in_order(steps + read(loader)) == list(range(40))
        assert next(loader.passes(9)) == 1


@pytest.mark.parametrize("workers", [0, 1])
def test_a_transforms_exception_reaches_the_caller_and_spoils_no_state(workers):
    loader = Loader(range(50), 2, transform=lambda n: n + 0 // (n - 30), num_workers=workers)
    steps = []
    with pytest.raises(ZeroDivisionError):
        steps.extend(seen(loader, batch) for batch in loader)
    mended = Loader(range(50), 2)
    mended.load_state_dict(loader.state_dict())
    check_pass([steps + read(mended)], range(50))


def test_workers_are_set_up_as_a_dataloaders_are():
    class Marked:
        mark = None

        def __len__(self):
            return 4

        def __getitem__(self, index):
            return self.mark, os.getpid()

    def mark(worker):
        get_worker_info().dataset.mark = worker

    loader = Loader(Marked(), num_workers=2, worker_init_fn=mark, collate_fn=lambda rows: rows[0])
    marks, processes = zip(*loader, strict=True)
    assert set(marks) == {0, 1}
    assert os.getpid() not in processes


def test_a_pickled_loader_goes_on_from_the_next_pass():
    loader = Loader(range(6), 2)
    list(loader)
    copy = pickle.loads(pickle.dumps(loader))
    assert [(epoch, ids(read(copy))) for epoch in copy.passes(2)] == [(1, list(range(6)))]


def test_bad_arguments_and_states_are_named():
    with pytest.raises(TypeError, match="IterableDataset"):
        Loader(IterableDataset())
    with pytest.raises(croupier.InvalidArgument, match="batch_size"):
        Loader(range(3), 0)
    loader, other = Loader(range(3)), Loader(range(4))
    list(other)
    state = other.state_dict()
    with pytest.raises(croupier.DatasetMismatch, match="4 records"):
        loader.load_state_dict(state)
    for wrong in ({}, None, state | {"position": "x"}, state | {"position": "00"}):
        with pytest.raises(croupier.InvalidArgument):
            loader.load_state_dict(wrong)
    with pytest.raises(croupier.InvalidArgument, match="upgrade"):
        loader.load_state_dict(state | {"version": 4})
    assert ids(read(loader)) == [0, 1, 2]
