"""A Loader's state, and the dict that users store."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from .._arguments import whole
from .._errors import InvalidArgument

_VERSION = 2


class State(NamedTuple):
    # Empty at the very start.
    position: bytes = b""
    step: int = 0


def to_dict(state: State) -> dict[str, Any]:
    return {"version": _VERSION, "position": state.position.hex(), "step": state.step}


def from_dict(state: Mapping[str, Any]) -> State:
    try:
        version = state["version"]
        if version in range(1, _VERSION + 1):
            return State(bytes.fromhex(state["position"]), whole("step", state["step"]))
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise InvalidArgument(f"this is not a state that a Loader saved: {error!r}") from None
    raise InvalidArgument(
        f"the state's version is {version!r}, and this Croupier reads up to {_VERSION}; upgrade"
    )
