"""A stand-in for PyTorch's `DataLoader` and `DistributedSampler`."""

from ._inputs.budget import Budget
from ._inputs.mix import Mix, Pack, SourceAccount
from ._inputs.source import Source
from ._loader import Loader
from ._ranks.waits import Waits
from ._sessions.counting import Count
from ._sessions.session import Location
from ._steps.update import Update

__all__ = [
    "Budget",
    "Count",
    "Loader",
    "Location",
    "Mix",
    "Pack",
    "Source",
    "SourceAccount",
    "Update",
    "Waits",
]
