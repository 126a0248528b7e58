"""A stand-in for PyTorch's `DataLoader` and `DistributedSampler`."""

from ._loader import Loader
from ._mix import Mix, Pack, Source

__all__ = ["Loader", "Mix", "Pack", "Source"]
