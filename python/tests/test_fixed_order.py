"""Each step holds the same rows, on any number of ranks and workers, and after any resume."""

import copy
import json
import os
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from augmenting import Augmented, augment, augment_or_drop, drop_at_random, seed_all
from harness import write_numbers
from ranks import check_pass, drop_30_percent, kept, on_ranks, read
from torch.distributed.device_mesh import init_device_mesh
from torch.utils.data import Subset

from croupier.torch import Loader

RECORDS, GLOBAL_BATCH = 131, 12
# Whatever is in here is still open when its rank is killed.
HELD = []


@pytest.fixture(scope="module")
def pattern(tmp_path_factory):
    return write_numbers(tmp_path_factory.mktemp("numbers"), RECORDS, files=7)


def loaders(pattern, batch_size, **options):
    subset = Subset(Augmented(2 * RECORDS), range(1, 2 * RECORDS, 2))
    cases = {
        "map": (Augmented(RECORDS), {}),
        "unshuffled map": (Augmented(RECORDS), {"shuffle": False}),
        "subset": (subset, {}),
        "map with drops": (Augmented(RECORDS), {"transform": drop_at_random}),
        "files": (pattern, {"transform": augment}),
        "files with drops": (pattern, {"transform": augment_or_drop}),
        "files in 5 lanes": (pattern, {"transform": augment_or_drop, "lanes": 5}),
    }
    for name, (data, own) in cases.items():
        common = {"shuffle": True, "seed": 5, "collate_fn": list}
        yield name, Loader(data, batch_size, **(common | options | own))


def two_passes(loader):
    """Yields each step's pass and real rows."""
    for epoch in loader.passes(2):
        for batch in loader:
            yield epoch, batch[: len(batch) - loader.padding]


def run(pattern, workers, states=None, stop=None):
    """For each case, the steps and the state after each. With `stop`, it ends in mid-pass."""
    seed_all(os.getpid())
    results = {}
    batch_size = GLOBAL_BATCH // dist.get_world_size()
    for name, loader in loaders(pattern, batch_size, num_workers=workers):
        if states:
            loader.load_state_dict(json.loads(states[name]))
        results[name], steps = [], two_passes(loader)
        HELD.append(steps)
        for epoch, rows in steps:
            results[name].append((epoch, rows, json.dumps(loader.state_dict())))
            if len(results[name]) == stop:
                break
    return results


def joined(ranks):
    """For each case and step, the pass and the sorted rows of all ranks."""
    return {
        name: [
            (together[0][0], sorted(row for _, rows, _ in together for row in rows))
            for together in zip(*(rank[name] for rank in ranks), strict=True)
        ]
        for name in ranks[0]
    }


def states_after(steps, rank):
    return {name: each[steps - 1][2] for name, each in rank.items()}


@pytest.fixture(scope="module")
def expected(pattern):
    return joined(on_ranks(1, run, pattern, 0))


def test_each_pass_has_each_record_once_with_draws_of_its_own(expected):
    due = {
        "subset": list(range(1, 2 * RECORDS, 2)),
        "files with drops": list(filter(kept, range(RECORDS))),
        "files in 5 lanes": list(filter(kept, range(RECORDS))),
    }
    for name, steps in expected.items():
        for epoch in (0, 1):
            *whole, last = [rows for number, rows in steps if number == epoch]
            assert {len(rows) for rows in whole} == {GLOBAL_BATCH}, name
            numbers = sorted(row[0] for rows in [*whole, last] for row in rows)
            if name == "map with drops":
                assert RECORDS / 2 < len(set(numbers)) == len(numbers) < RECORDS
            else:
                assert numbers == due.get(name, list(range(RECORDS))), name
        draws = [draw for _, rows in steps for row in rows for draw in row[1:]]
        assert len(set(draws)) == len(draws), name


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("ranks", [1, 2, 3, 4])
def test_steps_are_the_same_on_any_ranks_and_workers(pattern, expected, ranks, workers):
    assert joined(on_ranks(ranks, run, pattern, workers)) == expected


def test_a_run_that_is_killed_twice_goes_on_the_same_on_other_ranks(pattern, expected):
    # Each is killed two steps after the state that the next one loads.
    first = on_ranks(3, run, pattern, 0, None, 5, killed=True)
    second = on_ranks(2, run, pattern, 2, states_after(3, first[2]), 11, killed=True)
    third = on_ranks(4, run, pattern, 0, states_after(9, second[0]))
    first, second, third = map(joined, (first, second, third))
    assert {name: first[name][:3] + second[name][:9] + third[name] for name in first} == expected


