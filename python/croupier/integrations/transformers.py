"""The Hugging Face `Trainer`, for Loaders."""

import math
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import torch
import transformers
from torch.utils.data import default_collate
from transformers.trainer import TRAINER_STATE_NAME
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR, has_length

from .._errors import InvalidArgument
from ..torch import Loader
from ._common.loader_access import is_endless, is_packed
from ._common.replacing import replaced
from ._common.versions import require
from ._transformers.arguments import check_arguments
from ._transformers.batches import Batch, Feed, RowKeeper
from ._transformers.epochs import Epochs, TrainerProgress
from ._transformers.evaluating import EvaluatingTrainer
from ._transformers.schedule import set_total
from ._transformers.trial import find_leak

__all__ = ["Trainer", "check_packing"]

# Earlier versions skip an epoch's last update if the data ends unexpectedly in mid-step.
require("transformers", "5.27.1")

# If the base class lacked these methods, a run would seem to work, but resume at the wrong place.
_HOOKS = ("_run_epoch", "_init_training_state", "_finalize_training", "_validate_args")
for _hook in (*_HOOKS, "get_resumed_dataloader"):
    if not hasattr(transformers.Trainer, _hook):
        raise ImportError(
            f"the Trainer of transformers {transformers.__version__} has no {_hook}; "
            "Croupier is tested with 5.27"
        )


def check_packing(model: torch.nn.Module, loader: Loader) -> None:
    """Checks that `model(**batch)` keeps the documents of a packed row apart.

    The check changes neither the model nor the Loader. All ranks must call it.

    Args:
        model: The model to try.
        loader: A Loader with `pack` and a `batch_size`.

    Raises:
        InvalidArgument: The model lets a row's documents attend to each other.
    """
    if not is_packed(loader) or loader.batch_size is None:
        raise InvalidArgument("check_packing needs a Loader with pack= and a batch_size")
    keeper = None if loader.collate_fn is default_collate else RowKeeper(loader.collate_fn)
    feed, device = Feed(loader, model, keeper, gives_bounds=True), next(model.parameters()).device
    with replaced(loader, "collate_fn", keeper or default_collate):
        feed.latest = loader.peek()

    def call(batch: dict[str, Any]) -> Any:
        return model(**{k: v.to(device) if torch.is_tensor(v) else v for k, v in batch.items()})

    if leak := find_leak(feed, min(loader.batch_size, 2), model, device, call):
        raise InvalidArgument(leak)


