"""Fits Ray Train's `prepare_data_loader` to the Loader. It imports Ray only where that runs.

Ray leaves the sharding to the Loader, whose sampler is a `DistributedSampler`. But its wrapper
takes each batch a step early, so a checkpoint would skip a batch that was never trained on.
"""

import sys
from collections.abc import Callable, Iterator
from functools import cache
from importlib import import_module
from typing import Any

from .._errors import InvalidArgument
from ..torch import Loader
from ..torch._frameworks import Use
from ._common.callers import callers
from ._common.forwarding import Forwarding

_MODULE = "ray.train.torch.train_loop_utils"


def hear(loader: Loader, use: Use) -> None:
    if "ray.train" not in sys.modules:
        return
    _extend_wrapper()
    if use == "iteration" and next(callers())[0] == _MODULE:
        raise InvalidArgument(
            "Ray Train's wrapper reads a batch ahead, which a checkpoint would skip. Make the "
            "Loader inside the training function, or leave out prepare_data_loader"
        )


@cache
def _extend_wrapper() -> None:
    wrapper = getattr(import_module(_MODULE), "_WrappedDataLoader", None)
    if wrapper is None:
        return

    def new(kind: type, *arguments: Any, **options: Any) -> Any:
        own: Any = object.__new__(kind)
        if not (arguments and isinstance(arguments[0], Loader)):
            return own
        own.__init__(None, arguments[1], False)
        return OnDevice(arguments[0], own._move_to_device)

    wrapper.__new__ = new


class OnDevice(Forwarding):
    """What `prepare_data_loader` returns. It has all the Loader's methods and attributes."""

    _move: Callable[[Any], Any]

    def __init__(self, loader: Loader, move: Callable[[Any], Any]) -> None:
        vars(self).update(_loader=loader, _move=move)

    def __iter__(self) -> Iterator[Any]:
        return map(self._move, self._loader)

    def steps(self, until: int) -> Iterator[tuple[int, Any]]:
        return map(lambda it: (it[0], self._move(it[1])), self._loader.steps(until))

    def updates(self, until: int, accumulation: int) -> Iterator[tuple[int, list[Any]]]:
        for update, batches in self._loader.updates(until, accumulation):
            batches[:] = map(self._move, batches)
            yield update, batches

    def peek(self) -> Any:
        return self._move(self._loader.peek())

    # torch.distributed.checkpoint looks for these two in the class.
    def state_dict(self) -> dict[str, Any]:
        return self._loader.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._loader.load_state_dict(state)

    def __len__(self) -> int:
        return len(self._loader)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._loader, name, value)
