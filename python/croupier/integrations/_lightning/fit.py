"""The train Loaders of a Lightning Trainer, as its fit loop iterates over them."""

import math
from collections.abc import Mapping
from typing import Any

from ..._errors import DatasetMismatch, InvalidArgument
from ...torch import Loader
from .._common import loader_access
from .uses import began_at, taken_over


def is_loader_state(state: Any) -> bool:
    return isinstance(state, Mapping) and {"version", "position", "step"} <= state.keys()


class TrainLoaders:
    """The Loaders in one `CombinedLoader`. Lightning makes a new one for each fit and reload."""

    def __init__(self, combined: Any) -> None:
        self.combined = combined
        self.loaders = [each for each in combined.flattened if isinstance(each, Loader)]
        beside = combined.flattened if self.loaders else []
        others = [_length(each) for each in beside if not isinstance(each, Loader)]
        if math.inf in others:
            raise InvalidArgument(
                "a train loader without len() is combined with a Loader, so Lightning reads ahead, "
                "and a resume would skip a batch; give that loader a len(), or make it a Loader"
            )
        self._longest_other = max(others, default=0)
        # Which Loaders have ended a pass in this epoch.
        self.ended = [False] * len(self.loaders)

    def take_over(self, fetcher: Any) -> None:
        """Turns off Lightning's `set_epoch` and its prefetching, which runs ahead of training."""
        taken_over.update(self.loaders)
        if hasattr(fetcher, "prefetch_batches"):
            fetcher.prefetch_batches = 0
        if getattr(fetcher, "batches", None):
            for loader in self.loaders:
                loader.load_state_dict(began_at[loader])
            iter(fetcher)

    def release(self) -> None:
        taken_over.difference_update(self.loaders)

    def states(self) -> list[dict[str, Any]]:
        return [loader.state_dict() for loader in self.loaders]

    def rows_per_step(self) -> list[int]:
        """Each Loader's rows in a step, on all ranks together."""
        return [loader_access.records_per_step(loader) for loader in self.loaders]

    def resume_inside_epoch(self, states: list[dict[str, Any]], ended: list[bool]) -> None:
        if len(states) != len(self.loaders):
            raise DatasetMismatch(
                f"the checkpoint has {len(states)} train Loaders, and the Trainer has "
                f"{len(self.loaders)}; to change them, resume from the end of an epoch"
            )
        self.ended = list(ended)
        for loader, state, has_ended in zip(self.loaders, states, ended, strict=True):
            loader.load_state_dict(state)
            if has_ended and self.combined._mode == "max_size":
                # Moving back to the pass that has just ended makes the next iteration empty.
                loader_access.move(loader, loader_access.next_pass(loader) - 1)

    def follow(self, states: list[dict[str, Any]], new_data: bool, is_reloaded: bool) -> None:
        """Loads states from an epoch's end. A reload may bring other data, except for a mix."""
        for loader, state in zip(self.loaders, states, strict=False):
            try:
                loader.load_state_dict(state)
            except DatasetMismatch as error:
                if not new_data and (not is_reloaded or loader_access.is_endless(loader)):
                    raise _other_data("the checkpoint's", error) from None
            else:
                if loader.step:
                    loader_access.move(loader, loader_access.next_pass(loader) + 1)

    def follow_reloaded(self, earlier: "TrainLoaders", new_data: bool) -> None:
        for loader, old in zip(self.loaders, earlier.loaders, strict=False):
            if loader is old:
                continue
            if not loader_access.is_endless(loader):
                loader_access.move(loader, loader_access.next_pass(old))
            elif loader_access.is_endless(old) and loader_access.steps_taken(loader) == 0:
                try:
                    loader.load_state_dict(old.state_dict())
                except DatasetMismatch as error:
                    if not new_data:
                        raise _other_data("the earlier mix's", error) from None

    def start_epoch(self, epoch: int) -> None:
        """Moves each Loader to the epoch's pass, unless cycling or another fit took it further."""
        self.ended = [False] * len(self.loaders)
        for loader in self.loaders:
            loader_access.move(loader, max(epoch, loader_access.next_pass(loader)))

    def note_batch(self, count: int) -> bool:
        """Whether the batch in hand, the epoch's `count`th, is its last."""
        for loader in self.loaders:
            loader_access.count_as_trained(loader)
        pairs = zip(self.ended, self.loaders, strict=True)
        self.ended = [has_ended or loader.is_last for has_ended, loader in pairs]
        if self.combined._mode == "min_size":
            return any(self.ended)
        return all(self.ended) and count >= self._longest_other


def _other_data(whose: str, error: DatasetMismatch) -> DatasetMismatch:
    return DatasetMismatch(
        f"{whose} state does not fit the train Loader. If the data is meant to change, give the "
        f"Trainer callbacks=[ResumeLoaders(new_data=True)]. The cause: {error}"
    )


def _length(iterable: Any) -> float:
    try:
        return len(iterable)
    except (TypeError, NotImplementedError):
        return math.inf
