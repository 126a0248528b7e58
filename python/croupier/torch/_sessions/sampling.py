"""A sampler's indices, drawn once for each pass.

The pass's records are the places in that draw. If the sampler draws [7, 3, 7], the pass has the
records 0, 1 and 2, which stand for the data set's items 7, 3 and 7.
"""

import zlib
from array import array
from collections.abc import Callable, Iterator, Sequence, Sized
from contextlib import ExitStack, suppress
from functools import partial
from itertools import islice
from typing import Any

import torch
from torch.utils.data import DistributedSampler

from ..._errors import DatasetMismatch, InvalidArgument
from ..._native import draw_seed
from .._decoding.decoder import (
    AnyDecoder,
    Collate,
    Decoded,
    Decoder,
    Order,
    Transform,
    collate_drawn,
    get_items,
)
from .._decoding.seeding import run_seeded
from .._inputs.mix import Mix
from .._inputs.source import names_files
from .._ranks.group import Ranks
from .._steps.driver import Step
from .state import Stamp

# The limit on a pass's indices, since each rank holds them all in memory.
_MOST_DRAWN = 1 << 31
# A sampler is taken to be endless once it has given ten times its length, and at least this many.
_LEAST_ENDLESS = 1 << 20


def check_sampler(
    data: Any, sampler: Any, batch_sampler: Any, shuffle: Any, has_batching: bool, clash: Any
) -> None:
    """`clash` is the Loader's `pack` or `job`, if it has either."""
    if isinstance(data, Mix) or names_files(data):
        raise InvalidArgument(
            "a sampler needs a map-style data set. For files, pass shuffle=True, "
            "and weigh parts of the data with a Mix"
        )
    if shuffle:
        raise InvalidArgument("the sampler decides the order; leave shuffle out")
    if batch_sampler is not None and (sampler is not None or has_batching):
        raise InvalidArgument("with a batch_sampler, leave sampler, batch_size and drop_last out")
    if clash:
        raise InvalidArgument("a sampler goes with neither pack= nor job=; use a Subset or a Mix")


