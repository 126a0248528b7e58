"""A stand-in for PyTorch's `DataLoader` and `DistributedSampler`."""

from ._inputs.budget import Budget
from ._inputs.mix import Mix, Pack
from ._inputs.source import Source
from ._loader import Loader
from ._sessions.counting import Count

__all__ = ["Budget", "Count", "Loader", "Mix", "Pack", "Source"]
