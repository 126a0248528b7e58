"""Lets TRL prepare a Loader's rows with its own code.

TRL maps and filters a data set, to apply the chat template and build labels. It is given a stand-in
that only notes the functions, which are then appended to the Loader's transform.
"""

# mypy: disable-error-code="import-untyped"

import copy
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NoReturn

import dill
from datasets import IterableDataset

from ..._errors import InvalidArgument
from ...torch import Loader
from .._common.loader_access import first_row

Row = dict[str, Any]
# TRL checks which of these keys the first row has, and then treats all rows that way.
_DECIDING_KEYS = frozenset(
    {"input_ids", "labels", "assistant_masks", "completion_mask", "messages", "conversations"}
    | {"prompt", "completion", "chosen", "rejected"}
)


class Preparation:
    """A Loader's own transform, and then TRL's functions."""

    def __init__(self, own: Callable[[Any], Any] | None, sample: Row) -> None:
        self.own = own
        self._deciding = _DECIDING_KEYS & sample.keys()
        self._functions: tuple[Callable[[Row], Row | None], ...] = ()

    def then(self, function: Callable[[Row], Row | None]) -> "Preparation":
        longer = copy.copy(self)
        longer._functions += (function,)
        return longer

    def __call__(self, record: Any) -> Row | None:
        row = record if self.own is None else self.own(record)
        return None if row is None else self.finish(_as_row(row))

    def finish(self, row: Row) -> Row | None:
        if (deciding := _DECIDING_KEYS & row.keys()) != self._deciding:
            raise InvalidArgument(
                f"TRL prepares all rows as it does the first, which has {sorted(self._deciding)}, "
                f"and this one has {sorted(deciding)}; have a transform give all rows one form"
            )
        for function in self._functions:
            if (made := function(row)) is None:
                return None
            row = made
        return row

    def __reduce__(self) -> tuple[Any, ...]:
        # TRL's functions are local ones, which `pickle` cannot send to a spawned worker.
        return _restore, (dill.dumps(vars(self), recurse=True),)

    def __copy__(self) -> "Preparation":
        return _with_fields(vars(self))


def _restore(pickled: bytes) -> Preparation:
    return _with_fields(dill.loads(pickled))


def _with_fields(fields: Mapping[str, Any]) -> Preparation:
    preparation = Preparation(None, {})
    vars(preparation).update(fields)
    return preparation


def _as_row(given: Any) -> Row:
    if isinstance(given, bytes | str):
        raise InvalidArgument(
            'TRL takes rows that are dicts, such as {"text": ...}; give the Loader columns=, '
            "or a transform that makes one"
        )
    row = dict(given) if isinstance(given, Mapping) else {"input_ids": given}
    for key in _DECIDING_KEYS & row.keys():
        # Some chat templates would silently make an empty turn of it.
        if isinstance(row[key], list) and _has_empty_message(row[key]):
            raise InvalidArgument(
                f"a message in {key!r} has None for its content, as from an empty cell; have the "
                "transform return None for such a row"
            )
    # A table gives a row every column, and TRL goes by the keys that are there.
    return {key: value for key, value in row.items() if value is not None}


def _has_empty_message(items: list[Any]) -> bool:
    """A message that calls a tool needs no content."""
    if not items or not isinstance(items[0], Mapping):
        return False
    return any({key for key in it if it[key] is not None} == {"role"} for it in items)


class Rows(IterableDataset):  # type: ignore[misc]
    """Stands in for a data set while TRL prepares it. Holds one sample row of the Loader."""

    def __init__(self, loader: Loader) -> None:
        if isinstance(loader.transform, Preparation):
            loader.transform = loader.transform.own
        self.loader = loader
        self._sample = _as_row(first_row(loader))
        self._preparation = Preparation(loader.transform, self._sample)

    def prepared(self) -> Loader:
        self.loader.transform = self._preparation
        return self.loader

    @property
    def column_names(self) -> list[str]:
        return list(next(iter(self)))

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator[Row]:
        yield self._sample

    def map(
        self,
        function: Callable[..., Row],
        fn_kwargs: Mapping[str, Any] | None = None,
        remove_columns: str | list[str] | None = None,
        batched: bool = False,
    ) -> "Rows":
        assert not batched, "TRL maps batches only to pack them"
        removed = [remove_columns] if isinstance(remove_columns, str) else remove_columns or []
        step = partial(_mapped, partial(function, **fn_kwargs or {}), removed)
        self._sample, self._preparation = step(self._sample), self._preparation.then(step)
        return self

    def filter(self, function: Callable[[Row], bool]) -> "Rows":
        self._preparation = self._preparation.then(partial(_filtered, function))
        return self

    def select_columns(self, names: list[str]) -> "Rows":
        self._preparation = self._preparation.then(partial(_selected, names))
        return self

    def shuffle(self, seed: int) -> NoReturn:
        raise InvalidArgument("leave shuffle_dataset out, and give the Loader shuffle=True")


def _mapped(function: Callable[[Row], Row], removed: list[str], row: Row) -> Row:
    added = function(row := dict(row))
    return {key: value for key, value in row.items() if key not in removed} | added


def _filtered(is_kept: Callable[[Row], bool], row: Row) -> Row | None:
    return row if is_kept(row) else None


def _selected(names: list[str], row: Row) -> Row:
    return {name: row[name] for name in names if name in row}
