"""The Hugging Face Trainer. Its import takes seconds, so the cases on two ranks share a launch."""

import gc
import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from harness import PATIENCE_SECONDS
from scripts.hugging_face import (
    SGD,
    Regression,
    documents,
    evaluation,
    language_model,
    packed_mix,
    packed_set,
    rows,
    train,
    trainer_for,
    unpacked_set,
)

import croupier
from croupier.integrations.transformers import Trainer
from croupier.torch import Loader, Mix, Source

SCRIPT = Path(__file__).parent / "scripts" / "hugging_face.py"


@pytest.fixture(scope="module", autouse=True)
def quick_collections():
    """The Trainer collects garbage before each run, which takes long with all that is imported."""
    gc.freeze()
    yield
    gc.unfreeze()


def shuffled(count=22, batch_size=4, **options):
    return Loader(rows(count), batch_size, shuffle=True, **options)


def drop_a_third(row):
    return row if row["number"] % 3 else None


def flat(steps):
    return [number for step in steps for number in step]


def check_resume(whole, resumed, step):
    assert resumed.steps == whole.steps[step:]
    torch.testing.assert_close(resumed.weights, whole.weights, rtol=0, atol=0)
    assert resumed.logs == [log for log in whole.logs if log["step"] > step]


# An epoch has 6 batches, or 4 with drops. So it has 2 steps of 4 batches, or of 3 with drops.
@pytest.mark.parametrize("validates", [False, True])
@pytest.mark.parametrize(
    ("accumulation", "transform", "per_epoch"),
    [(1, None, 6), (4, None, 2), (3, drop_a_third, 2)],
)
def test_a_resumed_run_has_the_steps_of_an_unbroken_one(
    tmp_path, validates, accumulation, transform, per_epoch
):
    def run(name, **options):
        options |= {"gradient_accumulation_steps": accumulation, "save_steps": per_epoch + 1}
        if validates:
            options |= {"eval_dataset": shuffled(7), "eval_strategy": "steps", "eval_steps": 1}
        return train(tmp_path / name, Regression(0.3), shuffled(transform=transform), **options)

    whole = run("whole")
    epochs = [flat(whole.steps[at : at + per_epoch]) for at in range(0, 3 * per_epoch, per_epoch)]
    assert len(whole.steps) == 3 * per_epoch and epochs[0] != epochs[1] != epochs[2]
    due = [number for number in range(22) if transform is None or number % 3]
    assert all(sorted(epoch) == due for epoch in epochs)
    assert whole.logs[-1]["epoch"] == 3
    stops = {"mid-epoch": (per_epoch + 1, "steps"), "end": (per_epoch, "epoch")}
    for name, (step, strategy) in stops.items():
        assert len(run(name, stop=step, save_strategy=strategy).steps) == step
        check_resume(whole, run(name, resume=True), step)
    assert run("whole", resume=True).steps == []


@pytest.mark.parametrize(("loader", "accumulation"), [(packed_mix, 2), (packed_set, 3)])
def test_packed_data_trains_and_resumes(tmp_path, loader, accumulation):
    def run(name, **options):
        options |= {"max_steps": 7, "save_steps": 1, "gradient_accumulation_steps": accumulation}
        options |= {"include_num_input_tokens_seen": "non_padding"}
        return train(tmp_path / name, language_model(), loader(), **options)

    whole = run("whole")
    assert len(whole.steps) == 7
    assert whole.logs[-1]["num_input_tokens_seen"] == np.count_nonzero(flat(whole.steps))
    if loader is packed_set:
        end = next(log["step"] for log in whole.logs if log["epoch"] == 1)
        assert sorted(filter(None, flat(whole.steps[:end]))) == sorted(flat(documents()))
    for step in (2, 3, 4):
        check_resume(whole, run("again", resume=tmp_path / f"whole/checkpoint-{step}"), step)


