"""A Loader's state, and the dict that users store.

`torch.distributed.checkpoint` refuses a checkpoint that lacks a key of today's dict. So what a
version adds goes into the text of "position", as JSON after the hexadecimal digits.
"""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..._arguments import whole
from ..._errors import InvalidArgument
from .fingerprint import Fingerprint

_VERSION = 3


class Stamp(NamedTuple):
    """Identifies a sampler's draw, so that a resume can check that it draws the same again."""

    pass_number: int
    length: int
    checksum: int


class LoaderState(NamedTuple):
    # Empty at the very start.
    position: bytes = b""
    step: int = 0
    # The records that have failed in all passes.
    failed: int = 0
    stamp: Stamp | None = None
    # Each map-style data set's fingerprint, by its source's name.
    fingerprints: Mapping[str, Fingerprint] = {}
    # The updates that `Loader.updates` has counted, and the steps that were taken by then.
    updates: tuple[int, int] = (0, 0)


def to_dict(state: LoaderState, own_rank: int | None) -> dict[str, Any]:
    """`own_rank` is this process's rank, if its Loader reads apart from the other ranks."""
    added = {"failed": state.failed, "data": state.fingerprints}
    added |= {"updates": state.updates} if state.updates[0] else {}
    position = state.position.hex() + (json.dumps(added) if any(added.values()) else "")
    saved = {"version": _VERSION, "position": position, "step": state.step}
    if state.stamp is not None:
        saved["draw"] = list(state.stamp)
    # torch.distributed.checkpoint keeps one rank's value for each key.
    return saved if own_rank is None else saved | {f"rank {own_rank}": saved}


def from_dict(saved: Mapping[str, Any], own_rank: int | None) -> LoaderState:
    try:
        version = saved["version"]
        if version == _VERSION and own_rank is not None:
            saved = saved.get(f"rank {own_rank}", saved)
        if version in range(1, _VERSION + 1):
            return _parse(saved)
    except (AttributeError, KeyError, IndexError, TypeError, ValueError) as error:
        raise InvalidArgument(f"this is not a state that a Loader saved: {error!r}") from None
    raise InvalidArgument(
        f"the state's version is {version!r}, and this Croupier reads up to {_VERSION}; upgrade"
    )


def _parse(saved: Mapping[str, Any]) -> LoaderState:
    digits, brace, rest = saved["position"].partition("{")
    added: Any = json.loads(brace + rest) if brace else {"failed": 0, "data": {}}
    updates, steps = added.get("updates", (0, 0))
    return LoaderState(
        bytes.fromhex(digits),
        whole("step", saved["step"]),
        whole("failed", added["failed"]),
        Stamp(*map(int, saved["draw"])) if "draw" in saved else None,
        {
            name: {part: list(map(int, sums)) for part, sums in fingerprint.items()}
            for name, fingerprint in added["data"].items()
        },
        (whole("updates", updates), whole("updates", steps)),
    )
