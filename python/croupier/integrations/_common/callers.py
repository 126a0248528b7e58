"""Who is calling a Loader. Frameworks give a loader no other way to know."""

import inspect
from collections.abc import Iterator
from types import FrameType


def callers() -> Iterator[tuple[str, FrameType]]:
    """The module and the frame of each caller outside Croupier, the nearest first."""
    frame = inspect.currentframe()
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        if not module.startswith("croupier."):
            yield module, frame
        frame = frame.f_back
