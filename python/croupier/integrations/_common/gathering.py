"""Gathers tensors whose length differs between the processes of an `Accelerator`."""

from collections.abc import Callable
from typing import Any

import torch


def gather_uneven(gather: Callable[[Any], Any], tensor: torch.Tensor) -> torch.Tensor:
    """The processes' tensors, one after another. `gather` is the accelerator's."""
    lengths = gather(torch.tensor([len(tensor)], device=tensor.device)).tolist()
    longest = max(*lengths, 1)
    filled = torch.cat([tensor, tensor.new_zeros(longest - len(tensor), *tensor.shape[1:])])
    parts = gather(filled).split(longest)
    return torch.cat([part[:length] for part, length in zip(parts, lengths, strict=True)])
