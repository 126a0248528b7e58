"""A session is a Loader's data, opened by one group of ranks, with its plans and progress."""

import hashlib
import json
import os
import uuid
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any, NamedTuple

from ..._arguments import whole
from ..._errors import DatasetMismatch, InvalidArgument, warn
from ..._native import Link, Plan, Progress, Readers, Run, source_seed
from .._decoding.native import NativeDecoder
from .._inputs.mix import Pack, SourceAccount, naming
from .._ranks.group import Ranks
from .._ranks.waits import Waits, timed
from .._steps.open_sources import OpenSources
from .._steps.reading import Batching, Making, Reading
from .indexing import open_plan
from .state import LoaderState


class Location(NamedTuple):
    """Where a record is stored.

    Attributes:
        file: The file that holds the record. `None` for a map-style data set.
        number: The record's number in that file, from 0, or its index in the data set.
    """

    file: str | None
    number: int


class Wanted(NamedTuple):
    """What a session opens."""

    # By sorted name, each data set's arguments for the binding.
    datasets: Mapping[str, dict[str, Any]]
    # None unless it is a mix.
    weights: Mapping[str, float] | None
    pack: Pack | None
    seed: int
    # For each data set, the sorted ids of the records to pass over.
    excluded: list[list[int]]
    # Whether the Loader mixes, packs or has a budget.
    has_sources: bool


class Share(NamedTuple):
    """The part of a named job's pass that the ranks hold."""

    position: bytes
    offsets: list[tuple[int, int]]
    is_all: bool


def has_master(options: Mapping[str, Any]) -> bool:
    return options["addr"] is not None or bool(os.environ.get("CROUPIER_ADDR"))


