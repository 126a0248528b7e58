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


class Stamp(NamedTuple):
    """What a state holds of a sampler's draw, to tell whether it gives the same again."""

    pass_number: int
    length: int
    checksum: int


def to_dict(state: State, stamp: Stamp | None) -> dict[str, Any]:
    saved = {"version": _VERSION, "position": state.position.hex(), "step": state.step}
    return saved if stamp is None else saved | {"draw": list(stamp)}


def from_dict(state: Mapping[str, Any]) -> tuple[State, Stamp | None]:
    try:
        version = state["version"]
        if version in range(1, _VERSION + 1):
            stamp = Stamp(*map(int, state["draw"])) if "draw" in state else None
            return State(bytes.fromhex(state["position"]), whole("step", state["step"])), stamp
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise InvalidArgument(f"this is not a state that a Loader saved: {error!r}") from None
    raise InvalidArgument(
        f"the state's version is {version!r}, and this Croupier reads up to {_VERSION}; upgrade"
    )
