"""The layer of the Trainer that evaluates and predicts."""

from contextlib import ExitStack
from typing import Any

import transformers

from ...torch import Loader
from .._common.replacing import replaced
from .batches import Feed
from .evaluation import Evaluation
from .feeding import FeedingTrainer


class EvaluatingTrainer(FeedingTrainer):
    """Runs the base class's evaluation loop over a Loader."""

    prediction_ids: list[Any] | None = None

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        """The evaluation Loader itself, or the base class's `DataLoader` for any other data set."""
        data = self.eval_dataset if eval_dataset is None else eval_dataset
        if isinstance(data, str) and self.eval_dataset is not None:
            data = self.eval_dataset[data]
        return data if isinstance(data, Loader) else super().get_eval_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        """The given Loader itself, or the base class's `DataLoader` for any other data set."""
        if isinstance(test_dataset, Loader):
            return test_dataset
        return super().get_test_dataloader(test_dataset)

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        """As in the base class. The data set may be a Loader, whose filler counts in no metric."""
        with self.__keeping_eval_batch_size():
            return super().evaluate(*args, **kwargs)

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        """As in the base class. With a Loader, `prediction_ids` names the record of each row."""
        with self.__keeping_eval_batch_size():
            return super().predict(*args, **kwargs)

    def evaluation_loop(
        self,
        dataloader: Any,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> Any:
        """Runs the base class's loop over pass 0 of a Loader, and leaves out the filler."""
        rest = (description, prediction_loss_only, ignore_keys, metric_key_prefix)
        if not isinstance(dataloader, Loader):
            self.prediction_ids = None
            return super().evaluation_loop(dataloader, *rest)
        feed = self._feed_of(dataloader)
        evaluation = Evaluation(feed, self.accelerator, self.args.eval_use_gather_object)
        if dataloader.batch_size is not None:
            self.args.per_device_eval_batch_size = self._per_device(dataloader.batch_size)
        with ExitStack() as stack:
            self.__route_results(evaluation, feed, stack)
            stack.enter_context(feed.fitted())
            output = super().evaluation_loop(evaluation, *rest)
        if (loss := evaluation.mean_loss(self.args.logging_nan_inf_filter)) is not None:
            output.metrics[f"{metric_key_prefix}_loss"] = loss
        if self.args.eval_do_concat_batches:
            evaluation.sort()
        self.prediction_ids = evaluation.ids
        return output._replace(
            predictions=evaluation.in_order(output.predictions),
            label_ids=evaluation.in_order(output.label_ids),
            num_samples=evaluation.rows,
        )

    def __keeping_eval_batch_size(self) -> Any:
        """Restores the eval batch size afterwards, since `evaluation_loop` sets the Loader's."""
        name = "per_device_eval_batch_size"
        return replaced(self.args, name, getattr(self.args, name))

    def __route_results(self, evaluation: Evaluation, feed: Feed, stack: ExitStack) -> None:
        """Has the base class's loop hand its results to `evaluation`, until `stack` is closed."""
        prediction_step, compute_metrics = self.prediction_step, self.compute_metrics

        def step(model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
            self._try_model(model, feed)
            labels = self._get_num_items_in_batch([dict(inputs)], self.args.device)
            loss, *outputs = prediction_step(model, inputs, *args, **kwargs)
            if loss is not None:
                evaluation.add_loss(loss.mean(), None if labels is None else labels.sum())
            return loss, *outputs

        def metrics(results: Any) -> Any:
            evaluation.sort()
            parts = ("predictions", "label_ids", "inputs", "losses")
            ordered = {part: evaluation.in_order(getattr(results, part)) for part in parts}
            return compute_metrics(transformers.EvalPrediction(**ordered))

        stack.enter_context(replaced(self, "prediction_step", step))
        stack.enter_context(replaced(self, "gather_function", evaluation.gather))
        stack.enter_context(replaced(self, "_is_evaluating", True))
        # Each rank's loss is then the mean over its own rows, whatever the model.
        stack.enter_context(replaced(self.args, "average_tokens_across_devices", False))
        is_whole = self.args.eval_do_concat_batches and not self.args.batch_eval_metrics
        if compute_metrics is not None and is_whole:
            stack.enter_context(replaced(self, "compute_metrics", metrics))
        # Makes `evaluation` Accelerate's active loader, from which it learns of the last batch.
        evaluation.begin()
        stack.callback(evaluation.end)
