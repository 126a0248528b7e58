"""Changes a framework's object for a while, where the framework has no hook."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    """Sets an attribute for a while. On an instance, this also overrides a subclass's method."""
    old = getattr(owner, name)
    is_method = inspect.ismethod(old) and name not in vars(owner)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if is_method:
            delattr(owner, name)
        else:
            setattr(owner, name, old)
