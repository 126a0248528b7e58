"""Where a DataLoader's user could be surprised, the Loader does what they expect or raises."""

import inspect
import io
import json
import os
import random
import signal
import time
import warnings
from contextlib import redirect_stderr
from datetime import timedelta
from itertools import islice

import pytest
import torch
import torch.distributed as dist
from augmenting import Augmented
from harness import until, write_numbers
from ranks import check_pass, ids, on_ranks, read

import croupier
from croupier.torch import Loader
from croupier.torch._ranks import group as rank_group
from croupier.torch._sessions import indexing
from croupier.torch._workers.pool import WorkerOptions

pytestmark = pytest.mark.filterwarnings(
    "ignore:This DataLoader will create", "ignore:This process .* is multi-threaded"
)
SHORT_TIMEOUT = timedelta(seconds=4)


def test_two_seeded_runs_share_all_steps(tmp_path):
    pattern = write_numbers(tmp_path, 1600, files=40)
    first, second, other = (list(Loader(pattern, 8, True, seed=seed)) for seed in (1, 1, 2))
    assert len(first) == 200
    assert first == second != other


def test_the_length_of_a_step_changes_no_random_number():
    def run(seconds):
        torch.manual_seed(0)
        results = []
        for _, _, _, draws in Loader(Augmented(64), 4):
            results.append(torch.nn.functional.dropout(draws).tolist())
            time.sleep(random.choice(seconds))
        return results

    assert run([0]) == run([0.03]) == run([0, 0.001, 0.04])


def drop_odd(number):
    return None if number % 2 else number


@pytest.mark.parametrize("has_master", [False, True])
def test_huge_batches_with_drops_resume_from_a_small_state(master, has_master):
    addr = master.addr if has_master else None
    first, second = (
        Loader(range(120_000), 8192, True, transform=drop_odd, addr=addr) for _ in "12"
    )
    head = list(islice(first, 5))
    state = json.dumps(first.state_dict())
    assert len(state) < 4096
    second.load_state_dict(json.loads(state))
    assert sorted(torch.cat([*head, *second]).tolist()) == list(range(0, 120_000, 2))


def test_tiny_tasks_feed_large_batches_and_many_workers(master):
    with Loader(range(9000), 256, True, num_workers=8, records_per_task=1, addr=master.addr) as it:
        check_pass([read(it)], range(9000))


def drop_last_for_many_passes(addr):
    loader = Loader(range(7), 1, drop_last=True, addr=addr)
    steps, trainers = [], set()
    with croupier.Client(addr, loader.job) as watcher:
        for _ in loader.passes(30):
            steps.append(len(list(loader)))
            trainers |= {trainer["id"] for trainer in watcher.status()["trainers"]}
        dist.barrier()
    return steps, len(trainers)


def test_ranks_stay_one_trainer_however_many_passes_drop_their_last(master):
    assert on_ranks(3, drop_last_for_many_passes, master.addr) == [([2] * 30, 1)] * 3


class SlowIndexing:
    def __init__(self, dataset):
        self.real = croupier._native.Indexing(dataset)

    def __getattr__(self, name):
        return getattr(self.real, name)

    def index(self, *arguments):
        if dist.get_rank() == 0:
            time.sleep(2 * SHORT_TIMEOUT.seconds)
        return self.real.index(*arguments)


def index_slowly(pattern):
    indexing.Indexing = SlowIndexing
    dist.barrier()
    with redirect_stderr(io.StringIO()) as shown:
        steps = read(Loader(pattern, 4, process_group=dist.new_group(timeout=SHORT_TIMEOUT)))
    return steps, "indexing [" in shown.getvalue()


def test_ranks_wait_for_indexing_that_outlasts_their_timeout(tmp_path):
    pattern = write_numbers(tmp_path, 40, files=4)
    ranks, has_shown = zip(*on_ranks(2, index_slowly, pattern), strict=True)
    check_pass(ranks, range(40))
    assert has_shown == (True, False)


def read_in_a_subgroup():
    # Ranks 1 and 2 now differ in how many groups they have joined.
    dist.new_group([0, 1])
    group = dist.new_group([1, 2], timeout=SHORT_TIMEOUT)
    dist.barrier()
    steps = None
    if dist.get_rank():
        loader = Loader(range(50), 4, shuffle=True, process_group=group)
        steps = read(loader)
    if dist.get_rank() == 1:
        # PyTorch's default of 30 minutes would outlast the test's patience.
        with pytest.raises((RuntimeError, croupier.Error), match=r"(?i)timed? ?out"):
            for _ in range(3):
                list(loader)
    dist.barrier()
    return steps


