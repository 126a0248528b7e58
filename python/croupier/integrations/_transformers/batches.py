"""A Loader's batches as the Hugging Face Trainer needs them: collated its way, without filler."""

# find_batch_size has no types.
# mypy: disable-error-code="no-untyped-call"

import copy
import inspect
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, cast

import torch
from torch.utils.data import get_worker_info
from transformers.trainer_pt_utils import find_batch_size

from ..._errors import InvalidArgument
from ...torch import Loader
from ...torch._decoding.seeding import run_seeded
from ...torch._decoding.sequences import MODEL_ARGUMENTS, first_rows, keep_apart, rows_of
from .._common.loader_access import carried, is_packed
from .._common.replacing import replaced


class Batch(dict[str, Any]):
    """A model's inputs. The Trainer copies batches, and a copy has these defaults."""

    # How many of its rows are real.
    rows = 0
    # This rank has no real row, and runs the model only to keep in step with the others.
    is_filler = False
    # The weight of its loss: its real rows, divided by their mean over all ranks.
    share = 1.0
    # For a packed batch: the tokens of all ranks' batches, without padding.
    tokens: int | None = None


class RowKeeper:
    """A `collate_fn` that remembers the rows of its latest batch, to collate them again."""

    def __init__(self, collate: Callable[[list[Any]], Any]) -> None:
        self.collate = collate
        self.rows: list[Any] = []

    def __call__(self, rows: list[Any]) -> Any:
        if get_worker_info() is None:
            self.keep_rows(rows)
        return self.collate(rows)

    def keep_rows(self, rows: list[Any]) -> None:
        """The Loader calls this for a worker's batch that is packed or has filler."""
        # Some collate functions change their rows.
        self.rows = [copy.copy(row) if isinstance(row, Mapping) else row for row in rows]

    def __reduce__(self) -> tuple[Any, ...]:
        return RowKeeper, (self.collate,)


class Feed:
    """A Loader, fitted to a model. `keeper` stands in for the Loader's `collate_fn`."""

    def __init__(
        self, loader: Loader, model: torch.nn.Module, keeper: RowKeeper | None, gives_bounds: bool
    ) -> None:
        self.loader = loader
        self.keeper = keeper
        self.model = model
        # The latest batch, as the Loader gave it.
        self.latest: Mapping[str, Any] = {}
        parameters = inspect.signature(model.forward).parameters
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        # The keys that the model does not get. `fitted` turns `use_cache` off in another way.
        self._withheld = {
            key
            for key in MODEL_ARGUMENTS
            if key == "use_cache" or not gives_bounds or not (takes_any or key in parameters)
        }

    @contextmanager
    def fitted(self) -> Iterator[None]:
        """Within the block, the keeper is the Loader's `collate_fn`, and packing uses no cache."""
        with ExitStack() as stack:
            if is_packed(self.loader):
                # The model may be a wrapper that takes no use_cache, so this goes to the
                # configurations inside it.
                for module in self.model.modules():
                    if getattr(config := getattr(module, "config", None), "use_cache", False):
                        stack.enter_context(replaced(config, "use_cache", False))
            if self.keeper is not None:
                stack.enter_context(replaced(self.loader, "collate_fn", self.keeper))
            yield

    def batches(self) -> Generator[Batch, None, None]:
        """One iteration. Filler is cut off each batch, except one that has no real row."""
        loader = self.loader
        packed, tokens = is_packed(loader), _tokens(loader)
        for given in loader:
            if not isinstance(given, Mapping):
                raise InvalidArgument(
                    f"the Trainer needs batches that are dicts, and got a {type(given).__name__}; "
                    "return the model's arguments from the Loader's collate_fn"
                )
            self.latest = given
            size = self._packed_rows() if packed else len(loader.ids)
            real = size - loader.padding
            if 0 < real < size:
                given = self._without_filler(given, real, size)
            batch = Batch(self.arguments(given) if packed else given)
            batch.is_filler = real == 0
            # Without a batch size, each record is a whole batch.
            is_unbatched = (loader.batch_size, loader.batch_sampler, loader.budget) == (None,) * 3
            batch.rows = (find_batch_size(batch) or 1) if is_unbatched and real else real
            if packed:
                before, tokens = tokens, _tokens(loader)
                batch.tokens = tokens - before
            yield batch

    def arguments(self, packed: Mapping[str, Any]) -> dict[str, Any]:
        """What the model gets of a packed batch."""
        kept = {key: value for key, value in packed.items() if key not in self._withheld}
        # Make the lengths ints. As tensors on a GPU, they would make every layer wait for the GPU.
        return kept | {key: int(kept[key]) for key in {"max_length_q", "max_length_k"} & {*kept}}

    def packed_row(self) -> dict[str, torch.Tensor]:
        """A row of the latest batch, as a `collate_fn` gets it."""
        if self.keeper is not None:
            return cast(dict[str, torch.Tensor], self.keeper.rows[0])
        return rows_of(self.latest, carried(self.loader))[0]

    def _packed_rows(self) -> int:
        return len(self.latest["input_ids"] if self.keeper is None else self.keeper.rows)

    def _without_filler(self, batch: Mapping[str, Any], real: int, size: int) -> Any:
        # Filler beside real rows is all padding, and so carries nothing.
        whole = {key: batch[key] for key in carried(self.loader) if key in batch}
        if carried(self.loader):
            whole["position_ids"] = batch["position_ids"][..., :real, :]
        try:
            return (
                first_rows({k: v for k, v in batch.items() if k not in whole}, real, size) | whole
            )
        except ValueError:
            # The batch has another layout, such as flattened rows.
            if (keeper := self.keeper) is None:
                raise
        again = run_seeded(lambda: keeper.collate(keeper.rows[:real]), self.loader.step << 32)
        return keep_apart(again) if is_packed(self.loader) else again


def _tokens(loader: Loader) -> int:
    return sum(source.tokens for source in loader.sources.values())