def test_a_checkpoint_in_the_middle_of_a_step_is_not_ahead_of_the_weights(tmp_path):
    def run(name, **options):
        options |= {"gradient_accumulation_steps": 3}
        return train(tmp_path / name, Regression(), shuffled(), **options)

    class Interrupt(transformers.TrainerCallback):
        def on_substep_end(self, args, state, control, **kwargs):
            control.should_training_stop = state.global_step == 3

    run("cut", callbacks=[Interrupt()], save_strategy="epoch")
    check_resume(run("whole"), run("cut", resume=True), 3)


def test_files_resume_with_workers_and_a_master(tmp_path, master):
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows(22)))

    def run(name, **options):
        reading = {"columns": ["x", "number", "labels"], "shuffle": True, "addr": master.addr}
        workers = {"num_workers": 1, "multiprocessing_context": "fork"}
        with (
            Loader(str(tmp_path / "rows.jsonl"), 4, **reading, **workers) as loader,
            Loader(str(tmp_path / "rows.jsonl"), 8, **reading) as validation,
        ):
            options |= {"eval_dataset": validation, "eval_strategy": "epoch", "save_steps": 4}
            return train(tmp_path / name, Regression(0.3), loader, **options)

    check_resume(run("whole"), run("again", resume=tmp_path / "whole/checkpoint-8"), 8)


class Uneven:
    """A `batch_sampler` without len()."""

    def __iter__(self):
        return iter(torch.randperm(22).split([1, 6, 2, 5, 3, 5]))


def sampled(kind):
    data, tools = rows(22), torch.utils.data
    sampler = tools.RandomSampler(data)
    if kind == "unbatched":
        return Loader(list(Loader(data, 4, collate_fn=transformers.default_data_collator)), None)
    if kind == "sampler":
        return Loader(data, 4, sampler=sampler)
    batches = Uneven() if kind == "unsized" else tools.BatchSampler(sampler, 4, False)
    return Loader(data, batch_sampler=batches)


@pytest.mark.parametrize("kind", ["sampler", "batch_sampler", "unsized", "unbatched"])
def test_samplers_and_whole_batches_resume_and_predict(tmp_path, kind):
    def run(name, **options):
        options |= {"save_steps": 2, "max_steps": 12 if kind == "unsized" else -1}
        return train(tmp_path / name, Regression(), sampled(kind), num_train_epochs=2, **options)

    whole = run("whole")
    assert sorted(flat(whole.steps)) == sorted([*range(22)] * 2)
    for step in (6, 8):
        check_resume(whole, run("again", resume=tmp_path / f"whole/checkpoint-{step}"), step)
    assert whole.trainer.predict(sampled(kind)).predictions[:, 1].tolist() == list(range(22))


def test_a_resume_reads_no_skipped_record(tmp_path):
    read = []
    first = train(tmp_path, Regression(), shuffled(), stop=4, save_steps=4, num_train_epochs=1)
    loader = shuffled(transform=lambda row: read.append(row["number"]) or row)
    train(tmp_path, Regression(), loader, resume=True, num_train_epochs=1)
    assert set(read) == set(range(22)) - set(flat(first.steps))


@pytest.mark.parametrize(("batch_size", "accumulation"), [(3, 1), (7, 2)])
def test_a_resume_with_another_batch_size_ends_with_the_data(tmp_path, batch_size, accumulation):
    first = train(tmp_path, Regression(), shuffled(), stop=2, save_steps=2)
    options = {"resume": True, "gradient_accumulation_steps": accumulation, "save_steps": 2}
    second = train(tmp_path, Regression(), shuffled(22, batch_size), stop=4, **options)
    third = train(tmp_path, Regression(), shuffled(22, batch_size), **options)
    whole = train(tmp_path / "whole", Regression(), shuffled())
    assert flat(first.steps + second.steps + third.steps) == flat(whole.steps)
    # The learning rate has run down with the last step, and not before.
    assert third.logs[-1]["learning_rate"] > third.trainer.lr_scheduler.get_last_lr()[0] == 0


def test_max_steps_is_reached_although_records_are_dropped(tmp_path):
    run = train(tmp_path, Regression(), shuffled(transform=drop_a_third), max_steps=11)
    assert len(run.steps) == 11


