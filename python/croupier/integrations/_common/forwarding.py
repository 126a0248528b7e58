"""The base of what a framework's `prepare` returns in place of a Loader."""

from typing import Any, TypeVar

from ...torch import Loader

_Wrapper = TypeVar("_Wrapper", bound="Forwarding")


class Forwarding:
    """Has the Loader's methods and attributes, apart from those that a subclass defines."""

    _loader: Loader

    def __bool__(self) -> bool:
        return bool(self._loader)

    def __enter__(self: _Wrapper) -> _Wrapper:
        return self

    def __exit__(self, *exception: Any) -> None:
        self._loader.__exit__(*exception)

    def __getattr__(self, name: str) -> Any:
        # `copy` and `pickle` look attributes up before `_loader` is set.
        return getattr(vars(self).get("_loader"), name)
