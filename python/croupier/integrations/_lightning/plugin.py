"""The entry point that every Lightning Trainer calls, whatever its data."""

import sys
from typing import Any

from .._common.versions import require

OLDEST = "2.5"
# The distribution that installs each package.
DISTRIBUTIONS = {"lightning.pytorch": "lightning", "pytorch_lightning": "pytorch-lightning"}


def callbacks() -> list[Any]:
    """Adds no callback if the program has not imported the Loader, or Lightning is too old."""
    if "croupier.torch" not in sys.modules:
        return []
    try:
        for package in DISTRIBUTIONS.keys() & sys.modules.keys():
            require(DISTRIBUTIONS[package], OLDEST)
    except ImportError:
        # This Trainer may never get a Loader. If it does, the Loader raises.
        return []
    from ..lightning import ResumeLoaders

    return [ResumeLoaders()]
