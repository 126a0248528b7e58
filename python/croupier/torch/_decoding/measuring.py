"""Gives each row the size and the group by which a `Budget` batches it."""

import hashlib
import math
from collections.abc import Callable, Mapping
from typing import Any

from ..._errors import InvalidArgument
from .._inputs.budget import Budget
from .decoder import Decoded


def measured(decoded: Decoded, budget: Budget) -> Decoded:
    """Adds each row's size and group. A row for which either fails counts as one that raised."""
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
    """Hashes a group to the same number in all processes, which `hash` would not."""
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