def test_ordinary_data_sets_train_resume_and_predict_as_in_the_base_class(tmp_path):
    results = []
    for kind in (transformers.Trainer, Trainer):
        folder = tmp_path / kind.__module__
        train(folder, Regression(0.3), rows(22), kind=kind, stop=4, save_steps=4)
        run = train(folder, Regression(0.3), rows(22), kind=kind, resume=True)
        output = run.trainer.predict(rows(11))
        results.append((run.steps, run.logs, output.predictions.tolist()))
    assert results[0] == results[1]


def test_a_checkpoint_without_a_good_state_needs_ignore_data_skip(tmp_path):
    train(tmp_path, Regression(), rows(22), stop=2, save_steps=2)
    with pytest.raises(croupier.InvalidArgument, match=r"no Loader's state.*ignore_data_skip"):
        train(tmp_path, Regression(), shuffled(), resume=True)
    (tmp_path / "checkpoint-2/loader_state.json").write_text("{}")
    with pytest.raises(croupier.InvalidArgument, match="damaged"):
        train(tmp_path, Regression(), shuffled(), resume=True)
    run = train(tmp_path, Regression(), shuffled(), resume=True, ignore_data_skip=True)
    assert run.steps == train(tmp_path / "whole", Regression(), shuffled()).steps[:-2]


@pytest.mark.parametrize("mixes", [False, True])
def test_auto_find_batch_size_starts_again_with_smaller_batches(tmp_path, mixes):
    class Small(Regression):
        def forward(self, x, number, labels):
            if len(x) > 3:
                raise RuntimeError("CUDA out of memory.")
            return super().forward(x, number, labels)

    def run(name, batch_size, **options):
        data = Mix({"only": Source(rows(22))}) if mixes else rows(22)
        loader = Loader(data, batch_size, shuffle=True)
        return train(tmp_path / name, Small(), loader, max_steps=9, **options)

    assert run("found", 5, auto_find_batch_size=True).steps == run("given", 3).steps


def test_the_loader_decides_the_batch_size_and_the_trainer_collates(tmp_path):
    def collate(rows):
        sizes.append(len(rows))
        return transformers.default_data_collator(rows)

    sizes, loader = [], shuffled(transform=lambda row: row | {"unused": object()})
    options = {"data_collator": collate, "per_device_train_batch_size": 5, "num_train_epochs": 1}
    with pytest.warns(croupier.CroupierWarning, match="per_device_train_batch_size=5 has no"):
        train(tmp_path, Regression(), loader, **options)
    assert sorted(sizes) == [2, 4, 4, 4, 4, 4]
    assert loader.collate_fn is torch.utils.data.default_collate
    state = json.loads((tmp_path / "checkpoint-6/trainer_state.json").read_text())
    assert state["train_batch_size"] == 4


def test_it_combines_with_a_subclass_that_makes_its_own_loader(tmp_path):
    class Both(Trainer, transformers.Seq2SeqTrainer):
        def get_train_dataloader(self):
            return shuffled()

    def run(name, **options):
        return train(tmp_path / name, Regression(), None, kind=Both, save_steps=4, **options)

    whole = run("whole")
    check_resume(whole, run("again", resume=tmp_path / "whole/checkpoint-4"), 4)
    assert whole.trainer.predict(shuffled(7)).predictions[:, 1].tolist() == list(range(7))


def test_packed_documents_stay_apart_although_the_model_has_a_cache(tmp_path):
    model = language_model()
    trainer = trainer_for(tmp_path, model, use_cache=True)
    assert trainer.evaluate(packed_set())["eval_loss"] == pytest.approx(loss_alone(), rel=1e-5)
    assert model.config.use_cache


def test_loaders_that_cannot_be_evaluated_are_refused(tmp_path):
    with pytest.raises(croupier.InvalidArgument, match="a mix is endless"):
        trainer_for(tmp_path, language_model()).evaluate(packed_mix())
    loader = shuffled()
    with pytest.raises(croupier.InvalidArgument, match="make a second"):
        train(tmp_path, Regression(), loader, eval_dataset=loader, eval_strategy="epoch")


