"""A stand-in for PyTorch's `DataLoader` and `DistributedSampler`."""

from ._loader import Loader

__all__ = ["Loader"]