class Sampling:
    def __init__(self, sampler: Any, gives_batches: bool, records: int) -> None:
        self.sampler = sampler
        self.gives_batches = gives_batches
        if any(isinstance(each, DistributedSampler) for each in self._nested()):
            raise InvalidArgument(
                "remove the DistributedSampler, and pass shuffle= and seed= to the Loader, which "
                "divides the data itself. Under a batch_sampler, put a RandomSampler in its place"
            )
        for each in self._nested():
            if name := _count_of_ranks(each):
                raise InvalidArgument(
                    f"the {type(each).__name__} gives one rank's share, and the Loader would "
                    f"divide that again; make it with {name}=1 and rank=0"
                )
        if isinstance(sampler, Iterator):
            raise InvalidArgument(
                "the sampler is an iterator, which is empty after one pass; "
                "give a list, or an object whose __iter__ starts afresh"
            )
        self._records = records
        self._indices: Sequence[Any] | None = None
        self.stamp = Stamp(-1, max(self._expected(), 1), 0)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_indices": None}

    def count(self) -> int:
        if not isinstance(self.sampler, Sized):
            raise TypeError(
                f"this Loader has no len(), since its {type(self.sampler).__name__} has none; "
                "give that a __len__, or train with loader.steps(n)"
            )
        return len(self.sampler)

    def restore(self, stamp: Stamp) -> None:
        if stamp != self.stamp:
            self.stamp, self._indices = stamp, None

    def draw(self, ranks: Ranks, seed: int, pass_number: int, resumes: bool) -> Sequence[Any]:
        """Only rank 0 draws, so the ranks agree whatever generator the sampler uses."""
        if self._indices is not None and self.stamp.pass_number == pass_number:
            return self._indices
        draw = partial(self._draw, draw_seed(seed, pass_number), pass_number)
        indices = ranks.broadcast("drawing from the sampler", draw)
        content = indices.tobytes() if isinstance(indices, array) else repr(indices).encode()
        stamp = Stamp(pass_number, len(indices), zlib.crc32(content))
        if resumes and self.stamp.pass_number == pass_number and self.stamp != stamp:
            raise DatasetMismatch(
                f"the sampler gives other indices for pass {pass_number} than when the state was "
                "saved, so records would repeat or be skipped. It must draw from the global "
                "generators, from its `generator`, or by the number that set_epoch gives it. To "
                f"give up the rest of that pass, call loader.set_epoch({pass_number + 1})"
            )
        self.stamp, self._indices = stamp, indices
        return indices

    def finish(self, step: Step) -> Step:
        """Turns the step's ids, which are places in the draw, into the data set's indices."""
        if self.gives_batches:
            indices, batch = step.batch
            return Step(batch, list(indices), step.padding * len(indices), step.is_last)
        assert self._indices is not None
        return step._replace(ids=[self._indices[place] for place in step.ids])

    def _draw(self, seed: int, pass_number: int) -> Sequence[Any]:
        most = max(10 * self._expected(), _LEAST_ENDLESS)

        def draw() -> list[Any]:
            for each in self._nested():
                if hasattr(each, "set_epoch"):
                    each.set_epoch(pass_number)
            drawn = islice(self.sampler, most + 1)
            return [_plain_list(batch) for batch in drawn] if self.gives_batches else list(drawn)

        with ExitStack() as stack:
            for each in self._nested():
                if isinstance(generator := getattr(each, "generator", None), torch.Generator):
                    stack.callback(generator.set_state, generator.get_state())
                    generator.manual_seed(seed)
            indices = run_seeded(draw, seed)
        if not 0 < len(indices) <= most:
            how_many = f"more than {most} indices" if indices else "nothing"
            raise InvalidArgument(
                f"the sampler gave {how_many}; it must give one pass and end. "
                "For endless training, use loader.steps(n)"
            )
        if len(indices) > (stated := self._stated_length() or len(indices)):
            raise InvalidArgument(
                f"the sampler gave {len(indices)} indices, and its len() is {stated}, where "
                "frameworks would end the epoch. Have len() give the most that it can draw"
            )
        with suppress(OverflowError, TypeError):
            return indices if self.gives_batches else array("q", indices)
        return indices

    def _stated_length(self) -> int | None:
        # A BatchSampler has __len__ even if its sampler has none.
        with suppress(NotImplementedError, TypeError):
            return len(self.sampler)
        return None

    def _expected(self) -> int:
        expected = self._stated_length() or self._records
        if expected > _MOST_DRAWN:
            raise InvalidArgument(
                f"the sampler's {expected} indices are above the limit of {_MOST_DRAWN} for a "
                "pass. For endless training, give it fewer and use loader.steps(n)"
            )
        return expected

    def _nested(self) -> list[Any]:
        samplers = [self.sampler]
        while (inner := getattr(samplers[-1], "sampler", None)) is not None and len(samplers) < 8:
            samplers.append(inner)
        return samplers


class BatchDecoder(AnyDecoder):
    """For a `batch_sampler`: a record is one batch's indices, and a rank takes one in each step."""

    def __init__(self, dataset: Any, transform: Transform | None, collate_fn: Collate) -> None:
        look_up, collate = partial(_look_up, dataset, transform), partial(collate_drawn, collate_fn)
        self._inner = Decoder(None, look_up, collate)
        self.dataset, self.collates_early = dataset, self._inner.collates_early

    def decode(self, order: Order) -> Decoded:
        return self._inner.decode(order)

    def collate(self, rows: list[Any], seed: int, number: int) -> Any:
        return self._inner.collate(rows, seed, number)


def _count_of_ranks(sampler: Any) -> str | None:
    """The attribute that holds the number of ranks, if this is a home-made `DistributedSampler`."""
    for name in ("num_replicas", "world_size"):
        count = getattr(sampler, name, None)
        if isinstance(count, int) and count > 1 and hasattr(sampler, "rank"):
            return name
    return None


def _plain_list(batch: Any) -> list[Any]:
    if not hasattr(batch, "__iter__"):
        raise InvalidArgument(f"a batch_sampler must give lists of indices, not {batch!r}")
    return list(batch.tolist() if hasattr(batch, "tolist") else batch)


def _look_up(
    dataset: Any, transform: Callable[[Any], Any] | None, indices: list[Any]
) -> list[tuple[Any, Any]] | None:
    has_batches = getattr(dataset, "__getitems__", None)
    items = get_items(dataset, indices) if has_batches else [dataset[index] for index in indices]
    if transform is None:
        return list(zip(indices, items, strict=True)) or None
    rows = zip(indices, map(transform, items), strict=True)
    return [(index, row) for index, row in rows if row is not None] or None
