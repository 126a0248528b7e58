"""Batches whose rows are as many as fit a budget."""

import hashlib
import math
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from .._arguments import whole
from .._errors import InvalidArgument
from ._decoding import Decoded


@dataclass(frozen=True)
class Budget:
    """Takes the place of a Loader's `batch_size`, for rows of different sizes.

    A step's rows are of nearly one size, so they need little padding. They are as many as fit:
    rows times the largest size is at most `amount` for each rank. A rank can get one row more where
    the ranks do not divide them evenly. Steps are the same for any ranks with the same total.

    Args:
        amount: Each rank's budget, in the units of `size`.
        size: Gives the size of a row, after any transform. It is rounded up, to at least 1.
            Default: each row's size is 1.
        group: Gives a row's group: a number, a text or a tuple of those. A step has one group.
    """

    amount: int
    size: Callable[[Any], float] | None = None
    _: KW_ONLY
    group: Callable[[Any], Any] | None = None

    def __post_init__(self) -> None:
        whole("a budget", self.amount, least=1, bits=40)
        for name in ("size", "group"):
            if not callable(given := getattr(self, name)) and given is not None:
                raise TypeError(f"{name} must be a function of a row, not {given!r}")


def measured(decoded: Decoded, budget: Budget) -> Decoded:
    """Adds each row's size and group. A row that has none counts as one that raised."""
    rows, lost, raised = list(decoded.rows), decoded.lost(), list(decoded.raised)
    sizes, groups = [1] * len(rows), [0] * len(rows) if budget.group else []
    for place, row in enumerate(rows):
        try:
            if budget.size and place not in lost:
                sizes[place] = _size_of(row, budget.size, budget.amount)
            if budget.group and place not in lost:
                groups[place] = _number_of(budget.group(row))
        except Exception as error:
            raised.append(([place], error))
    return Decoded(rows, decoded.dropped, raised, sizes=sizes, groups=groups)


def _size_of(row: Any, size: Callable[[Any], float], most: int) -> int:
    if size is len and isinstance(row, Mapping):
        raise InvalidArgument(
            "size=len would count the keys of a row that is a dict; give a function such as "
            'lambda row: len(row["input_ids"])'
        )
    if not 0 <= (given := math.ceil(size(row))) <= most:
        raise InvalidArgument(
            f"a row's size is {given}, and must be from 0 to the budget of {most}; raise the "
            "budget, or have the transform shorten the row or return None"
        )
    return max(given, 1)


def _number_of(group: Any) -> int:
    """The same in all processes, which `hash` is not."""
    return int.from_bytes(
        hashlib.blake2b(repr(_plain(group)).encode(), digest_size=8).digest(), "big"
    )


def _plain(group: Any) -> Any:
    group = group.tolist() if hasattr(group, "tolist") else group
    if isinstance(group, tuple | list):
        return tuple(map(_plain, group))
    if isinstance(group, int | float):
        return int(group) if group % 1 == 0 else group
    if isinstance(group, str | bytes | None):
        return group
    raise TypeError(f"a group must be a number, a text or a tuple of those, not {group!r}")
