"""Runs the user's functions: it turns records into rows, and rows into a batch."""

import json
from array import array
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.utils.data import Subset, TensorDataset, default_collate

from .._native import record_seeds, unpack_row
from .._values import to_array
from ._seeding import Seeder, Seeding, run_seeded

# Looking an item up in these draws no random numbers.
_PLAIN_DATASETS = (type(None), range, list, tuple, TensorDataset)
_PLAIN_TRANSFORMS = (None, json.loads, bytes.decode, int, float, len)
# These draw no random numbers either, and do not change their rows.
_PLAIN_COLLATES = (default_collate, list, tuple, len)


class Order(NamedTuple):
    """A work order: one rank's records of one round, to be decoded together."""

    pass_seed: int
    ids: list[int]
    # For a map-style data set: the indices that a sampler has chosen, or else None.
    records: list[Any] | None
    record_kind: str
    # Whether to collate the rows too. That is left out if a record is dropped or raises.
    collate: bool


class Decoded(NamedTuple):
    # One for each record. None if only the batch was kept, or collating may have changed them.
    rows: list[Any] | None
    batch: Any
    is_collated: bool
    # The places in `Order.ids` of the records that the transform dropped.
    dropped: list[int]
    # Each exception, with the places of the records that it cost.
    raised: list[tuple[list[int], Exception]]


class Decoder:
    def __init__(
        self,
        dataset: Any,
        transform: Callable[[Any], Any] | None,
        collate_fn: Callable[[list[Any]], Any],
        looks_up_batches: bool = True,
    ) -> None:
        self.dataset = dataset
        self._looks_up_batches = looks_up_batches
        self.leaves_rows_alone = transform is None and collate_fn in _PLAIN_COLLATES
        self._transform = transform
        self._collate_fn = collate_fn
        self._seeding = Seeding()

    def decode(self, order: Order) -> Decoded:
        dataset, items = self.dataset, order.ids if order.records is None else order.records
        # A Subset looks its items up as a batch, which would tie their seeds to the batch.
        while _is_plain_subset(type(dataset)):
            items = [dataset.indices[index] for index in items]
            dataset = dataset.dataset
        is_default = self._transform is None and self._collate_fn is default_collate
        if is_default and order.collate and (batch := _select_rows(dataset, items)):
            return Decoded(None, batch, True, [], [])
        if self._transform in _PLAIN_TRANSFORMS and type(dataset) in _PLAIN_DATASETS:
            rows, raised = self._make_rows(dataset, items, order, None)
        else:
            rows, raised = self._seeding.run(
                lambda seed: self._make_rows(dataset, items, order, seed)
            )
        dropped = []
        if self._transform is not None:
            failed = {place for places, _ in raised for place in places}
            dropped = [at for at, row in enumerate(rows) if row is None and at not in failed]
        if not order.collate or dropped or raised:
            return Decoded(rows, None, False, dropped, raised)
        try:
            batch = self.collate(rows, order.pass_seed, order.ids[0])
        except Exception as error:
            return Decoded([None] * len(rows), None, False, [], [(list(range(len(rows))), error)])
        return Decoded(rows if self._collate_fn in _PLAIN_COLLATES else None, batch, True, [], [])

    def collate(self, rows: list[Any], pass_seed: int, first_id: int) -> Any:
        if self._collate_fn in _PLAIN_COLLATES:
            return self._collate_fn(rows)
        # Some collate functions change their rows, so `Seeding` must not run one twice.
        return run_seeded(
            lambda: self._collate_fn(rows), _batch_seed(pass_seed, first_id, purpose=1)
        )

    def _make_rows(
        self, dataset: Any, items: list[Any], order: Order, seed: Seeder | None
    ) -> tuple[list[Any], list[tuple[list[int], Exception]]]:
        steps = [] if self._transform is None else [self._transform]
        if self._looks_up_batches and getattr(dataset, "__getitems__", None) and items:
            try:
                if seed is not None:
                    seed(_batch_seed(order.pass_seed, order.ids[0], purpose=0))
                items = get_items(dataset, items)
            except Exception as error:
                return [None] * len(items), [(list(range(len(items))), error)]
        elif dataset is not None:
            steps.insert(0, dataset.__getitem__)
        elif order.record_kind == "row":
            steps.insert(0, unpack_row)
        elif order.record_kind != "bytes":
            steps.insert(0, partial(to_array, dtype=order.record_kind))
        if not steps:
            return list(items), []

        made = iter(items) if seed is None else _seeded(items, order, seed)
        for step in steps:
            made = map(step, made)
        rows: list[Any] = []
        raised = []
        while len(rows) < len(items):
            try:
                # An error leaves the rows before it in the list, and the rest in the iterator.
                rows.extend(made)
                if len(rows) < len(items):
                    raise RuntimeError("the data set or the transform raised StopIteration")
            except Exception as error:
                raised.append(([len(rows)], error))
                rows.append(None)
        return rows, raised


def _select_rows(dataset: Any, indices: list[Any]) -> list[torch.Tensor] | None:
    """A `TensorDataset`'s batch, in one call for each tensor in place of one for each row."""
    if type(dataset) is not TensorDataset or not indices:
        return None
    if not all(
        type(it) is torch.Tensor and it.is_cpu and not it.is_sparse for it in dataset.tensors
    ):
        return None
    try:
        index = torch.frombuffer(array("q", indices), dtype=torch.int64)
        return [each.index_select(0, index) for each in dataset.tensors]
    except (IndexError, OverflowError, RuntimeError, TypeError):
        # Row by row, a negative index works, and a wrong one costs only its own record.
        return None


def _is_plain_subset(kind: type[Any]) -> bool:
    lookups = ("__getitem__", "__getitems__")
    return all(getattr(kind, name, None) is getattr(Subset, name) for name in lookups)


def _seeded(items: list[Any], order: Order, seed: Seeder) -> Iterator[Any]:
    for item, number in zip(items, record_seeds(order.pass_seed, order.ids), strict=True):
        seed(number)
        yield item


def _batch_seed(pass_seed: int, first_id: int, purpose: int) -> int:
    (of_record,) = record_seeds(pass_seed, [first_id])
    return record_seeds(of_record, [purpose])[0]


def get_items(dataset: Any, indices: list[int]) -> list[Any]:
    rows = dataset.__getitems__(indices)
    if isinstance(rows, list) and len(rows) == len(indices):
        return rows
    raise TypeError("the data set's __getitems__ must return a list with a row for each index")


def collate_alone(collate_fn: Callable[[Any], Any], rows: list[Any]) -> Any:
    """For `batch_size=None`, where a row is a batch."""
    return collate_fn(rows[0])
