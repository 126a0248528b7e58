"""Holds decoded rows until their step, and passes rows between ranks.

Without drops, a step is exactly one round and nothing is held. Now take 2 ranks with batches of
2 rows, and a transform that drops the records c and d:

    round 0: rank 0 decodes a, b    rank 1 decodes c, d
    round 1: rank 0 decodes e, f    rank 1 decodes g, h

Step 0 is the first four rows that are left: a, b, e, f. Rank 0 has all four, so it sends two to
rank 1, which holds g and h for step 1. The `Run` in Rust decides who sends what, as a `Dealt`.
"""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from ..._errors import InvalidArgument, describe
from ..._native import Dealt, Round
from .._ranks.group import Ranks
from .._workers.rows import decode, encode

# A record's source and id, and its row or a piece of its document.
Held: TypeAlias = tuple[int, int, Any]


class HeldRows:
    def __init__(self, ranks: Ranks, is_packed: bool) -> None:
        self._ranks = ranks
        self._is_packed = is_packed
        self._by_key: dict[int, Held] = {}

    def add(self, round: Round, rows: list[Any], lost: set[int]) -> None:
        keys = round.keys()
        self._by_key.update(
            zip(keys, zip(round.sources(), round.ids(), rows, strict=True), strict=True)
        )
        for place in lost:
            del self._by_key[keys[place]]

    def deal(self, dealt: Dealt, open_rounds: Callable[[], None]) -> list[list[Held]] | None:
        """Exchanges rows, and returns this rank's, each as a list of its pieces.

        Returns None if another rank has failed to send. The exchange takes place even if this
        method raises, so that the ranks stay in step.
        """
        sends, failure = dealt.sends, None
        messages = dict.fromkeys(sends, b"".join(encode({})) if sends else b"")
        try:
            open_rounds()
            messages = {rank: self._message(pieces) for rank, pieces in sends.items()}
        except Exception as error:
            failure = error
        incoming = self._ranks.swap(messages, dealt.senders)
        if failure is not None:
            raise failure
        received = {at: row for each in incoming for at, row in decode(memoryview(each)).items()}
        try:
            return [[received.get(at) or self._cut(*at) for at in row] for row in dealt.rows]
        except KeyError:
            return None
        finally:
            for key in dealt.used_up:
                self._by_key.pop(key, None)

    def _cut(self, key: int, start: int, end: int) -> Held:
        source, id, row = held = self._by_key[key]
        return (source, id, row.piece(start, end)) if self._is_packed else held

    def _message(self, pieces: Iterable[tuple[int, int, int]]) -> bytes:
        return _to_bytes({piece: self._cut(*piece) for piece in pieces})


def _to_bytes(rows: Any) -> bytes:
    try:
        return b"".join(encode(rows))
    except Exception as error:
        cause = describe(error)
        raise TypeError(f"rows must be picklable, to pass between ranks: {cause}") from None


def copy_of(row: Any) -> Any:
    """Copies a row that is collated twice, since some collate functions change their rows."""
    return decode(memoryview(bytearray(_to_bytes(row))))


def lend_a_row(ranks: Ranks, doing: str, rows: list[list[Held]] | None) -> list[Held]:
    """Returns a real packed row, as filler for ranks that have none in the last step.

    A row of padding alone would have no label, and so a loss of NaN.
    """
    first = rows[0] if rows else []
    labels = sum(document.count_labels() for _, _, document in first) if first else -1
    offers = ranks.gather(doing, lambda: labels)
    if min(offers) >= 0:
        return []
    lender = offers.index(max(offers))
    return ranks.gather(doing, lambda: first if lender == ranks.rank else [])[lender]


def check_keys(documents: list[Held], names: list[str]) -> None:
    first_source, first_id, first = documents[0]
    for source, id, document in documents:
        if not document.has_keys_of(first):
            raise InvalidArgument(
                f"packed documents must have the same keys: record {first_id} of source "
                f"{names[first_source]!r} has {first.keys()}, and record {id} of source "
                f"{names[source]!r} has {document.keys()}"
            )
