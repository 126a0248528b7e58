"""Turns records into rows and batches, in this process or in workers that hold no leases."""

import copy
import io
import pickle
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.utils.data import DataLoader, Dataset, get_worker_info
from torch.utils.data._utils.pin_memory import pin_memory


class _RowPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # A row is often a view of the whole data set, all of which would be pickled.
        if type(value) is torch.Tensor and value.layout == torch.strided:
            return value.detach().clone().__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        return NotImplemented


@dataclass
class Rows:
    """Rows that cross processes as bytes. PyTorch would spend a file descriptor on each tensor."""

    items: list[Any]

    def __reduce__(self) -> tuple[Any, ...]:
        packed = io.BytesIO()
        _RowPickler(packed, pickle.HIGHEST_PROTOCOL).dump(self.items)
        return _unpack_rows, (packed.getvalue(),)


def _unpack_rows(packed: bytes) -> Rows:
    return Rows(pickle.loads(packed))


class Order(NamedTuple):
    records: list[Any]
    # Collate the rows, unless some are dropped.
    collate: bool
    # Rows cannot be had back from a batch, so return this many apart, to serve as filler.
    samples: int


class Decoded(NamedTuple):
    # The batch, if there are no rows.
    batch: Any
    rows: Rows | None
    dropped: list[int]
    samples: Rows


@dataclass
class Decoder(Dataset[Decoded | None]):
    """The user's functions. This is all that a worker gets."""

    dataset: Any
    transform: Callable[[Any], Any] | None
    collate_fn: Callable[[list[Any]], Any]
    worker_init_fn: Callable[[int], None] | None

    def __getitem__(self, order: Order | None) -> Decoded | None:
        if order is None:
            return None
        rows, dropped = self._look_up(order.records), []
        if self.transform is not None:
            rows = [self.transform(row) for row in rows]
            dropped = [at for at, row in enumerate(rows) if row is None]
            rows = [row for row in rows if row is not None]
        # Copies, because some collate functions change their rows.
        samples = Rows([copy.copy(row) for row in rows[: order.samples]])
        if order.collate and not dropped:
            return Decoded(self.collate_fn(rows), None, [], samples)
        return Decoded(None, Rows(rows), dropped, samples)

    def _look_up(self, records: list[Any]) -> list[Any]:
        if self.dataset is None:
            return records
        if not getattr(self.dataset, "__getitems__", None):
            return [self.dataset[index] for index in records]
        rows = self.dataset.__getitems__(records)
        if isinstance(rows, list) and len(rows) == len(records):
            return rows
        raise TypeError("the data set's __getitems__ must return a list with a row for each index")

    def start_worker(self, worker: int) -> None:
        # The user's code expects to find its own data set there.
        object.__setattr__(get_worker_info(), "dataset", self.dataset)
        if self.worker_init_fn is not None:
            self.worker_init_fn(worker)


class _Orders:
    """A sampler without an end, since a `DataLoader` never asks again after one."""

    def __init__(self) -> None:
        self.source: Callable[[], Order | None] = _no_order

    def __iter__(self) -> Iterator[Order | None]:
        while True:
            yield self.source()


def _no_order() -> None:
    return None


def _unchanged(decoded: Any) -> Any:
    return decoded


class Decoding:
    """A `DataLoader` serves as the pool, so workers start, seed and fail in the familiar way."""

    def __init__(self, decoder: Decoder, pool_options: dict[str, Any]) -> None:
        self._collate_fn = decoder.collate_fn
        self._orders = _Orders()
        self._pin = pool_options["pin_memory"] and torch.cuda.is_available()
        self._pool = DataLoader(
            decoder,
            batch_size=None,
            sampler=self._orders,
            collate_fn=_unchanged,
            worker_init_fn=decoder.start_worker,
            **pool_options,
        )

    def start(self, source: Callable[[], Order | None]) -> Iterator[Decoded | None]:
        """A result for each of the source's answers, in order. Workers ask it ahead of need."""
        self._orders.source = source
        return iter(self._pool)

    def stop(self, source: Callable[[], Order | None]) -> None:
        if self._orders.source == source:
            self._orders.source = _no_order

    def collate(self, rows: list[Any]) -> Any:
        batch = self._collate_fn(rows)
        return pin_memory(batch) if self._pin else batch
