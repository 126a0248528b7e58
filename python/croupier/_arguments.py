"""Checks arguments, so that a wrong one is named before it reaches the binding."""

import json
import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypedDict

from ._errors import InvalidArgument

Path: TypeAlias = str | os.PathLike[str]
Patterns: TypeAlias = Path | Iterable[Path]
FileOrder: TypeAlias = Literal["sorted", "numeric", "given"]
OnFailure: TypeAlias = Literal["warn", "raise"]


class ReadOptions(TypedDict, total=False):
    """How to read files. `Loader`, `Source`, `Client.set_dataset` and `map` take these keywords.

    Attributes:
        format: The files' format, if their content and names do not tell. "files" makes each file
            a record.
        columns: The columns of a table, or the fields of WebDataset, to keep.
        split: Reads only that split's files, such as "train", by the Hugging Face Hub's rules.
        file_order: "sorted", "numeric" or "given". The order decides the records' ids.
        dtype: The type of a token file's tokens.
        window: How many tokens make a record.
        delimiter: What separates a CSV's fields. Default: a comma, or a tab in TSV.
        quotechar: What a CSV's fields are quoted with. "" makes quotes ordinary text.
        decimal: A CSV's decimal point: "." or ",".
        column_names: The columns of a CSV that has no header.
    """

    format: str | None
    columns: Iterable[str] | None
    split: str | None
    file_order: FileOrder | None
    dtype: Any
    window: int | None
    delimiter: str | None
    quotechar: str | None
    decimal: str | None
    column_names: Iterable[str] | None


def read_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """The options that are set, as values that JSON can hold. Safe to apply to its own result."""
    options = {}
    for name, value in given.items():
        if name not in ReadOptions.__annotations__:
            raise TypeError(f"got an unexpected keyword argument {name!r}")
        if value is None:
            continue
        if name in ("columns", "column_names"):
            value = _names(name, value)
        elif name == "dtype":
            value = _dtype_name(value)
        elif name == "window":
            value = whole(name, value)
        elif not isinstance(value, str):
            raise TypeError(f"{name} must be text, not {value!r}")
        options[name] = value
    return options


def whole(name: str, value: int, least: int = 0, bits: int = 64) -> int:
    """Checks that the argument `name` is a whole number in range, and returns it as an `int`."""
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if not least <= number < 1 << bits:
        raise InvalidArgument(f"{name} must be at least {least} and below 2**{bits}, not {number}")
    return number


def _optional(name: str, value: int | None, bits: int = 64) -> int | None:
    return None if value is None else whole(name, value, bits=bits)


def _names(option: str, given: Iterable[str]) -> list[str]:
    names = [given] if isinstance(given, str) else list(given)
    if not names or not all(isinstance(name, str) for name in names):
        raise InvalidArgument(f"{option} must be one or more names, or None for all, not {names!r}")
    return names


def location(folder: Path) -> str:
    """Makes a path absolute, since workers may have another current folder. A URL stays a URL."""
    text = os.fsdecode(folder)
    return text.rstrip("/") if "://" in text or not text else os.path.abspath(text)


def _dtype_name(dtype: Any) -> str:
    """`dtype` is a name, or one of NumPy's or PyTorch's types."""
    return str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")


def client_options(
    addr: str | None,
    job: str | None,
    *,
    name: str | None = None,
    timeout: float | None = None,
    auto_commit: bool = True,
    on_failure: OnFailure = "raise",
    read_ahead_bytes: int | None = None,
    via_master: bool = False,
    token: str | None = None,
    token_file: Path | None = None,
    tls_ca: Path | None = None,
    tls_cert: Path | None = None,
    tls_key: Path | None = None,
) -> dict[str, Any]:
    if on_failure not in ("warn", "raise"):
        raise InvalidArgument(f'on_failure must be "warn" or "raise", not {on_failure!r}')
    return {
        "addr": addr,
        "job": job,
        "name": name,
        "timeout": timeout,
        "auto_commit": bool(auto_commit),
        "raise_on_failure": on_failure == "raise",
        "read_ahead_bytes": _optional("read_ahead_bytes", read_ahead_bytes),
        "via_master": bool(via_master),
        "token": token,
        "token_file": token_file,
        "tls_ca": tls_ca,
        "tls_cert": tls_cert,
        "tls_key": tls_key,
        "is_private": False,
    }


def dataset(
    patterns: Patterns | None,
    reading: Mapping[str, Any],
    *,
    holdouts: Sequence[Mapping[str, Any]] = (),
    length: int | None = None,
    chunks_per_task: int | None = None,
    records_per_task: int | None = None,
    shuffle: bool = False,
    seed: int = 0,
    task_timeout: float | None = None,
    max_failures: int | None = None,
    passes: int | None = None,
    temporary: bool = False,
) -> dict[str, Any]:
    if isinstance(patterns, str | bytes | os.PathLike):
        patterns = [patterns]
    options = read_options(reading) | {"holdouts": holdouts}
    return {
        "patterns": [] if patterns is None else [os.fsdecode(pattern) for pattern in patterns],
        "length": _optional("length", length),
        "format": options.pop("format", None),
        "file_order": options.pop("file_order", None),
        "options": json.dumps(options, sort_keys=True),
        "chunks_per_task": _optional("chunks_per_task", chunks_per_task),
        "records_per_task": _optional("records_per_task", records_per_task),
        "shuffle": bool(shuffle),
        "seed": whole("seed", seed),
        "task_timeout": task_timeout,
        "max_failures": _optional("max_failures", max_failures, bits=32),
        "passes": None if passes is None else whole("passes", passes, least=1),
        "temporary": temporary,
    }
