"""Fine-tunes a chat model on a JSON array of conversations, and resumes on any number of ranks.

    pip install ".[trl]"
    python examples/finetune.py chats.json run
    torchrun --nproc-per-node 3 examples/finetune.py chats.json run

chats.json is [{"messages": [{"role": "user", "content": "..."}, ...]}, ...]. After a kill, the same
line goes on from the last checkpoint in run/.
"""

import argparse
from pathlib import Path
from typing import Any

import torch
from trl.trainer.sft_config import SFTConfig

from croupier.integrations.trl import SFTTrainer
from croupier.torch import Budget, Loader, Source


def count_tokens(row: dict[str, Any]) -> int:
    return len(row["input_ids"])


def last_checkpoint(folder: Path) -> str | None:
    """The Trainer writes its state last, so a checkpoint that a kill has cut short lacks it."""
    whole = [state.parent for state in folder.glob("checkpoint-*/trainer_state.json")]
    return str(max(whole, key=lambda it: int(it.name.split("-")[1]))) if whole else None


def make_trainer(flags: argparse.Namespace) -> SFTTrainer:
    config = SFTConfig(
        str(flags.folder),
        num_train_epochs=flags.epochs,
        learning_rate=flags.learning_rate,
        max_length=flags.max_length,
        assistant_only_loss=flags.assistant_only,
        eval_strategy="epoch",
        save_steps=flags.save_every,
        logging_steps=1,
        use_cpu=not torch.cuda.is_available(),
        bf16=torch.cuda.is_available(),
    )
    train, val = Source(flags.data, columns=["messages"]).holdout(flags.holdout)
    # With the same total, each step holds the same chats on any number of ranks.
    budget = Budget(flags.step_tokens // config.world_size, size=count_tokens)
    return SFTTrainer(
        flags.model,
        config,
        train_dataset=Loader(train, budget, shuffle=True),
        eval_dataset=Loader(val, budget),
    )


def parse(arguments: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", help="a JSON array of conversations")
    parser.add_argument("folder", type=Path, help="for the checkpoints and the final model")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--epochs", type=float, default=2)
    parser.add_argument("--holdout", type=float, default=0.05, help="the share to evaluate on")
    parser.add_argument("--step-tokens", type=int, default=6144, help="for all ranks together")
    parser.add_argument("--max-length", type=int, default=512, help="longer chats are cut")
    parser.add_argument("--learning-rate", type=float, default=2e-5)
    parser.add_argument("--save-every", type=int, default=100)
    parser.add_argument(
        "--assistant-only",
        action="store_true",
        help="train on the assistant's turns alone; the chat template must mark them",
    )
    return parser.parse_args(arguments)


if __name__ == "__main__":
    flags = parse()
    trainer = make_trainer(flags)
    trainer.train(resume_from_checkpoint=last_checkpoint(flags.folder))
    trainer.save_model(str(flags.folder / "final"))
