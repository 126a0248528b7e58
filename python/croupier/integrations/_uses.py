"""Passes each use of a Loader to the frameworks' integrations. It imports no framework."""

from ..torch import Loader
from ..torch._frameworks import Use
from . import _accelerate_uses, _lightning_uses


def hear(loader: Loader, use: Use) -> None:
    _lightning_uses.hear(loader, use)
    _accelerate_uses.hear(loader, use)
