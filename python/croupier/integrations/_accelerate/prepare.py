"""Makes `Accelerator.prepare` accept a Loader. Importing this module imports neither.

Accelerate has no hook for other loaders, and would pass a Loader through unprepared.
"""

import sys
from functools import wraps
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_MODULE = "accelerate.accelerator"


def extend_accelerate() -> None:
    if _MODULE in sys.modules:
        _extend(sys.modules[_MODULE])
    else:
        sys.meta_path.insert(0, _OnImport)


def _extend(module: ModuleType) -> None:
    if not hasattr(getattr(module, "Accelerator", None), "_prepare_one"):
        return
    prepare, prepare_one = module.Accelerator.prepare, module.Accelerator._prepare_one

    @wraps(prepare)
    def extended(accelerator: Any, *objects: Any, **options: Any) -> Any:
        objects = _prepare_loaders(accelerator, objects, options.get("device_placement"))
        return prepare(accelerator, *objects, **options)

    # In `accelerator.prepare(croupier.torch.Loader(data))`, the old `prepare` is already bound.
    @wraps(prepare_one)
    def extended_one(accelerator: Any, given: Any, *arguments: Any, **options: Any) -> Any:
        (given,) = _prepare_loaders(accelerator, (given,), [options.get("device_placement")])
        return prepare_one(accelerator, given, *arguments, **options)

    module.Accelerator.prepare, module.Accelerator._prepare_one = extended, extended_one


def _prepare_loaders(accelerator: Any, objects: tuple[Any, ...], places: Any) -> tuple[Any, ...]:
    from ...torch import Loader

    # An Accelerate that is too old is refused only once it is given a Loader.
    if not any(isinstance(each, Loader) for each in objects):
        return objects
    from ..accelerate import prepare_among

    return prepare_among(accelerator, objects, places)


class _OnImport:
    """Extends an Accelerate that is imported after the Loader."""

    @staticmethod
    def find_spec(name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == _MODULE else None
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_extend(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == _MODULE:
                    _extend(module)

            vars(spec.loader)["exec_module"] = execute_and_extend
        return spec
