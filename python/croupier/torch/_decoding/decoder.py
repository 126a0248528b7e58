"""Runs the user's functions: it turns records into rows, and rows into a batch."""

import json
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.utils.data import Dataset, Subset, TensorDataset, default_collate, default_convert

from ..._native import Plan, Round, record_seeds, unpack_row
from ..._values import to_array
from .collating import collate_rows
from .seeding import random_states, restoring_generators, run_seeded, seed_all

Transform = Callable[[Any], Any]
Collate = Callable[[Any], Any]

# These data sets and transforms draw no random numbers, so they need no seeding.
_PLAIN_DATASETS = (type(None), range, list, tuple, TensorDataset)
_PLAIN_TRANSFORMS = (None, json.loads, bytes.decode, int, float, len)
# These collate functions draw no random numbers either, and do not change their rows.
_PLAIN_COLLATES = (default_collate, default_convert, collate_rows, list, tuple, len)


class Order(NamedTuple):
    """A work order: one rank's records of one round, to be decoded together."""

    pass_seed: int
    ids: list[int]
    # The records of files, or the indices that a sampler has chosen. None: the ids are the indices.
    records: list[Any] | None
    record_kind: str
    # Whether to collate the rows too. Collating is skipped if a record is dropped or raises.
    collate: bool


class Decoded(NamedTuple):
    # A row for each record.
    rows: Iterable[Any]
    # The places of the records that the transform dropped.
    dropped: Sequence[int] = ()
    # Each exception, with the places of the records that it cost.
    raised: Sequence[tuple[list[int], Exception]] = ()
    # The batch in a tuple, if the rows are collated.
    batch: tuple[Any] | None = None
    # Under a budget, each record's size, and its group if there are groups.
    sizes: Sequence[int] | None = None
    groups: Sequence[int] = ()

    def lost(self) -> set[int]:
        return {*self.dropped, *(place for places, _ in self.raised for place in places)}


class AnyDecoder:
    """What a driver and its workers need of a decoder."""

    # The user's data set, which `get_worker_info` shows in a worker.
    dataset: Any = None
    # Whether `decode` gives documents, and `collate` takes a list of documents for each row.
    is_packed = False
    # Whether a round may be collated before it is known to be a step. The rows must stay intact.
    collates_early = False
    # Whether collating runs no code of the user's, and so needs no worker.
    collates_natively = False

    def order(self, round: Round, plans: list[Plan], indices: Sequence[Any] | None) -> Any:
        """Makes the work order that `decode` takes. `indices` are those that a sampler drew."""
        ((_, seed, ids, records),) = round.take_parts()
        records = records if indices is None else [indices[place] for place in ids]
        collates = self.collates_early and round.expects_whole
        return Order(seed, ids, records, plans[0].record_kind, collates)

    def decode(self, order: Any) -> Decoded:
        raise NotImplementedError

    def collate(self, rows: list[Any], seed: int, number: int) -> Any:
        """`number` tells the batches of one seed apart."""
        raise NotImplementedError

    def given_rows(self, rows: list[Any]) -> list[Any]:
        """`rows` as the user's `collate_fn` gets them."""
        return rows


