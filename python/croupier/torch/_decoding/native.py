"""Batches files in Rust, without Python rows, when the user gives no transform or collate_fn."""

from collections.abc import Iterator, Sequence
from typing import Any

from ..._native import Layout, Plan, Record, Round, unpack_row
from ..._values import to_array
from .._inputs.mix import Pack
from .decoder import AnyDecoder, Decoded
from .documents import to_batch, to_documents


class NativeDecoder(AnyDecoder):
    collates_natively = True

    def __init__(self, kind: str, plans: list[Plan], pack: Pack | None) -> None:
        """All of `plans` have records of that kind."""
        self.is_packed, self.collates_early = pack is not None, pack is None
        self._kind, self._layout, self._pack = kind, Layout(kind, plans), pack

    def order(self, round: Round, plans: list[Plan], indices: Sequence[Any] | None) -> Round:
        return round

    def decode(self, order: Round) -> Decoded:
        if self._pack is not None:
            return self._documents(order, self._pack)
        if not order.expects_whole:
            return Decoded(order.records())
        try:
            return Decoded(_records(order), (), (), (self._layout.gather_round(order),))
        except Exception:
            # The round has a value that Python cannot represent. Fail only the records with one.
            decoded = self._unpacked(order, [None] * len(order.keys()))
            if not decoded.raised:
                raise
            return decoded._replace(rows=order.records())

    def collate(self, rows: list[Any], seed: int, number: int) -> Any:
        if self._pack is None:
            return self._layout.gather(rows)
        return to_batch(rows, self._pack)

    def _documents(self, order: Round, pack: Pack) -> Decoded:
        documents = self._layout.documents(order)
        if None not in documents:
            return Decoded(documents)
        return to_documents(self._unpacked(order, documents), pack)

    def _unpacked(self, order: Round, known: list[Any]) -> Decoded:
        """Fills the gaps in `known` with the records as Python's values."""
        raised = []
        for place, record in enumerate(order.records()):
            try:
                if known[place] is None:
                    known[place] = self._unpack(bytes(record))
            except Exception as error:
                raised.append(([place], error))
        return Decoded(known, raised=raised)

    def _unpack(self, record: bytes) -> Any:
        if self._kind == "row":
            return unpack_row(record)
        return record if self._kind == "bytes" else to_array(record, self._kind.rpartition(")")[2])


def _records(order: Round) -> Iterator[Record]:
    """A generator, so that the records are made only if the round turns out not to be a step."""
    yield from order.records()
