"""Keeps filler out of what Lightning's evaluation loops count.

A batch that has real rows comes without its filler. A rank that has only filler may have to run the
step all the same, since the others can wait for it in a collective call. That step is undone.
"""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from itertools import chain
from math import inf
from typing import Any

import torch
import torch.distributed as dist

from ..._errors import InvalidArgument
from ...torch import Loader
from .._common import loader_access
from .._common.replacing import replaced
from .undoing import undone


def leave_out_filler(trainer: Any) -> None:
    """Wraps the Trainer's loops, since a callback can neither skip a step nor see what it logs."""
    if "on_run_start" in vars(trainer.predict_loop):
        return
    _wrap(trainer.predict_loop, "on_run_start", _start)
    _wrap(trainer.predict_loop, "_predict_step", _predict)
    for loop in (trainer.fit_loop.epoch_loop.val_loop, trainer.validate_loop, trainer.test_loop):
        _wrap(loop, "on_run_start", _start)
        _wrap(loop, "_evaluation_step", _evaluate)
        _wrap(loop, "on_run_end", _end)


def _wrap(loop: Any, name: str, wrapper: Callable[..., Any]) -> None:
    setattr(loop, name, partial(wrapper, loop, partial(getattr(type(loop), name), loop)))


def _start(loop: Any, start: Callable[[], None]) -> None:
    fetcher, loaders = loop._data_fetcher, _loaders_in(loop._combined_loader.flattened)
    if not hasattr(fetcher, "batches"):
        if any(map(_may_have_filler, loaders)):
            raise InvalidArgument(
                "a step that takes dataloader_iter would count the Loader's filler; "
                "let the step take a batch"
            )
    elif loaders and fetcher.batches:
        # Lightning would stay a batch ahead, so that `padding` and `ids` were the next batch's.
        # Calling iter() on its iterator would begin the pass again.
        rest = iter(partial(next, fetcher.iterator), None)
        fetcher.iterator, fetcher.batches = chain(fetcher.batches, rest), []
        fetcher.fetched -= 1
    start()


def _predict(
    loop: Any, step: Callable[..., None], batch: Any, index: int, source: int, *rest: Any
) -> None:
    trainer = loop.trainer
    if not _is_filler(_in_hand(loop, batch, source)):
        step(batch, index, source, *rest)
    # Only under plain DDP does a forward pass need no other rank.
    elif type(trainer.strategy).__name__ != "DDPStrategy":
        with (
            undone([trainer.lightning_module]),
            replaced(trainer, "callbacks", []),
            replaced(loop, "_return_predictions", False),
        ):
            step(batch, index, source, *rest)


def _evaluate(
    loop: Any, step: Callable[..., None], batch: Any, index: int, source: int, *rest: Any
) -> None:
    trainer, results = loop.trainer, loop._results
    loaders = _in_hand(loop, batch, source)
    uneven = list(filter(_may_have_filler, _loaders_in(loaders)))
    if not uneven:
        return step(batch, index, source, *rest)
    is_filler = _is_filler(loaders)
    with ExitStack() as stack:
        stack.enter_context(replaced(results, "update_metrics", _counter(results, is_filler)))
        stack.enter_context(_checked_gathers(trainer.strategy, is_filler))
        if is_filler:
            stack.enter_context(undone([trainer.lightning_module, *_users_callbacks(trainer)]))
        step(batch, index, source, *rest)
    if index == 0:
        _lend_values(results, uneven[0], is_filler)


def _end(loop: Any, end: Callable[[], Any]) -> Any:
    loaders = _loaders_in(loop._combined_loader.flattened)
    if loaders:
        # Without reading ahead, Lightning can tell the last batch only from a length.
        loop.batch_progress.is_last_batch = True
    with ExitStack() as stack:
        if any(map(_may_have_filler, loaders)):
            stack.enter_context(_checked_gathers(loop.trainer.strategy, is_filler=False))
        return end()


def _loaders_in(iterables: list[Any]) -> list[Loader]:
    return [each for each in iterables if isinstance(each, Loader)]


