"""Decodes work orders, in this process or ahead of need in worker processes."""

import pickle
import traceback
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol, TypeAlias

import torch
from torch.utils.data import DataLoader, Dataset, get_worker_info
from torch.utils.data._utils.pin_memory import pin_memory

from .._errors import describe
from ._decoding import Decoded
from ._rows import pickle_rows

# An `Order`, or for a mix a list of sources and their orders.
AnyOrder: TypeAlias = Any
Orders = Callable[[], AnyOrder | None]


class AnyDecoder(Protocol):
    dataset: Any
    leaves_rows_alone: bool

    def decode(self, order: AnyOrder) -> Decoded: ...

    def collate(self, rows: Any, pass_seed: int, first_id: int) -> Any: ...


class WorkerOptions(NamedTuple):
    """As for `DataLoader`."""

    num_workers: int
    pin_memory: bool
    worker_init_fn: Callable[[int], None] | None
    multiprocessing_context: Any
    prefetch_factor: int | None
    persistent_workers: bool
    timeout: float


class _WorkerTraceback(Exception):
    """Shows where in a worker an error was raised."""


class _InWorker(Dataset[Any]):
    """The data set of the pool's `DataLoader`. Its indices are orders, which it decodes."""

    def __init__(self, decoder: AnyDecoder, worker_init_fn: Callable[[int], None] | None) -> None:
        self._decoder = decoder
        self._worker_init_fn = worker_init_fn

    def start(self, worker: int) -> None:
        # The user's code expects to find its own data set there.
        object.__setattr__(get_worker_info(), "dataset", self._decoder.dataset)
        if self._worker_init_fn is not None:
            self._worker_init_fn(worker)

    def __getitem__(self, order: AnyOrder | None) -> tuple[Any, bytes] | None:
        """Returns the batch, which PyTorch moves through shared memory, and the rest pickled."""
        if order is None:
            return None
        rows, batch, is_collated, dropped, raised = self._decoder.decode(order)
        errors = [(places, *_portable(error)) for places, error in raised]
        return batch, pickle_rows((None if is_collated else rows, dropped, errors))


def _portable(error: Exception) -> tuple[Exception, str]:
    trace = "".join(traceback.format_exception(error))
    try:
        return pickle.loads(pickle.dumps(error)), trace
    except Exception:
        return RuntimeError(describe(error)), trace


def _unpack(result: tuple[Any, bytes]) -> Decoded:
    rows, dropped, errors = pickle.loads(result[1])
    for _, error, trace in errors:
        error.__cause__ = _WorkerTraceback(trace)
    raised = [(places, error) for places, error, _ in errors]
    return Decoded(rows, result[0], rows is None, dropped, raised)


def _no_order() -> None:
    return None


def _unchanged(result: Any) -> Any:
    return result


class _Sampler:
    """Feeds orders to the pool. It yields None while it has none, since it must never end."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.orders: Orders = _no_order
        # Orders to decode again. They go first, and no new order is taken until they are done.
        self.again: deque[AnyOrder] = deque()
        self.is_paused = False
        # For each order under way, whether it came from `again`.
        self.is_repeat: deque[bool] = deque()

    def __iter__(self) -> Iterator[AnyOrder | None]:
        while True:
            self.is_repeat.append(bool(self.again))
            if self.again:
                yield self.again.popleft()
            else:
                yield None if self.is_paused else self.orders()


class Workers:
    """A `DataLoader` serves as the pool, so workers start and fail in the familiar way."""

    def __init__(self, decoder: AnyDecoder, options: WorkerOptions) -> None:
        self.decoder = decoder
        # Whether the driver leaves filler out of a batch that has real rows.
        self.omits_filler = False
        self._options = options
        self._pins = options.pin_memory and torch.cuda.is_available()
        self._sampler = _Sampler()
        # Without its own generator, the pool would draw its seed from the global one.
        self._generator = torch.Generator()
        self._pool = self._make_pool()
        self._results: Iterator[Any] | None = None
        self._ready: deque[Decoded] = deque()

    @property
    def orders_ahead(self) -> int:
        """How many orders keep the workers busy, counting the one that waits for its turn."""
        return self._pool.num_workers * (self._pool.prefetch_factor or 0) + 1

    @property
    def leaves_rows_alone(self) -> bool:
        """Whether rows stay in this process, unchanged, so that decoding twice is harmless."""
        return self._options.num_workers == 0 and self.decoder.leaves_rows_alone

    def start(self, orders: Orders, seed: int) -> None:
        self.stop()
        # PyTorch reports a worker's death from a signal handler, which may have run in the user's
        # code. So a persistent worker can be dead without our having seen an error.
        processes = getattr(self._pool._iterator, "_workers", [])
        if not all(process.is_alive() for process in processes):
            self._pool = self._make_pool()
        self._sampler.orders = orders
        self._generator.manual_seed(seed)

    def next(self) -> Decoded:
        """The result of the next order, which must exist."""
        if self._options.num_workers == 0:
            order = self._sampler.orders()
            assert order is not None
            decoded = self.decoder.decode(order)
            return decoded._replace(batch=pin_memory(decoded.batch)) if self._pins else decoded
        while not self._ready:
            self._receive(self._ready)
        return self._ready.popleft()

    def decode_again(self, orders: list[AnyOrder]) -> list[Decoded]:
        if self._options.num_workers == 0:
            return list(map(self.decoder.decode, orders))
        results: deque[Decoded] = deque()
        self._sampler.again.extend(orders)
        self._sampler.is_paused = True
        while len(results) < len(orders):
            self._receive(results)
        self._sampler.is_paused = False
        return list(results)

    def collate(self, rows: Any, pass_seed: int, first_id: int) -> Any:
        batch = self.decoder.collate(rows, pass_seed, first_id)
        return pin_memory(batch) if self._pins else batch

    def stop(self) -> None:
        """Ends the workers, unless they are persistent."""
        self._results = None
        self._ready.clear()
        self._sampler.reset()

    def _receive(self, repeats: deque[Decoded]) -> None:
        try:
            if self._results is None:
                self._results = iter(self._pool)
            result = next(self._results)
        except BaseException:
            # Persistent workers would stay broken.
            self._pool = self._make_pool()
            raise
        results = repeats if self._sampler.is_repeat.popleft() else self._ready
        if result is not None:
            results.append(_unpack(result))

    def _make_pool(self) -> DataLoader[Any]:
        in_worker = _InWorker(self.decoder, self._options.worker_init_fn)
        options: dict[str, Any] = self._options._asdict() | {"worker_init_fn": in_worker.start}
        return DataLoader(
            in_worker,
            batch_size=None,
            sampler=self._sampler,
            collate_fn=_unchanged,
            generator=self._generator,
            **options,
        )
