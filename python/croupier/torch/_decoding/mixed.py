"""Runs the user's functions for a mix: records become rows or documents, and those a batch."""

from collections.abc import Sequence
from typing import Any

from ..._errors import InvalidArgument
from ..._native import Plan, Round
from .._inputs.budget import Budget
from .._inputs.mix import Pack
from .._inputs.source import Source, chained, names_files
from .decoder import AnyDecoder, Collate, Decoded, Decoder, Order, Transform
from .documents import to_batch, to_documents
from .measuring import measured
from .sequences import keep_apart, rows_of


class MixDecoder(AnyDecoder):
    def __init__(
        self,
        dataset: Any,
        sources: list[Source],
        transform: Transform | None,
        collate_fn: Collate,
        is_default: bool,
        pack: Pack | None,
        budget: Budget | None,
    ) -> None:
        if pack is not None and (pack.cu_seqlens or pack.carry) and not is_default:
            option = "cu_seqlens" if pack.cu_seqlens else "carry"
            raise InvalidArgument(f"{option} describes the default batch; leave collate_fn out")
        self.dataset = dataset
        self._pack, self._budget = pack, budget
        self.is_packed = pack is not None
        self.collates_natively = self.is_packed and is_default
        # An array that is packed as it comes is one document, whatever its shape.
        self._is_flat = [
            pack is not None and transform is None and source.transform is None
            for source in sources
        ]
        # Which records are decoded together varies with the ranks, so no seed may depend on that.
        self._decoders = [
            Decoder(
                None if names_files(source.data) else source.data,
                chained(source.transform, transform),
                collate_fn,
                looks_up_batches=False,
            )
            for source in sources
        ]

    def order(
        self, round: Round, plans: list[Plan], indices: Sequence[Any] | None
    ) -> list[tuple[int, Order]]:
        return [
            (source, Order(seed, ids, records, plans[source].record_kind, collate=False))
            for source, seed, ids, records in round.take_parts()
        ]

    def decode(self, order: list[tuple[int, Order]]) -> Decoded:
        """Decodes each source's part of `order`. Places in the result count through all parts."""
        rows: list[Any] = []
        dropped, raised = [], []
        for source, part in order:
            if self._is_flat[source]:
                part = part._replace(record_kind=part.record_kind.rpartition(")")[2])
            decoded = self._decoders[source].decode(part)
            dropped += [len(rows) + place for place in decoded.dropped]
            raised += [([len(rows) + at for at in lost], error) for lost, error in decoded.raised]
            rows += decoded.rows
        decoded = Decoded(rows, dropped, raised)
        if self._pack is not None:
            return to_documents(decoded, self._pack)
        return decoded if self._budget is None else measured(decoded, self._budget)

    def collate(self, rows: list[Any], seed: int, number: int) -> Any:
        if self._pack is not None and self.collates_natively:
            return to_batch(rows, self._pack)
        batch = self._decoders[0].collate(self.given_rows(rows), seed, number)
        return keep_apart(batch) if self.is_packed else batch

    def given_rows(self, rows: list[Any]) -> list[Any]:
        return rows if self._pack is None else rows_of(to_batch(rows, self._pack))
