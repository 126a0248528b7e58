"""Keeps Accelerate from mistaking a Loader, also where the program imports no integration."""

from weakref import WeakSet

from ..._errors import InvalidArgument
from ...torch import Loader
from ...torch._frameworks import Use
from .._common import loader_access
from .._common.callers import callers

# The Loaders that have given a length for several ranks, which an unprepared DataLoader does not.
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
