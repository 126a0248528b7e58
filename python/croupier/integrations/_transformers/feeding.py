"""The lowest layer of the Trainer: what training and evaluation both do with a Loader's batches."""

import weakref
from typing import Any

import torch
import transformers
from torch.utils.data import default_collate

from ..._errors import InvalidArgument
from ...torch import Loader
from .._common.loader_access import is_packed
from .arguments import check_collator_can_be_skipped
from .batches import Batch, Feed, RowKeeper
from .trial import find_leak

# `Any`, since the base class's type hints allow only data sets and DataLoaders.
_Base: Any = transformers.Trainer


class FeedingTrainer(_Base):  # type: ignore[misc]
    """Collates a Loader's rows, counts their labels, and tries a model on packed rows."""

    # A subclass's own collators that packed rows can do without.
    _padding_collators: tuple[type, ...] = ()
    _is_evaluating = False

    def __init__(
        self, *args: Any, allow_cross_document_attention: bool = False, **kwargs: Any
    ) -> None:
        self.allow_cross_document_attention = allow_cross_document_attention
        # Each collate function, and its wrapper. A new wrapper would restart persistent workers.
        self.__keepers: dict[tuple[int, bool], tuple[Any, RowKeeper]] = {}
        # The models, collate functions and numbers of rows that have passed their trial.
        self.__tried: list[tuple[Any, ...]] = []
        super().__init__(*args, **kwargs)

    def _feed_of(self, loader: Loader) -> Feed:
        if is_packed(loader) and loader.batch_size is None:
            raise InvalidArgument("the Trainer needs packed rows in batches; give a batch_size")
        is_default = loader.collate_fn is default_collate
        keeper = None
        if is_default and is_packed(loader):
            if type(self.data_collator) not in self._padding_collators:
                check_collator_can_be_skipped(self.data_collator)
        elif is_default:
            keeper = self.__keeper(self.data_collator, removes_columns=True)
        elif loader.batch_size is not None:
            keeper = self.__keeper(loader.collate_fn, removes_columns=False)
        # DataParallel would split the bounds as if they were rows. And a model that cannot keep to
        # them may refuse them.
        gives_bounds = self.args.n_gpu <= 1 and not self.allow_cross_document_attention
        return Feed(loader, self.model, keeper, gives_bounds)

    def __keeper(self, collate: Any, removes_columns: bool) -> RowKeeper:
        if (key := (id(collate), removes_columns)) not in self.__keepers:
            wrapped = collate
            if removes_columns:
                wrapped = self._get_collator_with_removed_columns(collate, "Loader's")
            self.__keepers[key] = collate, RowKeeper(wrapped)
        return self.__keepers[key][1]

    def _try_model(self, model: Any, feed: Feed) -> None:
        """Refuses a model that lets packed documents attend to each other. All ranks call this."""
        if self.allow_cross_document_attention or not is_packed(feed.loader):
            return
        # Some models keep documents apart only while a device has one row.
        rows = min(feed.loader.batch_size or 1, 2 * max(self.args.n_gpu, 1))
        if (case := (weakref.ref(self.model), feed.keeper, rows)) in self.__tried:
            return

        def call(batch: dict[str, Any]) -> Any:
            inputs = self._prepare_inputs(feed.arguments(batch))
            with self.compute_loss_context_manager():
                return self._trial_outputs(model, inputs)

        if self.get_cp_size() > 1:
            leak: str | None = (
                "context parallelism lets the documents of a packed row attend to each other"
            )
        else:
            leak = find_leak(feed, rows, model, self.args.device, call)
        if self._mean_of_ranks(leak is not None):
            raise InvalidArgument(
                f"{leak or 'on another rank, the model fails its trial with packed rows'}. If "
                "attention across documents is wanted, give the Trainer "
                "allow_cross_document_attention=True"
            )
        self.__tried.append(case)

    def _trial_outputs(self, model: Any, inputs: dict[str, Any]) -> Any:
        if self._is_evaluating and not self.label_names:
            return model(**inputs)
        labels = self._get_num_items_in_batch([inputs], self.args.device)
        return self.compute_loss(model, inputs, return_outputs=True, num_items_in_batch=labels)

    def _get_num_items_in_batch(self, batch_samples: list[Any], device: Any) -> Any:
        counted = [_unlabelled(batch) if _is_filler(batch) else batch for batch in batch_samples]
        count = super()._get_num_items_in_batch(counted, device)
        if count is None:
            return None
        if self._is_evaluating:
            # The base class divides as if it had summed over the tensor-parallel peers.
            return count * self.get_tp_size()
        # Filler has no labels, and nor has a packed row that is all prompt.
        return count + (count == 0) if isinstance(batch_samples[0], Batch) else count

    def _per_device(self, batch_size: int) -> int:
        return max(batch_size // max(int(self.args.n_gpu), 1), 1)

    def _mean_of_ranks(self, number: int) -> float:
        numbers = self.accelerator.gather(torch.tensor([number], device=self.args.device))
        return int(numbers.sum()) / len(numbers)


def _is_filler(batch: Any) -> bool:
    return isinstance(batch, Batch) and batch.is_filler


def _unlabelled(batch: Batch) -> dict[str, Any]:
    labels = [key for key in ("labels", "shift_labels") if torch.is_tensor(batch.get(key))]
    return batch | {key: torch.full_like(batch[key], -100) for key in labels}
