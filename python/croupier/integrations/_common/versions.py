"""Refuses a framework that is older than its integration supports."""

import re
from importlib import metadata


def require(distribution: str, oldest: str) -> None:
    """Raises `ImportError` if the installed `distribution` is older than `oldest`."""
    try:
        installed = metadata.version(distribution)
    except metadata.PackageNotFoundError:
        # A framework that runs from a source tree has no metadata. A missing one fails to import.
        return
    if _release(installed) < _release(oldest):
        raise ImportError(
            f"Croupier needs {distribution} {oldest} or later, and {installed} is installed; "
            f'run pip install --upgrade "{distribution}>={oldest}"',
            name=distribution,
        )


def _release(version: str) -> tuple[int, ...]:
    """Major, minor and patch. A pre-release counts as its release."""
    numbers = re.match(r"\d+(\.\d+)*", version)
    return (*map(int, numbers[0].split(".") if numbers else ()), 0, 0, 0)[:3]
