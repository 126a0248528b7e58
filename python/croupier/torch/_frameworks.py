"""The one place where a Loader calls out to the integrations.

Frameworks take a Loader for any iterable, and tell it nothing. So the Loader says when it is used,
and the integrations fit it to the framework that is using it, or refuse.
"""

from importlib import import_module
from types import ModuleType
from typing import Literal

# The Loader is about to open its data, give its length, show a sampler or begin an iteration, or
# has found where that iteration begins.
Use = Literal["making", "length", "sampler", "iteration", "begun"]
# What an integration may ask for. "omits_filler": a batch with real rows comes without its filler.
# "chooses_passes": `sampler.set_epoch` does nothing.
Wish = Literal["omits_filler", "chooses_passes"]


def announce(loader: object, use: Use) -> None:
    _integrations().hear(loader, use)


def is_wished(loader: object, wish: Wish) -> bool:
    return bool(_integrations().wishes(loader, wish))


def _integrations() -> ModuleType:
    # Not imported at the top, since the integrations import the Loader.
    return import_module("croupier.integrations._uses")


# Extends Accelerate on import. Waiting for a Loader to be made would be too late, since
# `accelerator.prepare(Loader(data))` looks `prepare` up first.
import_module("croupier.integrations._accelerate.prepare").extend_accelerate()
