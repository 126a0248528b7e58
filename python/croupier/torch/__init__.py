"""A stand-in for PyTorch's `DataLoader` and `DistributedSampler`."""

from ._budget import Budget
from ._counting import Count
from ._loader import Loader
from ._mix import Mix, Pack
from ._source import Source

__all__ = ["Budget", "Count", "Loader", "Mix", "Pack", "Source"]
