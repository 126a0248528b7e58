"""Fits a Loader to the Lightning Trainer that is using it. It imports no Lightning."""

import sys
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import torch.distributed as dist

from ..._errors import InvalidArgument
from ...torch import Loader
from ...torch._frameworks import Use, Wish
from ...torch._ranks.group import default_group
from .._common import loader_access
from .._common.callers import callers
from .._common.versions import require
from . import evaluation
from .plugin import DISTRIBUTIONS, OLDEST

MISSING_CALLBACK = "give the Trainer callbacks=[croupier.integrations.lightning.ResumeLoaders()]"

# The Loaders whose process group a Trainer chose. The next Trainer chooses anew.
_grouped: WeakSet[Loader] = WeakSet()
# The Loaders whose passes the callback chooses, in place of `sampler.set_epoch`.
taken_over: WeakSet[Loader] = WeakSet()
# Each Loader's state before its latest iteration. The callback loads it to undo a prefetch.
began_at: WeakKeyDictionary[Loader, dict[str, Any]] = WeakKeyDictionary()


def _is_imported() -> bool:
    return any(name in sys.modules for name in ("lightning", "lightning_fabric", *DISTRIBUTIONS))


def wishes(loader: Loader, wish: Wish) -> bool:
    if wish == "chooses_passes":
        return loader in taken_over
    return _is_imported() and _running_trainer()[0] is not None and _is_evaluation()


def hear(loader: Loader, use: Use) -> None:
    if not _is_imported():
        return
    if use == "begun":
        began_at[loader] = loader_access.current_state(loader)
        return
    trainer, package = _running_trainer()
    if trainer is not None:
        _add_callback(trainer, package)
        if next(callers())[0].endswith(".strategies.deepspeed"):
            # A callback that was there from the start answers in the Loader's place.
            raise InvalidArgument(f"to use a Loader with DeepSpeed, {MISSING_CALLBACK}")
        evaluation.leave_out_filler(trainer)
        _follow_mesh(loader, getattr(trainer.strategy, "_device_mesh", None))
    if use == "iteration" and trainer is None:
        _refuse_fabrics_mesh(loader)


def _running_trainer() -> tuple[Any, str]:
    for module, frame in callers():
        package = module.removesuffix(".trainer.trainer")
        if package in DISTRIBUTIONS and frame.f_code.co_name == "_run":
            return frame.f_locals["self"], package
    return None, ""


def _is_evaluation() -> bool:
    """Whether one of Lightning's evaluation loops asks for the batch, and not the user's code."""
    for module, _ in callers():
        if not module.endswith((".combined_loader", ".fetchers")):
            return module.endswith((".evaluation_loop", ".prediction_loop"))
    return False


def _add_callback(trainer: Any, package: str) -> None:
    """Adds the callback to a Trainer that lacks it, as one made before the Loader was imported."""
    if any(hasattr(each, "resumes_loaders") for each in trainer.callbacks):
        return
    require(DISTRIBUTIONS[package], OLDEST)
    from ..lightning import ResumeLoaders

    # A new list, since Lightning may be going through the old one.
    trainer.callbacks = [ResumeLoaders(), *trainer.callbacks]


def _follow_mesh(loader: Loader, mesh: Any) -> None:
    """Gives tensor-parallel peers the same batches."""
    names = getattr(mesh, "mesh_dim_names", None) or ()
    has_peers = "tensor_parallel" in names and mesh["tensor_parallel"].size() > 1
    if loader in _grouped or (has_peers and loader_access.takes_all_ranks(loader)):
        loader_access.divide_among(loader, mesh["data_parallel"].get_group() if has_peers else None)
        _grouped.add(loader)
    elif has_peers and (group := loader_access.given_group(loader)) is not None:
        peers = dist.get_process_group_ranks(mesh["tensor_parallel"].get_group())
        if len({*peers} & {*dist.get_process_group_ranks(group)}) > 1:
            raise InvalidArgument(
                "the Loader's process_group holds tensor-parallel peers, which need the same "
                "batches; leave process_group out"
            )


def _refuse_fabrics_mesh(loader: Loader) -> None:
    """Refuses a Loader that ignores Fabric's mesh, which only the process groups' names reveal."""
    if default_group() is None or not loader_access.takes_all_ranks(loader):
        return
    for group in dist.distributed_c10d._world.pg_map:
        is_data_parallel = getattr(group, "group_desc", None) == "mesh_data_parallel"
        if is_data_parallel and group.size() < dist.get_world_size():
            raise InvalidArgument(
                "ModelParallelStrategy's tensor-parallel peers need the same batches; make the "
                'Loader with process_group=fabric.strategy.device_mesh["data_parallel"]'
            )
