"""The Hugging Face Trainer. Its import takes seconds, so the cases on two ranks share a launch."""

import gc
import json
import pickle
import random
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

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
    flash_attention,
    flattened_set,
    keep_a_third,
    language_model,
    packed_mix,
    packed_set,
    rows,
    train,
    trainer_for,
    unpacked_set,
)

import croupier
from croupier.integrations.transformers import Trainer, check_packing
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


def rates(run):
    return [log["learning_rate"] for log in run.logs]


@pytest.mark.parametrize("epochs", [1, 2.5])
def test_the_schedule_ends_with_a_run_that_drops_records(tmp_path, epochs):
    class Bar(transformers.ProgressCallback):
        def on_train_end(self, *args, **kwargs):
            shown.append((self.training_bar.n, self.training_bar.total))

    def run(name, data, **options):
        options |= {"num_train_epochs": epochs, "learning_rate": 1e-3, "warmup_steps": 3}
        return train(tmp_path / name, Regression(), data, save_steps=7, **options)

    def dropping():
        return shuffled(240, transform=keep_a_third)

    shown = []
    whole, known = run("whole", dropping(), callbacks=[Bar()]), run("known", shuffled(80))
    assert shown == [(20 * epochs, 20 * epochs)]
    # In the first epoch, the total is an estimate.
    assert rates(whole) == pytest.approx(rates(known), abs=1.5e-4)
    assert rates(whole)[19:] == rates(known)[19:]
    assert whole.trainer.lr_scheduler.get_last_lr()[0] == 0
    check_resume(whole, run("again", dropping(), resume=tmp_path / "whole/checkpoint-14"), 14)
    assert run("whole", dropping(), resume=True).steps == []


def test_a_scheduler_of_the_users_needs_max_steps_if_many_records_are_dropped(tmp_path):
    def run(transform, **options):
        model = Regression()
        optimizer = torch.optim.SGD(model.parameters())
        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 60)
        model.register_forward_hook(lambda *_: calls.append(1))
        options |= {"optimizers": (optimizer, scheduler), "num_train_epochs": 1}
        return train(tmp_path, model, shuffled(240, transform=transform), **options)

    calls = []
    with pytest.raises(croupier.InvalidArgument, match=r"not 60.*give max_steps"):
        run(keep_a_third)
    assert len(calls) < 6
    assert len(run(keep_a_third, max_steps=20).steps) == 20
    assert len(run(lambda row: row if row["number"] % 30 else None).steps) == 58


def test_deepspeed_gets_the_loaders_batch_size_and_no_sequence_parallelism(tmp_path, monkeypatch):
    class Prepared(Exception):
        pass

    def deepspeed_init(*args, **kwargs):
        raise Prepared

    monkeypatch.setattr("transformers.trainer.deepspeed_init", deepspeed_init)
    config = {"train_micro_batch_size_per_gpu": 8, "train_batch_size": 24}
    trainer = trainer_for(tmp_path, Regression(), train_dataset=shuffled())
    trainer.is_deepspeed_enabled = True
    plugin = SimpleNamespace(deepspeed_config=config)
    monkeypatch.setattr(type(trainer.accelerator.state), "deepspeed_plugin", plugin)
    with pytest.raises(Prepared):
        trainer.train()
    assert config == {"train_micro_batch_size_per_gpu": 4, "train_batch_size": 12}
    trainer.get_sp_size = lambda: 2
    with pytest.raises(croupier.InvalidArgument, match="DeepSpeed's sequence parallelism"):
        trainer.train()


def test_an_old_transformers_is_refused(monkeypatch):
    monkeypatch.delitem(sys.modules, Trainer.__module__)
    monkeypatch.setattr("importlib.metadata.version", lambda _: "5.27.0")
    with pytest.raises(ImportError, match=r"transformers 5\.27\.1 or later"):
        __import__(Trainer.__module__)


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
    train(tmp_path, Regression(), loader, data_collator=collate, num_train_epochs=1)
    assert sorted(sizes) == [2, 4, 4, 4, 4, 4]
    assert loader.collate_fn is torch.utils.data.default_collate
    state = json.loads((tmp_path / "checkpoint-6/trainer_state.json").read_text())
    assert state["train_batch_size"] == 4


