"""Where a Hugging Face Trainer stands in its Loader, and how many steps are still to come."""

import json
import math
from collections.abc import Callable, Generator, Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from transformers.trainer_utils import has_length

from ..._errors import InvalidArgument
from ...torch import Loader
from .._common.loader_access import move, ranks, records, records_per_step, records_used, steps_left
from .batches import Batch

_FILE = "loader_state.json"
_MANY_DROPS = 1000


@dataclass(frozen=True)
class TrainerProgress:
    # The Loader's own state. None leaves the Loader where it is.
    loader: dict[str, Any] | None = None
    epoch: int = 0
    # The Trainer's step count when that epoch began.
    first_step: int = 0
    # The records that all ranks together have taken in that epoch.
    records: int = 0
    # The records of a micro-batch on all ranks, and the micro-batches of a step.
    shape: tuple[int, ...] = ()
    # The steps that the run has gained by resuming with another shape. It may be negative.
    extra_steps: int = 0
    # The share of its records that the latest whole epoch gave as rows. The rest were dropped.
    kept: float | None = None

    def save(self, checkpoint: Path) -> None:
        checkpoint.mkdir(parents=True, exist_ok=True)
        (checkpoint / _FILE).write_text(json.dumps(asdict(self)))

    @staticmethod
    def load(checkpoint: Path) -> "TrainerProgress":
        path = checkpoint / _FILE
        cure = "To start the epoch's data afresh, set ignore_data_skip=True"
        try:
            saved = json.loads(path.read_bytes())
            names = ("epoch", "first_step", "records", "extra_steps")
            numbers = {name: int(saved[name]) for name in names}
            kept = None if saved.get("kept") is None else float(saved["kept"])
            shape = tuple(saved["shape"])
            return TrainerProgress(dict(saved["loader"]), shape=shape, kept=kept, **numbers)
        except FileNotFoundError:
            raise InvalidArgument(f"{checkpoint} holds no Loader's state. {cure}") from None
        except (KeyError, TypeError, ValueError) as error:
            raise InvalidArgument(f"{path} is damaged: {error!r}. {cure}") from None


