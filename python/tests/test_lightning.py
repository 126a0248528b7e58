"""Lightning and Fabric: a resumed run has the steps of an unbroken one."""

import itertools
import sys
import warnings
from importlib import metadata

import pytest
import torch
from harness import ROOT
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.strategies import DeepSpeedStrategy, SingleDeviceStrategy
from lightning.pytorch.utilities import CombinedLoader
from lightning_runs import (
    EPOCHS,
    RECORDS,
    Crash,
    Run,
    dropping,
    fabric_run,
    mix,
    packed,
    plain,
    saver,
)
from ranks import on_ranks
from torch.utils.data import DataLoader

from croupier import CroupierWarning, DatasetMismatch, InvalidArgument
from croupier.integrations.lightning import ResumeLoaders
from croupier.torch import Loader, Mix, Source

pytestmark = pytest.mark.filterwarnings("ignore", "error::croupier.CroupierWarning")


def combined(mode):
    return lambda: CombinedLoader([plain(), plain(7, seed=1)], mode)


def sampled():
    return Loader(range(RECORDS), 4, sampler=torch.utils.data.RandomSampler(range(RECORDS)))


def batch_sampled():
    sampler = torch.utils.data.RandomSampler(range(RECORDS))
    return Loader(range(RECORDS), batch_sampler=torch.utils.data.BatchSampler(sampler, 4, False))


def unbatched():
    return Loader(torch.arange(20).view(5, 4), None, shuffle=True)


BOTH = {"validates": True, "accumulate_grad_batches": 2}
RELOAD = {"reload_dataloaders_every_n_epochs": 1}
BASIC = {
    "plain": {},
    "validation": {"validates": True},
    "accumulation": {"accumulate_grad_batches": 2},
    "both": BOTH,
}
CASES = BASIC | {
    "pytorch_lightning": BOTH | {"package": "pytorch_lightning"},
    "validation inside an update": BOTH | {"val_check_interval": 3},
    "validation after each batch": {"validates": True, "val_check_interval": 1, "max_epochs": 2},
    "estimated steps": {"estimates": True},
    "max_steps": BOTH | {"max_steps": 8, "max_epochs": -1},
    "limit": BOTH | {"limit_train_batches": 3},
    "reload": BOTH | RELOAD,
    "drops": BOTH | {"data": dropping},
    "sampler": BOTH | {"data": sampled},
    "batch_sampler": BOTH | {"data": batch_sampled, "max_epochs": 2},
    "unbatched": BOTH | {"data": unbatched, "max_epochs": 2},
    "packed": BOTH | {"data": packed, "estimates": True},
    "packed, reload": BOTH | RELOAD | {"data": packed},
    "mix": BOTH | {"data": mix, "max_steps": 6, "val_check_interval": 4},
    "mix, limit, reload": BOTH | RELOAD | {"data": mix, "limit_train_batches": 3},
    "max_size_cycle": {"data": combined("max_size_cycle"), "max_epochs": 2},
    "max_size": {"data": combined("max_size"), "max_epochs": 2},
    "min_size": {"data": combined("min_size")},
}


def updates_in(checkpoint):
    return int(checkpoint.stem.removeprefix("step=").partition("-")[0])


def after(steps, updates):
    return [step for step in steps if step.updates >= updates]


def records(steps, epoch):
    real = (s.rows[: len(s.rows) - s.filler] for s in steps if s.epoch == epoch)
    return list(itertools.chain(*real))


@pytest.mark.parametrize("case", CASES)
def test_each_checkpoint_of_a_run_resumes_exactly(case, tmp_path):
    options = CASES[case]
    package = options.get("package", "lightning.pytorch")
    savers = [
        saver(tmp_path / "default", package),
        saver(tmp_path / "steps", package, every_n_train_steps=1),
    ]
    whole = Run(**options, callbacks=savers[:1]).fit()
    assert Run(**options, callbacks=savers[1:]).fit().steps == whole.steps
    for kind in ("default", "steps"):
        checkpoints = sorted((tmp_path / kind).iterdir(), key=updates_in)[:5]
        assert len(checkpoints) >= 2
        for checkpoint in checkpoints:
            resumed = Run(**options).fit(checkpoint)
            assert resumed.steps == after(whole.steps, updates_in(checkpoint)), checkpoint
            assert torch.equal(resumed.model.layer.weight, whole.model.layer.weight)


