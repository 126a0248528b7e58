"""The one place where a Loader calls out to the integrations.

Frameworks take a Loader for any iterable, and tell it nothing. So the Loader says when it is used,
and the integrations fit it to the framework that is using it, or refuse.
"""

from importlib import import_module
from typing import Literal

# The Loader is about to open its data, give its length, show a sampler, or begin an iteration.
Use = Literal["making", "length", "sampler", "iteration"]


def announce(loader: object, use: Use) -> None:
    # Not imported at the top, since the integrations import the Loader.
    import_module("croupier.integrations._uses").hear(loader, use)


# Making a Loader would be too late: `accelerator.prepare(Loader(data))` looks the method up first.
import_module("croupier.integrations._accelerate_prepare").extend_accelerate()
