"""Tries whether a model keeps the documents of a packed row apart.

Each row of the trial holds four documents. If the first and the third swap places, the outputs for
the second and the fourth must stay as they were. A swap leaves each expert of a mixture with as
many tokens as before, so not even the rounding changes.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch.utils.data import default_collate

from ..._errors import describe
from ..._native import IGNORED, is_label
from ...torch._decoding.seeding import run_seeded
from ...torch._decoding.sequences import keep_apart
from .._common.replacing import replaced
from .batches import Feed

_DOCUMENT_TOKENS = 8
# Relative to the outputs' size. A leak in an untrained model can be as small as 1e-4.
_TOLERANCE = 5e-6


def find_leak(
    feed: Feed,
    rows: int,
    model: torch.nn.Module,
    device: torch.device,
    call: Callable[[dict[str, Any]], Any],
) -> str | None:
    """Returns a message if the model lets documents attend to each other, or fails the trial.

    `call` runs `model` on a batch, which is made like the feed's latest and has `rows` rows.
    """
    sample = feed.packed_row()
    length = max(len(sample["input_ids"]), _DOCUMENT_TOKENS)
    size = min(_DOCUMENT_TOKENS, length // 4)
    collate = default_collate if feed.keeper is None else feed.keeper.collate

    def outputs(is_swapped: bool) -> list[torch.Tensor]:
        batch = collate([_row(sample, length, size, is_swapped) for _ in range(rows)])
        batch = dict(keep_apart(batch, cu_seqlens="cu_seqlens" in feed.latest))
        if torch.is_tensor(real := feed.latest.get("position_ids")) and real.ndim == 3:
            batch["position_ids"] = batch["position_ids"].repeat(len(real), 1, 1)
        given = call(batch)
        return _watched(list(_floats(given)), rows, length, size)

    name, cure = type(feed.model).__name__, "leave out pack=, so that each row is one document"
    try:
        with _undisturbed(model, device):
            runs = [run_seeded(partial(outputs, swaps), 0) for swaps in (False, False, True)]
    except (LookupError, TypeError, ValueError) as error:
        # Some models refuse packed rows themselves, unless a kernel for them is installed.
        return f"{name} fails on a trial with packed rows ({describe(error)}); mend that, or {cure}"
    # Some kernels round differently each time, which the second run measures.
    changes = [
        (swapped - first).abs().max()
        > 10 * (again - first).abs().max() + _TOLERANCE * first.abs().max()
        for first, again, swapped in zip(*runs, strict=True)
    ]
    if not changes or not all(changes):
        return None
    if "position_ids" not in feed.latest:
        cure = "have the Loader's collate_fn keep the rows' position_ids"
    return f"{name} lets the documents of a packed row attend to each other; {cure}"


def _row(
    sample: Mapping[str, torch.Tensor], length: int, size: int, is_swapped: bool
) -> dict[str, torch.Tensor]:
    """Four documents of `size` tokens, and padding, with values that the model accepts."""
    places = torch.arange(length, device="cpu")
    number = (places // size).clamp(max=4)
    positions = places - number * size
    known = torch.cat([sample["input_ids"], places[:2]]).unique()
    low, high = known[: len(known) // 2], known[len(known) // 2 :]
    takes_high = number == (0 if is_swapped else 2)
    takes_high |= (number % 2 == 1) & (positions % 2 == 0)
    ids = torch.where(takes_high, high[positions % len(high)], low[positions % len(low)])
    is_watched = (number % 2 == 1) & (positions > 0)
    row = {key: values.max().clamp(min=0).repeat(length) for key, values in sample.items()}
    row |= {key: row[key].masked_fill(~is_watched, IGNORED) for key in row if is_label(key)}
    return row | {"input_ids": ids, "position_ids": positions}


def _floats(outputs: Any) -> Iterator[torch.Tensor]:
    if isinstance(outputs, torch.Tensor) and outputs.is_floating_point():
        yield outputs
    elif isinstance(outputs, Mapping | list | tuple):
        for part in outputs.values() if isinstance(outputs, Mapping) else outputs:
            yield from _floats(part)


def _watched(outputs: list[torch.Tensor], rows: int, length: int, size: int) -> list[torch.Tensor]:
    """The outputs for the second document and for the fourth, or else the loss of those two."""
    for output in outputs:
        if output.ndim > 1 and output.shape[:2].numel() == rows * length:
            tokens = output.reshape(rows, length, -1)
            parts = (tokens[:, at * size : (at + 1) * size] for at in (1, 3))
            return [part.to(torch.float32, copy=True).nan_to_num(0, 0, 0) for part in parts]
    return [output.float() for output in outputs[:1]]


@contextmanager
def _undisturbed(model: torch.nn.Module, device: torch.device) -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(torch.no_grad())
        # Not `eval()`, in which some adapters merge their weights.
        for module in model.modules():
            stack.enter_context(replaced(module, "training", False))
        if device.type != "cpu":
            stack.enter_context(torch.random.fork_rng([device], device_type=device.type))
        # A compiled model would be compiled again for the trial. PyTorch 2.6 added this switch.
        if hasattr(torch.compiler, "set_stance"):
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        yield
