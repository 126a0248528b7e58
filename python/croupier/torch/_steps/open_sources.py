"""A Loader's data sets once they are open, and how errors name their records."""

import reprlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..._native import Plan, Readers


class OpenSources(NamedTuple):
    """The name, plan and readers of each open source, sorted by name."""

    names: list[str]
    plans: list[Plan]
    readers: list[Readers]
    # Whether ids and errors name their source.
    is_mix: bool
    # With a sampler, the index that each record of the iteration stands for.
    indices: Sequence[Any] | None = None

    def name(self, source: int, ids: list[int]) -> str:
        """Says where an error was met."""
        where = name_record(self.plans[source], ids[0])
        if self.indices is not None:
            where = f"the sampler's {reprlib.repr(self.indices[ids[0]])}"
        if self.is_mix:
            where = f"source {self.names[source]!r}, {where}"
        return f"in {where}" if len(ids) == 1 else f"in the batch that starts with {where}"


def name_record(plan: Plan, id: int) -> str:
    place = plan.locate(id)
    where = "" if place is None else f", which is number {place[1]} of {place[0]}, counting from 0"
    return f"record {id}{where}"


def with_place(error: Exception, where: str) -> Exception:
    """Adds `where`, which names a record, to the error's message or notes."""
    if len(error.args) == 1 and error.args[0] == str(error):
        error.args = (f"{error} ({where})",)
    else:
        # This error builds its message from fields that the caller may rely on, so add a note.
        vars(error).setdefault("__notes__", []).append(where)
    return error
