"""A torchft replica's optimizer. Replicas agree on a step's records as on its gradients."""

from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch.distributed import ReduceOp
from torchft import Manager
from torchft.local_sgd import DiLoCo, LocalSGD
from torchft.optim import OptimizerWrapper

from ..._errors import Error, InvalidArgument

LOCAL_STEPS = (
    "LocalSGD and DiLoCo are not supported, since they commit many steps at once; "
    "average the gradients at every step"
)


class Optimizer(OptimizerWrapper):  # type: ignore[misc]
    """As torchft's wrapper: `zero_grad` starts the quorum, and `step` holds the vote."""

    def __init__(
        self,
        manager: Manager,
        optimizer: torch.optim.Optimizer,
        on_zero_grad: Callable[[], None],
        vote: Callable[[], bool],
    ) -> None:
        super().__init__(manager, optimizer)
        self._on_zero_grad = on_zero_grad
        self._vote = vote

    def zero_grad(self, set_to_none: bool = True) -> None:
        self.refuse_local_steps()
        self._on_zero_grad()
        self._finish_healing()
        super().zero_grad(set_to_none)

    def step(self, closure: Any = None) -> None:
        if closure is not None:
            raise InvalidArgument("torchft takes no optimizer that needs a closure")
        if self._vote():
            self.optim.step()

    def register_step_pre_hook(self, hook: Any) -> Any:
        _refuse_local_steps(hook)
        return self.optim.register_step_pre_hook(hook)

    def register_step_post_hook(self, hook: Any) -> Any:
        _refuse_local_steps(hook)
        return self.optim.register_step_post_hook(hook)

    def refuse_local_steps(self) -> None:
        for hook in self.optim._optimizer_step_post_hooks.values():
            _refuse_local_steps(hook)

    def parameters(self) -> list[torch.Tensor]:
        return [each for group in self.param_groups for each in group["params"]]

    def _finish_healing(self) -> None:
        # A second quorum with no vote in between would keep the healed step number and drop the
        # healed state, so that stale weights pass for current ones.
        manager = self.manager
        if manager._quorum_future is not None:
            manager.wait_quorum()
            if manager._healing and manager._pending_state_dict is not None:
                manager._apply_pending_state_dict()


def gather_claims(
    manager: Manager, claim: list[int] | None, device: torch.device
) -> list[list[int]] | None:
    """The claim of each replica whose gradient counts, or None if the step has failed.

    A claim lists the records that a replica trained on in this step. If torchft zeroes a replica's
    gradients, it zeroes its claim too. A `claim` of None fails the step for all.

    Two sums gather the claims. For [7, 8] and [9], the sizes are [2, 0] + [0, 1], and then the
    numbers are [7, 8, 0] + [0, 0, 9].
    """
    place = manager.participating_rank()

    def add_up(length: int, start: int, mine: list[int]) -> list[int] | None:
        numbers = torch.zeros(length, dtype=torch.int64)
        if place is not None:
            numbers[start : start + len(mine)] = torch.tensor(mine, dtype=torch.int64)
        numbers = numbers.to(device)
        if length:
            manager.allreduce(numbers, reduce_op=ReduceOp.SUM).wait()
        return None if manager.errored() else numbers.tolist()

    claim = claim if manager.is_participating() else []
    sizes = add_up(manager.num_participants(), place or 0, [-1 if claim is None else len(claim)])
    if sizes is None:
        return None
    if claim is None or -1 in sizes:
        manager.report_error(Error("a replica took a batch and gave it no gradient"))
        return None
    starts = [0, *accumulate(sizes)]
    numbers = add_up(starts[-1], starts[place or 0], claim)
    return None if numbers is None else [numbers[a:b] for a, b in pairwise(starts)]


def _refuse_local_steps(hook: Any) -> None:
    if isinstance(getattr(hook, "__self__", None), LocalSGD | DiLoCo):
        raise InvalidArgument(LOCAL_STEPS)