def _may_have_filler(loader: Loader) -> bool:
    return loader_access.ranks(loader) > 1 and not (
        loader.drop_last or loader_access.is_endless(loader)
    )


def _in_hand(loop: Any, batch: Any, source: int) -> list[Any]:
    """The loaders that the batch is from."""
    combined = loop._combined_loader
    if combined._mode == "sequential":
        return [combined.flattened[source]]
    # In the mode max_size, a loader that has ended gives None.
    parts = combined._spec.flatten_up_to(batch)
    return [each for each, part in zip(combined.flattened, parts, strict=True) if part is not None]


def _is_filler(loaders: list[Any]) -> bool:
    kinds = {isinstance(each, Loader) and each.padding > 0 for each in loaders}
    if len(kinds) > 1:
        raise InvalidArgument(
            "one part of this combined batch is filler and another is not, so the step can be "
            'neither counted nor left out; evaluate the Loaders in the mode "sequential"'
        )
    return True in kinds


def _users_callbacks(trainer: Any) -> list[Any]:
    ours = ("croupier.", "lightning.", "pytorch_lightning.")
    return [each for each in trainer.callbacks if not type(each).__module__.startswith(ours)]


def _counter(results: Any, is_filler: bool) -> Callable[[str, Any, Any], None]:
    """Makes the update that `self.log` calls. Filler logs a neutral value, to stay in step."""
    update = results.update_metrics

    def count(key: str, value: Any, rows: Any) -> None:
        meta = results[key].meta
        if not results[key].is_tensor:
            update(key, value, rows)
            return
        if is_filler:
            neutral = -inf if meta.is_max_reduction else inf if meta.is_min_reduction else 0
            kind = value.dtype if value.is_floating_point() else torch.float32
            value, rows = torch.full_like(value, neutral, dtype=kind), 0
        # Lightning averages the ranks' rows, and would round that down if they were integers.
        weight = torch.as_tensor(rows, dtype=torch.float32, device=value.device)
        update(key, value, weight)
        if meta.on_step and meta.is_mean_reduction and meta.sync.should:
            results[key]._forward_cache = meta.sync(value * weight) / meta.sync(weight.clone())
        elif meta.on_step and is_filler and not meta.sync.should:
            results[key]._forward_cache = None

    return count


def _lend_values(results: Any, loader: Loader, is_filler: bool) -> None:
    """A rank with no real row takes rank 0's values in place of 0 / 0, unless they are synced."""
    own = {
        key: metric
        for key, metric in results.valid_items()
        if metric.is_tensor and not metric.meta.sync.should
    }

    def states() -> dict[str, Any]:
        return {
            key: {name: state.item() for name, state in metric.metric_state.items()}
            for key, metric in own.items()
        }

    lent = loader_access.of_first_rank(loader, "evaluating", states)
    for key in lent.keys() & own.keys() if is_filler else ():
        for name, number in lent[key].items():
            setattr(own[key], name, torch.full_like(getattr(own[key], name), number))


def _checked_gathers(strategy: Any, is_filler: bool) -> Any:
    """Makes `self.all_gather` raise on unequal shapes, where it might hang or give garbage."""
    gather = strategy.all_gather

    def checked(tensor: Any, group: Any = None, sync_grads: bool = False) -> Any:
        shapes: list[Any] = [None] * dist.get_world_size(group)
        # The objects travel as tensors that gloo writes from its own thread.
        with torch.inference_mode(False):
            dist.all_gather_object(shapes, None if is_filler else tuple(tensor.shape), group)
        if len(set(shapes)) > 1:
            raise InvalidArgument(
                "all_gather needs as many rows from each rank, and the Loader's rows do not divide "
                "evenly; use torchmetrics, such as CatMetric, or call "
                "torch.distributed.all_gather_object at the epoch's end"
            )
        return gather(tensor, group=group, sync_grads=sync_grads)

    return replaced(strategy, "all_gather", checked)
