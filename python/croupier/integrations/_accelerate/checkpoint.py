"""Decides which of a Loader's states goes into Accelerate's checkpoint."""

from collections.abc import Mapping
from typing import Any

import torch
from accelerate import Accelerator  # type: ignore[import-untyped]

from ...torch import Loader
from .._common import loader_access


class Checkpoint:
    """The Loader's state in Accelerate's checkpoints.

    Accelerate saves no gradients, so batches count as trained only once their update is made.
    With 4 batches to an update, a checkpoint after 6 batches holds the state after 4.
    """

    def __init__(self, accelerator: Accelerator, loader: Loader) -> None:
        self._accelerator = accelerator
        self._loader = loader
        # The state from before the group that is being accumulated.
        self._before_group: dict[str, Any] | None = None
        self.is_loaded = False
        # What the latest loop has done with its batches.
        self.has_trained = self.has_gathered = False
        self._has_evaluated = False

    def before_loop(self) -> None:
        self.has_trained = self.has_gathered = self._has_evaluated = False

    def note_stop(self) -> None:
        """Notes whether the loop was an evaluation, which starts afresh after a resume."""
        accelerator = self._accelerator
        is_training = torch.is_grad_enabled() and any(it.training for it in accelerator._models)
        evaluates = self.has_gathered or not is_training
        self._has_evaluated = bool(accelerator._optimizers) and evaluates and not self.has_trained

    def before_batch(self) -> None:
        if self._accelerator.gradient_accumulation_steps > 1 and not self._accumulated():
            self._before_group = self._now()

    def after_loop(self) -> None:
        if not self._accumulated():
            self._before_group = None

    def state_dict(self) -> dict[str, Any]:
        if self._has_evaluated and not self.has_trained:
            return self._loader.state_dict() | {"has_evaluated": True}
        before, accumulated = self._before_group, self._accumulated()
        group_start = self._accelerator.step - accumulated
        if accumulated and before is not None and before["accelerator_step"] == group_start:
            return before
        return self._now() | {"accelerator_step": group_start}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._loader.load_state_dict(state)
        self._before_group, self.is_loaded = None, True
        self._has_evaluated = bool(state.get("has_evaluated"))
        if self._has_evaluated and self._loader.step:
            loader_access.move(self._loader, loader_access.next_pass(self._loader) + 1)
        if "accelerator_step" in state:
            # Accelerate keeps this count for each rank, so ranks that are new would have none.
            self._accelerator.step = state["accelerator_step"]
            # The groups may now have another size.
            self._accelerator.step -= self._accumulated()

    def _now(self) -> dict[str, Any]:
        return self._loader.state_dict() | {"accelerator_step": self._accelerator.step}

    def _accumulated(self) -> int:
        return int(self._accelerator.step % self._accelerator.gradient_accumulation_steps)
