"""Documents with values of their own, such as pictures, and those values in a packed batch."""

import math
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

import torch

from ..._errors import InvalidArgument, describe
from ..._native import Document

# Models such as Qwen2-VL place a picture's tokens by time, height and width. A document holds
# those positions as three more sequences, and the batch stacks them under its `position_ids`.
_AXES = ("position_ids.time", "position_ids.height", "position_ids.width")
_TOKEN_TYPES = "mm_token_type_ids"
_OWN_POSITIONS = (
    "give the document 'position_ids' of shape (3, tokens), from the model's get_rope_index"
)


class Carrier:
    """A document that is never split, with its carried values. Has the methods of `Document`."""

    def __init__(self, document: Document, values: dict[str, torch.Tensor]) -> None:
        self.document, self.values = document, values

    def __len__(self) -> int:
        return len(self.document)

    def keys(self) -> list[str]:
        return self.document.keys()

    def has_keys_of(self, other: "Carrier") -> bool:
        return self.document.has_keys_of(other.document)

    def count_labels(self) -> int:
        return self.document.count_labels()

    def piece(self, start: int, end: int) -> "Carrier":
        return Carrier(self.document.piece(start, end), self.values)


def take_carried(given: dict[str, Any], keys: Sequence[str]) -> dict[str, torch.Tensor]:
    """Moves `keys` out of the document `given`, and returns their values.

    If a key names picture grids, the document also gets its positions on three axes.
    """
    values = {key: torch.as_tensor(it) for key in keys if (it := given.pop(key, None)) is not None}
    if scalars := [key for key, value in values.items() if not value.ndim]:
        raise InvalidArgument(f"{scalars[0]!r} has no first dimension to join; put it in a list")
    if any(key.endswith("grid_thw") for key in keys):
        tokens = torch.as_tensor(given["input_ids"]).numel()
        own = torch.as_tensor(given.get("position_ids", ()))
        if own.ndim > 1 and own.numel() == 3 * tokens:
            axes = torch.as_tensor(given.pop("position_ids")).reshape(3, tokens)
        else:
            axes = _positions(given.get(_TOKEN_TYPES), values, tokens)
        given.setdefault(_TOKEN_TYPES, [0] * tokens)
        given.update(zip(_AXES, axes, strict=True))
    return values


def _positions(types: Any, values: Mapping[str, torch.Tensor], tokens: int) -> torch.Tensor:
    """Each token's time, height and width. Text counts up on all three; a picture lies on its grid.

    Two text tokens, a picture of 2 x 2 tokens and one more text token give:

        time    0 1  2 2 2 2  4
        height  0 1  2 2 3 3  4
        width   0 1  2 3 2 3  4
    """
    grids = {key: value for key, value in values.items() if key.endswith("grid_thw")}
    if grids and (types is None or grids.keys() != {"image_grid_thw"}):
        raise InvalidArgument(
            f"to place a document's pictures, packing needs the processor's {_TOKEN_TYPES!r} and "
            f"'image_grid_thw'. Without those, or with video, {_OWN_POSITIONS}"
        )
    pictures = grids["image_grid_thw"].reshape(-1, 3).tolist() if grids else []
    kinds = [0] * tokens if types is None else torch.as_tensor(types).flatten().tolist()
    parts, start = [torch.empty(3, 0, dtype=torch.int64)], 0
    for kind, run in groupby(kinds):
        length = len(list(run))
        if not kind:
            parts.append(start + torch.arange(length).expand(3, -1))
        else:
            frames, height, width = pictures.pop(0) if pictures else (0, 0, 0)
            # The model merges squares of patches into one token each.
            side = math.isqrt(height * width // length) or 1
            if frames != 1 or (height // side) * (width // side) != length:
                raise InvalidArgument(
                    f"a run of {length} picture tokens fits no grid in 'image_grid_thw'; "
                    f"do not truncate them, or {_OWN_POSITIONS}"
                )
            sizes = (1, height // side, width // side)
            parts.append(start + torch.cartesian_prod(*map(torch.arange, sizes)).T)
        start = int(parts[-1].max()) + 1
    if pictures:
        raise InvalidArgument(f"{len(pictures)} of a document's pictures have no tokens in it")
    return torch.cat(parts, 1)


def add_carried(batch: dict[str, Any], carriers: list[Carrier], keys: Sequence[str]) -> None:
    """Joins the documents' carried values into `batch`, leaving out keys that none of them has."""
    for key in keys:
        if parts := [each.values[key] for each in carriers if key in each.values]:
            try:
                batch[key] = torch.cat(parts)
            except RuntimeError as error:
                raise InvalidArgument(
                    f"the documents' {key!r} may differ only in their first dimension "
                    f"({describe(error)}); have the transform pad or resize them"
                ) from None
    if _AXES[0] in batch:
        # The first row counts tokens, from which the model tells the documents apart.
        batch["position_ids"] = torch.stack([batch["position_ids"], *map(batch.pop, _AXES)])
