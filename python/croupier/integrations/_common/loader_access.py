"""What the integrations need of a Loader beyond its public surface."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from ...torch import Loader
from ...torch._sessions.state import to_dict

T = TypeVar("T")


def is_packed(loader: Loader) -> bool:
    return loader._data.pack is not None


def carried(loader: Loader) -> Sequence[str]:
    """The keys of a packed batch whose values belong to documents, and not to rows."""
    return () if loader._data.pack is None else loader._data.pack.carry


def steps_left(loader: Loader) -> int:
    """Counts, by reading them, the steps left in the pass of a Loader with `pack` or a `Budget`."""
    return loader._count(*loader._upcoming()).steps


def first_row(loader: Loader) -> Any:
    """A row as the transforms give it, before any packing. It is the same on all ranks."""
    # The ranks index the files together, and the index is then in the cache.
    records(loader)
    options = {"addr": loader._options["addr"], "client_options": loader._client_options}
    options |= {"transform": loader.transform, "collate_fn": list, "distributed": False}
    with Loader(loader._data.source, **options) as alone:
        return alone.peek()[0]


def is_endless(loader: Loader) -> bool:
    return loader._data.is_mix


def records(loader: Loader) -> int:
    """The records in a pass. With a `batch_sampler`, each batch counts as one."""
    return loader._records()


def rank(loader: Loader) -> int:
    return loader._last_or_new_session().ranks.rank


def ranks(loader: Loader) -> int:
    return loader._last_or_new_session().ranks.size


def takes_all_ranks(loader: Loader) -> bool:
    """Whether the Loader was given neither `process_group` nor `distributed=False`."""
    return loader._distributed and loader._process_group is None


def given_group(loader: Loader) -> Any:
    return loader._process_group


def divide_among(loader: Loader, group: Any) -> None:
    """Sets the Loader's `process_group`. The Loader then opens its data anew for that group."""
    loader._process_group = group


def together(loader: Loader, doing: str, work: Callable[[], T]) -> T:
    """Runs `work` on each of the Loader's ranks. If `work` raises on one, all raise."""
    return loader._last_or_new_session().ranks.together(doing, work)


def of_first_rank(loader: Loader, doing: str, work: Callable[[], T]) -> T:
    return loader._last_or_new_session().ranks.broadcast(doing, work)


def records_per_step(loader: Loader) -> int:
    """A step's records on all ranks together. Without a `batch_size`, a record is a whole batch."""
    return ranks(loader) * (loader.batch_size or 1)


def steps_taken(loader: Loader) -> int:
    """The steps so far, over all passes."""
    return int(loader._last_or_new_session().progress.steps)


def next_pass(loader: Loader) -> int:
    upcoming = int(loader._last_or_new_session().upcoming().pass_number)
    looked_at = loader._passes.look_origin()
    return upcoming if looked_at is None else looked_at[0]


def records_used(loader: Loader) -> int:
    """The records of the current pass that are used up, dropped ones included."""
    return int(loader._last_or_new_session().progress.consumed)


def move(loader: Loader, pass_number: int) -> None:
    """Calls `set_epoch`, except in a named job, which counts its own passes."""
    if loader._options["job"] is None:
        loader.set_epoch(pass_number)


def count_as_trained(loader: Loader) -> None:
    """Counts the batch in hand as trained, even if it stays its iteration's only batch."""
    loader._passes.forget_looks()


def current_state(loader: Loader) -> dict[str, Any]:
    """Like `state_dict`, but counts a batch that `next(iter(loader))` has only looked at."""
    return to_dict(loader._state(), loader._own_rank())
