"""Batches whose rows are as many as fit a budget."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

from ..._arguments import whole


@dataclass(frozen=True)
class Budget:
    """Takes the place of a Loader's `batch_size`, for rows of different sizes.

    A step's rows are of nearly one size, so they need little padding. A step takes as many as fit:
    rows times the largest size is at most `amount` for each rank. A rank can get one row more where
    the rows do not divide evenly. Steps are the same on any ranks whose budgets have the same sum.

    Args:
        amount: Each rank's budget, in the units of `size`.
        size: Gives the size of a row, after any transform. The size is rounded up, to at least 1.
            Default: each row's size is 1.
        group: Gives a row's group: a number, a text or a tuple of those. All rows of a step are
            from one group.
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