class Decoder(AnyDecoder):
    def __init__(
        self,
        dataset: Any,
        transform: Transform | None,
        collate_fn: Collate,
        looks_up_batches: bool = True,
    ) -> None:
        self.dataset = dataset
        # A partial wraps the user's function, as its first argument.
        is_wrapped = isinstance(collate_fn, partial) and collate_fn.func in _WRAPPERS
        inner = collate_fn.args[0] if isinstance(collate_fn, partial) and is_wrapped else collate_fn
        self.collates_early = inner in _PLAIN_COLLATES
        self._looks_up_batches = looks_up_batches
        # Whether the data set's batches are known to be padded as a whole.
        self._pads_batches = False
        self._transform = transform
        self._collate_fn = collate_fn

    def decode(self, order: Order) -> Decoded:
        dataset, items = self.dataset, order.ids if order.records is None else order.records
        # A Subset looks its items up as a batch, which would tie their seeds to the batch.
        while _is_plain_subset(type(dataset)):
            items = [dataset.indices[index] for index in items]
            dataset = dataset.dataset
        is_default = self._transform is None and self._collate_fn is default_collate
        if is_default and order.collate and (batch := _select_rows(dataset, items)):
            return Decoded(map(dataset.__getitem__, items), batch=(batch,))
        is_plain = self._transform in _PLAIN_TRANSFORMS and type(dataset) in _PLAIN_DATASETS
        had_gpu = torch.cuda.is_initialized()
        with nullcontext() if is_plain else restoring_generators():
            decoded = self._make_rows(dataset, items, order, is_seeded=not is_plain)
        if not (is_plain or had_gpu) and torch.cuda.is_initialized():
            # The user's code has just started CUDA, whose generator could not be seeded before.
            return self.decode(order)
        if not order.collate or decoded.dropped or decoded.raised:
            return decoded
        try:
            return decoded._replace(batch=(self._collate_fn(decoded.rows),))
        except Exception as error:
            return decoded._replace(raised=[(list(range(len(items))), error)])

    def collate(self, rows: list[Any], seed: int, number: int) -> Any:
        if self.collates_early:
            return self._collate_fn(rows)
        return run_seeded(lambda: self._collate_fn(rows), _batch_seed(seed, number, purpose=1))

    def _make_rows(self, dataset: Any, items: list[Any], order: Order, is_seeded: bool) -> Decoded:
        steps = [] if self._transform is None else [self._transform]
        if dataset is not None:
            try:
                together = self._look_up_batch(dataset, items, order)
            except Exception as error:
                return Decoded([None] * len(items), raised=[(list(range(len(items))), error)])
            if together is None:
                steps.insert(0, dataset.__getitem__)
            else:
                items = together
        elif order.record_kind == "row":
            steps.insert(0, unpack_row)
        elif order.record_kind != "bytes":
            steps.insert(0, partial(to_array, dtype=order.record_kind))
        if not steps:
            return Decoded(list(items))

        made = _seeded(items, order) if is_seeded else iter(items)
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
        if self._transform is None:
            return Decoded(rows, raised=raised)
        failed = {place for (place,), _ in raised}
        dropped = [at for at, row in enumerate(rows) if row is None and at not in failed]
        return Decoded(rows, dropped, raised)

    def _look_up_batch(self, dataset: Any, items: list[Any], order: Order) -> list[Any] | None:
        """Looks the items up with `__getitems__`. None means that each must be looked up alone.

        If `__getitems__` draws random numbers, a row would depend on its batch, and so on the
        number of ranks. From then on, each item is looked up alone with its own seed. The
        exception is a data set that pads across its batch, whose items must stay together.
        """
        if not (self._looks_up_batches and getattr(dataset, "__getitems__", None) and items):
            return None
        seed_all(_batch_seed(order.pass_seed, order.ids[0], purpose=0))
        before = random_states()
        together = get_items(dataset, items)
        if self._pads_batches or random_states() == before:
            return together
        # A data set may have no other way to look up an item.
        if type(dataset).__getitem__ is not Dataset.__getitem__:
            alone = map(dataset.__getitem__, _seeded(items, order))
            self._pads_batches = _have_one_shape(together) and not _have_one_shape(alone)
            if not self._pads_batches:
                self._looks_up_batches = len(items) == 1
                return None
        return together


def _have_one_shape(rows: Iterable[Any]) -> bool:
    def shape(value: Any) -> Any:
        if isinstance(value, Mapping):
            return [shape(each) for each in value.values()]
        if isinstance(value, list | tuple):
            return [shape(each) for each in value]
        return getattr(value, "shape", None)

    first, *others = map(shape, rows)
    return all(other == first for other in others)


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


def _seeded(items: list[Any], order: Order) -> Iterator[Any]:
    for item, seed in zip(items, record_seeds(order.pass_seed, order.ids), strict=True):
        seed_all(seed)
        yield item


def _batch_seed(pass_seed: int, first_id: int, purpose: int) -> int:
    (of_record,) = record_seeds(pass_seed, [first_id])
    return record_seeds(of_record, [purpose])[0]


def get_items(dataset: Any, indices: list[int]) -> list[Any]:
    rows = dataset.__getitems__(indices)
    if isinstance(rows, list) and len(rows) == len(indices):
        return rows
    raise TypeError("the data set's __getitems__ must return a list with a row for each index")


def collate_alone(collate_fn: Collate, rows: list[Any]) -> Any:
    """For `batch_size=None`, where a row is a batch."""
    return collate_fn(rows[0])


def collate_drawn(collate_fn: Collate, rows: list[list[tuple[Any, Any]]]) -> tuple[list[Any], Any]:
    """For a `batch_sampler`, where a row is a batch's indices and items."""
    return [index for index, _ in rows[0]], collate_fn([item for _, item in rows[0]])


_WRAPPERS = (collate_alone, collate_drawn)
