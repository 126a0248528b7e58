"""Takes back what a step has added to the metrics, lists and counters of some objects."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from numbers import Number
from typing import Any

import torch

Undo = Callable[[], None]

# A larger tensor is taken for a part of the model.
_MOST_BYTES = 1 << 27
_MODULE_INTERNALS = vars(torch.nn.Module()).keys() - {"_buffers"}


@contextmanager
def undone(owners: list[Any]) -> Iterator[None]:
    """Undoes the block's changes to the owners' attributes, and to torchmetrics inside them."""
    undos: list[Undo] = []
    seen: set[int] = set()
    for owner in owners:
        _note_entries(vars(owner), undos, seen, skipped=_MODULE_INTERNALS)
        _note(owner, undos, seen)
    yield
    for undo in undos:
        undo()


def _note(value: Any, undos: list[Undo], seen: set[int]) -> None:
    if isinstance(value, Number | str) or id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, torch.nn.Module):
        metrics = (each for each in value.modules() if hasattr(each, "_update_count"))
        undos += map(_note_metric, metrics)
    elif isinstance(value, dict):
        _note_entries(value, undos, seen)
        undos.append(partial(_keep_keys, value, set(value)))
    elif isinstance(value, list):
        undos.append(partial(_shorten, value, len(value)))
        for each in value:
            if isinstance(each, list | dict | torch.nn.Module):
                _note(each, undos, seen)
    elif _is_counter(value):
        undos.append(
            partial(_put_back, value, value.clone() if torch.is_tensor(value) else value.copy())
        )


def _note_entries(
    entries: dict[Any, Any], undos: list[Undo], seen: set[int], skipped: Any = ()
) -> None:
    for key, value in entries.items():
        if key not in skipped:
            _note(value, undos, seen)
            if isinstance(value, Number | list) or _is_counter(value):
                undos.append(partial(entries.__setitem__, key, value))


def _is_counter(value: Any) -> bool:
    if type(value) is torch.Tensor:
        # FSDP leaves its parameters as views of storage that it has freed.
        is_plain = value.layout == torch.strided and not (value.is_meta or value.requires_grad)
        return is_plain and 0 < value.untyped_storage().nbytes() <= _MOST_BYTES
    is_array = type(value).__name__ == "ndarray"
    return is_array and value.flags.writeable and value.nbytes <= _MOST_BYTES


def _put_back(value: Any, before: Any) -> None:
    with torch.inference_mode():
        if (value != before).any():
            value[...] = before


def _keep_keys(entries: dict[Any, Any], keys: set[Any]) -> None:
    for key in entries.keys() - keys:
        if isinstance(entries[key], list):
            _shorten(entries[key], 0)
        else:
            del entries[key]


def _shorten(items: list[Any], length: int) -> None:
    # On a rank with no real row, torch.cat still needs something to join.
    items[length:] = [] if length else [each[:0] for each in items if getattr(each, "ndim", 0)]


def _note_metric(metric: Any) -> Undo:
    updates = metric._update_count
    before = {
        name: list(state) if isinstance(state, list) else state.clone()
        for name, state in metric.metric_state.items()
    }

    def undo() -> None:
        for name, state in before.items():
            if isinstance(state, list):
                # The ranks gather a list item by item, so keep an empty tensor for each added item.
                added = getattr(metric, name)[len(state) :]
                state += [torch.atleast_1d(each)[:0] for each in added if torch.is_tensor(each)]
            setattr(metric, name, state)
        metric._computed = None
        metric._update_count = updates or min(metric._update_count, 1)

    return undo
