"""Keeps Accelerate from mistaking a Loader, also where the program imports no integration."""

import sys
from functools import wraps
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any
from weakref import WeakSet

from .._errors import InvalidArgument
from ..torch import Loader
from ..torch._frameworks import Use
from . import _loaders
from ._callers import callers

_MODULE = "accelerate.accelerator"

# The Loaders that have given a length for several ranks, which an unprepared DataLoader does not.
measured: WeakSet[Loader] = WeakSet()


def hear(loader: Loader, use: Use) -> None:
    if use == "making":
        if _MODULE in sys.modules:
            _extend_prepare(sys.modules[_MODULE])
        elif _OnImport not in sys.meta_path:
            sys.meta_path.insert(0, _OnImport)
    elif use == "length" and _loaders.ranks(loader) > 1:
        measured.add(loader)
    elif use == "sampler":
        module, frame = next(callers())
        if (module, frame.f_code.co_name) == ("accelerate.data_loader", "skip_first_batches"):
            raise InvalidArgument(
                "accelerate.skip_first_batches cannot take a Loader, which resumes from its state; "
                "prepare the Loader, call accelerator.load_state, and skip nothing"
            )


def _extend_prepare(module: ModuleType) -> None:
    """Accelerate has no hook for other loaders, and would pass a Loader through unprepared."""
    original = module.Accelerator.prepare
    if hasattr(original, "takes_loaders"):
        return

    @wraps(original)
    def prepare(accelerator: Any, *objects: Any, **options: Any) -> Any:
        if any(isinstance(each, Loader) for each in objects):
            from .accelerate import prepare_among

            objects = prepare_among(accelerator, objects, options.get("device_placement"))
        return original(accelerator, *objects, **options)

    vars(prepare)["takes_loaders"] = True
    module.Accelerator.prepare = prepare


class _OnImport:
    """Extends an Accelerate that is imported after the Loader was made, as in a notebook."""

    @staticmethod
    def find_spec(name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == _MODULE else None
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_extend(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == _MODULE:
                    _extend_prepare(module)

            vars(spec.loader)["exec_module"] = execute_and_extend
        return spec