def test_a_subgroup_needs_only_its_own_ranks_and_keeps_its_timeout():
    check_pass(on_ranks(3, read_in_a_subgroup)[1:], range(50))


def iterate_alone_until_warned(warned):
    rank_group._WARN_SECONDS = 0.2
    loader = Loader(range(40), 4)
    if dist.get_rank():
        until(lambda: warned.exists() and "distributed=False" in warned.read_text())
    else:
        warnings.simplefilter("always")
        warnings.showwarning = lambda message, *_: warned.write_text(str(message))
    return read(loader)


def test_a_rank_that_iterates_alone_is_told_why_it_waits(tmp_path):
    check_pass(on_ranks(2, iterate_alone_until_warned, tmp_path / "warned"), range(40))


def refuse_37(record):
    if int(record) == 37:
        raise KeyError("no label")
    return int(record)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_transforms_error_keeps_its_class_and_names_the_record(tmp_path, workers):
    pattern = write_numbers(tmp_path, 60, files=3)
    with pytest.raises(KeyError, match=r"001\.recordio") as raised:
        list(Loader(pattern, 4, transform=refuse_37, num_workers=workers))
    raised.match(r"record (17|37)\b")


def read_past_errors(workers):
    rows, errors = [], []
    loader = Loader(range(200), 4, transform=refuse_37, num_workers=workers)
    batches = iter(loader)
    while len(errors) < 5:
        try:
            batch = next(batches).tolist()
            rows += batch[: len(batch) - loader.padding]
        except StopIteration:
            break
        except (KeyError, croupier.Error) as error:
            errors.append(isinstance(error, KeyError))
    return rows, errors


@pytest.mark.parametrize(("ranks", "workers"), [(1, 0), (2, 2)])
def test_a_caught_error_costs_only_its_record(ranks, workers):
    rows, errors = zip(*on_ranks(ranks, read_past_errors, workers), strict=True)
    assert sorted(row for rank in rows for row in rank) == [n for n in range(200) if n != 37]
    assert sorted(errors) == [[False]] * (ranks - 1) + [[True]]


@pytest.mark.parametrize("options", [{}, {"num_workers": 1, "persistent_workers": True}], ids=str)
def test_changed_attributes_take_effect(options):
    def batches():
        return [batch.tolist() for batch in loader]

    loader = Loader(range(6), 2, **options)
    assert batches() == [[0, 1], [2, 3], [4, 5]]
    loader.batch_size = 4
    assert (len(loader), batches()) == (2, [[0, 1, 2, 3], [4, 5]])
    loader.dataset = range(10, 16)
    assert batches() == [[10, 11, 12, 13], [14, 15]]
    loader.dataset = range(20, 29)
    assert (len(loader), batches()) == (3, [[20, 21, 22, 23], [24, 25, 26, 27], [28]])
    loader.transform, loader.drop_last = drop_odd, True
    assert batches() == [[20, 22, 24, 26]]


def read_with_own_seed(addr, job):
    with Loader(range(40), 4, True, seed=7 + dist.get_rank(), addr=addr, job=job) as loader:
        return read(loader)


def test_rank_0s_seed_counts_in_a_named_job(master, job):
    ranks = on_ranks(2, read_with_own_seed, master.addr, job)
    alone = read(Loader(range(40), 8, True, seed=7))
    assert [ids(step) for step in zip(*ranks, strict=True)] == [ids([step]) for step in alone]


def with_process(number):
    return number, os.getpid()


def test_loading_a_state_replaces_a_dead_persistent_worker():
    loader = Loader(range(400), 2, transform=with_process, num_workers=1, persistent_workers=True)
    batches = iter(loader)
    _, processes = next(batches)
    state = loader.state_dict()
    with pytest.raises(RuntimeError, match="worker"):
        os.kill(int(processes[0]), signal.SIGKILL)
        # PyTorch raises from a signal handler, as it would in the middle of a training step.
        until(lambda: False)
    loader.load_state_dict(state)
    assert torch.cat([numbers for numbers, _ in loader]).tolist() == list(range(2, 400))