class Session:
    """All methods but `upcoming`, `locate`, `waits` and `close` are collective.

    With a master, each source is a job that only shows the progress.
    """

    # Whether other trainers may read its job too.
    is_shared = False

    def __init__(
        self,
        ranks: Ranks,
        options: dict[str, Any],
        name: str | None,
        batching: Batching,
        wanted: Wanted,
    ) -> None:
        self.ranks = ranks
        self.pid = os.getpid()
        # Whether the user gave job=.
        self.is_named = options["job"] is not None
        self._has_master = has_master(options)
        self._raises_on_failure = options["raise_on_failure"]
        self._wanted = wanted
        # The latest iteration's reading, kept until its last batch is acknowledged.
        self._reading: Reading | None = None
        self.is_reading = False
        # Set when that iteration ends its pass, until the master is told.
        self._ended: Batching | None = None
        self._failed = 0
        self._is_closed = False

        choices = {"job": options["job"], "on_failure": self._raises_on_failure}
        self._compare(batching._asdict() | _to_match(wanted) | choices | {"addr": self._has_master})
        job = options["job"] or f"{name or 'loader'}-{uuid.uuid4().hex[: 8 if name else 32]}"
        self.job, self.seed = ranks.broadcast("starting", lambda: (job, wanted.seed))
        self._links: list[Link] = []
        self.sources = self._open(options)
        # The number of records, over all sources.
        self.records = sum(plan.records for plan in self.sources.plans)
        self.progress = self._start()
        self.progress.replace_seed(self.seed)
        self.catch_up()

    @property
    def failed(self) -> int:
        """How many records have failed, over all passes."""
        accounts = self.accounts().values()
        return sum(account.failed for account in accounts) if accounts else self._failed

    def count_failed(self, records: int) -> None:
        self._failed += records

    def accounts(self) -> dict[str, SourceAccount]:
        return {name: SourceAccount(*numbers) for name, numbers in self.progress.accounts()}

    def locate(self, id: Any) -> Location:
        names, plans = self.sources.names, self.sources.plans
        if not self.sources.is_mix:
            return locate_in(plans[0], id)
        if not isinstance(id, tuple | list) or len(id) != 2 or id[0] not in names:
            raise InvalidArgument(f"an id in a mix is one of {names} and a number, not {id!r}")
        with naming(id[0]):
            return locate_in(plans[names.index(id[0])], id[1])

    def length(self, batching: Batching, records: int) -> int:
        return Progress.steps_for(records, self._shape(batching))

    def waits(self) -> Waits | None:
        """None until a batch has been asked for."""
        summary = self.ranks.waits.summary()
        return None if summary is None else Waits(*summary)

    def upcoming(self) -> Progress:
        """Where a new iteration would start."""
        progress = self.progress.copy()
        if progress.is_begun and not self.is_named:
            progress.end_pass()
        return progress

    def load(self, state: LoaderState, batching: Batching) -> None:
        """All ranks give the same `state`."""
        progress = self._read(state, batching)
        self.finish_iteration()
        self.move_to(progress)
        self._failed = state.failed

    def take_back(self, state: LoaderState, batching: Batching) -> None:
        """Returns to the state before the batch in hand, which was only looked at."""
        self.load(state, batching)

    def move_to(self, progress: Progress) -> None:
        self.progress = progress
        Link.move_all(self._links, progress)

    def start(self, making: Making, share: Share | None = None) -> Reading:
        self._acknowledge()
        self._reading = self._begin(self.progress, making, share, self._links)
        self.is_reading = True
        return self._reading

    def preview(self, progress: Progress, making: Making) -> Reading:
        """Starts a reading that moves neither the Loader nor its job."""
        return self._begin(progress, making, None, [])

    def reads_with(self, reading: Reading) -> bool:
        return self._reading is reading

    def stop_reading(self) -> None:
        """Ends the workers and the reads. The batch in hand stays unacknowledged."""
        if self._reading is not None and self.is_reading and self.pid == os.getpid():
            self.is_reading = False
            self._reading.stop()

    def end_pass(self, batching: Batching, failures: str | None) -> None:
        """Called just before the last batch is delivered, since the caller may ask for no more."""
        self.progress.end_pass()
        self._ended = batching
        self._report_failures(failures)

    def finish_iteration(self) -> None:
        """Acknowledges the batch in hand, and tells the master if that ended a pass."""
        self._acknowledge()
        ended, self._ended = self._ended, None
        if ended is not None and self._has_master:
            with timed(self.ranks.waits.await_master):
                self._report_end(ended)

    def skip_pass(self) -> None:
        """Gives up the rest of a pass, unless it is a named job's, which goes on next time."""
        if self.is_named:
            return
        if not self.progress.is_begun:
            Link.move_all(self._links, self.progress)
        for link in self._links:
            link.end_pass()
        self.progress.end_pass()

    def catch_up(self) -> None:
        """Learns what the other trainers of a shared job have done."""

    def close(self, acknowledge: bool) -> None:
        if self._is_closed or self.pid != os.getpid():
            return
        self._is_closed = True
        self.stop_reading()
        if acknowledge:
            self._acknowledge()
        links, self._links, self._reading = self._links, [], None
        if acknowledge and self.is_shared and self._ended is not None and self._ended.drop_last:
            for link in links:
                link.end_pass()
        # Closing waits for the master, which may be away. Dropping a shared job's link does not.
        if acknowledge or not self.is_shared:
            Link.close_all(links)

    def _open(self, options: dict[str, Any]) -> OpenSources:
        datasets, weights, _, _, excluded, has_sources = self._wanted
        is_mix = weights is not None
        via_master = options["via_master"] and self._has_master
        plans = []
        readers: list[Readers] = []
        for (name, dataset), ids in zip(datasets.items(), excluded, strict=True):
            job = f"{self.job}/{name}" if is_mix else self.job
            own = options | {"job": job, "via_master": via_master}
            seeded = dataset | {"seed": source_seed(self.seed, name) if has_sources else self.seed}
            with naming(name) if is_mix else nullcontext():
                plan, link = open_plan(self.ranks, own if self._has_master else None, seeded)
                _check_excluded(ids, plan)
            plans.append(plan)
            self._links += [] if link is None else [link]
            # A master that reads for the ranks must be told which job.
            readers.append(readers[0] if readers and not via_master else Readers(own))
        return OpenSources(list(datasets), plans, readers, is_mix)

    def _start(self) -> Progress:
        (names, plans, *_), (_, weights, pack, *_) = self.sources, self._wanted
        packing = None if pack is None else (pack.length, bool(pack.split))
        if weights is not None:
            return Progress.of_mix(list(zip(names, weights.values(), plans, strict=True)), packing)
        if self._wanted.has_sources:
            return Progress.of_one(names[0], plans[0], packing)
        return Progress.of_pass(plans[0])

    def _read(self, state: LoaderState, batching: Batching) -> Progress:
        progress = self._start()
        if state.position:
            progress, missing = progress.load(state.position, state.step, self._shape(batching))
            for name in missing:
                warn(
                    f"the state's source {name!r} is not in this mix. "
                    "States keep its place, so that it goes on from there if it comes back"
                )
        if (saved_seed := progress.replace_seed(self.seed)) is not None:
            raise DatasetMismatch(
                f"the state was saved with seed={saved_seed}, and this Loader has {self.seed}, so "
                f"transforms would draw other random numbers; give it seed={saved_seed}"
            )
        return progress

    def _begin(
        self, progress: Progress, making: Making, share: Share | None, links: list[Link]
    ) -> Reading:
        batching, workers = making.batching, making.workers
        options = workers.options
        rounds = options.num_workers * (options.prefetch_factor or 2) + 1
        doing = (
            f"starting pass {progress.pass_number} at step {progress.step} "
            f"with batches of {batching.batch_size} and drop_last={batching.drop_last}"
        )
        mine = (rounds, options.num_workers, int(not making.looks_ahead))
        rounds, most_workers, stays_here = self.ranks.largest(doing, mine)
        settings = {
            "shape": self._shape(batching),
            "budget": batching.budget,
            "seed": self.seed,
            "lanes": batching.lanes,
            "rounds_ahead": rounds,
            "skips_unread": not self._raises_on_failure,
            "omits_filler": making.omits_filler,
            "keeps_columns": isinstance(workers.decoder, NativeDecoder),
            "excluded": self._wanted.excluded,
            "job": self.job,
        }
        held, sources = None if share is None else (share.position, share.offsets), self.sources
        begun = Run.begin(progress, settings, held, sources.readers, links, self.ranks.waits)
        return Reading(begun, sources, self.ranks, making, (not stays_here, most_workers))

    def _shape(self, batching: Batching) -> tuple[int, int, int, bool]:
        return self.ranks.size, self.ranks.rank, batching.batch_size, batching.drop_last

    def _report_end(self, batching: Batching) -> None:
        for link in self._links:
            link.end_pass()

    def _report_failures(self, failures: str | None) -> None:
        """The user has asked to go on without these records, or has caught their errors."""
        if failures is not None:
            warn(f"job {self.job!r}: {failures}")

    def _acknowledge(self) -> None:
        self.stop_reading()
        reading, self._reading = self._reading, None
        if reading is not None:
            reading.acknowledge()

    def _compare(self, mine: dict[str, Any]) -> None:
        """Refuses ranks that would not step alike."""
        everyones = self.ranks.gather("starting", lambda: mine)
        for rank, theirs in enumerate(everyones):
            for name in everyones[0] | theirs:
                if theirs.get(name) != everyones[0].get(name):
                    raise InvalidArgument(
                        f"ranks 0 and {rank} gave the Loader different values of {name}; "
                        "give all ranks the same, and the Loader divides the data"
                    )


