"""A state resumes only the run that saved it, and ranks that were launched together meet."""

import os
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy
import pyarrow
import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import torch.testing._internal.distributed.fake_pg
from harness import COMMAND, PATIENCE_SECONDS, started
from ranks import PROCESSES, ids, on_ranks, read
from sklearn.model_selection import train_test_split
from torch.utils.data import ConcatDataset, Dataset, Subset, TensorDataset, random_split

import croupier
from croupier.torch import Loader, Mix, Source

pytestmark = pytest.mark.filterwarnings("error::croupier.CroupierWarning")


class Holder(Dataset):
    """A user's own data set, with a cache and weights that change as it is read."""

    def __init__(self, items):
        self.items, self.cache, self.reads = items, [None] * len(items), numpy.zeros(len(items))
        if isinstance(items, list) and items[0] is not None:
            self.negative_indices = numpy.random.default_rng().permutation(len(items))

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        self.cache[index] = index if index % 2 else None
        self.reads[index] += torch.rand(()).item()
        return index


def subset(seed):
    return random_split(range(100), [80, 20], torch.Generator().manual_seed(seed))[0]


def split(seed):
    return train_test_split(numpy.arange(100), random_state=seed)[0]


SPLITS = {
    "subset": subset,
    "wrapped subset": lambda seed: Holder(subset(seed)),
    "joined subsets": lambda seed: ConcatDataset([subset(9), subset(seed)]),
    "list": lambda seed: split(seed).tolist(),
    "tensors": lambda seed: TensorDataset(torch.tensor(split(seed)) / 7, torch.zeros(75)),
    "paths": lambda seed: Holder([Path(f"/{os.getpid()}/{n}.jpg") for n in split(seed)]),
    "same subset of another": lambda seed: Subset(Holder(split(seed)), range(0, 75, 2)),
    "beside the same subset": lambda seed: ConcatDataset([subset(9), Holder(split(seed))]),
    "folds": lambda seed: Subset(Holder([None] * 100), range(seed - 1, seed + 79)),
    "sorted labels": lambda seed: TensorDataset(torch.tensor(split(seed)), torch.arange(75) // 9),
    "one name": lambda seed: Holder([f"/{os.getpid()}/case{n}/image.nii" for n in split(seed)]),
    "objects": lambda seed: Holder([SimpleNamespace(number=n) for n in split(seed)]),
    "dict": lambda seed: Holder({f"key {n}": n / 3 for n in split(seed)}),
    "padded": lambda seed: TensorDataset(torch.tensor([[0, n] + [0] * 30 for n in split(seed)])),
    "table": lambda seed: Holder(pyarrow.table({"text": [f"row {n}" for n in split(seed)]})),
}


def save_each_split():
    states = {}
    for name, make in SPLITS.items():
        loader = Loader(make(1), 4, True)
        list(loader.steps(25))
        states[name] = loader.state_dict()
    return states


def test_a_state_takes_the_same_split_and_refuses_another():
    for name, state in on_ranks(1, save_each_split)[0].items():
        same = Loader(SPLITS[name](1), 4, True)
        same.load_state_dict(state)
        assert next(same.steps(99))[0] == 25
        with pytest.raises(croupier.DatasetMismatch, match="random split"):
            Loader(SPLITS[name](2), 4, True).load_state_dict(state)


def test_a_sources_split_is_checked_even_after_it_was_out_of_the_mix():
    def mix(**sources):
        return Loader(Mix({name: Source(data) for name, data in sources.items()}), 4)

    first, second = mix(a=subset(1), b=range(9)), mix(b=range(9))
    list(first.steps(3))
    with pytest.warns(croupier.CroupierWarning, match="not in this mix"):
        second.load_state_dict(first.state_dict())
    mix(a=subset(1), b=range(9)).load_state_dict(second.state_dict())
    with pytest.raises(croupier.DatasetMismatch, match=r"source 'a'.*new name"):
        mix(a=subset(2), b=range(9)).load_state_dict(second.state_dict())


def test_data_that_is_reordered_in_place_resumes_before_or_after_that():
    items = list(range(50))
    loader = Loader(items, 4)
    items.reverse()
    list(loader.steps(2))
    for data in items, items[::-1]:
        (resumed := Loader(data, 4)).load_state_dict(loader.state_dict())
        assert resumed.step == 2


def split_without_a_common_seed():
    with pytest.raises(croupier.InvalidArgument, match="other items on rank 1"):
        Loader(subset(dist.get_rank()), 4)


def test_ranks_with_different_splits_are_refused():
    on_ranks(2, split_without_a_common_seed)


def test_a_state_with_another_seed_is_refused():
    old = Loader(range(4), seed=1)
    list(old.steps(1))
    with pytest.raises(croupier.DatasetMismatch, match="give it seed=1"):
        Loader(range(4), seed=2).load_state_dict(old.state_dict())


def checkpoint_apart(folder):
    def make():
        return Loader(range(40), 4, distributed=False)

    first, second, third, fourth = (make() for _ in range(4))
    list(first.steps(2 + dist.get_rank()))
    dcp.save({"loader": first}, checkpoint_id=folder / "own")
    dcp.load({"loader": second}, checkpoint_id=folder / "own")
    shared = [first.state_dict()]
    dist.broadcast_object_list(shared)
    third.load_state_dict(shared[0])
    # Version 2 has no key for each rank.
    old = {"version": 2, "position": shared[0]["position"].partition("{")[0], "step": 2}
    dcp.save({"loader": old}, checkpoint_id=folder / "old")
    planner = dcp.DefaultLoadPlanner(allow_partial_load=True)
    dcp.load({"loader": fourth}, checkpoint_id=folder / "old", planner=planner)
    return [ids(read(loader))[0] for loader in (second, third, fourth)]


def test_ranks_that_read_apart_each_get_their_own_state_from_a_distributed_checkpoint(tmp_path):
    assert on_ranks(2, checkpoint_apart, tmp_path) == [[8, 8, 8], [12, 8, 8]]


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_distributed_checkpoint_of_version_2_loads(tmp_path):
    first, second = Loader(subset(1), 4), Loader(subset(1), 4)
    list(first.steps(3))
    position = first.state_dict()["position"].partition("{")[0]
    dcp.save({"loader": {"version": 2, "position": position, "step": 3}}, checkpoint_id=tmp_path)
    dcp.load({"loader": second}, checkpoint_id=tmp_path)
    assert ids(read(second)) == sorted(list(subset(1))[12:])


@pytest.mark.parametrize("variable", ["WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"])
def test_a_launchers_ranks_without_a_group_are_refused(monkeypatch, master, job, variable):
    monkeypatch.setenv(variable, "2")
    for data in range(4), Mix({"a": Source(range(4))}):
        with pytest.raises(croupier.InvalidArgument, match=f"{variable} is 2.*distributed=False"):
            next(iter(Loader(data)))
    assert Loader(range(4)).peek().tolist() == [0]
    assert len(list(Loader(range(4), distributed=False))) == 4
    with Loader(range(4), addr=master.addr, job=job) as sharing:
        assert len(list(sharing)) == 4


def test_trainers_of_croupier_run_do_not_all_train_on_the_same_batches(capfd):
    script = "from croupier.torch import Loader; print(list(Loader(range(4))))"
    with started([*COMMAND, "run", "--trainers", 2, "--", sys.executable, "-c", script]) as process:
        assert process.wait(PATIENCE_SECONDS) != 0
    output = capfd.readouterr()
    assert "WORLD_SIZE is 2" in output.err and "tensor" not in output.out


def rejoin(path, attempt, rank, restarts):
    """The group's own keys are new in each attempt. The Loader finds those of the one before."""
    os.environ["TORCHELASTIC_RESTART_COUNT"] = str(restarts)
    dist.init_process_group("fake", store=dist.FileStore(path, -1), rank=rank, world_size=2)
    torch.save(ids(read(Loader(range(20), 2))), f"{path}-{attempt}-{rank}")


def test_ranks_meet_after_a_restart_whatever_their_agents_have_counted(tmp_path):
    store = str(tmp_path / "store")
    for attempt, counts in enumerate([(0, 0), (1, 0), (0, 0)]):
        ranks = [
            PROCESSES.Process(target=rejoin, args=(store, attempt, *each), daemon=True)
            for each in enumerate(counts)
        ]
        # Rank 1 starts first, and so meets the offer of the attempt before.
        for process in reversed(ranks):
            process.start()
        for process in ranks:
            process.join(PATIENCE_SECONDS)
            assert process.exitcode == 0
        read_by = [torch.load(f"{store}-{attempt}-{rank}") for rank in range(2)]
        assert sorted(read_by[0] + read_by[1]) == list(range(20))
