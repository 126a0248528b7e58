"""A Loader's batches as the Hugging Face Trainer needs them: collated its way, without filler."""

# find_batch_size has no types.
# mypy: disable-error-code="no-untyped-call"

from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.utils.data import default_collate
from transformers.trainer_pt_utils import find_batch_size

from .._errors import InvalidArgument, warn
from ..torch import Loader
from ._loaders import is_packed


class Batch(dict[str, Any]):
    """A model's inputs. The Trainer copies batches, and a copy has these defaults."""

    # How many of its rows are real.
    rows = 0
    # This rank has no real row, and runs the model only to keep in step with the others.
    is_filler = False
    # The weight of its loss: its real rows, divided by their mean over all ranks.
    share = 1.0
    # If it is packed: the tokens of all ranks' batches, without padding.
    tokens: int | None = None


@contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    """Sets an attribute for a while. For a method, that also wraps a subclass's own version."""
    was_own, old = name in vars(owner), getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if was_own:
            setattr(owner, name, old)
        else:
            delattr(owner, name)


@contextmanager
def fitted(loader: Loader, model: torch.nn.Module, collator: Callable[..., Any]) -> Iterator[None]:
    """Gives the Loader the Trainer's collator for a while. With packing, turns `use_cache` off."""
    with ExitStack() as stack:
        if is_packed(loader):
            # With a cache, models ignore the bounds that position_ids mark. The model may be a
            # wrapper that takes no use_cache, so this goes to the configurations inside it.
            for module in model.modules():
                if getattr(config := getattr(module, "config", None), "use_cache", False):
                    stack.enter_context(replaced(config, "use_cache", False))
        elif loader.collate_fn is default_collate:
            stack.enter_context(replaced(loader, "collate_fn", collator))
        yield


def batches(loader: Loader) -> Generator[Batch, None, None]:
    """One iteration. A batch holds no filler, unless that is all it holds."""
    packed, tokens = is_packed(loader), _tokens(loader)
    for given in loader:
        if not isinstance(given, Mapping):
            raise InvalidArgument(
                f"the Trainer needs batches that are dicts, and got a {type(given).__name__}; "
                "return the model's arguments from the Loader's collate_fn"
            )
        batch = Batch(given)
        size = (find_batch_size(batch) or 0) if packed else len(loader.ids)
        real = size - loader.padding
        if loader.padding and real > 0:
            batch = _without_filler(batch, size, real)
        batch.is_filler = not loader.ids if packed else real == 0
        # Without a batch size, each record is a whole batch.
        is_unbatched = loader.batch_size is None and loader.batch_sampler is None
        batch.rows = (find_batch_size(batch) or 1) if is_unbatched and real else max(real, 0)
        if packed:
            before, tokens = tokens, _tokens(loader)
            batch.tokens = tokens - before
        yield batch


def _tokens(loader: Loader) -> int:
    return sum(source.tokens for source in loader.sources.values())


def _without_filler(batch: Batch, size: int, real: int) -> Batch:
    def cut(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: cut(each) for key, each in value.items()}
        if not isinstance(value, list | tuple) and not getattr(value, "ndim", 0):
            return value
        if len(value) != size:
            raise ValueError(f"has {len(value)} entries for {size} rows")
        return value[:real]

    kept = Batch()
    for key, value in batch.items():
        if key == "cu_seqlens" and len(batch.get("input_ids", ())) == size:
            kept[key] = value[value <= batch["input_ids"][:real].numel()]
            continue
        try:
            kept[key] = cut(value)
        except ValueError as error:
            warn(
                f"the filler rows of a pass's last batch count as data, since its {key!r} "
                f"{error}. Give the Loader drop_last=True or batch_size=1"
            )
            return batch
    return kept