@pytest.mark.parametrize(
    ("name", "other", "same"),
    [
        ("per_device_train_batch_size", 5, 4),
        ("data_seed", 1, 7),
        ("dataloader_drop_last", True, False),
        ("train_sampling_strategy", "group_by_length", "random"),
    ],
)
def test_an_argument_that_disagrees_with_the_loader_is_refused(tmp_path, name, other, same):
    with pytest.raises(croupier.InvalidArgument, match=f"{name}=.* disagrees with the Loader"):
        train(tmp_path, Regression(), shuffled(seed=7), **{name: other})
    assert train(tmp_path, Regression(), shuffled(seed=7), max_steps=1, **{name: same}).steps


def test_a_collator_that_packed_rows_would_miss_is_refused(tmp_path):
    def run(loader, collator):
        return train(tmp_path, language_model(), loader, max_steps=1, data_collator=collator).steps

    def reverse(rows):
        return transformers.default_data_collator(rows[::-1])

    (plain,) = run(packed_set(), transformers.DataCollatorWithFlattening())
    with pytest.raises(croupier.InvalidArgument, match="Give it to the Loader as collate_fn"):
        run(packed_set(), reverse)
    assert run(packed_set(collate_fn=reverse), reverse) == [plain[16:] + plain[:16]]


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


def untrained(kind, **options):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "vocab_size": 64}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2}
    config = transformers.AutoConfig.for_model(kind, **sizes, **heads, **options)
    return transformers.AutoModelForCausalLM.from_config(config)


LEAKING = {
    "bloom": {},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "qwen3_5_text": {"layer_types": ["linear_attention", "full_attention"]},
}


@pytest.mark.parametrize("kind", LEAKING)
def test_a_model_that_lets_documents_attend_to_each_other_is_refused(tmp_path, kind):
    model = untrained(kind, **LEAKING[kind])
    refusal = f"{type(model).__name__} (lets the documents|fails on a trial.*sequences apart)"
    with pytest.raises(croupier.InvalidArgument, match=f"{refusal}.*allow_cross_document"):
        train(tmp_path, model, packed_set(), max_steps=1)
    with pytest.raises(croupier.InvalidArgument, match=refusal):
        trainer_for(tmp_path, model).evaluate(packed_set(1))
    with pytest.raises(croupier.InvalidArgument, match=refusal):
        check_packing(model, packed_set())
    run = train(tmp_path, model, packed_set(), max_steps=1, allow_cross_document_attention=True)
    assert len(run.steps) == 1


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("kind", ["gpt2", "mixtral"])
def test_dropout_and_experts_are_not_taken_for_a_leak(tmp_path, kind, dtype):
    model, loader = untrained(kind).to(dtype), packed_set()
    check_packing(model, loader)
    assert len(train(tmp_path, model, loader, max_steps=1).steps) == 1


class Wrapped(torch.nn.Module):
    """It takes no further arguments, gives only a loss, and draws random numbers in any mode."""

    def __init__(self):
        super().__init__()
        self.inner, self.norm, self.calls = language_model(), torch.nn.BatchNorm1d(1), 0

    def forward(self, input_ids, position_ids, labels):
        self.calls += 1
        self.norm(input_ids.float().view(-1, 1))
        scale = 1 + torch.rand(()) + random.random() + np.random.rand()
        return {"loss": scale * self.inner(input_ids, None, position_ids, labels=labels).loss}


