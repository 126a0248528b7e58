"""The session of a mix, or of one packed data set. With a master, each source is a job."""

from contextlib import nullcontext
from typing import Any

from .._errors import InvalidArgument, warn
from .._native import Link, MixProgress, MixRun, Readers, source_seed
from ._driver import Driver
from ._indexing import open_plan
from ._mix import Pack, Source, SourceAccount, dataset_of, names_files, naming
from ._mix_driver import MixDriver, OpenSources
from ._ranks import Ranks
from ._session import Batching, Location, Session, arguments_to_match, locate_in
from ._state import State
from ._workers import Workers


class MixSession(Session[MixProgress]):
    def __init__(
        self,
        ranks: Ranks,
        options: dict[str, Any],
        name: str | None,
        batching: Batching,
        sources: dict[str, Source],
        shuffling: tuple[bool, int],
        pack: Pack | None,
        is_mix: bool,
    ) -> None:
        """`sources` are sorted by name. `shuffling` is `shuffle` and `seed`."""
        shuffle, seed = shuffling
        datasets = {key: dataset_of(each, shuffle, seed, True) for key, each in sources.items()}
        must_match = batching._asdict() | {"pack": pack}
        for key, dataset in datasets.items():
            must_match[f"source {key!r}"] = sources[key].weight, arguments_to_match(dataset)
        super().__init__(ranks, options, name, seed, must_match)
        self._sources = sources
        self._links: list[Link] = []
        plans = {}
        readers: list[Readers] = []
        for key, dataset in datasets.items():
            own = self._options | {"job": f"{self.job}/{key}" if is_mix else self.job}
            with naming(key) if is_mix else nullcontext():
                seeded = dataset | {"seed": source_seed(self.seed, key)}
                plans[key], link = open_plan(ranks, own if self._has_master else None, seeded)
            self._links += [] if link is None else [link]
            # A master that reads for the ranks must be told which job.
            readers.append(readers[0] if readers and not own["via_master"] else Readers(own))
        self.records = sum(plan.records for plan in plans.values())
        self._opened = OpenSources(plans, readers, pack is not None, is_mix)
        packing = None if pack is None else (pack.length, bool(pack.split))
        if is_mix or packing is None:
            weighted = [(key, sources[key].weight, plan) for key, plan in plans.items()]
            self.progress = MixProgress.of_mix(weighted, packing)
        else:
            self.progress = MixProgress.of_one(*next(iter(plans.items())), packing)
        self.progress.replace_seed(self.seed)

    def locate(self, id: Any) -> Location:
        plans = self._opened.plans
        if not self._opened.is_mix:
            return locate_in(next(iter(plans.values())), id)
        if not isinstance(id, tuple | list) or len(id) != 2 or id[0] not in list(plans):
            raise InvalidArgument(
                f"an id in a mix is one of {list(plans)} and a number, not {id!r}"
            )
        with naming(id[0]):
            return locate_in(plans[id[0]], id[1])

    def accounts(self) -> dict[str, SourceAccount]:
        return {name: SourceAccount(*numbers) for name, numbers in self.progress.accounts()}

    @property
    def failed(self) -> int:
        return sum(account.failed for account in self.accounts().values())

    def _read(self, state: State, batching: Batching) -> MixProgress:
        progress, missing = self.progress.load(state.position)
        for name in missing:
            warn(
                f"the state's source {name!r} is not in this mix. "
                "States keep its place, so that it goes on from there if it comes back"
            )
        return progress

    def _drive(
        self, progress: MixProgress, batching: Batching, workers: Workers, is_preview: bool
    ) -> Driver:
        def check() -> int:
            for name, source in self._sources.items():
                records = self._opened.plans[name].records
                if not names_files(source.data) and len(source.data) != records:
                    raise InvalidArgument(f"source {name!r} has a new length; make a new Loader")
            return workers.orders_ahead

        ahead = max(self.ranks.gather("starting", check))
        links = (self.job, [] if is_preview else self._links)
        shape, readers = self.shape(batching), self._opened.readers
        run = MixRun(progress, shape, self.seed, batching.lanes, ahead, readers, links)
        if not self._raises_on_failure:
            run.skip_unread()
        return MixDriver(run, progress, self._opened, self.ranks, workers)

    def _report_end(self, batching: Batching) -> None:
        for link in self._links:
            link.end_pass()

    def _leave(self, acknowledge: bool) -> None:
        links, self._links = self._links, []
        Link.close_all(links)
