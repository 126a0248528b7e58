"""One data set as the user describes it: its data, how to read that, and which records to take."""

import copy
import json
import operator
import os
import reprlib
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

from torch.utils.data import IterableDataset, Subset

from ... import _arguments
from ..._arguments import ReadOptions, whole
from ..._errors import InvalidArgument
from ..._native import Plan, without_secrets

if TYPE_CHECKING:
    from typing_extensions import Unpack

Transform = Callable[[Any], Any]


class Source:
    """One data set, for a `Loader` or a `Mix`.

    Args:
        data: File patterns, a map-style data set, or a `Source` to add these options to.
        weight: In a mix, its share of the rows, or of the tokens when packing. Default: 1.
        transform: Makes a row or a document from a record. Returning `None` drops the record.
        exclude: The ids of records to pass over, as `loader.ids` gives them. They are never
            decoded. The list may grow between a checkpoint and its resume.
        chunks_per_task: The size of a task, in chunks. The default suits the data.
        records_per_task: The size of a task, in records.
        **reading: How to read files: see `ReadOptions`.
    """

    def __init__(
        self,
        data: Any,
        weight: float | None = None,
        *,
        transform: Transform | None = None,
        exclude: Iterable[int] | None = None,
        chunks_per_task: int | None = None,
        records_per_task: int | None = None,
        **reading: "Unpack[ReadOptions]",
    ) -> None:
        self.data, self.transform = data, transform
        self.weight = 1.0 if weight is None else weight
        self._excluded = _ids(() if exclude is None else exclude)
        self._holdouts: tuple[dict[str, Any], ...] = ()
        sizes = {"chunks_per_task": chunks_per_task, "records_per_task": records_per_task}
        self._options = _arguments.read_options(reading)
        self._options |= {name: size for name, size in sizes.items() if size is not None}
        if isinstance(data, Source):
            self._add_to(data)
            self.weight = data.weight if weight is None else weight

    def holdout(self, size: float, seed: int = 0) -> tuple["Source", "Source"]:
        """Splits the records in two, and returns (the rest, the held-out part).

        A hash of `seed`, the file's name and the record's number there chooses each record's side.
        So when `size` is a share, no record changes sides as files are added. Each side numbers
        its own records from 0.

        Args:
            size: How much to hold out: a share between 0 and 1, or a number of records.
            seed: Chooses which records are held out.
        """
        if self._excluded:
            raise InvalidArgument(
                "each side of a holdout has ids of its own; hold out first, and then write "
                "Source(side, exclude=ids)"
            )
        size = operator.index(size) if hasattr(size, "__index__") else float(size)
        if not (0 < size < 1 or (isinstance(size, int) and 0 < size < 1 << 63)):
            raise InvalidArgument(
                f"a holdout is a share between 0 and 1, or a whole number of records, not {size}"
            )
        holdout = {"size": size, "seed": whole("seed", seed)}
        return self._side(holdout | {"is_held": False}), self._side(holdout | {"is_held": True})

    def __repr__(self) -> str:
        parts = {"data": self.data, "weight": self.weight, "transform": self.transform}
        parts |= self._options | ({"holdouts": self._holdouts} if self._holdouts else {})
        # Frameworks log their arguments, and `data` may be signed URLs.
        shown = [without_secrets(f"{name}={value!r}") for name, value in parts.items()]
        shown += [f"exclude={reprlib.repr(self._excluded)}"] if self._excluded else []
        return f"Source({', '.join(shown)})"

    def _add_to(self, inner: "Source") -> None:
        for name in self._options.keys() & inner._options.keys():
            if self._options[name] != inner._options[name]:
                raise InvalidArgument(f"the Source has its own {name}; give {name} once")
        self.data, self._holdouts = inner.data, inner._holdouts
        self.transform = chained(inner.transform, self.transform)
        self._options |= inner._options
        self._excluded = _ids([*inner._excluded, *self._excluded])

    def _side(self, holdout: dict[str, Any]) -> "Source":
        side = copy.copy(self)
        if names_files(self.data):
            side._holdouts += (holdout,)
        else:
            indices = Plan.held_indices(len(self.data), json.dumps({"holdouts": [holdout]}))
            if not indices:
                raise InvalidArgument(
                    f"a holdout of {holdout['size']} from {len(self.data)} records leaves a side "
                    "empty; hold out another share, or a number"
                )
            side.data = Subset(self.data, indices)
        return side


def with_defaults(source: Source, defaults: Source) -> Source:
    """A copy of `source`, which takes the options for files that it lacks from `defaults`."""
    completed = copy.copy(source)
    if names_files(source.data):
        completed._options = defaults._options | source._options
    return completed


def dataset_of(source: Source, shuffle: bool, seed: int, temporary: bool) -> dict[str, Any]:
    """The source's arguments, in the form that the binding takes."""
    files, options = names_files(source.data), dict(source._options)
    sizes = {name: options.pop(name, None) for name in ("chunks_per_task", "records_per_task")}
    return _arguments.dataset(
        source.data if files else None,
        options,
        holdouts=source._holdouts,
        length=None if files else len(source.data),
        shuffle=shuffle,
        seed=seed,
        temporary=temporary,
        **sizes,
    )


def names_files(data: Any) -> bool:
    if isinstance(data, str | os.PathLike):
        return True
    if isinstance(data, dict | list | tuple):
        first = next(iter(data.values() if isinstance(data, dict) else data), None)
        if isinstance(first, Source):
            raise TypeError('to mix sources, write Mix({"name": Source(...), ...})')
    if isinstance(data, list | tuple) and data:
        return all(isinstance(item, str | os.PathLike) for item in data)
    indexable = hasattr(data, "__getitem__") and hasattr(data, "__len__")
    if isinstance(data, IterableDataset) or not indexable:
        raise TypeError(
            "data must be file patterns, or a data set with __len__ and __getitem__, "
            f"not {type(data).__name__}"
        )
    return False


def chained(first: Transform | None, second: Transform | None) -> Transform | None:
    if first is None or second is None:
        return second if first is None else first
    return partial(_apply_both, first, second)


def _apply_both(first: Transform, second: Transform, record: Any) -> Any:
    row = first(record)
    return None if row is None else second(row)


def _ids(given: Iterable[int]) -> list[int]:
    """The given ids, sorted and without repeats."""
    ids = given.tolist() if hasattr(given, "tolist") else list(given)
    if any(isinstance(id, bool | tuple) for id in ids):
        raise TypeError("exclude takes the numbers of one source's records, and no mask or pairs")
    return sorted({whole("an excluded id", id) for id in ids})
