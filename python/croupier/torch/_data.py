"""What a Loader reads, and so which kind of session and decoder it needs."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from torch.utils.data import default_collate

from .._errors import DatasetMismatch, InvalidArgument
from .._native import Plan
from ._decoding.collating import collate_rows
from ._decoding.decoder import AnyDecoder, Collate, Decoder, Transform, collate_alone
from ._decoding.mixed import MixDecoder
from ._decoding.native import NativeDecoder
from ._inputs.budget import Budget
from ._inputs.mix import Mix, Pack, sources_of
from ._inputs.source import Source, chained, dataset_of, names_files
from ._ranks.group import Ranks
from ._sessions.fingerprint import Fingerprint, differ, fingerprint_of, updated
from ._sessions.sampling import BatchDecoder, Sampling
from ._sessions.session import Session, Wanted, has_master
from ._sessions.shared import SharedSession
from ._steps.driver import Step
from ._steps.reading import Batching

# The name under which a data set outside a mix is accounted for.
_ONLY_SOURCE = "data"


class Data:
    def __init__(
        self,
        source: Source,
        shuffling: tuple[bool, int],
        pack: Pack | None,
        has_budget: bool,
        sampling: Sampling | None,
        is_named: bool,
    ) -> None:
        """`source.data` may be a `Mix`. `shuffling` is `shuffle` and `seed`."""
        self.shuffling, self.pack, self.sampling = shuffling, pack, sampling
        self.has_budget = has_budget
        self.is_mix = isinstance(source.data, Mix)
        # The map-style data set, or None for files and mixes. The user may replace it.
        self.dataset = None if self.is_mix or names_files(source.data) else source.data
        # A single data set's arguments for the binding, and the sources to mix or pack, if any.
        self._arguments: dict[str, Any] = {}
        self._sources: dict[str, Source] = {}
        self.source = source
        if source._excluded and (self.is_mix or sampling is not None):
            cure = "give it to a Source" if self.is_mix else "have the sampler leave them out"
            raise InvalidArgument(f"exclude does not go with a Mix or a sampler; {cure}")
        if self.is_mix:
            self._sources = sources_of(source.data, defaults=source)
        else:
            self._arguments = dataset_of(source, *shuffling, temporary=not is_named)
            self._sources = {_ONLY_SOURCE: source} if pack is not None or has_budget else {}
        if sampling is not None:
            self._arguments["length"] = sampling.stamp.length
        if self._sources and is_named:
            raise InvalidArgument(
                "a Loader that mixes, packs or has a Budget joins no job; label it with name="
            )
        # Each source's fingerprint. A loaded state adds those of sources that have left the mix.
        self.fingerprints: dict[str, Fingerprint] = {}
        self.refresh_fingerprints()

    @property
    def has_sources(self) -> bool:
        """Whether the Loader mixes, packs or has a budget, so that a pass has no known length."""
        return bool(self._sources)

    @property
    def excluded(self) -> list[list[int]]:
        """The sorted ids that each source passes over."""
        return [source._excluded for source in self._sources.values() or [self.source]]

    def has_transforms(self, transform: Transform | None) -> bool:
        """`transform` is the Loader's own."""
        sources = self._sources.values() or [self.source]
        return transform is not None or any(each.transform for each in sources)

    def replace_dataset(self, dataset: Any) -> None:
        if self._sources or self.source._excluded or names_files(dataset):
            raise InvalidArgument(
                "loader.dataset takes a map-style data set, in a Loader that does not mix, pack, "
                "exclude or have a Budget; make a new Loader"
            )
        self.dataset, self.fingerprints = dataset, {}
        self.refresh_fingerprints()

    def refresh_fingerprints(self) -> None:
        self.fingerprints = self.fingerprints | {
            name: updated(self.fingerprints.get(name, {}), fingerprint_of(dataset))
            for name, dataset in self._map_style().items()
        }

    def check_fingerprints(self, saved: Mapping[str, Fingerprint]) -> None:
        self.refresh_fingerprints()
        if (name := self._first_unlike(saved)) is not None:
            cure = "give the source a new name" if self.is_mix else "load no state; call set_epoch"
            raise DatasetMismatch(
                f"{name} holds other items than when the state was saved, as after a random split "
                f"without a seed. Make the same split again. To go on with other data, {cure}"
            )

    def carry_fingerprints(self, saved: Mapping[str, Fingerprint]) -> None:
        if self.is_mix:
            self.fingerprints |= {name: saved[name] for name in saved.keys() - self._sources.keys()}

    def open(
        self, ranks: Ranks, options: dict[str, Any], name: str | None, batching: Batching
    ) -> Session:
        first = ranks.broadcast("starting", lambda: self.fingerprints)

        def compare() -> None:
            if (name := self._first_unlike(first)) is not None:
                raise InvalidArgument(
                    f"{name} holds other items on rank {ranks.rank} than on rank 0, as after a "
                    "random split without a seed. Make it alike on all ranks, and the Loader "
                    "divides it"
                )

        ranks.together("starting", compare)
        datasets, weights = {_ONLY_SOURCE: self._arguments}, None
        if self.is_mix:
            sources = self._sources.items()
            datasets = {key: dataset_of(each, *self.shuffling, True) for key, each in sources}
            weights = {key: each.weight for key, each in sources}
        kind = SharedSession if options["job"] is not None and has_master(options) else Session
        wanted = Wanted(
            datasets, weights, self.pack, self.shuffling[1], self.excluded, self.has_sources
        )
        return kind(ranks, options, name, batching, wanted)

    def check_lengths(self, plans: list[Plan]) -> None:
        for (name, source), plan in zip(self._sources.items(), plans, strict=False):
            if not plan.has_files and len(source.data) != plan.records:
                raise InvalidArgument(f"source {name!r} has a new length; make a new Loader")

    def decoder(
        self,
        transform: Transform | None,
        collate_fn: Collate,
        has_batch_size: bool,
        budget: Budget | None,
        plans: list[Plan],
    ) -> AnyDecoder:
        """Chooses the decoder. With empty `plans`, the call only checks the arguments."""
        dataset, sources = self.dataset, list(self._sources.values())
        if not sources:
            transform = chained(self.source.transform, transform)
        if self.given_sampler(gives_batches=True) is not None:
            return BatchDecoder(dataset, transform, collate_fn)
        is_default = has_batch_size and collate_fn is default_collate
        kinds = {plan.record_kind if plan.has_files else "" for plan in plans}
        needs_rows = self.has_transforms(transform) or budget or (self.pack and self.pack.carry)
        if is_default and not needs_rows and len(kinds) == 1 and "" not in kinds:
            return NativeDecoder(kinds.pop(), plans, self.pack)
        if not has_batch_size:
            collate_fn = partial(collate_alone, collate_fn)
        elif is_default and kinds - {""}:
            collate_fn = collate_rows
        if not sources:
            return Decoder(dataset, transform, collate_fn)
        return MixDecoder(dataset, sources, transform, collate_fn, is_default, self.pack, budget)

    def followed_length(self) -> int | None:
        """The length of the data set, if that decides the length of a pass."""
        if self._sources or self.sampling is not None or self.dataset is None:
            return None
        return len(self.dataset)

    def set_length(self, length: int) -> bool:
        """Sets the records in a pass, for the next session. Returns whether that changed."""
        if length == self._arguments["length"]:
            return False
        self._arguments = self._arguments | {"patterns": [], "format": None, "length": length}
        return True

    def known_records(self) -> int | None:
        """The records in a pass, or None if only the files' index can tell.

        With a `batch_sampler`, each batch counts as one record.
        """
        if self.sampling is not None:
            return self.sampling.count()
        return None if self.dataset is None else len(self.dataset)

    def given_sampler(self, gives_batches: bool) -> Any:
        sampling = self.sampling
        return sampling.sampler if sampling and sampling.gives_batches == gives_batches else None

    def for_caller(self, step: Step) -> Step:
        return step if self.sampling is None else self.sampling.finish(step)

    def _map_style(self) -> dict[str, Any]:
        if not self.is_mix:
            return {} if self.dataset is None else {_ONLY_SOURCE: self.dataset}
        sources = self._sources.items()
        return {name: each.data for name, each in sources if not names_files(each.data)}

    def _first_unlike(self, others: Mapping[str, Fingerprint]) -> str | None:
        for name in self._map_style():
            if differ(self.fingerprints[name], others.get(name, {})):
                return f"source {name!r}" if self.is_mix else "the data set"
        return None
