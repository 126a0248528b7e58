"""Refuses a Trainer's arguments that ask for other batches than its Loader gives."""

from typing import Any

import transformers

from ..._errors import InvalidArgument
from ...torch import Loader


def check_arguments(args: Any, loader: Loader, per_device: int | None) -> None:
    """`per_device` is the Loader's batch size on each device. Arguments at their default pass."""
    # For each argument: the value that agrees with the Loader, and the Loader's own argument.
    settings: dict[str, tuple[Any, str]] = {
        "data_seed": (loader.seed, "seed"),
        "dataloader_drop_last": (loader.drop_last, "drop_last"),
        "train_sampling_strategy": ("random" if loader.shuffle else "sequential", "sampler"),
    }
    if per_device is not None and not args.auto_find_batch_size:
        settings["per_device_train_batch_size"] = per_device, "batch_size"
    if loader.budget is not None:
        settings["per_device_train_batch_size"] = None, "Budget"
    for name, (agreeing, own) in settings.items():
        value = getattr(args, name)
        if value not in (agreeing, getattr(transformers.TrainingArguments, name)):
            raise InvalidArgument(
                f"{name}={value!r} disagrees with the Loader, which makes the batches; leave it "
                f"out, and set the Loader's {own}"
            )


def check_collator_can_be_skipped(collator: Any) -> None:
    """Raises unless the collator only pads, joins or copies ids into labels, as packing does."""
    pads = (
        transformers.DefaultDataCollator,
        transformers.DataCollatorWithPadding,
        transformers.DataCollatorForSeq2Seq,
        transformers.DataCollatorWithFlattening,
    )
    copies_ids = type(collator) is transformers.DataCollatorForLanguageModeling and not collator.mlm
    if not (collator is transformers.default_data_collator or type(collator) in pads or copies_ids):
        raise InvalidArgument(
            "the Trainer's data_collator does not apply to packed rows. Give it to the Loader as "
            "collate_fn, or give collate_fn=default_data_collator to take the rows as they are"
        )