def test_a_state_from_other_data_says_how_to_go_on():
    old, new = Loader(range(10), 2), Loader(range(12), 2)
    list(old)
    with pytest.raises(croupier.DatasetMismatch, match="set_epoch"):
        new.load_state_dict(old.state_dict())
    new.set_epoch(1)
    assert [(epoch, ids(read(new))) for epoch in new.passes(2)] == [(1, list(range(12)))]


def refuse_batch_with_5(rows):
    if 5 in rows:
        raise ValueError("cannot collate")
    return rows


def read_until_an_error(data, options):
    loader = Loader(data, 2, **options)
    with pytest.raises((ValueError, TypeError, croupier.Error)) as raised:
        list(loader)
    return str(raised.value), loader.state_dict()


def drop_2(number):
    return None if number == 2 else number


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        (range(16), {"collate_fn": refuse_batch_with_5}, "cannot collate"),
        (range(16), {"collate_fn": refuse_batch_with_5, "transform": drop_2}, "cannot collate"),
        ([b"row"] * 9, {"collate_fn": list, "transform": memoryview}, "picklable"),
    ],
)
def test_a_batch_that_cannot_be_made_stops_all_ranks_at_one_step(data, options, cause):
    (first, state), (second, same_state) = on_ranks(2, read_until_an_error, data, options)
    assert cause in first
    assert cause in second
    assert state == same_state


def test_set_epoch_repeats_nothing_after_a_state_from_the_last_batch():
    old, new = Loader(range(8), 2), Loader(range(8), 2)
    new.load_state_dict([old.state_dict() for _ in old][-1])
    steps = []
    for epoch in range(2):
        new.sampler.set_epoch(epoch)
        steps.append(len(list(new)))
    assert (steps, next(new.passes(9))) == ([0, 4], 2)


def test_an_interrupted_iteration_loses_no_record():
    interrupts = [5]

    def interrupt_once(number):
        if number in interrupts:
            interrupts.clear()
            raise KeyboardInterrupt
        return number

    loader = Loader(range(12), 4, transform=interrupt_once)
    batches, rows = iter(loader), []
    with pytest.raises(KeyboardInterrupt):
        rows.extend(batches)
    with pytest.raises(croupier.Error, match="interrupted"):
        next(batches)
    loader.load_state_dict(loader.state_dict())
    assert torch.cat([*rows, *loader]).tolist() == list(range(12))


def test_code_that_only_reads_torchs_seed_gets_one_for_each_record():
    loader = Loader(range(100), 10, transform=lambda _: torch.initial_seed())
    assert len(set(torch.cat([*loader, *loader]).tolist())) == 200


def test_assigned_lanes_collation_and_workers_take_effect(tmp_path):
    def processes():
        return {process for batch in loader for _, process in batch}

    loader = Loader(range(4), 2, transform=with_process)
    list(loader)
    loader.lanes, loader.collate_fn = 2, tuple
    assert list(loader) == [tuple(map(with_process, batch)) for batch in ([0, 2], [1, 3])]
    loader.num_workers = 1
    assert os.getpid() not in processes() != processes()
    loader.persistent_workers = True
    assert processes() == processes()
    loader.worker_init_fn = lambda _: (tmp_path / str(os.getpid())).touch()
    assert processes() == {int(path.name) for path in tmp_path.iterdir()}


ASSIGNABLE = {"dataset", "batch_size", "transform", "lanes", "drop_last", "collate_fn", "in_order"}
ARGUMENTS = {*inspect.signature(Loader).parameters, *croupier.ReadOptions.__annotations__}
FIXED = ARGUMENTS - {"reading"} - ASSIGNABLE - set(WorkerOptions._fields)


@pytest.mark.parametrize("name", [*sorted(FIXED), "step", "padding"])
def test_an_assignment_that_cannot_take_effect_raises(name):
    with pytest.raises(AttributeError, match=f"loader.{name} cannot be assigned"):
        setattr(Loader(range(4), 2), name, 128)


def test_a_data_set_that_cannot_be_swapped_in_is_refused_at_once():
    with pytest.raises(croupier.InvalidArgument, match="new Loader"):
        Loader(range(4), 2).dataset = "other.txt"
    with pytest.raises(croupier.InvalidArgument, match="new Loader"):
        Loader([[1, 2]], pack=2).dataset = [[3, 4]]


def test_peek_shows_what_steps_gives_next():
    loader = Loader(range(20), 2, shuffle=True)
    list(loader.steps(3))
    seen = loader.peek().tolist()
    assert [(step, batch.tolist()) for step, batch in loader.steps(4)] == [(3, seen)]
