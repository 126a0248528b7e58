"""Gives a running Hugging Face Trainer another total of steps."""

from typing import Any

from torch.optim.lr_scheduler import LambdaLR, ReduceLROnPlateau

from .._common.replacing import replaced


def set_total(trainer: Any, steps: int) -> bool:
    """Returns whether the learning rate follows the new total. A user's own scheduler cannot."""
    trainer.state.max_steps = steps
    intervals = (trainer.args.logging_steps, trainer.args.eval_steps, trainer.args.save_steps)
    # An interval below 1 is a share of the total.
    if any(0 < (interval or 0) < 1 for interval in intervals):
        trainer.state.compute_steps(trainer.args, steps)
    for callback in trainer.callback_handler.callbacks:
        for name in ("training_bar", "training_tracker"):
            if (bar := getattr(callback, name, None)) is not None:
                bar.total = steps
    return _reschedule(trainer, steps)


def _reschedule(trainer: Any, steps: int) -> bool:
    scheduler = trainer.lr_scheduler
    # These schedulers follow a metric, and have no total.
    if isinstance(scheduler, ReduceLROnPlateau) or trainer.args.lr_scheduler_type == "greedy":
        return True
    if not trainer._created_lr_scheduler or not isinstance(scheduler, LambdaLR):
        return False
    # Other objects refer to the scheduler, so keep it, and give it the curves of a new one.
    with replaced(trainer, "lr_scheduler", None):
        trainer.create_scheduler(num_training_steps=steps)
        scheduler.lr_lambdas = trainer.lr_scheduler.lr_lambdas
    curves = zip(scheduler.base_lrs, scheduler.lr_lambdas, strict=True)
    scheduler._last_lr = [base * curve(scheduler.last_epoch) for base, curve in curves]
    for group, rate in zip(scheduler.optimizer.param_groups, scheduler._last_lr, strict=True):
        group["lr"] = rate
    return True
