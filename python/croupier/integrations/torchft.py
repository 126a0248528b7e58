"""A Loader for torchft, whose replica groups die and rejoin while the others train on."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from types import TracebackType
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist
from torch.utils.data import default_collate
from torch.utils.data._utils.pin_memory import pin_memory as pinned
from torchft import Manager
from torchft.optim import OptimizerWrapper

from .. import _arguments
from .._arguments import OnFailure, ReadOptions, whole
from .._blame import may_be_a_records_fault
from .._errors import BadData, Closed, Error, InvalidArgument, describe, of_rank
from .._native import Plan, Replica
from ..torch._decoding.collating import collate_rows
from ..torch._decoding.decoder import Decoder
from ..torch._inputs.mix import Mix
from ..torch._inputs.source import Source, dataset_of, names_files
from ..torch._ranks.group import Ranks, default_group, group_of
from ..torch._sessions.session import Location, locate_in
from ..torch._steps.held_rows import copy_of
from ..torch._workers.pool import WorkerOptions, Workers
from ._common.versions import require
from ._torchft.dealt_batches import DealtBatches
from ._torchft.gradient_watch import GradientWatch
from ._torchft.step_vote import LOCAL_STEPS, Optimizer, gather_claims

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["Loader"]

require("torchft", "0.2")

_STATE_VERSION = 1
# A loop that takes this many batches without a step would take filler for ever.
_MOST_IN_A_STEP = 4096
# How many records are tried for a first row of filler.
_MOST_FOR_FILLER = 100_000


class Loader:
    """Makes a replica group one trainer of a named job, and trains each record once in each pass.

    A record counts as trained when its gradient is in the surviving weights. Use `optimizer` in
    place of torchft's wrapper. All ranks of a group must use the Loader alike; only `state_dict`,
    `load_state_dict`, `locate` and `close` may be called on one rank alone.

    Args:
        manager: This rank's torchft manager. The Loader's state heals through it.
        data: File patterns, or a map-style data set.
        batch_size: The most rows for each rank and batch.
        shuffle: Whether each pass has a random order of its own.
        job: The job's name, which is the same for all replica groups.
        addr: The masters, comma-separated. Default: `CROUPIER_ADDR`, or 127.0.0.1:7070.
        transform: Makes a row from a record or an item. Returning `None` drops the record.
        num_workers: How many processes run `__getitem__` and `transform`.
        collate_fn: Makes a batch from a list of rows. Default: as for `croupier.torch.Loader`.
        pin_memory: Whether batches come in pinned memory, for faster copies to a GPU.
        worker_init_fn: Is called in each worker as it starts, with the worker's number.
        multiprocessing_context: How workers are started, as for `DataLoader`.
        prefetch_factor: How many batches each worker prepares ahead. Default: 2.
        seed: With the pass, decides the shuffle and the random numbers that `transform` draws.
        process_group: The ranks of this replica group that divide a batch, or a one-dimensional
            `DeviceMesh`. Default: all of them.
        on_failure: With "raise", failed records raise `TasksFailed`. "warn" goes on without them.
        chunks_per_task: The size of a task, in chunks. The default suits the data.
        records_per_task: The size of a task, in records.
        client_options: More arguments of `Client`, such as `token` or `via_master`.
        **reading: How to read files: see `ReadOptions`.

    Attributes:
        ids: The record id behind each row of the batch in hand.
        padding: How many rows of the batch in hand are filler: none, or all.
    """

    def __init__(
        self,
        manager: Manager,
        data: Any,
        batch_size: int = 1,
        shuffle: bool = False,
        *,
        job: str,
        addr: str | None = None,
        transform: Callable[[Any], Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        pin_memory: bool = False,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        prefetch_factor: int | None = None,
        seed: int = 0,
        process_group: "dist.ProcessGroup | dist.DeviceMesh | None" = None,
        on_failure: OnFailure = "raise",
        chunks_per_task: int | None = None,
        records_per_task: int | None = None,
        client_options: Mapping[str, Any] | None = None,
        **reading: "Unpack[ReadOptions]",
    ) -> None:
        if isinstance(data, Mix | Source):
            raise InvalidArgument("replicas take one data set, and no Mix or Source")
        if not job:
            raise InvalidArgument("give the name of the job that all replica groups share")
        source = Source(
            data,
            chunks_per_task=chunks_per_task,
            records_per_task=records_per_task,
            **reading,
        )
        dataset = dataset_of(source, shuffle, seed, temporary=False)
        options = _arguments.client_options(
            addr, job, on_failure=on_failure, **(client_options or {})
        )
        self.ids: list[int] = []
        self.padding = 0
        self._manager = manager
        self._batch_size = whole("batch_size", batch_size, least=1)
        self._ranks = ranks = Ranks(_replica_group(manager))
        dividing = group_of(process_group)
        share = (ranks.rank, ranks.size) if dividing is None else (dividing.rank(), dividing.size())
        self._group_batch_size = self._batch_size * share[1]
        # Rank 0 talks to the master and to the other replica groups, and tells its own ranks.
        self._replica: Replica | None = None

        def join() -> tuple[bytes, bytes, int]:
            self._replica = Replica(options, dataset)
            return self._replica.plan(), self._replica.trained(), dataset["seed"]

        plan, trained, self._seed = ranks.broadcast_slow("joining its job", join)
        self._plan = Plan(plan)
        self._follow(trained)
        has_files = names_files(data)
        collate_fn = collate_fn or (collate_rows if has_files else default_collate)
        decoder = Decoder(None if has_files else data, transform, collate_fn)
        starting = (worker_init_fn, multiprocessing_context, prefetch_factor)
        workers = Workers(decoder, WorkerOptions(num_workers, pin_memory, *starting, False, 0))
        self._jobs = workers.start(self._seed + ranks.rank)
        self._pins = pin_memory and torch.cuda.is_available()
        self._batches = DealtBatches(self._plan, has_files, self._jobs, share)
        self._optimizer: Optimizer | None = None
        self._batches_in_step = 0
        self._batches_taken = 0
        self._watch = GradientWatch()
        # The records that raised, which fail if the caller goes on without them.
        self._raised: dict[int, str] = {}
        self._is_closed = False
        self._choose_filler()
        manager.register_state_dict_fn(f"croupier/{job}", self._heal, self.state_dict)

    def optimizer(self, optimizer: torch.optim.Optimizer) -> OptimizerWrapper:
        """Wraps the optimizer, as torchft's wrapper does, but skips steps that have only filler."""
        inner = optimizer.optim if isinstance(optimizer, OptimizerWrapper) else optimizer
        self._optimizer = Optimizer(self._manager, inner, self._forget_gradients, self._vote)
        return self._optimizer

    def __iter__(self) -> Iterator[Any]:
        """Yields batches until the whole pass is trained. All groups end at the same step."""
        pass_number = self._pass_number
        while self._pass_number == pass_number:
            yield self._next_batch()

    def passes(self, until: int) -> Iterator[int]:
        """Yields the pass that is being trained, until it reaches `until`."""
        while self._pass_number < whole("until", until):
            before = self._pass_number, self._batches_taken
            yield self._pass_number
            if before == (self._pass_number, self._batches_taken):
                raise Error(f"pass {before[0]} is unread; iterate over the Loader")

    def locate(self, id: int) -> Location:
        """The file that holds a record, and its number there."""
        return locate_in(self._plan, id)

    def state_dict(self) -> dict[str, Any]:
        """Which records the weights are trained on. Save this with them and the manager's state."""
        return {"version": _STATE_VERSION, "position": self._trained.hex()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next step restores the job to this state, unless another replica is further on."""
        self._load(state, heals=False)

    def close(self) -> None:
        """Hands back what is not trained, and leaves the job."""
        self._close(None)

    def __enter__(self) -> "Loader":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._close(describe(error) if error and may_be_a_records_fault(error) else None)

    def _next_batch(self) -> Any:
        if self._is_closed:
            raise Closed("the Loader is closed")
        if self._optimizer is None or self._batches_in_step == _MOST_IN_A_STEP:
            raise InvalidArgument(
                "records count as trained only through loader.optimizer(optimizer), so step with "
                f"that in place of torchft's wrapper, on filler too. {LOCAL_STEPS}"
            )
        self._optimizer.refuse_local_steps()
        self._watch.finish_batch()
        new, (held, upcoming) = self._ranks.broadcast_slow("taking records", self._take)
        for number, records in new:
            self._batches.add(number, records, self._pass_seed)
        self._batches.keep_only(held)
        if upcoming is not None:
            self._raise_errors(upcoming[0])
        rows = [] if upcoming is None else self._batches.rows(*upcoming)
        batch = self._ranks.together("collating", lambda: self._collate(rows))
        if self._replica is not None:
            self._replica.hand_out(None if upcoming is None else upcoming[0])
        self._watch.hand_out(self._optimizer.parameters(), is_filler=not rows)
        self._batches_taken += 1
        self._batches_in_step += 1
        return batch

    def _take(self) -> tuple[list[Any], tuple[list[int], tuple[int, list[bool]] | None]]:
        assert self._replica is not None
        self._watch.refuse_endless_failures()
        while self._raised:
            id, cause = self._raised.popitem()
            # The record's lease may be gone. The master then deals the record again.
            with suppress(InvalidArgument):
                self._replica.fail([id], cause)
        new = self._replica.take(self._group_batch_size, self._jobs.ahead)
        return new, self._replica.batches()

    def _raise_errors(self, number: int) -> None:
        errors: dict[int, Exception] = {}

        def decode() -> dict[int, str]:
            errors.update(self._batches.take_errors(number))
            return {id: describe(error) for id, error in errors.items()}

        causes = self._ranks.gather("decoding", decode)
        if self._ranks.leads:
            self._raised |= {id: cause for each in causes for id, cause in each.items()}
        for id, error in errors.items():
            raise self._batches.placed(error, id)
        for rank, each in enumerate(causes):
            for cause in each.values():
                raise of_rank(rank, cause)

    def _collate(self, rows: list[tuple[int, Any]]) -> Any:
        self.padding = 0 if rows else self._batch_size
        if not rows:
            assert self._batches.filler is not None
            rows = [self._batches.filler] * self._batch_size
        self.ids = [id for id, _ in rows]
        decoder = self._jobs.decoder
        # A failed step collates its rows again, and a collate_fn may change them, so copy them.
        copies = [row if decoder.collates_early else copy_of(row) for _, row in rows]
        batch = decoder.collate(copies, self._pass_seed, self.ids[0])
        return pinned(batch) if self._pins else batch

    def _choose_filler(self) -> None:
        start, most = 0, min(self._plan.records, _MOST_FOR_FILLER)
        while start < most:
            end = min(most, 2 * start + 2)
            records = self._ranks.broadcast("reading filler", partial(self._sample, start, end))
            choose = partial(self._batches.choose_filler, records, self._pass_seed)
            if all(self._ranks.gather("reading filler", choose)):
                return
            start = end
        raise BadData(f"none of the first {most} records can be read and gives a row")

    def _sample(self, start: int, end: int) -> tuple[list[int], list[bytes]]:
        assert self._replica is not None
        return self._replica.sample(start, end)

    def _forget_gradients(self) -> None:
        self._watch.zero_grad()
        if self._replica is not None:
            self._replica.forget_gradients()

    def _vote(self) -> bool:
        """Whether the optimizer takes this step."""
        manager, replica = self._manager, self._replica
        if not self._batches_in_step:
            raise InvalidArgument(
                "a second step on one batch would train on its records twice; take a batch for "
                "each step, and give all parameters to one optimizer"
            )
        has_gradients = self._watch.end_step()
        self._batches_in_step, place, is_committed = 0, None, False
        try:
            if replica is not None:
                place = self._agree_on_records(replica, has_gradients)
            is_committed = manager.should_commit()
        finally:
            trains = replica is not None and replica.conclude(is_committed, place)
        trains, trained = self._ranks.broadcast(
            "ending a step", lambda: (trains, b"" if replica is None else replica.trained())
        )
        self._follow(trained)
        return trains

    def _agree_on_records(self, replica: Replica, has_gradients: bool) -> int | None:
        """This replica's place among those whose gradients count."""
        assert self._optimizer is not None
        manager, device = self._manager, self._optimizer.parameters()[0].device
        claims = gather_claims(manager, replica.claim() if has_gradients else None, device)
        if claims is not None and not replica.tally(claims):
            manager.report_error(Error("this step would train on a record twice"))
        return manager.participating_rank() if manager.is_participating() else None

    def _heal(self, state: Mapping[str, Any]) -> None:
        self._load(state, heals=True)

    def _load(self, state: Mapping[str, Any], heals: bool) -> None:
        try:
            is_known = state["version"] == _STATE_VERSION and "step" not in state
            trained = bytes.fromhex(state["position"])
        except (KeyError, TypeError, ValueError):
            is_known = False
        if not is_known:
            raise InvalidArgument("this is not a state that this version's torchft Loader saved")
        if self._replica is not None:
            self._replica.load(trained, heals)
        self._follow(trained)

    def _follow(self, trained: bytes) -> None:
        self._pass_number, self._pass_seed = Replica.pass_of(trained, self._seed)
        self._trained = trained

    def _close(self, crash: str | None) -> None:
        self._is_closed = True
        self._watch.close()
        self._jobs.stop()
        if self._replica is not None:
            self._replica.close(crash)


def _replica_group(manager: Manager) -> "dist.ProcessGroup | None":
    size, group = manager._group_world_size, default_group()
    if size > 1 and (group is None or group.size() != size):
        raise InvalidArgument(
            f"the manager's replica group has {size} ranks; "
            "call init_process_group for just those before making the Loader"
        )
    return group if size > 1 else None