def _to_match(wanted: Wanted) -> dict[str, Any]:
    """The arguments that must be the same on all ranks."""

    def digest(values: list[Any]) -> bytes:
        return hashlib.sha256(repr(values).encode()).digest()

    def of(dataset: dict[str, Any]) -> dict[str, Any]:
        data = digest(sorted(dataset["patterns"])), dataset["length"]
        same = {name: dataset[name] for name in ("shuffle", "file_order")}
        return {"data": data, **same, **json.loads(dataset["options"])}

    datasets, weights, pack, _, excluded, _ = wanted
    shared = {"pack": pack, "exclude": digest(excluded)}
    if weights is None:
        return of(*datasets.values()) | shared
    return {f"source {it!r}": (weights[it], of(datasets[it])) for it in datasets} | shared


def _check_excluded(ids: list[int], plan: Plan) -> None:
    if ids and ids[-1] >= plan.records:
        raise InvalidArgument(f"exclude names record {ids[-1]}, and the data has {plan.records}")
    if len(ids) == plan.records:
        raise InvalidArgument(f"exclude names all {plan.records} records")


def locate_in(plan: Plan, id: int) -> Location:
    id = whole("the id", id)
    if id >= plan.records:
        raise InvalidArgument(f"there is no record {id}: the data set has {plan.records}")
    return Location(*(plan.locate(id) or (None, id)))