@pytest.mark.parametrize("case", [*BASIC, "packed", "mix"])
def test_a_run_that_stops_or_crashes_resumes_exactly(case, tmp_path):
    options = CASES[case]
    whole = Run(**options).fit().steps
    for updates in (2, 3, 5):
        last = saver(tmp_path / f"stop-{updates}", save_last=True)
        stopped = Run(**options | {"max_steps": updates}, callbacks=[last]).fit()
        stopped.trainer.save_checkpoint(tmp_path / "after.ckpt")
        assert Run(**options).fit(tmp_path / "after.ckpt").steps == after(whole, updates)
        saved = torch.load(last.last_model_path)["global_step"]
        assert Run(**options).fit(last.last_model_path).steps == after(whole, saved)
    for batches in (3, 4, 7):
        last = saver(tmp_path / f"crash-{batches}", save_last=True, save_on_exception=True)
        with pytest.raises(Crash):
            Run(**options, crashes_at=batches, callbacks=[last]).fit()
        resumed = Run(**options).fit(last.last_model_path)
        assert resumed.steps == after(whole, whole[batches].updates)


def test_a_checkpoint_from_any_hook_resumes_exactly(tmp_path):
    saved = {}

    def save(trainer, *_):
        if trainer.current_epoch == 0 or trainer.fit_loop.batch_idx > 3:
            saved[path := tmp_path / f"{len(saved)}.ckpt"] = trainer.global_step
            trainer.save_checkpoint(path)

    hooks = ["train_start", "train_epoch_start", "train_batch_start", "validation_batch_start"]
    saving = LambdaCallback(**{f"on_{hook}": save for hook in hooks})
    options = BOTH | {"max_epochs": 2, "num_sanity_val_steps": 0, "enable_checkpointing": False}
    whole = Run(packed, callbacks=[saving], **options).fit().steps
    assert len(saved) > 8
    for path, updates in saved.items():
        assert Run(packed, **options).fit(path).steps == after(whole, updates), path


