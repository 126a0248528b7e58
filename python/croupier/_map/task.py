"""What every worker of a run is told once."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

PLACE_COLUMNS = ("__file__", "__row__")


class Task(NamedTuple):
    function: Callable[..., Any]
    output: str
    # The client's.
    options: dict[str, Any]
    # Those of PLACE_COLUMNS that were asked for.
    place_columns: list[str]
    batch_size: int
    concurrency: int
    schema: Any
    call_timeout: float | None


def is_async(function: Callable[..., Any]) -> bool:
    """`function` may also be a class, or an object that can be called."""
    kind = function if inspect.isclass(function) else type(function)
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(kind.__call__)
