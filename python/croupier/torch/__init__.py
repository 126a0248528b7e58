"""A stand-in for PyTorch's `DataLoader` and `DistributedSampler`."""

from ._counting import Count
from ._loader import Loader
from ._mix import Mix, Pack
from ._source import Source

__all__ = ["Count", "Loader", "Mix", "Pack", "Source"]
