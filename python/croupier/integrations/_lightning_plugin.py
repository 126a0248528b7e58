"""The entry point that every Lightning Trainer calls, whatever its data."""

import sys
from typing import Any


def callbacks() -> list[Any]:
    """Adds no callback if the program has not imported the Loader, or runs Lightning 1."""
    packages = map(sys.modules.get, ("lightning.pytorch", "pytorch_lightning"))
    # Lightning 1 has another fit loop, in which the callback would break every run.
    is_old = any(getattr(each, "__version__", "").startswith("1.") for each in packages)
    if is_old or "croupier.torch" not in sys.modules:
        return []
    from .lightning import ResumeLoaders

    return [ResumeLoaders()]
