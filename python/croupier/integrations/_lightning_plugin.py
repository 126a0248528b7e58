"""The entry point that every Lightning Trainer calls, whatever its data."""

import sys
from typing import Any


def callbacks() -> list[Any]:
    """None for a program that has not imported the Loader."""
    if "croupier.torch" not in sys.modules:
        return []
    from .lightning import ResumeLoaders

    return [ResumeLoaders()]
