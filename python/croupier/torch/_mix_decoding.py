"""Runs the user's functions for a mix: records become rows or documents, and those a batch."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch.utils.data import default_collate

from .._errors import InvalidArgument
from ._decoding import Decoded, Decoder, Order
from ._documents import to_batch, to_document
from ._mix import Pack, Source, names_files
from ._sequences import keep_apart, rows_of

Transform = Callable[[Any], Any]


class MixDecoder:
    leaves_rows_alone = False

    def __init__(
        self,
        dataset: Any,
        sources: list[Source],
        transform: Transform | None,
        collate_fn: Callable[[list[Any]], Any],
        pack: Pack | None,
    ) -> None:
        if pack is not None and pack.cu_seqlens and collate_fn is not default_collate:
            raise InvalidArgument("cu_seqlens describes the default batch; leave collate_fn out")
        self.dataset = dataset
        self._pack = pack
        self._collate_fn = collate_fn
        # An array that is packed as it comes is one document, whatever its shape.
        self._is_flat = [
            pack is not None and transform is None and source.transform is None
            for source in sources
        ]
        # Which records are decoded together varies with the ranks, so no seed may depend on that.
        self._decoders = [
            Decoder(
                None if names_files(source.data) else source.data,
                _chained(source.transform, transform),
                collate_fn,
                looks_up_batches=False,
            )
            for source in sources
        ]

    def decode(self, order: list[tuple[int, Order]]) -> Decoded:
        """`order` has a part for each of some sources. Places in the result run across them."""
        rows: list[Any] = []
        dropped, raised = [], []
        for source, part in order:
            if self._is_flat[source]:
                part = part._replace(record_kind=part.record_kind.rpartition(")")[2])
            decoded = self._decoders[source].decode(part)
            dropped += [len(rows) + place for place in decoded.dropped]
            raised += [([len(rows) + at for at in lost], error) for lost, error in decoded.raised]
            rows += decoded.rows or []
        if self._pack is not None:
            for place, row in enumerate(rows):
                try:
                    rows[place] = None if row is None else to_document(row)
                except Exception as error:
                    rows[place] = None
                    raised.append(([place], error))
        return Decoded(rows, None, False, dropped, raised)

    def collate(self, rows: Any, pass_seed: int, first_id: int) -> Any:
        """With packing, a row is a list of documents."""
        if self._pack is None:
            return self._decoders[0].collate(rows, pass_seed, first_id)
        batch = to_batch(rows, self._pack)
        if self._collate_fn is not default_collate:
            batch = self._decoders[0].collate(rows_of(batch), pass_seed, first_id)
        return keep_apart(batch, self._pack.cu_seqlens)


def _chained(first: Transform | None, second: Transform | None) -> Transform | None:
    if first is None or second is None:
        return second if first is None else first
    return partial(_apply_both, first, second)


def _apply_both(first: Transform, second: Transform, record: Any) -> Any:
    row = first(record)
    return None if row is None else second(row)
