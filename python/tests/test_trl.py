"""TRL's trainers on Loaders, and examples/finetune.py. As a program, this file is a rank."""

import importlib
import json
import os
import pickle
import signal
import subprocess
import sys

import datasets
import pytest
import torch
import transformers
import trl
from chats import chats, save_model, write_chats
from harness import PATIENCE_SECONDS, ROOT, run, started, torchrun
from rows import rows_of
from safetensors.torch import load_file
from torch.utils.data import DataLoader

import croupier
from croupier.integrations.trl import DPOTrainer, SFTTrainer
from croupier.torch import Budget, Loader, Pack, Source

FLAGS = ["--step-tokens=600", "--max-length=96", "--holdout=0.2", "--save-every=3"]
FLAGS += ["--learning-rate=0.003", "--assistant-only"]
QUIET = {"use_cpu": True, "bf16": False, "logging_steps": 1, "save_strategy": "no"}
PAIRS = [
    {
        "prompt": chat["messages"][:1],
        "chosen": chat["messages"][1:],
        "rejected": other["messages"][1:],
    }
    for chat, other in zip(chats(21), reversed(chats(21)), strict=True)
]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("model"))


def example():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "examples")
        return importlib.import_module("finetune")


def logged(trainer, key="loss"):
    return [entry[key] for entry in trainer.state.log_history if key in entry]


def on_these_steps(kind, steps, *arguments, **options):
    """TRL's own trainer. It prepares the rows itself, and takes those of each step."""

    class Scripted(kind):
        def get_train_dataloader(self):
            return DataLoader(
                self.train_dataset, batch_sampler=steps, collate_fn=self.data_collator
            )

    return Scripted(*arguments, **options)


def steps_of(loader, epochs):
    steps = []
    for epoch in range(epochs):
        loader.set_epoch(epoch)
        steps += [loader.ids for _ in loader]
    loader.set_epoch(0)
    return steps


def test_the_example_has_trls_loss_and_resumes_from_2_ranks_on_3(model, tmp_path):
    data = write_chats(tmp_path / "chats.json", 120)
    flags = [*FLAGS, f"--model={model}"]
    ours = example().make_trainer(example().parse([str(data), str(tmp_path / "unbroken"), *flags]))
    loader = ours.train_dataset
    loader.collate_fn, default = list, loader.collate_fn
    steps, loader.collate_fn = steps_of(loader, 2), default
    ours.train()
    assert ours.state.global_step == ours.state.max_steps == len(steps) > 8
    assert len(logged(ours, "eval_loss")) == 2

    train, val = (datasets.Dataset.from_list(rows_of(it)) for it in Source(data).holdout(0.2))
    options = {"max_length": 96, "learning_rate": 0.003, "assistant_only_loss": True, **QUIET}
    config = trl.SFTConfig(tmp_path, num_train_epochs=1, per_device_eval_batch_size=99, **options)
    theirs = on_these_steps(trl.SFTTrainer, steps, model, config, train_dataset=train)
    theirs.train()
    assert logged(ours) == pytest.approx(logged(theirs), rel=1e-5)
    assert logged(ours, "eval_loss")[-1] == pytest.approx(
        theirs.evaluate(val)["eval_loss"], rel=1e-5
    )

    arguments = [data, tmp_path / "killed", *flags]
    with started(torchrun(2, __file__, "kill", *arguments), stderr=subprocess.DEVNULL) as killed:
        assert killed.wait(PATIENCE_SECONDS) != 0
    assert example().last_checkpoint(tmp_path / "killed").endswith("-3")
    run(torchrun(3, ROOT / "examples/finetune.py", *arguments))
    weights = load_file(tmp_path / "killed/final/model.safetensors")
    torch.testing.assert_close(weights, ours.model.state_dict(), atol=2e-5, rtol=0)