def test_one_rank_replays_the_steps_of_four(pattern):
    ranks = on_ranks(4, run, pattern, 0)
    states, steps = states_after(4, ranks[1]), joined(ranks)
    for name, loader in loaders(pattern, GLOBAL_BATCH):
        loader.load_state_dict(json.loads(states[name]))
        assert [(epoch, sorted(rows)) for epoch, rows in two_passes(loader)] == steps[name][4:]


def train(pattern, transform, workers, checkpoints=None, stop=None):
    """This rank's checkpoint after each step."""
    torch.manual_seed(0)
    layers = torch.nn.Linear(3, 16), torch.nn.Dropout(0.2), torch.nn.Linear(16, 1)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    loader = Loader(pattern, 5, shuffle=True, transform=transform, num_workers=workers)
    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    if checkpoints:
        checkpoint = checkpoints[dist.get_rank()]
        torch.set_rng_state(checkpoint["generator"])
        for name, part in parts.items():
            part.load_state_dict(checkpoint[name])
    saved, steps = [], loader.steps(32)
    HELD.append(steps)
    for step, (numbers, *draws) in steps:
        optimizer.zero_grad()
        outputs = model(torch.stack(draws, 1).float())[:, 0]
        (outputs - numbers / RECORDS).square().mean().backward()
        optimizer.step()
        states = {name: copy.deepcopy(part.state_dict()) for name, part in parts.items()}
        saved.append(states | {"generator": torch.get_rng_state()})
        if step == stop:
            break
    return saved


@pytest.mark.parametrize("transform", [augment, augment_or_drop])
def test_a_killed_model_ends_with_the_same_bits(pattern, transform):
    unbroken, _ = on_ranks(2, train, pattern, transform, 0)
    killed = on_ranks(2, train, pattern, transform, 2, None, 7, killed=True)
    resumed, _ = on_ranks(2, train, pattern, transform, 1, [saved[4] for saved in killed])
    assert len(resumed) == 32 - 5
    torch.testing.assert_close(resumed[-1]["model"], unbroken[-1]["model"], rtol=0, atol=0)
    assert not torch.equal(*(unbroken[step]["model"]["module.0.weight"] for step in (4, -1)))


def read_on_mesh(pattern):
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    seed_all(dist.get_rank())
    # Peers differ in their workers, and one of them names the group and not the mesh.
    is_first = mesh["tp"].get_local_rank() == 0
    group, workers = (mesh["dp"], 0) if is_first else (mesh["dp"].get_group(), 2)
    return {
        name: [(epoch, batch, loader.padding) for epoch in loader.passes(2) for batch in loader]
        for name, loader in loaders(pattern, 6, process_group=group, num_workers=workers)
    }


def test_tensor_parallel_peers_get_the_same_batches_row_for_row(pattern, expected):
    first, its_peer, second, other_peer = on_ranks(4, read_on_mesh, pattern)
    assert (first, second) == (its_peer, other_peer)
    real = [
        {name: [(e, b[: len(b) - n], None) for e, b, n in steps] for name, steps in rank.items()}
        for rank in (first, second)
    ]
    assert joined(real) == expected


def resume_old_states(pattern, cases):
    results = []
    for case in cases:
        data = pattern if case["data"] == "files" else range(150)
        transform = drop_30_percent if case["drops"] else int
        loader = Loader(data, 4, transform=transform, **case["options"])
        loader.load_state_dict(case["state"])
        assert (next(loader.passes(9)), loader.step) == (case["epoch"], case["state"]["step"])
        results.append(read(loader))
        assert next(loader.passes(9)) == case["epoch"] + 1
    return results


@pytest.mark.parametrize("ranks", [1, 3])
def test_states_of_version_1_resume_exactly(tmp_path, ranks):
    # Two ranks of the release that wrote version 1 saved these, and then read `rest`.
    lines = Path(__file__).with_name("states_v1.jsonl").read_text().splitlines()
    cases = list(map(json.loads, lines))
    results = on_ranks(ranks, resume_old_states, write_numbers(tmp_path, 150, files=5), cases)
    for case, *steps in zip(cases, *results, strict=True):
        check_pass(steps, case["rest"])
