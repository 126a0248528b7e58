"""Makes Lightning's checkpoints resume a Loader exactly. It serves both of Lightning's packages."""

import math
import sys
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple

from .._errors import InvalidArgument
from ..torch import Loader
from ._common.versions import require
from ._lightning.counts import normalize, rewind
from ._lightning.fit import TrainLoaders, is_loader_state
from ._lightning.plugin import DISTRIBUTIONS, OLDEST
from ._lightning.uses import MISSING_CALLBACK

if TYPE_CHECKING or "lightning.pytorch" in sys.modules:
    from lightning.pytorch import Callback
elif "pytorch_lightning" in sys.modules or find_spec("lightning") is None:
    from pytorch_lightning import Callback
else:
    from lightning.pytorch import Callback

__all__ = ["ResumeLoaders"]

require(DISTRIBUTIONS[Callback.__module__.partition(".callbacks")[0]], OLDEST)

_KEY = "croupier"


class _Mark(NamedTuple):
    """Where the Loaders stood after the last batch that the weights hold."""

    states: list[dict[str, Any]]
    ended: list[bool]
    rows_per_step: list[int]
    total_batches: int
    global_step: int
    is_last: bool


class ResumeLoaders(Callback):
    """A callback that keeps the train Loaders, Lightning's counts and the weights in step.

    A Trainer adds this callback by itself if Croupier is installed and `croupier.torch` has been
    imported. Data other than Loaders is left alone.

    Args:
        new_data: Whether a run that resumes at an epoch's end, or a reloaded mix, may have other
            data than before. A Loader with other data starts afresh.
    """

    # A Loader adds this callback to a Trainer unless one of its callbacks has this attribute.
    resumes_loaders = True

    def __init__(self, *, new_data: bool = False) -> None:
        self._new_data = new_data
        self._has_seen_checkpoint = False
        self._train: TrainLoaders | None = None
        self._mark: _Mark | None = None
        # While a checkpoint's mark waits to be loaded: whether it is from between two epochs.
        self._resumes_before_epoch: bool | None = None
        self._val_check_batch: int | None = None
        # The epoch was resumed from a checkpoint that does not say how large its steps were.
        self._is_count_unsure = False

    @property
    def state_key(self) -> str:
        """Unique to each instance, since a Trainer may have two and refuses equal keys."""
        # No state is saved under this key.
        return f"ResumeLoaders-{id(self):x}"

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        """Resets the callback for a new fit, and lets DeepSpeed find a Loader's batch size."""
        if stage == "fit":
            self._mark = self._resumes_before_epoch = None
            self._has_seen_checkpoint = False
        if hasattr(trainer.strategy, "_auto_select_batch_size"):
            trainer.strategy._auto_select_batch_size = partial(_deepspeed_batch_size, trainer)

    def on_load_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        """Reads the Loaders' states from the checkpoint, and corrects Lightning's counts in it."""
        self._has_seen_checkpoint = True
        if trainer.state.fn != "fit" or not self._is_first(trainer):
            return
        loop = checkpoint.get("loops", {}).get("fit_loop", {})
        saved = loop.get("state_dict", {}).get("combined_loader", [])
        if not (states := [state for state in saved if is_loader_state(state)]):
            return
        # A checkpoint that was saved without this callback has only the states.
        ended = [state["step"] == 0 for state in states]
        extra = checkpoint.get(_KEY, {"ended": ended, "rows_per_step": []})
        have_ended = _KEY not in checkpoint and all(ended)
        self._resumes_before_epoch = normalize(loop, have_ended)
        if self._resumes_before_epoch and len(states) == len(saved):
            # Lightning would load the states itself, and has no way to allow new data.
            saved.clear()
        batches = loop["epoch_loop.batch_progress"]
        counts = batches["total"]["ready"], checkpoint["global_step"], batches["is_last_batch"]
        self._mark = _Mark(states, extra["ended"], extra["rows_per_step"], *counts)

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        """Makes the checkpoint count only the batches that the weights are trained on."""
        # Another callback saves before this one has undone Lightning's first prefetch.
        if self._mark is None and getattr(trainer.fit_loop._data_fetcher, "batches", None):
            self._take_over(trainer)
            self._set_mark(trainer, is_last=False)
        self._advance_mark(trainer)
        loop = checkpoint["loops"]["fit_loop"]
        saved = loop["state_dict"].get("combined_loader", [])
        places = [place for place, state in enumerate(saved) if is_loader_state(state)]
        if (mark := self._mark) is None or len(places) != len(mark.states):
            return
        for place, state in zip(places, mark.states, strict=True):
            saved[place] = state
        rewind(loop, mark.total_batches, mark.is_last)
        checkpoint[_KEY] = {"ended": mark.ended, "rows_per_step": mark.rows_per_step}

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        """Takes over the train Loaders, and moves them to where a loaded checkpoint stood."""
        mark, is_before_epoch = self._mark, self._resumes_before_epoch
        self._mark = self._resumes_before_epoch = None
        train = self._take_over(trainer)
        if train is not None and trainer.ckpt_path and not self._has_seen_checkpoint:
            raise InvalidArgument(
                "the Trainer was made before croupier.torch was imported, or Croupier is not "
                f"installed, so the Loader missed the checkpoint; to resume, {MISSING_CALLBACK}"
            )
        if train is None or mark is None or is_before_epoch is None:
            return
        loop = trainer.fit_loop
        if is_before_epoch:
            is_reloaded = bool(trainer.reload_dataloaders_every_n_epochs)
            train.follow(mark.states, _allows_new_data(trainer), is_reloaded)
            # With max_steps, Lightning takes every checkpoint for one from inside an epoch.
            loop.epoch_loop.restarting = False
        else:
            train.resume_inside_epoch(mark.states, mark.ended)
            if mark.is_last:
                loop._data_fetcher.done = True
            else:
                _rescale_count(trainer, mark.rows_per_step, train.rows_per_step())
                is_whole = isinstance(limit := trainer.limit_train_batches, float) and limit == 1
                self._is_count_unsure = is_whole and not mark.rows_per_step
        self._set_mark(trainer, mark.is_last)

    def on_train_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        """Moves each Loader to the epoch's pass. A reloaded Loader follows the one it replaces."""
        earlier = self._train
        if earlier is None or earlier.combined is not trainer.fit_loop._combined_loader:
            if (train := self._take_over(trainer)) is not None and earlier is not None:
                train.follow_reloaded(earlier, _allows_new_data(trainer))
        else:
            earlier.take_over(trainer.fit_loop._data_fetcher)
        if self._train is not None:
            self._train.start_epoch(trainer.current_epoch)
            self._set_mark(trainer, is_last=False)

    def on_train_batch_start(
        self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int
    ) -> None:
        """Ends the epoch with the pass, which can be shorter than `len`, or have no `len`."""
        fetcher = trainer.fit_loop._data_fetcher
        # A `training_step` that takes `dataloader_iter` has not fetched its batch yet.
        if self._train is None or not hasattr(fetcher, "prefetch_batches"):
            return
        is_last = self._train.note_batch(batch_idx + 1)
        if fetcher.done and not is_last and self._is_count_unsure:
            raise InvalidArgument(
                "this epoch would end before its pass, since its checkpoint was saved without "
                "ResumeLoaders; resume it with the ranks and the batch size that it was saved with"
            )
        if is_last and not fetcher.done:
            fetcher.done = trainer.fit_loop.epoch_loop.batch_progress.is_last_batch = True
            is_by_epoch = isinstance(trainer.val_check_interval, float)
            if is_by_epoch and trainer.check_val_every_n_epoch and trainer.val_check_batch:
                self._val_check_batch = trainer.val_check_batch
                trainer.val_check_batch = batch_idx + 1

    def on_train_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        """Counts the batches so far as trained, if the optimizer has stepped."""
        self._advance_mark(trainer)

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        """Notes a finished epoch, so that a checkpoint resumes at the next one."""
        self._is_count_unsure = False
        if self._val_check_batch is not None:
            trainer.val_check_batch, self._val_check_batch = self._val_check_batch, None
        loop = trainer.fit_loop
        if loop._data_fetcher.done or loop.epoch_loop.batch_progress.is_last_batch:
            self._set_mark(trainer, is_last=True)

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        """Gives the control of the Loaders' passes back."""
        self._release()

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        """Notes which batches are trained, for a last checkpoint, and lets go of the Loaders."""
        self._advance_mark(trainer)
        self._release()

    def _is_first(self, trainer: Any) -> bool:
        return next(each for each in trainer.callbacks if isinstance(each, ResumeLoaders)) is self

    def _take_over(self, trainer: Any) -> TrainLoaders | None:
        self._release()
        self._mark = None
        if not self._is_first(trainer):
            return None
        train = TrainLoaders(trainer.fit_loop._combined_loader)
        if train.loaders:
            train.take_over(trainer.fit_loop._data_fetcher)
            self._train = train
        return self._train

    def _release(self) -> None:
        if self._train is not None:
            self._train.release()
        self._train = self._val_check_batch = None
        self._is_count_unsure = False

    def _advance_mark(self, trainer: Any) -> None:
        """Gradients are not saved, so batches count only once the optimizer has stepped."""
        loop = trainer.fit_loop.epoch_loop
        batches, mark = loop.batch_progress, self._mark
        if self._train is None or mark is None or batches.total.ready == mark.total_batches:
            return
        is_processed = batches.current.processed == batches.current.ready
        has_stepped = trainer.global_step > mark.global_step
        if has_stepped or (is_processed and not loop._should_accumulate()):
            self._set_mark(trainer, batches.is_last_batch)

    def _set_mark(self, trainer: Any, is_last: bool) -> None:
        if (train := self._train) is not None:
            total = trainer.fit_loop.epoch_loop.batch_progress.total.ready
            place = train.states(), train.ended, train.rows_per_step()
            self._mark = _Mark(*place, total, trainer.global_step, is_last)


