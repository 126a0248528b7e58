"""Passes each use of a Loader to the frameworks' integrations. It imports no framework."""

from ..torch import Loader
from ..torch._frameworks import Use, Wish
from . import _ray
from ._accelerate import uses as accelerate
from ._lightning import uses as lightning


def hear(loader: Loader, use: Use) -> None:
    lightning.hear(loader, use)
    accelerate.hear(loader, use)
    _ray.hear(loader, use)


def wishes(loader: Loader, wish: Wish) -> bool:
    return lightning.wishes(loader, wish)
