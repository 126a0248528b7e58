"""A look is an iteration that is asked for one batch only, as by `next(iter(loader))`.

A look costs nothing: what follows starts where the look did. But a loop may take every batch that
way, and must get new ones. Its first `next` is like any other, so only the call stack tells: a
look from a place that has looked before goes on.
"""

import inspect
import traceback
from collections.abc import Hashable
from dataclasses import dataclass, field

from ._state import State


@dataclass
class Looks:
    """The looks since the Loader was last used in any other way."""

    # Where the first look began: the state, its pass, and the pass that a loaded state has ended.
    origin: State
    pass_number: int
    ended_pass: int | None
    # The state in an unfinished pass that the first look skipped, where `steps` would have gone on.
    unfinished: State | None
    # Whether the latest look's iterator may still be asked for more.
    is_open: bool = True
    # Whether the latest look came from a place that had looked before, and so counts as a step.
    is_loop: bool = False
    _callers: set[Hashable] = field(default_factory=lambda: {_caller()})
    # Where a repeating caller goes on, while another caller has moved the Loader back.
    _farthest: State | None = None

    def next_start(self, upcoming: State) -> State | None:
        """The state that the caller's new iteration starts from. None stands for `upcoming`."""
        caller, self.is_open = _caller(), True
        self.is_loop = caller in self._callers
        if self.is_loop:
            start, self._farthest = self._farthest, None
            return start
        self._callers.add(caller)
        self._farthest = self._farthest or upcoming
        return self.origin

    def to_save(self) -> State | None:
        """The state to save in place of the Loader's own, if that counts a mere look."""
        return None if self.is_open or self.is_loop else self.unfinished or self.origin

    def restart_at(self, origin: State) -> None:
        """The data set has another length now, which the earlier states do not fit."""
        self.origin, self.unfinished, self._farthest = origin, None, None


def _caller() -> Hashable:
    frames = traceback.walk_stack(inspect.currentframe())
    package = __name__.rpartition(".")[0]
    return tuple(
        (frame.f_code, line)
        for frame, line in frames
        if not frame.f_globals.get("__name__", "").startswith(package)
    )