class Epochs:
    """One training run. A step is an update of the weights, from one or more batches.

    Take 1,000 records, 2 ranks with batches of 10, and 2 batches to a step. An epoch then has 25
    steps, and 3 epochs have 75. Two things change that total.

    Drops: if 10 steps took 400 rows and used up 500 records, `total_steps` expects 800 rows in an
    epoch. That makes 20 steps for each epoch, and 60 in all.

    Another shape: resumed on 4 ranks after 10 steps without drops, an epoch has 13 steps, of which
    8 are left. That implies 5 steps done, not 10, so `extra_steps` is 5.
    """

    def __init__(self, loader: Loader, accumulation: int, global_step: Callable[[], int]) -> None:
        self.loader = loader
        self.ranks = ranks(loader)
        # The real rows that this rank has taken in this run.
        self.rows = 0
        self._width = records_per_step(loader)
        self._accumulation = accumulation
        self._global_step = global_step
        self._progress = TrainerProgress(shape=(self._width, accumulation))
        # The latest step that has taken batches, and the progress before it did.
        self._before: tuple[int, TrainerProgress] | None = None
        # For a Loader without a length: the batches that each epoch has left, if they are counted.
        self._counted: dict[int, int] = {}

    @property
    def epoch(self) -> int:
        """The epoch of the next batch."""
        return self._progress.epoch

    @property
    def trained_epochs(self) -> int:
        """The whole epochs that the weights have seen."""
        return self.epoch - (self._progress.first_step > self._global_step())

    @property
    def extra_steps(self) -> int:
        return self._progress.extra_steps

    def start_at(self, progress: TrainerProgress, step: int) -> None:
        shape = self._progress.shape
        self._progress = replace(progress, shape=shape)
        if progress.shape not in ((), shape) and has_length(self.loader):
            due = self._steps(len(self.loader)) * (self.epoch + 1) - self._steps(self._left())
            self._progress = replace(self._progress, extra_steps=step - due)

    def begin(self, epoch: int) -> None:
        if self._progress.loader is not None:
            self.loader.load_state_dict(self._progress.loader)
            self._progress = replace(self._progress, loader=None)
        if epoch != self.epoch:
            self._move_to(epoch, self._global_step())
        self._before = None
        move(self.loader, epoch)
        if not self._progress.records and has_length(self.loader):
            # The user may have loaded a state from the middle of this pass.
            self._progress = replace(self._progress, records=records_used(self.loader))

    def count_steps(self, epochs: float, step: int) -> int:
        """The total steps in a run of `epochs`, with `step` done. Reads each epoch to count it."""
        self.begin(self.epoch)
        for epoch in range(self.epoch, math.ceil(epochs)):
            is_begun = epoch == self.epoch and self.loader.step > 0
            left = steps_left(self.loader) if is_begun else self.loader.count(epoch).steps
            self._counted[epoch] = left
            step += self._steps(left)
            if (share := epochs - epoch) < 1:
                whole = self._steps(self.loader.count(epoch).steps if is_begun else left)
                step -= whole - math.ceil(share * whole)
        return step

    def extent(self, max_steps: int) -> tuple[int, int]:
        """The epoch's finished batches, rounded up to whole steps, and a bound on its total."""
        if not has_length(self.loader):
            done = (self._global_step() - self._progress.first_step) * self._accumulation
            left = self._counted.get(self.epoch)
            return done, max_steps * self._accumulation if left is None else done + left
        done = self._steps(self._progress.records / self._width) * self._accumulation
        return done, done + self._left()

    def total_steps(self, epochs: float, step: int) -> int:
        """Estimates the total steps in a run of `epochs`, when `step` steps have their batches.

        Records are assumed to go on being dropped at the rate so far.
        """
        whole, taken, consumed = records(self.loader), self._progress.records, self._consumed()
        if (kept := self._progress.kept) is None:
            kept = min(taken / consumed, 1.0) if consumed else 1.0
        rows = round(whole * kept)
        per_epoch = max(self._steps(self._batches(rows)), 1)
        left = max(self._steps(self._batches(min(rows - taken, whole - consumed))), 1)
        return step + left + math.ceil(epochs * per_epoch) - per_epoch * (self.epoch + 1)

    def has_many_drops(self) -> bool:
        """Whether so many records were dropped that their share is a fair estimate."""
        whole, kept = records(self.loader), self._progress.kept
        dropped = self._consumed() - self._progress.records if kept is None else whole * (1 - kept)
        return dropped >= min(_MANY_DROPS, whole / 10)

    def read(
        self, batches: Iterable[Batch], mean_of_ranks: Callable[[int], float]
    ) -> Generator[Batch, None, None]:
        """Yields the rest of the epoch's batches, and counts them."""
        self._remember()
        for batch in batches:
            self.rows += batch.rows
            self._progress = replace(self._progress, records=self._progress.records + self._width)
            if self.loader.is_last:
                batch.share = batch.rows / (mean_of_ranks(batch.rows) or 1)
                self._note_kept(round(mean_of_ranks(self.loader.padding) * self.ranks))
                self._move_to(self.epoch + 1, self._global_step() + 1)
            yield batch
            self._remember()

    def trained(self) -> TrainerProgress:
        """The progress that matches the weights. It leaves out the batches of a step under way."""
        if self._before is not None and self._before[0] == self._global_step():
            return self._before[1]
        return replace(self._progress, loader=self.loader.state_dict())

    def _remember(self) -> None:
        self._before = self._global_step(), self.trained()

    def _move_to(self, epoch: int, first_step: int) -> None:
        self._progress = replace(self._progress, epoch=epoch, first_step=first_step, records=0)

    def _note_kept(self, filler: int) -> None:
        if not has_length(self.loader):
            return
        # With a batch_sampler, the records are whole batches and the filler is rows.
        rows = self._progress.records - (filler if self.loader.batch_size else 0)
        whole = records(self.loader)
        is_all = rows + (self._width - 1) * self.loader.drop_last >= whole
        self._progress = replace(self._progress, kept=1.0 if is_all else rows / whole)

    def _consumed(self) -> int:
        return records_used(self.loader) if self._progress.records else 0

    def _left(self) -> int:
        """The batches that the epoch still has, if no record is dropped."""
        return self._batches(records(self.loader) - self._progress.records)

    def _batches(self, rows: int) -> int:
        whole, rest = divmod(max(rows, 0), self._width)
        return whole + bool(rest and not self.loader.drop_last)

    def _steps(self, batches: float) -> int:
        return math.ceil(batches / self._accumulation)
