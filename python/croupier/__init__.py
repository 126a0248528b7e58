"""Deals training data to however many trainers are alive, and loses no record.

`Client` is for independent trainers. `croupier.torch.Loader` is for ranks that step together.
`map` runs a function over a corpus.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from ._arguments import ReadOptions
from ._client import Batch, Client, FailedRecord
from ._errors import (
    AllTasksFailed,
    BadData,
    Closed,
    CroupierWarning,
    DatasetMismatch,
    Error,
    Internal,
    InvalidArgument,
    LeaseLost,
    LimitExceeded,
    NoMoreTasks,
    PassFinished,
    PassNotStarted,
    PassStalled,
    PermissionDenied,
    TasksFailed,
    Unauthenticated,
    Unavailable,
    UnknownJob,
)
from ._map import MapResult, map
from ._native import __version__
from ._writer import Writer

__all__ = [
    "AllTasksFailed",
    "BadData",
    "Batch",
    "Client",
    "Closed",
    "CroupierWarning",
    "DatasetMismatch",
    "Error",
    "FailedRecord",
    "Internal",
    "InvalidArgument",
    "LeaseLost",
    "LimitExceeded",
    "MapResult",
    "NoMoreTasks",
    "PassFinished",
    "PassNotStarted",
    "PassStalled",
    "PermissionDenied",
    "ReadOptions",
    "TasksFailed",
    "Unauthenticated",
    "Unavailable",
    "UnknownJob",
    "Writer",
    "__version__",
    "map",
]

if _TYPE_CHECKING:
    from . import torch as torch
else:

    def __getattr__(name: str) -> object:
        # PyTorch is optional and slow to import, so `croupier.torch` loads on first use.
        if name == "torch":
            return _import_module("croupier.torch")
        raise AttributeError(f"module 'croupier' has no attribute {name!r}")
