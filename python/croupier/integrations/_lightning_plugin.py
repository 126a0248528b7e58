"""The entry point that every Lightning Trainer calls, whatever its data."""

import sys
from typing import Any


def callbacks() -> list[Any]:
    """None for a program that has not imported the Loader, or that runs Lightning 1."""
    packages = map(sys.modules.get, ("lightning.pytorch", "pytorch_lightning"))
    # Its fit loop has other parts, so the callback would break every run, whatever the data.
    is_old = any(getattr(each, "__version__", "").startswith("1.") for each in packages)
    if is_old or "croupier.torch" not in sys.modules:
        return []
    from .lightning import ResumeLoaders

    return [ResumeLoaders()]