@pytest.mark.parametrize("data", [plain, dropping, packed])
@pytest.mark.parametrize("reload", [0, 1])
def test_an_epoch_is_a_pass_and_ends_with_an_update_and_validation(data, reload):
    whole = Run(data, **BOTH, reload_dataloaders_every_n_epochs=reload).fit()
    loader = data()
    passes = [[(loader.padding, batch) for batch in loader] for _ in range(EPOCHS)]
    rows = [(f, b["input_ids"] if data is packed else b) for each in passes for f, b in each]
    assert [(s.filler, s.rows) for s in whole.steps] == [(f, b.flatten().tolist()) for f, b in rows]
    assert whole.trainer.global_step == sum(-(-len(each) // 2) for each in passes)
    assert whole.validations == list(range(EPOCHS))


@pytest.mark.parametrize("options", [{}, {"limit_train_batches": 2}])
@pytest.mark.parametrize("reload", [0, 1])
def test_a_mix_goes_on_across_epochs(options, reload):
    whole = Run(mix, max_steps=6, reload_dataloaders_every_n_epochs=reload, **options).fit()
    assert [step.rows for step in whole.steps] == [batch.tolist() for _, batch in mix().steps(6)]


def test_a_second_fit_goes_on_with_the_next_pass(tmp_path):
    expected = [step.rows for step in Run(max_epochs=4).fit().steps]
    loader = plain()
    first = Run(lambda: loader, max_epochs=1).fit()
    first.trainer.fit_loop.max_epochs = 2
    first.fit()
    second = Run(lambda: loader, max_epochs=2, callbacks=[saver(tmp_path, every_n_train_steps=2)])
    assert [step.rows for step in first.steps + second.fit().steps] == expected
    assert Run(max_epochs=2).fit(tmp_path / "step=2.ckpt").steps == second.steps[2:]


@pytest.mark.parametrize("options", [{}, {"max_steps": 8}])
def test_other_data_follows_the_end_of_an_epoch_only_if_that_is_asked_for(options, tmp_path):
    Run(max_epochs=1, callbacks=[saver(tmp_path)]).fit()
    with pytest.raises(DatasetMismatch, match=r"ResumeLoaders\(new_data=True\)"):
        Run(lambda: plain(9), **options).fit(tmp_path / "step=5.ckpt")
    allowing = {"callbacks": [ResumeLoaders(new_data=True)], "enable_checkpointing": False}
    resumed = Run(lambda: plain(9), **allowing, **options).fit(tmp_path / "step=5.ckpt")
    assert sorted(records(resumed.steps, 1)) == list(range(9))


def test_a_reloaded_mix_starts_afresh_only_if_that_is_asked_for():
    def run(**options):
        sizes = itertools.count(7)
        options |= RELOAD | {"limit_train_batches": 1, "enable_checkpointing": False}
        return Run(lambda: Loader(Mix({"a": Source(range(next(sizes)))}), 2), **options).fit()

    with pytest.raises(DatasetMismatch, match="new_data=True"):
        run()
    steps = run(callbacks=[ResumeLoaders(new_data=True)]).steps
    assert [step.rows for step in steps] == [[0, 1]] * EPOCHS


@pytest.mark.parametrize("data", [plain, packed])
def test_a_missing_callback_is_added_unless_the_run_has_resumed(data, tmp_path, monkeypatch):
    # Croupier may be installed where the tests run.
    monkeypatch.setattr("croupier.integrations._lightning.plugin.callbacks", list)
    whole = Run(data, has_callback=False, callbacks=[saver(tmp_path, every_n_train_steps=2)]).fit()
    assert whole.steps == Run(data).fit().steps
    assert Run(data).fit(tmp_path / "step=2.ckpt").steps == whole.steps[2:]
    with pytest.raises(InvalidArgument, match=r"integrations\.lightning\.ResumeLoaders"):
        Run(data, has_callback=False).fit(tmp_path / "step=2.ckpt")
    # A Loader that only validates needs no checkpoint.
    options = {"data": lambda: DataLoader(range(8), 4), "validates": True, "has_callback": False}
    Run(**options, max_epochs=1, callbacks=[saver(tmp_path / "other")]).fit()
    assert len(Run(**options).fit(tmp_path / "other/step=2.ckpt").steps) == 4


def test_a_checkpoint_from_without_the_callback_loses_no_record(tmp_path):
    whole = Run(callbacks=[saver(tmp_path, every_n_train_steps=1)]).fit().steps
    for updates in (2, 5):
        checkpoint = torch.load(path := tmp_path / f"step={updates}.ckpt")
        del checkpoint["croupier"]
        torch.save(checkpoint, path)
        assert Run().fit(path).steps == whole[updates:]
    with pytest.raises(InvalidArgument, match="batch size that it was saved with"):
        Run(lambda: Loader(range(RECORDS), 8, shuffle=True)).fit(tmp_path / "step=2.ckpt")


def test_two_callbacks_act_as_one(tmp_path):
    whole = Run(packed, callbacks=[ResumeLoaders(), saver(tmp_path, every_n_train_steps=2)]).fit()
    options = {"callbacks": [ResumeLoaders()], "enable_checkpointing": False}
    assert Run(packed, **options).fit(tmp_path / "step=2.ckpt").steps == whole.steps[2:]


def test_other_data_gets_the_same_checkpoints(tmp_path):
    def checkpoint(has_callback):
        other = Run(lambda: DataLoader(range(20), 4), has_callback=has_callback, max_steps=7)
        other.fit().trainer.save_checkpoint(tmp_path / "saved.ckpt")
        return repr(torch.load(tmp_path / "saved.ckpt"))

    assert checkpoint(True) == checkpoint(False)


def test_an_unsized_loader_of_another_kind_is_refused():
    with pytest.raises(InvalidArgument, match="reads ahead"):
        Run(lambda: [mix(), itertools.repeat(torch.ones(1))], max_steps=1).fit()


@pytest.fixture
def installed(tmp_path, monkeypatch):
    project = pytest.importorskip("tomllib").loads((ROOT / "pyproject.toml").read_text())["project"]
    (info := tmp_path / "croupier-0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: croupier\nVersion: 0\n")
    groups = project["entry-points"].items()
    entries = [f"[{group}]\ncroupier = {names['croupier']}\n" for group, names in groups]
    (info / "entry_points.txt").write_text("".join(entries))
    monkeypatch.syspath_prepend(tmp_path)


def test_installing_adds_the_callback_only_where_the_loader_is_imported(installed, monkeypatch):
    def has_callback(package):
        trainer = Run(package=package, has_callback=False).trainer
        return any(isinstance(each, ResumeLoaders) for each in trainer.callbacks)

    assert has_callback("lightning.pytorch") and has_callback("pytorch_lightning")
    monkeypatch.delitem(sys.modules, "croupier.torch")
    assert not has_callback("lightning.pytorch") and not has_callback("pytorch_lightning")


@pytest.mark.parametrize("old", ["1.9.5", "2.4.0"])
def test_an_old_lightning_is_refused_only_with_a_loader(old, installed, monkeypatch):
    version = metadata.version
    monkeypatch.setattr(metadata, "version", lambda it: old if it == "lightning" else version(it))
    assert len(Run(lambda: DataLoader(range(8), 4), has_callback=False).fit().steps) == 2 * EPOCHS
    with pytest.raises(ImportError, match=f"{old} is installed; run pip install"):
        Run(has_callback=False).fit()


def test_deepspeed_learns_the_batch_size(monkeypatch):
    """DeepSpeed's own package is not needed for the method that asks."""

    class Asking(SingleDeviceStrategy):
        _auto_select_batch_size = DeepSpeedStrategy._auto_select_batch_size

        def setup(self, trainer):
            sizes.append(self._auto_select_batch_size())
            super().setup(trainer)

    sizes = []
    for data in (plain, batch_sampled, unbatched, lambda: DataLoader(range(8), 2)):
        Run(data, strategy=Asking(), max_steps=1).fit()
    assert sizes == [4, 4, 1, 2]
    monkeypatch.setattr("croupier.integrations._lightning.plugin.callbacks", list)
    with pytest.raises(InvalidArgument, match="with DeepSpeed, give the Trainer"):
        Run(strategy=Asking(), has_callback=False).fit()


def test_a_trainer_with_all_its_defaults_resumes(tmp_path):
    shown = {"logger": True, "enable_progress_bar": True, "enable_checkpointing": True}
    options = shown | {"default_root_dir": tmp_path}
    first = Run(**options, max_epochs=2).fit()
    resumed = Run(**options).fit(first.trainer.checkpoint_callback.best_model_path)
    assert first.steps + resumed.steps == Run().fit().steps


@pytest.mark.parametrize("accumulate", [1, 2])
@pytest.mark.parametrize("validates", [False, True])
def test_fabric_resumes_exactly(accumulate, validates, tmp_path):
    whole = fabric_run(tmp_path, accumulate, validates)
    assert len(whole) == 5 * EPOCHS
    for checkpoint in sorted(tmp_path.iterdir(), key=updates_in)[:-1]:
        resumed = fabric_run(tmp_path, accumulate, validates, checkpoint)
        assert resumed == after(whole, updates_in(checkpoint))


def train(framework, case, folder, checkpoint=None):
    """The steps, and the epochs that were validated."""
    options = BASIC[case]
    if framework == "fabric":
        accumulate = options.get("accumulate_grad_batches", 1)
        return fabric_run(folder, accumulate, "validates" in options, checkpoint), None
    savers = [saver(folder, every_n_train_steps=1), saver(folder)]
    done = Run(**options, callbacks=[] if checkpoint else savers).fit(checkpoint)
    return done.steps, done.validations if "validates" in options else None


def train_all(table):
    warnings.simplefilter("ignore")
    warnings.simplefilter("error", CroupierWarning)
    return [train(*row) for row in table]


def check_each_record_once(whole, checkpoint, resumed):
    before = [step for step in whole if step.updates < updates_in(checkpoint)]
    steps = before + [step for rank_steps, _ in resumed for step in rank_steps]
    for epoch in range(EPOCHS):
        assert sorted(records(steps, epoch)) == list(range(RECORDS)), checkpoint
    for rank_steps, validations in resumed:
        assert validations in (None, sorted({step.epoch for step in rank_steps})), checkpoint


def test_another_number_of_ranks_trains_on_each_record_once(tmp_path):
    wholes, table = [], []
    for framework, case in itertools.product(["lightning", "fabric"], BASIC):
        folder = tmp_path / f"{framework}-{case}"
        whole, _ = train(framework, case, folder)
        # Early and late in the first epoch, and both kinds of checkpoint at its end.
        last = whole[4].updates + 1
        for checkpoint in folder.iterdir():
            if updates_in(checkpoint) in (1, last - 2, last):
                wholes.append(whole)
                table.append((framework, case, folder, checkpoint))
    on_two = ("lightning", "both", tmp_path / "two")
    *results, first = zip(*on_ranks(2, train_all, [*table, on_two]), strict=True)
    for whole, row, resumed in zip(wholes, table, results, strict=True):
        check_each_record_once(whole, row[-1], resumed)

    whole = [step for steps, _ in first for step in steps]
    for checkpoint in on_two[-1].iterdir():
        check_each_record_once(whole, checkpoint, [train(*on_two, checkpoint)])
