"""One pass of a Loader through the Hugging Face Trainer's evaluation loop."""

# Accelerate has no types.
# mypy: disable-error-code="import-untyped"

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from accelerate.data_loader import DataLoaderStateMixin
from accelerate.utils import gather_object, recursively_apply

from ..._errors import InvalidArgument
from .._common.gathering import gather_uneven
from .._common.loader_access import is_endless, is_packed, move, rank
from .batches import Batch, Feed


class Evaluation(DataLoaderStateMixin):  # type: ignore[misc]
    """Stands in for the loop's `DataLoader`, and gathers the ranks' results without filler."""

    def __init__(self, feed: Feed, accelerator: Any, gathers_objects: bool) -> None:
        loader = feed.loader
        if is_endless(loader):
            raise InvalidArgument(
                "a mix is endless, so it cannot be evaluated; give a dict with a Loader for each "
                "source"
            )
        self.dataset = loader.dataset
        self.gradient_state = accelerator.gradient_state
        # Once the pass is over: the real rows of all ranks, and their records' ids.
        self.rows = 0
        self.ids: list[Any] = []
        self._feed = feed
        self._loader = loader
        self._accelerator = accelerator
        self._gathers_objects = gathers_objects
        self._batch = Batch()
        self._is_loss_next = False
        self._losses: list[torch.Tensor] = []
        # The permutation that sorts the gathered rows by id. None if they need no sorting.
        self._order: list[int] | None = None
        # Processes with the same rank in the Loader have the same rows. Only the first is counted.
        own = rank(loader)
        self._counts = gather_object([own]).index(own) == accelerator.process_index

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Batch]:
        loader, steps = self._loader, []
        # Every evaluation reads the same pass, so that their results can be compared.
        move(loader, 0)
        for batch in self._feed.batches():
            self._batch, self.end_of_dataloader = batch, loader.is_last
            ids = loader.ids if is_packed(loader) else loader.ids[: -loader.padding or None]
            steps.append((batch.rows, list(ids)) if self._counts else (0, []))
            yield batch
        for step in zip(*gather_object([steps]), strict=True):
            for rows, ids in step:
                self.rows += rows
                self.ids += ids

    def add_loss(self, loss: torch.Tensor, labels: Any) -> None:
        """`loss` is the mean over the batch in hand, and `labels` its count of labels, if known."""
        weight = self._batch.rows if labels is None or self._batch.is_filler else labels
        self._losses.append(torch.tensor([float(loss), float(weight)]))
        self._is_loss_next = True

    def mean_loss(self, only_finite: bool) -> float | None:
        if not self._losses:
            return None
        losses, weights = torch.cat(gather_object([torch.stack(self._losses)])).double().T
        counted = weights > 0
        if only_finite and (finite := counted & losses.isfinite()).any():
            counted = finite
        return float((losses * weights)[counted].sum() / weights[counted].sum())

    def gather(self, value: Any) -> Any:
        """Joins the ranks' results for the batch in hand, whose sizes may differ."""
        if self._is_loss_next:
            # The loop has repeated the loss for each row of a full batch.
            self._is_loss_next, value = False, value[:1].repeat(self._batch.rows)
        counts = self._counts and not self._batch.is_filler
        if self._gathers_objects:
            return gather_object(value if counts else [])
        if self._accelerator.num_processes == 1:
            return value

        def join(tensor: torch.Tensor) -> torch.Tensor:
            return gather_uneven(
                self._accelerator.gather, torch.atleast_1d(tensor)[: None if counts else 0]
            )

        return recursively_apply(join, value)

    def sort(self) -> None:
        """Orders the rows by id, if each is one record. Calling it again changes nothing."""
        if is_packed(self._loader) or len(self.ids) != self.rows:
            return
        # A sampler's keys may have no order.
        with suppress(TypeError):
            order = sorted(range(self.rows), key=self.ids.__getitem__)
            if order != list(range(self.rows)):
                self._order, self.ids = order, [self.ids[place] for place in order]

    def in_order(self, value: Any) -> Any:
        """Gathered results, in the order of `ids`."""
        if self._order is None:
            return value
        if isinstance(value, np.ndarray):
            return value[self._order] if value.shape[:1] == (self.rows,) else value
        if isinstance(value, Mapping):
            return {key: self.in_order(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(self.in_order, value))
        return value
