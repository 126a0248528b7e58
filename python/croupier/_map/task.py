"""What every worker of a run is told once."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

PLACE_COLUMNS = ("__file__", "__row__")


class Task(NamedTuple):
    function: Callable[..., Any]
    output: str
    # The options for the worker's client.
    options: dict[str, Any]
    # Those of PLACE_COLUMNS that were asked for.
    place_columns: list[str]
    batch_size: int
    concurrency: int
    schema: Any
    call_timeout: float | None


def _unwrapped(function: Callable[..., Any]) -> Any:
    return _unwrapped(function.func) if isinstance(function, partial) else function


def is_class(function: Callable[..., Any]) -> bool:
    """Whether `function` is a class, or a `partial` that gives a class its arguments."""
    return inspect.isclass(_unwrapped(function))


def is_async(function: Callable[..., Any]) -> bool:
    """`function` may also be a class, or an object that can be called."""
    function = _unwrapped(function)
    kind = function if inspect.isclass(function) else type(function)
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(kind.__call__)
