"""What `loader.dataset` and `loader.sampler` are, for code that was written for a `DataLoader`."""

from collections.abc import Callable
from typing import Any, NoReturn

from torch.utils.data import DistributedSampler


class Files:
    """The `dataset` of a Loader that reads files or a mix. It has only a length."""

    def __init__(self, count: Callable[[], int]) -> None:
        self._count = count

    def __len__(self) -> int:
        return self._count()

    def __getitem__(self, index: Any) -> NoReturn:
        raise TypeError(
            "this data is read in batches, not by index; use loader.peek() for a batch, or "
            "`croupier inspect DATA --record ID` for one record"
        )


class Sampler(DistributedSampler[int]):
    """`set_epoch` moves the Loader. Other attributes are those of the user's sampler.

    Being a `DistributedSampler` tells frameworks that the data is already divided among the ranks.
    """

    _count: Callable[[], int]

    def __init__(
        self, set_epoch: Callable[[int], None], count: Callable[[], int], given: Any
    ) -> None:
        vars(self).update(set_epoch=set_epoch, _count=count, _given=given)

    def __len__(self) -> int:
        """A rank's rows in a pass, as for a `DistributedSampler`."""
        return self._count()

    def __iter__(self) -> NoReturn:
        raise TypeError(
            "the Loader keeps no list of a rank's indices; read loader.ids at each step"
        )

    def __getattr__(self, name: str) -> Any:
        return getattr(self._owner_of(name), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._owner_of(name), name, value)

    def _owner_of(self, name: str) -> Any:
        # `copy` and `pickle` look attributes up before `_given` is set.
        if (given := vars(self).get("_given")) is None:
            raise AttributeError(
                f"loader.sampler has no {name!r}, since the Loader was given no sampler=. It has "
                "set_epoch and len(); the Loader itself has shuffle, seed and ids"
            )
        return given
