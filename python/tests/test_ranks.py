"""The Loader under torch.distributed, with a process for each rank."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest
import torch
import torch.distributed as dist
import torch.testing._internal.distributed.fake_pg
from harness import Master, damage, until, write_numbers
from ranks import check_pass, drop_30_percent, ids, kept, on_ranks, read, seen

import croupier
from croupier.torch import Loader
from croupier.torch._ranks import group as rank_group


def read_passes(data, options, passes=2):
    """With a collective at each step, as in training."""
    loader = Loader(data, **options)
    results = []
    for _ in loader.passes(passes):
        results.append([])
        for batch in loader:
            dist.all_reduce(torch.ones(1))
            results[-1].append(seen(loader, batch))
    return len(loader), results


def passes_of(results):
    return list(zip(*(passes for _, passes in results), strict=True))


@pytest.mark.parametrize(
    ("records", "batch_size", "workers"), [(404, 8, 2), (1, 1, 0), (3, 2, 1), (65, 4, 0)]
)
def test_one_file_is_shared_evenly_by_four_ranks(tmp_path, records, batch_size, workers):
    options = {"batch_size": batch_size, "shuffle": True, "num_workers": workers}
    results = on_ranks(4, read_passes, write_numbers(tmp_path, records), options)
    steps = -(-records // (4 * batch_size))
    assert [length for length, _ in results] == [steps] * 4
    for ranks in passes_of(results):
        check_pass(ranks, range(records))
        assert len(ranks[0]) == steps
        assert not any(step.filler for rank in ranks for step in rank[:-1])
        assert sum(len(rank[-1].filler) for rank in ranks) == -records % 4


def count_exchanges():
    exchanges = []
    exchange = rank_group.Ranks.maximum
    rank_group.Ranks.maximum = lambda *arguments: exchanges.append(1) or exchange(*arguments)
    loader = Loader(range(2000), 2, shuffle=True)
    steps = [(seen(loader, batch), loader.state_dict()) for batch in loader]
    return len(exchanges), *zip(*steps, strict=True)


def test_short_steps_share_exchanges_and_each_has_an_exact_state():
    (exchanges, first, states), (_, second, same_states) = on_ranks(2, count_exchanges)
    check_pass([first, second], range(2000))
    assert 0 < exchanges < len(first) / 4
    assert states == same_states
    for steps in (2, 10, 35, 499):
        with Loader(range(2000), 50, shuffle=True) as resumed:
            resumed.load_state_dict(states[steps - 1])
            assert ids(read(resumed)) == ids(first[steps:], second[steps:])


def test_drop_last_gives_only_whole_steps():
    results = on_ranks(3, read_passes, range(59), {"batch_size": 5, "drop_last": True})
    for ranks in passes_of(results):
        assert [[len(step.ids) for step in rank] for rank in ranks] == [[5] * results[0][0]] * 3
        assert len(set(ids(*ranks))) == 45


def drop_all_on_rank_0(number):
    return number if dist.get_rank() else None


def test_a_rank_that_keeps_nothing_hangs_nobody():
    options = {"batch_size": 4, "transform": drop_all_on_rank_0}
    for ranks in passes_of(on_ranks(2, read_passes, range(40), options)):
        assert len(ids(ranks[0])) == len(ids(ranks[1])) == 10
        check_pass(ranks, set(ids(*ranks)))


def drop_most_early_ones(number):
    return number if number >= 500 or number % 10 == 0 else None


def test_uneven_drops_leave_filler_only_at_the_end():
    options = {"batch_size": 10, "transform": drop_most_early_ones, "records_per_task": 500}
    for ranks in passes_of(on_ranks(2, read_passes, range(1000), options)):
        check_pass(ranks, [n for n in range(1000) if drop_most_early_ones(n) is not None])
        assert not any(step.filler for rank in ranks for step in rank[:-3])


def read_past_damage(pattern):
    with pytest.warns(croupier.CroupierWarning, match="002.recordio"):
        return read_passes(pattern, {"batch_size": 4, "shuffle": True, "on_failure": "warn"})


def test_every_rank_hears_of_damage_and_all_end_together(tmp_path):
    pattern = write_numbers(tmp_path, 200, files=5)
    damage(tmp_path / "002.recordio")
    for ranks in passes_of(on_ranks(3, read_past_damage, pattern)):
        check_pass(ranks, [*range(80), *range(120, 200)])
        assert not any(step.filler for rank in ranks for step in rank[:-3])


HELD = []


def train_on(data, options, load, save, steps):
    """Saves on rank 0 after `steps`, and goes on for two more. Without `steps`, ends the pass."""
    loader = Loader(data, shuffle=True, **options)
    if load:
        loader.load_state_dict(torch.load(load))
    if steps is None:
        return read(loader)
    batches = iter(loader)
    trained = [seen(loader, batch) for batch in islice(batches, steps)]
    if dist.get_rank() == 0:
        torch.save(loader.state_dict(), save)
    assert len(list(islice(batches, 2))) == 2
    HELD.append(batches)
    return trained


@pytest.mark.parametrize("where", ["private", "fresh job", "named job"])
@pytest.mark.parametrize("transform", [int, drop_30_percent])
def test_a_checkpoint_resumes_from_four_ranks_to_three_to_one(
    master, job, tmp_path, where, transform
):
    data, first, second = write_numbers(tmp_path, 503, files=4), tmp_path / "1", tmp_path / "2"
    expected = list(filter(kept if transform is drop_30_percent else lambda _: True, range(503)))
    common = {
        "transform": transform,
        "addr": None if where == "private" else master.addr,
        "job": job if where == "named job" else None,
    }

    def options(batch_size, workers):
        return common | {"batch_size": batch_size, "num_workers": workers}

    four = on_ranks(4, train_on, data, options(8, 0), None, first, 3, killed=True)
    three = on_ranks(3, train_on, data, options(5, 1), first, second, 4, killed=True)
    for batch_size in (16, 7):
        one = on_ranks(1, train_on, data, options(batch_size, 2), second, None, None)
        assert ids(*four, *three, *one) == expected
    assert second.stat().st_size < 2000


def resume_at_the_edges():
    loader = Loader(range(50), 4, True)
    states = {"before": loader.state_dict()}
    for _ in loader:
        states["at the last"] = loader.state_dict()
    states["after"] = loader.state_dict()
    loader.load_state_dict(states["at the last"])
    states["restored"] = loader.state_dict()
    results = {}
    for name, state in states.items():
        resumed = Loader(range(50), 3, True)
        resumed.load_state_dict(state)
        start = next(resumed.passes(9))
        results[name] = (state, start, [read(resumed) for _ in range(3)])
    return results


def test_three_full_epochs_follow_a_checkpoint_at_any_edge():
    results = on_ranks(3, resume_at_the_edges)
    for name, start in {"before": 0, "at the last": 1, "after": 1, "restored": 1}.items():
        states, starts, epochs = zip(*(result[name] for result in results), strict=True)
        assert (states, starts) == ((states[0],) * 3, (start,) * 3)
        for ranks in zip(*epochs, strict=True):
            check_pass(ranks, range(50))


def test_runs_on_one_master_each_get_all_the_data(master, tmp_path):
    options = {"batch_size": 8, "shuffle": True, "addr": master.addr}
    arguments = (2, read_passes, write_numbers(tmp_path, 200), options)
    runs = [on_ranks(*arguments), on_ranks(*arguments)]
    with ThreadPoolExecutor(2) as pool:
        runs += pool.map(lambda _: on_ranks(*arguments), range(2))
    for results in runs:
        for ranks in passes_of(results):
            check_pass(ranks, range(200))


def read_in_groups(backend):
    halves = [dist.new_group(ranks, backend=backend) for ranks in ([0, 2], [1, 3])]
    mine, other = halves[dist.get_rank() % 2], halves[1 - dist.get_rank() % 2]
    with pytest.raises(croupier.InvalidArgument, match="member"):
        Loader(range(21), process_group=other)
    loaders = [{"process_group": mine}, {"distributed": False}, {}]
    with torch.inference_mode():
        results = [read(Loader(range(21), 2, **options)) for options in loaders]
    assert len(rank_group._channels) == 2
    return results


# PyTorch's "fake" backend carries nothing, so it stands for one that the Loader must not use.
@pytest.mark.parametrize("backend", ["gloo", "fake"])
def test_each_process_group_gets_all_the_data(backend):
    halves, alone, together = zip(*on_ranks(4, read_in_groups, backend), strict=True)
    for ranks in (halves[::2], halves[1::2], alone[:1], alone[3:], together):
        check_pass(ranks, range(21))


def read_with_outsiders(addr, job):
    pair = dist.new_group([0, 1])
    ranks = {"process_group": pair} if dist.get_rank() < 2 else {"distributed": False}
    loader = Loader(range(300), 4, addr=addr, job=job, **ranks)
    dist.barrier()
    return [(epoch, read(loader)) for epoch in loader.passes(3)]


def test_a_group_shares_its_jobs_passes_with_an_outsider(master, job):
    results = on_ranks(3, read_with_outsiders, master.addr, job)
    for wanted in range(3):
        steps = [steps for result in results for epoch, steps in result if epoch == wanted]
        assert ids(*steps) == list(range(300))


def name_one_job_from_two_groups(addr, job):
    groups = [dist.new_group([0]), dist.new_group([1])]
    try:
        Loader(range(9), addr=addr, job=job, process_group=groups[dist.get_rank()])
    except croupier.InvalidArgument as error:
        return str(error)


def test_two_groups_of_one_run_cannot_divide_a_job(master, job):
    (refusal,) = filter(None, on_ranks(2, name_one_job_from_two_groups, master.addr, job))
    assert "Leave job= out" in refusal


def make_mistakes(folder):
    rank = dist.get_rank()
    with pytest.raises(croupier.InvalidArgument, match="batch_size"):
        Loader(range(9), 1 + rank)
    with pytest.raises(croupier.Error, match="absent"):
        Loader(folder / "absent")
    with pytest.raises([ZeroDivisionError, croupier.Error][rank], match="by zero"):
        list(Loader(range(9), transform=lambda _: 1 / rank))
    loader = Loader(range(9))
    with pytest.raises(croupier.Error, match="out of step"):
        list(loader) if rank else loader.load_state_dict(loader.state_dict())


def test_one_ranks_mistake_raises_on_all(tmp_path):
    on_ranks(2, make_mistakes, tmp_path)


def pause_rank_0(addr):
    """Rank 0 holds the group's leases."""
    loader = Loader(range(400), 4, True, addr=addr, job="paused")
    processes = [None, None]
    dist.all_gather_object(processes, os.getpid())
    steps = []
    for batch in loader:
        steps.append(seen(loader, batch))
        if loader.step == 5 and dist.get_rank() == 1:
            with croupier.Client(addr, loader.job) as watcher:
                assert watcher.status()["pending"] > 0
                os.kill(processes[0], signal.SIGSTOP)
                until(lambda: watcher.status()["pending"] == 0)
            os.kill(processes[0], signal.SIGCONT)
        dist.barrier()
    return steps


def test_a_rank_that_loses_its_leases_causes_no_repeat(tmp_path):
    with Master(tmp_path, "--trainer-timeout", "2s") as master:
        assert ids(*on_ranks(2, pause_rank_0, master.addr)) == list(range(400))
        (ledger,) = master.status("paused")["ledgers"]
        assert (ledger["done"], ledger["redealt"]) == (400, 0)