def kill_at_step_5(arguments):
    class Killer(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            if state.global_step == 5:
                os.kill(os.getpid(), signal.SIGKILL)

    trainer = example().make_trainer(example().parse(arguments))
    trainer.add_callback(Killer())
    trainer.train()


FORMS = {
    "conversations": chats(24),
    "text": [{"text": chat["messages"][0]["content"]} for chat in chats(24)],
    "completions": [{"prompt": "Q" * n, "completion": " a" * (1 + n % 5)} for n in range(1, 25)],
    "tokens": [{"input_ids": [n, 2, 3], "labels": [-100, -100, 3]} for n in range(24)],
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("is_packed", [False, True])
def test_sft_has_trls_loss_on_each_form_of_rows(model, tmp_path, form, is_packed):
    rows, own = FORMS[form], {"assistant_only_loss": form == "conversations", **QUIET}
    batching = (
        {"batch_size": 12, "pack": Pack(128, split=False)} if is_packed else {"batch_size": 24}
    )
    config = trl.SFTConfig(tmp_path, num_train_epochs=2, learning_rate=0.01, **own)
    ours = SFTTrainer(model, config, train_dataset=Loader(rows, **batching))
    ours.train()
    config = trl.SFTConfig(tmp_path, 24, num_train_epochs=2, learning_rate=0.01, **own)
    theirs = trl.SFTTrainer(model, config, train_dataset=datasets.Dataset.from_list(rows))
    theirs.train()
    for key in ("loss", "mean_token_accuracy", "learning_rate"):
        assert logged(ours, key) == pytest.approx(logged(theirs, key), rel=1e-4)
    prepare = ours.train_dataset.transform
    assert pickle.loads(pickle.dumps(prepare))(rows[3]) == prepare(rows[3])


def pair_tokens(row):
    return len(row["prompt_ids"]) + max(len(row["chosen_ids"]), len(row["rejected_ids"]))


def dpo(model, folder):
    config = trl.DPOConfig(folder, num_train_epochs=2, learning_rate=0.01, **QUIET)
    budget = Budget(240 // config.world_size, size=pair_tokens)
    loaders = {name: Loader(PAIRS, budget) for name in ("train_dataset", "eval_dataset")}
    return DPOTrainer(model, args=config, **loaders)


def figures(trainer):
    return [*logged(trainer), *logged(trainer, "rewards/margins")]


def test_dpo_has_trls_loss_on_ranks_with_unequal_rows(model, tmp_path):
    ours = dpo(model, tmp_path)
    ours.train_dataset.collate_fn = list
    steps = steps_of(ours.train_dataset, 2)
    assert any(len(step) % 2 for step in steps)
    config = trl.DPOConfig(
        tmp_path, num_train_epochs=1, learning_rate=0.01, per_device_eval_batch_size=99, **QUIET
    )
    rows = datasets.Dataset.from_list(PAIRS)
    theirs = on_these_steps(trl.DPOTrainer, steps, model, args=config, train_dataset=rows)
    theirs.train()
    run(torchrun(2, __file__, "dpo", model, tmp_path))
    expected = [*figures(theirs), theirs.evaluate(rows)["eval_loss"]]
    assert json.loads((tmp_path / "0.json").read_text()) == pytest.approx(expected, abs=1e-4)


def train_dpo(model, folder):
    trainer = dpo(model, folder)
    trainer.train()
    with open(f"{folder}/{trainer.args.process_index}.json", "w") as file:
        json.dump([*figures(trainer), trainer.evaluate()["eval_loss"]], file)


def test_tokens_weigh_alike_across_accumulation_and_half_an_epoch_is_counted(model, tmp_path):
    def train(batch_size, accumulation):
        loader = Loader(chats(60), batch_size, shuffle=True, pack=Pack(128, split=False))
        options = {"gradient_accumulation_steps": accumulation, "assistant_only_loss": True}
        config = trl.SFTConfig(tmp_path, num_train_epochs=1.5, **options, **QUIET)
        trainer = SFTTrainer(model, config, train_dataset=loader)
        trainer.train()
        steps = [-(-loader.count(epoch).steps // accumulation) for epoch in (0, 1)]
        assert trainer.state.global_step == steps[0] + -(-steps[1] // 2)
        return logged(trainer)

    assert train(1, 4) == pytest.approx(train(4, 1), rel=1e-5)


def test_what_does_not_work_is_refused_by_name(model, tmp_path):
    with pytest.raises(ImportError, match="GRPOTrainer does not work with a Loader"):
        from croupier.integrations.trl import GRPOTrainer  # noqa: F401
    for option, words in [
        ("packing", "give the Loader pack="),
        ("shuffle_dataset", "shuffle=True"),
    ]:
        config = trl.SFTConfig(tmp_path, **{option: True}, **QUIET)
        with pytest.raises(croupier.InvalidArgument, match=words):
            SFTTrainer(model, config, train_dataset=Loader(chats(4)))
    with pytest.raises(croupier.InvalidArgument, match="whole pairs"):
        DPOTrainer(
            model, args=trl.DPOConfig(tmp_path, **QUIET), train_dataset=Loader(PAIRS, pack=8)
        )
    empty = Loader([{"messages": [{"role": "user", "content": None}]}])
    with pytest.raises(croupier.InvalidArgument, match="None for its content"):
        SFTTrainer(model, trl.SFTConfig(tmp_path, **QUIET), train_dataset=empty)
    mixed = Loader([*chats(2), {"text": "a"}], 3)
    trainer = SFTTrainer(model, trl.SFTConfig(tmp_path, **QUIET), train_dataset=mixed)
    with pytest.raises(croupier.InvalidArgument, match=r"all rows one form.*record 2"):
        trainer.train()


if __name__ == "__main__":
    kill_at_step_5(sys.argv[2:]) if sys.argv[1] == "kill" else train_dpo(*sys.argv[2:])
