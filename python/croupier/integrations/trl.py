"""TRL's `SFTTrainer` and `DPOTrainer`, for Loaders."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import torch
import trl
from trl.trainer.sft_trainer import DataCollatorForLanguageModeling

from .._errors import InvalidArgument
from ..torch import Loader
from ._common.gathering import gather_uneven
from ._common.loader_access import carried, is_packed
from ._common.replacing import replaced
from ._common.versions import require
from ._transformers.batches import Batch
from ._transformers.feeding import FeedingTrainer
from ._transformers.trl_rows import Rows
from .transformers import Trainer

__all__ = ["DPOTrainer", "SFTTrainer"]

require("trl", "1.21")

# `Any`, since the type hints of TRL's trainers allow only data sets.
_trl: Any = trl
_SFT: Any = _trl.SFTTrainer
_DPO: Any = _trl.DPOTrainer


def __getattr__(name: str) -> NoReturn:
    if name.endswith("Trainer"):
        raise ImportError(
            f"TRL's {name} does not work with a Loader; only {' and '.join(__all__)} do. "
            f"Give trl.{name} a Hugging Face data set"
        )
    raise AttributeError(name)


class _PreparingTrainer(Trainer):
    """What `SFTTrainer` and `DPOTrainer` share. Must come before TRL's class among the bases."""

    train_dataset: Any
    eval_dataset: Any
    # None unless the batch that is about to be used is a Loader's.
    _is_filler: bool | None = None

    def __init__(
        self, *args: Any, allow_cross_document_attention: bool = False, **kwargs: Any
    ) -> None:
        given = inspect.signature(super(FeedingTrainer, self).__init__).bind(*args, **kwargs)
        for name in given.arguments.keys() & {"train_dataset", "eval_dataset"}:
            given.arguments[name] = _each(given.arguments[name], Loader, Rows)
        # Should TRL skip its preparation, as for pictures, the stand-ins come through as they are.
        own = {"allow_cross_document_attention": allow_cross_document_attention}
        super().__init__(*given.args, **given.kwargs, **own)
        self.train_dataset = _each(self.train_dataset, Rows, lambda rows: rows.loader)
        self.eval_dataset = _each(self.eval_dataset, Rows, lambda rows: rows.loader)

    def _prepare_dataset(self, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        prepare = super()._prepare_dataset
        if not isinstance(dataset, Loader | Rows):
            return prepare(dataset, *args, **kwargs)
        rows = dataset if isinstance(dataset, Rows) else Rows(dataset)
        return self._prepare_rows(prepare, rows, *args, **kwargs).prepared()

    def _prepare_rows(self, prepare: Callable[..., Rows], rows: Rows, *args: Any) -> Rows:
        raise NotImplementedError

    def _prepare_inputs(self, inputs: Any) -> Any:
        if isinstance(inputs, Batch):
            self._is_filler = inputs.is_filler
        return super()._prepare_inputs(inputs)

    def compute_loss(self, *args: Any, **kwargs: Any) -> Any:
        """Keeps filler out of TRL's metrics, which assume as many real rows on every rank."""
        gather, is_filler, self._is_filler = self.accelerator.gather, self._is_filler, None
        if is_filler is None or self.accelerator.num_processes == 1:
            return super().compute_loss(*args, **kwargs)

        def gather_real(tensor: torch.Tensor) -> torch.Tensor:
            return gather_uneven(gather, torch.atleast_1d(tensor)[: 0 if is_filler else None])

        with replaced(self.accelerator, "gather", gather_real):
            return super().compute_loss(*args, **kwargs)


class SFTTrainer(_PreparingTrainer, _SFT):  # type: ignore[misc]
    """A `trl.SFTTrainer` that also takes Loaders, as Croupier's `Trainer` does.

    A Loader's rows may be tokenised, or be the text, conversations or prompts and completions that
    TRL takes. TRL's preparation then becomes the end of the Loader's `transform`, so `pack` and a
    `Budget`'s `size` get its `input_ids`.
    """

    _padding_collators = (DataCollatorForLanguageModeling,)

    def _prepare_rows(self, prepare: Callable[..., Rows], rows: Rows, *args: Any) -> Rows:
        processor, config, packs, *rest = args
        if packs:
            raise InvalidArgument(
                "leave packing out of the SFTConfig, and give the Loader "
                f"pack=Pack({config.max_length}, split=False)"
            )
        if not is_packed(rows.loader):
            return prepare(rows, *args)
        # Packing takes every key for a sequence, and does its own cutting.
        kept = rows.column_names if "input_ids" in rows.column_names else carried(rows.loader)
        kept = [name for name in kept if name not in ("assistant_masks", "completion_mask")]
        with replaced(config, "max_length", None):
            rows = prepare(rows, processor, config, False, *rest)
        return rows.select_columns(["input_ids", "labels", *kept])

    def _reject_skip_prepare_without_labels(self, datasets: Any, data_collator: Any) -> None:
        skips = self._skip_prepare_dataset
        seen = _each(datasets, Loader, Rows) if skips else datasets
        super()._reject_skip_prepare_without_labels(seen, data_collator)

    def _trial_outputs(self, model: Any, inputs: dict[str, Any]) -> Any:
        # TRL's loss would add the trial to its metrics.
        return model(**{key: value for key, value in inputs.items() if key != "labels"})


class DPOTrainer(_PreparingTrainer, _DPO):  # type: ignore[misc]
    """A `trl.DPOTrainer` that also takes Loaders of preference pairs, as Croupier's `Trainer` does.

    TRL's preparation becomes the end of the Loader's `transform`, so a `Budget`'s `size` gets its
    `prompt_ids`, `chosen_ids` and `rejected_ids`.
    """

    def _prepare_rows(self, prepare: Callable[..., Rows], rows: Rows, *args: Any) -> Rows:
        if is_packed(rows.loader):
            raise InvalidArgument("DPO compares whole pairs; leave pack out, or give a Budget")
        if args[1].precompute_ref_log_probs:
            raise InvalidArgument(
                "precompute_ref_log_probs does not work with a Loader; leave it out"
            )
        return prepare(rows, *args)


def _each(data: Any, kind: type, convert: Callable[[Any], Any]) -> Any:
    """Converts `data`, or the values of a dict of data sets, where they are of that kind."""
    if isinstance(data, Mapping) and any(isinstance(each, kind) for each in data.values()):
        return {name: _each(each, kind, convert) for name, each in data.items()}
    return convert(data) if isinstance(data, kind) else data