class Trainer(EvaluatingTrainer):
    """A `transformers.Trainer` that also takes Loaders as its data sets.

    A checkpoint holds the train Loader's state, and resumes on any number of ranks. Filler counts
    in no loss or metric. To combine it with another subclass, name this one first:
    `class Both(Trainer, Seq2SeqTrainer)`.

    Args:
        allow_cross_document_attention: Accepts a model that lets the documents of a packed row
            attend to each other. By default the Trainer tests the model, and refuses it if so.

    Attributes:
        prediction_ids: The record behind each row of the latest `predict` or `evaluate` on a
            Loader, or behind each packed sequence.
    """

    control: transformers.TrainerControl

    # Set while a Loader trains.
    __epochs: Epochs | None = None
    __feed: Feed | None = None
    # The Loader and its state when `train` began. Each trial or smaller batch size starts there.
    __start: tuple[Loader, dict[str, Any]] | None = None

    def _validate_args(self) -> None:
        # The base class wants max_steps of data that has no len(). A pass can be counted instead.
        data = self.train_dataset
        is_finite = isinstance(data, Loader) and not is_endless(data)
        with replaced(self, "train_dataset", range(1) if is_finite else data):
            super()._validate_args()

    def get_train_dataloader(self) -> Any:
        """The train Loader itself, or the base class's `DataLoader` for any other data set."""
        loader = self.train_dataset
        if not isinstance(loader, Loader):
            return super().get_train_dataloader()
        if self.args.auto_find_batch_size and self.is_in_train:
            loader.batch_size = self._train_batch_size
        return loader

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        """Skips no batches of a Loader, which resumes from its state."""
        if self.__epochs is not None:
            return dataloader
        return super().get_resumed_dataloader(dataloader, num_batches)

    def train(
        self, resume_from_checkpoint: Any = None, trial: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        """As in the base class. `resume_from_checkpoint` also restores the train Loader's state."""
        if trial is None:
            self.__start = None
        if isinstance(self.train_dataset, Loader) and self.args.auto_find_batch_size:
            if self.train_dataset.batch_size is None:
                raise InvalidArgument("auto_find_batch_size needs a Loader with a batch_size")
            self._train_batch_size = self.train_dataset.batch_size
        return super().train(resume_from_checkpoint, trial, *args, **kwargs)

    def _inner_training_loop(self, batch_size: int | None = None, **kwargs: Any) -> Any:
        self.__checkpoint = kwargs.get("resume_from_checkpoint")
        with ExitStack() as self.__until_trained:
            return super()._inner_training_loop(batch_size, **kwargs)

    def set_initial_training_values(self, args: Any, dataloader: Any) -> Any:
        """Plans the run's epochs and steps, from the Loader and from any checkpoint."""
        if not isinstance(dataloader, Loader):
            return super().set_initial_training_values(args, dataloader)
        if self.get_sp_size() > 1:
            raise InvalidArgument(
                "DeepSpeed's sequence parallelism does not work with a Loader; set sp_size=1, or "
                "give the Trainer a data set"
            )
        epochs = Epochs(
            dataloader, args.gradient_accumulation_steps, lambda: self.state.global_step
        )
        self.__check_ranks(epochs.ranks)
        size = dataloader.batch_size
        check_arguments(args, dataloader, None if size is None else self._per_device(size))
        self.__follow_batch_size(size)
        self.__until_trained.enter_context(replaced(self, "_Trainer__epochs", epochs))
        is_counted = (
            args.max_steps < 0 and not has_length(dataloader) and not is_endless(dataloader)
        )
        sized = range(1) if is_counted else dataloader
        values = super().set_initial_training_values(args, sized)
        count, per_epoch, *sizes, max_steps = values
        if is_counted:
            sizes[0] = len(dataloader.dataset)
            if args.ignore_data_skip:
                per_epoch = math.ceil(dataloader.count(0).steps / args.gradient_accumulation_steps)
        progress, step = self.__starting_point(dataloader, per_epoch)
        epochs.start_at(progress, step)
        if is_counted:
            max_steps = epochs.count_steps(args.num_train_epochs, step)
        elif args.max_steps < 0:
            max_steps += epochs.extra_steps
        elif has_length(dataloader):
            count = max(math.ceil((max_steps - epochs.extra_steps) / per_epoch), epochs.epoch + 1)
        if step >= max_steps:
            count = epochs.epoch
        self.__planned_steps = max_steps
        # A checkpoint's learning rate may be from the schedule for another total.
        self.__scheduled_steps = max_steps if self.__checkpoint is None else None
        return count, per_epoch, *sizes, max_steps

    def _init_training_state(self, *args: Any, **kwargs: Any) -> Any:
        start = super()._init_training_state(*args, **kwargs)
        if self.__epochs is None:
            return start
        self.state.train_batch_size = self._train_batch_size
        return self.__epochs.epoch, 0

    def _run_epoch(self, **kwargs: Any) -> None:
        if (epochs := self.__epochs) is None:
            super()._run_epoch(**kwargs)
            return
        while True:
            self.__run_pass(epochs, kwargs)
            kwargs["epoch"] += 1
            # Dropped records make epochs shorter, so max_steps may take more than were planned.
            is_planned = kwargs["epoch"] < self.state.num_train_epochs
            if is_planned or self.args.max_steps < 0 or self.control.should_training_stop:
                return
            self.control = self.callback_handler.on_epoch_begin(self.args, self.state, self.control)

    def get_batch_samples(self, *args: Any, **kwargs: Any) -> Any:
        """Takes one update's batches, and shortens the schedule if the Loader drops records."""
        if (epochs := self.__epochs) is None:
            return super().get_batch_samples(*args, **kwargs)
        step, count = self.state.global_step, self.args.num_train_epochs
        counts_epochs = self.args.max_steps < 0
        # A run that has ended inside an epoch may be resumed from its last checkpoint.
        is_estimated = counts_epochs and has_length(epochs.loader)
        is_over = is_estimated and epochs.total_steps(count, step) <= step
        batches, labels = ([], None) if is_over else super().get_batch_samples(*args, **kwargs)
        if not batches:
            self.control.should_epoch_stop = True
            return batches, labels
        assert self.__feed is not None
        self._try_model(self.model_wrapped, self.__feed)
        if epochs.loader.budget is not None and labels is None:
            # The base class weighs all batches alike, but a Budget's batches differ in their rows.
            rows = self._mean_of_ranks(sum(batch.rows for batch in batches))
            for batch in batches:
                batch.share = batch.rows * len(batches) / rows
        if counts_epochs:
            steps = self.__planned_steps
            if is_estimated:
                steps = min(epochs.total_steps(count, step + 1), steps)
            self.__follow_total(max(steps, step + 1), epochs)
        return batches, labels

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
        """Weighs the batch's loss by its real rows, so that filler adds no gradient."""
        weight = inputs.share if isinstance(inputs, Batch) else 1.0
        # A loss that is divided by the labels of all ranks has its weight already.
        if weight and num_items_in_batch is not None and self.args.average_tokens_across_devices:
            weight = 1.0
        with ExitStack() as stack:
            if weight != 1:
                weighted = _weighted(self.compute_loss, weight)
                stack.enter_context(replaced(self, "compute_loss", weighted))
            return super().training_step(model, inputs, num_items_in_batch)

    def _track_num_input_tokens(self, inputs: Any) -> None:
        if isinstance(inputs, Batch):
            if (
                inputs.tokens is not None
                and self.args.include_num_input_tokens_seen == "non_padding"
            ):
                self.state.num_input_tokens_seen += inputs.tokens
                return
            if inputs.is_filler:
                inputs = {k: v[:0] for k, v in inputs.items() if getattr(v, "ndim", 0)}
        super()._track_num_input_tokens(inputs)

    def _maybe_log_save_evaluate(self, *args: Any, **kwargs: Any) -> None:
        if self.__epochs is not None and self.state.epoch is not None:
            # A pass of unknown length, or with drops, ends before the base class expects it.
            self.state.epoch = max(self.state.epoch, float(self.__epochs.trained_epochs))
        super()._maybe_log_save_evaluate(*args, **kwargs)

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        # Save the Loader's state first, so that no checkpoint is complete or uploaded without it.
        if self.__epochs is not None and self.args.should_save:
            folder = f"{PREFIX_CHECKPOINT_DIR}-{self.state.global_step}"
            self.__epochs.trained().save(Path(self._get_output_dir(trial=trial), folder))
        super()._save_checkpoint(model, trial)

    def _finalize_training(self, trial: Any, num_train_samples: float, start_time: float) -> Any:
        if (epochs := self.__epochs) is not None:
            rows = self._mean_of_ranks(epochs.rows) * epochs.ranks
            steps = self.state.global_step - self._initial_global_step
            # The base class scales this down to the steps of this run.
            num_train_samples = rows * self.state.max_steps / max(steps, 1)
        return super()._finalize_training(trial, num_train_samples, start_time)

    def evaluation_loop(self, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        if self.__epochs is not None and dataloader is self.__epochs.loader:
            raise InvalidArgument("the Loader that trains cannot be evaluated too; make a second")
        return super().evaluation_loop(dataloader, *args, **kwargs)

    def __run_pass(self, epochs: Epochs, arguments: dict[str, Any]) -> None:
        epochs.begin(arguments["epoch"])
        done, most = epochs.extent(self.state.max_steps)
        feed = self._feed_of(epochs.loader)
        with (
            feed.fitted(),
            replaced(self, "_Trainer__feed", feed),
            closing(epochs.read(feed.batches(), self._mean_of_ranks)) as batches,
        ):
            ours = {
                "train_dataloader": batches,
                "steps_in_epoch": most,
                "steps_trained_in_current_epoch": done,
                "num_update_steps_per_epoch": -(-most // self.args.gradient_accumulation_steps),
            }
            super()._run_epoch(**arguments | ours)
            if epochs.epoch > arguments["epoch"]:
                # The Loader reports a pass's end, and its failures, when it is asked for more.
                next(batches, None)

    def __starting_point(self, loader: Loader, per_epoch: int) -> tuple[TrainerProgress, int]:
        """Where the run starts, and how many steps are done by then."""
        state = None
        if self.__start is not None and self.__start[0] is loader:
            state = self.__start[1]
        else:
            self.__start = loader, loader.state_dict()
        if self.__checkpoint is None:
            return TrainerProgress(state), 0
        trainer_state = str(Path(self.__checkpoint, TRAINER_STATE_NAME))
        step = transformers.TrainerState.load_from_json(trainer_state).global_step
        if self.args.ignore_data_skip:
            return TrainerProgress(state, epoch=step // per_epoch, first_step=step), step
        return TrainerProgress.load(Path(self.__checkpoint)), step

    def __check_ranks(self, ranks: int) -> None:
        peers = self.get_tp_size() * self.get_cp_size()
        if ranks != (replicas := self.args.world_size // peers):
            raise InvalidArgument(
                f"the Trainer has {replicas} data-parallel ranks, and the Loader divides its data "
                f"among {ranks}; give the Loader their process_group"
            )

    def __follow_batch_size(self, size: int | None) -> None:
        """Makes the Trainer's logs and checkpoints show the Loader's batch size."""
        if size is None:
            return
        name, ours = "per_device_train_batch_size", self._per_device(size)
        theirs = getattr(self.args, name)
        self.__until_trained.enter_context(replaced(self.args, name, ours))
        self.__until_trained.enter_context(replaced(self, "_train_batch_size", size))
        if self.is_deepspeed_enabled:
            # Each "auto" was filled in from the arguments, before the Loader was known.
            config = self.accelerator.state.deepspeed_plugin.deepspeed_config
            if isinstance(total := config.get("train_batch_size"), int):
                before = config.get("train_micro_batch_size_per_gpu", theirs)
                config["train_batch_size"] = total // before * ours
            config["train_micro_batch_size_per_gpu"] = ours

    def __follow_total(self, steps: int, epochs: Epochs) -> None:
        """Dropped records shorten a run. Its schedule must still end with its last step."""
        if steps == self.__scheduled_steps:
            return
        self.__scheduled_steps, planned = steps, self.__planned_steps
        if not set_total(self, steps) and steps + 1 < 0.9 * planned and epochs.has_many_drops():
            raise InvalidArgument(
                f"the Loader drops records, so the run has about {steps} steps and not {planned}. "
                f"The Trainer cannot shorten the schedule of a {type(self.lr_scheduler).__name__} "
                "that it has not made; give max_steps, and make the schedule that long"
            )


def _weighted(compute_loss: Callable[..., Any], weight: float) -> Callable[..., Any]:
    def weighted(*args: Any, **kwargs: Any) -> Any:
        loss = compute_loss(*args, **kwargs)
        # Filler may have no labels, and then its mean loss is NaN.
        return (loss if weight else loss.nan_to_num()) * weight

    return weighted
