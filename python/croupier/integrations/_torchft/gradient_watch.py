"""Whether the gradients of a step are those of the batches that were handed out for it."""

from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_hook
from torch.utils._pytree import tree_leaves

from ..._errors import InvalidArgument

# A loop that fails this many steps in a row, for lack of gradients, would never end its pass.
_MOST_FAILED_STEPS = 3


class GradientWatch:
    """Zeroes the gradients of filler, and notices records that were given no gradient."""

    def __init__(self) -> None:
        self._hooks: list[Any] = []
        # FSDP bypasses the hooks on parameters, so under FSDP the modules' outputs are watched.
        self._output_hook: Any = None
        # A missing gradient counts only once a hook has run, which shows that the hooks work.
        self._hooks_run = False
        self._holds_records = False
        self._is_filler = False
        self._has_gradient = False
        self._has_missed = False
        self._failed_steps = 0

    def hand_out(self, parameters: list[torch.Tensor], is_filler: bool) -> None:
        self.finish_batch()
        self._holds_records, self._has_gradient = not is_filler, False
        self._is_filler = is_filler
        self._hooks = [each.register_hook(self._see) for each in parameters if each.requires_grad]
        if self._output_hook is None and any(map(_is_sharded, parameters)):
            self._output_hook = register_module_forward_hook(self._watch_output)

    def zero_grad(self) -> None:
        self._has_gradient = False

    def finish_batch(self) -> None:
        """The caller is done with the batch in hand."""
        self._has_missed |= self._holds_records and not self._has_gradient
        self._holds_records = self._is_filler = False
        while self._hooks:
            self._hooks.pop().remove()

    def end_step(self) -> bool:
        """Whether each batch of records had its gradient."""
        held_records = self._holds_records
        self.finish_batch()
        has_failed, self._has_missed = self._has_missed and self._hooks_run, False
        if has_failed or held_records:
            self._failed_steps = self._failed_steps + 1 if has_failed else 0
        return not has_failed

    def refuse_endless_failures(self) -> None:
        if self._failed_steps >= _MOST_FAILED_STEPS:
            self._failed_steps = 0
            raise InvalidArgument(
                f"{_MOST_FAILED_STEPS} steps in a row failed because a batch had no gradient; "
                "call backward() on each batch before taking the next"
            )

    def close(self) -> None:
        self.finish_batch()
        if self._output_hook is not None:
            self._output_hook.remove()

    def _watch_output(self, module: torch.nn.Module, inputs: Any, output: Any) -> None:
        # Add no hook inside compiled code, which must stay whole. The module around it is watched.
        if not torch.compiler.is_compiling() and (self._holds_records or self._is_filler):
            tensors = filter(torch.is_tensor, tree_leaves(output))
            self._hooks += [each.register_hook(self._see) for each in tensors if each.requires_grad]

    def _see(self, gradient: torch.Tensor | None) -> torch.Tensor | None:
        self._hooks_run = self._has_gradient = True
        return None if self._holds_records or gradient is None else torch.zeros_like(gradient)


def _is_sharded(parameter: torch.Tensor) -> bool:
    """Whether FSDP2 or FSDP1 manages the parameter."""
    return hasattr(parameter, "device_mesh") or hasattr(parameter, "_fsdp_flattened")