def _allows_new_data(trainer: Any) -> bool:
    return any(isinstance(each, ResumeLoaders) and each._new_data for each in trainer.callbacks)


def _deepspeed_batch_size(trainer: Any) -> int:
    """For DeepSpeed's logs. Lightning would ask the `batch_sampler`, which is usually None."""
    source, strategy = trainer.fit_loop._data_source, trainer.strategy
    if source.is_defined() and isinstance(loader := source.dataloader(), Loader):
        return loader.batch_size or getattr(loader.batch_sampler, "batch_size", 1)
    return int(type(strategy)._auto_select_batch_size(strategy))


def _rescale_count(trainer: Any, old_rows: list[int], new_rows: list[int]) -> None:
    """Recounts the epoch so far in steps of the new size, or Lightning could end it early.

    For example, 30 batches of 64 rows count as 15 when the run resumes with 128 rows in a step.
    """
    length = trainer.num_training_batches
    is_limited = isinstance(trainer.limit_train_batches, int) and (
        trainer.limit_train_batches == length
    )
    if old_rows in ([], new_rows) or length == math.inf or is_limited:
        return
    counts = trainer.fit_loop.epoch_loop.batch_progress.current
    count = min(counts.ready * old // new for old, new in zip(old_rows, new_rows, strict=True))
    count -= count % trainer.accumulate_grad_batches
    counts.increment_by(count - counts.ready)
