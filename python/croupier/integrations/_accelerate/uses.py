"""Catches uses of a Loader that Accelerate would get wrong, even with no integration imported."""

from weakref import WeakSet

from ..._errors import InvalidArgument
from ...torch import Loader
from ...torch._frameworks import Use
from .._common import loader_access
from .._common.callers import callers

# The Loaders on several ranks whose len() was taken. That length counts one rank's steps, where an
# unprepared DataLoader's counts all ranks', so `prepare` refuses these Loaders.
measured: WeakSet[Loader] = WeakSet()


def hear(loader: Loader, use: Use) -> None:
    if use == "length" and loader_access.ranks(loader) > 1:
        measured.add(loader)
    elif use == "sampler":
        module, frame = next(callers())
        if (module, frame.f_code.co_name) == ("accelerate.data_loader", "skip_first_batches"):
            raise InvalidArgument(
                "accelerate.skip_first_batches cannot take a Loader, which resumes from its state; "
                "prepare the Loader, call accelerator.load_state, and skip nothing"
            )
