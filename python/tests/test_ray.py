"""`map` on Ray's actors, and the Loader under Ray Train. Ray listens on every address."""

import os
import sys
import tempfile
from pathlib import Path

import pytest
import torch
from harness import in_private_network, until
from local_ray import local_ray
from mapping import ids_in, write_corpus

import croupier
from croupier.integrations._ray import OnDevice
from croupier.torch import Loader


def map_on_actors(folder):
    corpus, out = write_corpus(folder / "corpus", 3000), folder / "out"

    class Doomed:
        """The first actors are killed at their fourth batch, by Ray or by the system."""

        def __init__(self):
            self.calls, self.context = 0, sys.modules["ray"].get_runtime_context()

        def __call__(self, batch):
            self.calls += 1
            (folder / f"{os.getpid()}.actor").touch()
            until(lambda: len(list(folder.glob("*.actor"))) >= 2)
            deaths = len(list(folder.glob("*.dead")))
            if self.calls == 4 and deaths < 4:
                (folder / f"{os.getpid()}.dead").touch()
                if deaths % 2 == 0:
                    os.kill(os.getpid(), 9)
                sys.modules["ray"].kill(self.context.current_actor)
                until(lambda: False)
            assert self.context.get_assigned_resources()["device"] == 1
            return {"id": batch["id"]}

    def without_the_token(batch):
        (token,) = Path(tempfile.gettempdir()).glob("croupier-token-*")
        assert token.stat().st_mode & 0o077 == 0
        with pytest.raises(croupier.Unauthenticated), croupier.Client(address()) as client:
            client.status()
        return batch

    def address():
        return next(it for it in (folder / "log").read_text().split() if "http://" in it).strip(",")

    with local_ray():
        options = {"engine": "ray", "resources": {"resources": {"device": 1}}, "batch_size": 50}
        with pytest.warns(croupier.CroupierWarning, match="its actor has ended"):
            assert croupier.map(Doomed, corpus, out, **options) == (3000, 3000, [])
        assert ids_in(out) == list(range(3000))
        assert len(list(folder.glob("*.dead"))) >= 4

        with (folder / "log").open("w", buffering=1) as log, pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "stderr", log)
            croupier.map(without_the_token, corpus, out, overwrite=True, engine="ray", workers=1)
        with pytest.raises(croupier.InvalidArgument, match="no node"):
            croupier.map(Doomed, corpus, out, engine="ray", resources={"num_gpus": 1})


def test_map_on_actors_that_are_killed(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    in_private_network(map_on_actors, tmp_path)


def train(config):
    import ray.train.torch

    folder, rank = config["folder"], ray.train.get_context().get_world_rank()
    loader = Loader(range(40), batch_size=4, transform=lambda n: n + 100)
    loader = ray.train.torch.prepare_data_loader(loader)
    assert next(iter(loader)).tolist() == loader.peek().tolist()
    if checkpoint := ray.train.get_checkpoint():
        with checkpoint.as_directory() as saved:
            loader.load_state_dict(torch.load(f"{saved}/state.pt"))
    for _ in loader.passes(2):
        for batch in loader:
            assert batch.tolist() == [n + 100 for n in loader.ids]
            if loader.step == 3 and checkpoint is None:
                os._exit(1)
            with (folder / f"{rank}.rows").open("a") as log:
                print(*batch.tolist(), file=log)
            if loader.step != 2:
                continue
            with tempfile.TemporaryDirectory() as saving:
                torch.save(loader.state_dict(), f"{saving}/state.pt")
                saved = ray.train.Checkpoint.from_directory(saving) if rank == 0 else None
                ray.train.report({}, checkpoint=saved)
            # Ray takes the report in later. The crash must come after that.
            ray.train.get_all_reported_checkpoints()


def train_through_a_crash(folder):
    with local_ray() as ray:
        import ray.train.torch

        ray.train.torch.TorchTrainer(
            train,
            train_loop_config={"folder": folder},
            scaling_config=ray.train.ScalingConfig(num_workers=2),
            run_config=ray.train.RunConfig(
                storage_path=str(folder), failure_config=ray.train.FailureConfig(max_failures=1)
            ),
        ).fit()
    logs = [(folder / f"{rank}.rows").read_text().splitlines() for rank in range(2)]
    steps = [sorted(map(int, f"{a} {b}".split())) for a, b in zip(*logs, strict=True)]
    assert [n for step in steps for n in step] == list(range(100, 140)) * 2


def test_every_kind_of_loop_moves_a_prepared_loaders_batches():
    loader = OnDevice(Loader(range(8), 2), lambda batch: batch.tolist())
    assert list(loader.updates(1, 2)) == [(0, [[0, 1], [2, 3]])]
    assert (loader.peek(), list(loader.steps(3))) == ([4, 5], [(2, [4, 5])])


def test_a_prepared_loader_keeps_its_transform_its_order_and_its_place(tmp_path):
    in_private_network(train_through_a_crash, tmp_path)