def test_the_trial_comes_once_and_changes_nothing(tmp_path):
    def run(skips):
        model = Wrapped()
        options = {"max_steps": 9, "allow_cross_document_attention": skips}
        return train(tmp_path, model, packed_set(), **options), model.calls

    (tried, calls), (untried, fewer_calls) = run(False), run(True)
    check_resume(untried, tried, 0)
    assert calls == fewer_calls + 3


def test_the_trial_takes_the_way_of_real_batches(tmp_path):
    def without_positions(rows):
        return {key: torch.stack([row[key] for row in rows]) for key in ("input_ids", "labels")}

    with pytest.raises(croupier.InvalidArgument, match="keep the rows' position_ids"):
        train(tmp_path, language_model(), packed_set(collate_fn=without_positions), max_steps=1)
    # This model does not hand on the bounds, which flash attention needs for several rows.
    model = Wrapped()
    with flash_attention(model.inner):
        assert len(train(tmp_path, model, packed_set(1), max_steps=1).steps) == 1
        with pytest.raises(croupier.InvalidArgument, match="Wrapped lets the documents"):
            train(tmp_path, model, packed_set(2), max_steps=1)


def test_packed_documents_stay_apart_under_flash_attention(tmp_path):
    expected = loss_alone()
    with flash_attention(language_model()) as model:
        loss = trainer_for(tmp_path, model).evaluate(packed_set(3))["eval_loss"]
    assert loss == pytest.approx(expected, rel=1e-5)


def test_a_step_without_labels_has_a_loss_of_zero(tmp_path):
    chat = {"input_ids": list(range(1, 17)), "completion_mask": [0] * 12 + [1] * 4}
    options = {"max_steps": 2, "logging_nan_inf_filter": False}
    run = train(tmp_path, language_model(), Loader([chat], pack=8), **options)
    assert run.logs[0]["loss"] == 0 < run.logs[1]["loss"]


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


@pytest.mark.parametrize("name", ["mix", "unpacked", "flattened", "packed", "joined", "flash"])
def test_a_language_model_gets_the_weights_of_one_rank(two_ranks, tmp_path, name):
    if name == "mix":
        alone = train(tmp_path, language_model(), packed_mix(4), max_steps=4)
    elif name == "unpacked":
        alone = train(tmp_path, language_model(), unpacked_set(8), **SGD)
    elif name == "flattened":
        alone = train(tmp_path, language_model(), flattened_set(8), **SGD)
    elif name == "packed":
        alone = train(tmp_path, language_model(), packed_set(2), max_steps=9, **SGD)
        steps = zip(*(rank[name].steps for rank in two_ranks[1]), strict=True)
        assert any(first == second for first, second in steps), "no rank had only filler"
    else:
        alone = train(tmp_path, language_model(), packed_set(10), max_steps=4, **SGD)
        assert len(alone.steps[1]) == 3 * 16, "no rank had filler beside a real row"
    for rank in two_ranks[1]:
        torch.testing.assert_close(rank[name].weights, alone.weights)


def test_five_packed_rows_on_two_ranks_give_a_plain_loop_the_losses_of_documents(two_ranks):
    steps = flat(rank["plain"] for rank in two_ranks[1])
    assert [padding for *_, padding in steps] == [0, 0, 0, 0, 0, 1]
    model = language_model()
    for loss, (row,), _ in steps:
        first = next(ids for ids in documents()[:10] if ids == row[: len(ids)])
        alone = [torch.tensor([ids]) for ids in (first, list(filter(None, row[len(first) :])))]
        total = sum(model(ids, labels=ids).loss.item() * (ids.numel() - 1) for ids in alone)
        assert loss == pytest.approx(total / (np.count_nonzero(row) - 2), rel=1e-5)


def test_two_ranks_that_drop_records_follow_the_schedule_of_one(two_ranks, tmp_path):
    alone = train(tmp_path, Regression(), shuffled(90, transform=keep_a_third), num_train_epochs=1)
    assert [rates(rank["drops"]) for rank in two_ranks[1]] == [rates(alone)] * 2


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
