"""The batches of one optimizer step."""

from typing import Any


class Update(list[Any]):
    """A list of the batches whose gradients one update accumulates.

    Attributes:
        ids: For each batch, the ids of its rows.
        padding: For each batch, how many rows at its end are filler.
    """

    def __init__(self) -> None:
        super().__init__()
        self.ids: list[list[Any]] = []
        self.padding: list[int] = []
