"""Gives all ranks the plan of a data set: a master's, or one that they index together."""

import itertools
from typing import Any

from ..._errors import warn
from ..._indexing_line import IndexingLine, on_master
from ..._native import Indexing, Link, Plan
from .._ranks.group import Ranks

# While they index, the ranks meet a few times a second. Only every so many meetings do they add
# up their chunks, to check the limit.
_MEETINGS_PER_COUNT = 20


def open_plan(
    ranks: Ranks, master: dict[str, Any] | None, dataset: dict[str, Any]
) -> tuple[Plan, Link | None]:
    """With the options of a `master`, rank 0 also gets a link to the job."""
    # All ranks use rank 0's task size and seed.
    dataset = ranks.broadcast("starting", lambda: dataset)
    if master is None:
        return _index_together(ranks, dataset), None
    link = None

    def connect() -> bytes:
        nonlocal link
        if not ranks.leads:
            return b""
        link = Link(master, dataset, ranks.waits)
        return link.plan()

    line = IndexingLine(on_master(master) if ranks.leads else lambda: None, ranks.leads)
    outcome = ranks.keep_alive("joining its job", connect, line.show)
    line.close()
    return Plan(ranks.broadcast("joining its job", outcome.result)), link


def _index_together(ranks: Ranks, dataset: dict[str, Any]) -> Plan:
    indexing = Indexing(dataset)
    if dataset["length"] is not None:
        return indexing.plan(b"", [])
    try:
        listing, forecast = ranks.broadcast_slow("listing its files", indexing.listing)
    except BaseException:
        indexing.stop()
        raise
    if forecast and ranks.leads:
        warn(forecast)
    surveys = ranks.gather("opening its cache", lambda: indexing.survey(listing))

    line = IndexingLine(indexing.progress, ranks.leads, " on this rank" if ranks.size > 1 else "")
    meetings = itertools.count(1)

    def meet() -> None:
        line.show()
        if next(meetings) % _MEETINGS_PER_COUNT == 0:
            indexing.check_chunks(sum(ranks.gather("counting its chunks", indexing.least_chunks)))

    try:
        outcome = ranks.keep_alive(
            "indexing its files", lambda: indexing.index(listing, ranks.rank, surveys), meet
        )
    finally:
        indexing.stop()
        line.close()
    shares = ranks.gather("indexing its files", outcome.result)
    plan = indexing.plan(listing, shares)
    if ranks.size > 1:
        kept = ranks.keep_alive(
            "caching its index", lambda: indexing.keep(ranks.rank, surveys, shares)
        )
        kept.result()
    for warning in plan.warnings() if ranks.leads else []:
        warn(warning)
    return plan