def loss_alone():
    """The mean loss of all tokens, with each document in a batch of its own."""
    model, each = language_model().eval(), [torch.tensor([ids]) for ids in documents()]
    total = sum(model(ids, labels=ids).loss.item() * (ids.numel() - 1) for ids in each)
    return total / sum(ids.numel() - 1 for ids in each)


@pytest.fixture(scope="module")
def two_ranks(tmp_path_factory):
    """The steps that one rank took first, and the results of each of two ranks."""
    folder = tmp_path_factory.mktemp("ranks")
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows(37)))
    first = {}
    for accumulation in (1, 3):
        options = {"gradient_accumulation_steps": accumulation, "num_train_epochs": 1}
        loader, place = shuffled(200), folder / f"grown-{accumulation}"
        first[accumulation] = train(place, Regression(), loader, stop=5, save_steps=5, **options)
    train(folder / "mix", language_model(), packed_mix(4), max_steps=4, stop=2, save_steps=2)
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    command += ["--local-addr=127.0.0.1", "--nproc-per-node=2", SCRIPT, folder]
    subprocess.run(command, check=True, timeout=PATIENCE_SECONDS)
    return first, [pickle.loads((folder / f"rank-{rank}").read_bytes()) for rank in range(2)]


@pytest.mark.parametrize("accumulation", [1, 3])
def test_resumed_on_two_ranks_after_one_it_trains_on_each_record_once(two_ranks, accumulation):
    first, ranks = two_ranks
    steps = first[accumulation].steps + flat(rank["grown", accumulation].steps for rank in ranks)
    assert sorted(flat(steps)) == list(range(200))


def test_two_ranks_resume_exactly(two_ranks):
    for rank in two_ranks[1]:
        for step in (2, 3):
            check_resume(rank["whole"], rank["resumed", step], step)


# The last step has 1 row, so that one rank has only filler, or 3, so that one has some.
@pytest.mark.parametrize("count", [17, 19])
def test_filler_adds_nothing_to_the_weights_or_the_counts(two_ranks, tmp_path, count):
    alone = train(tmp_path, Regression(), shuffled(count, 8), **SGD)
    for rank in two_ranks[1]:
        run = rank["filler", count]
        torch.testing.assert_close(run.weights, alone.weights)
        assert [log["loss"] for log in run.logs] == pytest.approx(
            [log["loss"] for log in alone.logs], rel=1e-4
        )
        assert run.logs[-1]["num_input_tokens_seen"] == 3 * count * 2
        assert run.rows_per_step == pytest.approx(count / 3, rel=0.02)


@pytest.mark.parametrize("name", ["mix", "unpacked", "packed"])
def test_a_language_model_gets_the_weights_of_one_rank(two_ranks, tmp_path, name):
    if name == "mix":
        alone = train(tmp_path, language_model(), packed_mix(4), max_steps=4)
    elif name == "unpacked":
        alone = train(tmp_path, language_model(), unpacked_set(8), **SGD)
    else:
        alone = train(tmp_path, language_model(), packed_set(2), max_steps=9, **SGD)
        assert [0] * 16 in two_ranks[1][1][name].steps, "no rank had only filler"
    for rank in two_ranks[1]:
        torch.testing.assert_close(rank[name].weights, alone.weights)


def test_37_rows_count_as_37(two_ranks, tmp_path):
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows(37)))
    whole = Regression()(**transformers.default_data_collator(rows(37)))
    results = [evaluation(tmp_path), *(rank["evaluation"] for rank in two_ranks[1])]
    for result, steps in zip(results, (5, 3, 3), strict=True):
        for name in ("some", "only", "files"):
            assert result["metrics"][f"eval_{name}_numbers"] == list(range(37))
            assert result["metrics"][f"eval_{name}_losses"] == 37
            assert result["metrics"][f"eval_{name}_loss"] == pytest.approx(whole["loss"].item())
        assert result["by_batch"] == list(range(37))
        assert result["predicted"] == result["ids"] == [n for n in range(37) if n % 3]
        assert result["rows_per_step"] == pytest.approx(24 / steps, rel=0.02)
        assert result["packed_loss"] == pytest.approx(loss_alone(), rel=1e-5)
