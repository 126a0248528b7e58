"""Passes each use of a Loader to the frameworks' integrations. It imports no framework."""

from ..torch import Loader
from ..torch._frameworks import Use, Wish
from . import _accelerate_uses, _lightning_uses, _ray_uses


def hear(loader: Loader, use: Use) -> None:
    _lightning_uses.hear(loader, use)
    _accelerate_uses.hear(loader, use)
    _ray_uses.hear(loader, use)


def wishes(loader: Loader, wish: Wish) -> bool:
    return _lightning_uses.wishes(loader, wish)
