"""Fits the Loader to Hugging Face Accelerate."""

# Accelerate has no types.
# mypy: disable-error-code="import-untyped"

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn
from weakref import WeakValueDictionary

import torch
from accelerate import Accelerator
from accelerate.utils import gather_object, recursively_apply, send_to_device
from torch.utils.data import default_collate

from .._errors import InvalidArgument
from ..torch import Loader
from ._accelerate.checkpoint import Checkpoint
from ._accelerate.uses import measured
from ._common import loader_access
from ._common.forwarding import Forwarding
from ._common.gathering import gather_uneven
from ._common.versions import require

__all__ = ["PreparedLoader", "prepare"]

require("accelerate", "1.10")


def prepare(
    accelerator: Accelerator, loader: "Loader | PreparedLoader", *, checkpoint: bool = True
) -> "PreparedLoader":
    """As `accelerator.prepare(loader)`, with the choice to keep the Loader out of checkpoints.

    Args:
        accelerator: The `Accelerator` that runs the loop.
        loader: The Loader to prepare. Preparing it again returns the same `PreparedLoader`.
        checkpoint: Whether `save_state` and `load_state` include the Loader. A Loader for
            evaluation needs no state.
    """
    if isinstance(loader, PreparedLoader):
        if loader._accelerator is not accelerator:
            raise InvalidArgument("this Loader is prepared for another Accelerator; make a new one")
        if not checkpoint and loader._checkpoint in accelerator._custom_objects:
            accelerator._custom_objects.remove(loader._checkpoint)
        return loader
    if not isinstance(loader, Loader):
        raise TypeError(
            f"prepare takes a croupier.torch.Loader; give a {type(loader).__name__} "
            "to accelerator.prepare"
        )
    known = vars(accelerator).setdefault("_prepared_loaders", WeakValueDictionary())
    if id(loader) in known:
        return prepare(accelerator, known[id(loader)], checkpoint=checkpoint)
    _check_settings(accelerator, loader)
    if accelerator.split_batches:
        _split_batches(loader)
    _tell_deepspeed(accelerator, loader)
    prepared = known[id(loader)] = PreparedLoader(accelerator, loader)
    if checkpoint:
        accelerator.register_for_checkpointing(prepared._checkpoint)
    # Accelerate has no hooks for these methods, so replace them. Other loaders work as before.
    accelerator.gather_for_metrics = partial(_gather_for_metrics, accelerator)
    accelerator.skip_first_batches = partial(_skip_first_batches, accelerator)
    accelerator.backward = partial(_backward, accelerator)
    return prepared


def prepare_among(
    accelerator: Accelerator, objects: Sequence[Any], placements: Sequence[bool | None] | None
) -> tuple[Any, ...]:
    """Prepares the Loaders among the arguments of `accelerator.prepare`."""
    prepared = [prepare(accelerator, it) if isinstance(it, Loader) else it for it in objects]
    for each, places in zip(prepared, placements or (), strict=False):
        if isinstance(each, PreparedLoader):
            each._places = places
    return tuple(prepared)


class PreparedLoader(Forwarding):
    """What `prepare` returns: a Loader, with all its methods, whose batches are on the device."""

    # Accelerate reads `end_of_dataloader` and `remainder` from the loader whose batch is in hand.
    end_of_dataloader = False
    # Always 0. Accelerate would trim only the end of the gathered rows, but any rank's part may
    # end in filler.
    remainder = 0
    # How many rows the batch in hand has, filler included. None if that cannot be told.
    _rows: int | None = None
    # Identifies the iteration that gave that batch.
    _iteration: object = None
    # The `device_placement` that `accelerator.prepare` was given for this Loader, if any.
    _places: bool | None = None
    _accelerator: Accelerator
    _checkpoint: Checkpoint

    def __init__(self, accelerator: Accelerator, loader: Loader) -> None:
        checkpoint = Checkpoint(accelerator, loader)
        vars(self).update(_accelerator=accelerator, _loader=loader, _checkpoint=checkpoint)

    @property
    def total_batch_size(self) -> int | None:
        """The rows of a step on all ranks together, unless a `batch_sampler` decides them."""
        size = self._loader.batch_size
        return None if size is None else size * loader_access.ranks(self._loader)

    @property
    def total_dataset_length(self) -> int:
        """The records in the whole data set."""
        return len(self._loader.dataset)

    def __iter__(self) -> Iterator[Any]:
        return _Batches(self, iter(self._loader), until=None)

    def steps(self, until: int) -> Iterator[tuple[int, Any]]:
        """As `Loader.steps`. The last step also ends a group of `accumulate`."""
        return _Batches(self, self._loader.steps(until), until)

    def updates(self, until: int, accumulation: int) -> NoReturn:
        """Refused: `accumulate` and `gather_for_metrics` follow one batch at a time."""
        raise InvalidArgument(
            "Accelerate accumulates by itself; loop over steps() under accelerator.accumulate, or "
            "call updates() on a Loader that is not prepared"
        )

    def peek(self) -> Any:
        """As `Loader.peek`, with the batch on the accelerator's device."""
        return self._to_device(self._loader.peek())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """As `Loader.load_state_dict`. Also restores Accelerate's step count, if it was saved."""
        self._checkpoint.load_state_dict(state)

    def __len__(self) -> int:
        length = len(self._loader)
        measured.discard(self._loader)
        return length

    def __setattr__(self, name: str, value: Any) -> None:
        if hasattr(PreparedLoader, name):
            super().__setattr__(name, value)
        else:
            setattr(self._loader, name, value)

    def _to_device(self, batch: Any) -> Any:
        accelerator = self._accelerator
        if not (accelerator.device_placement if self._places is None else self._places):
            return batch
        return send_to_device(batch, accelerator.device, non_blocking=accelerator.non_blocking)

    def _activate(self, iteration: object, batch: Any, is_end: bool) -> None:
        """Makes this the loader that `accumulate` and `gather_for_metrics` look at."""
        loader, state = self._loader, self._accelerator.gradient_state
        self._iteration, self.end_of_dataloader = iteration, is_end
        self._rows = _count_rows(loader, batch)
        if state.active_dataloader is not self:
            state._remove_dataloader(self)
            state._add_dataloader(self)

    def _deactivate(self, iteration: object) -> None:
        state = self._accelerator.gradient_state
        # An abandoned iteration may be collected after Accelerate's state was reset.
        if iteration is self._iteration and state.initialized:
            self._iteration, self.end_of_dataloader = None, False
            state._remove_dataloader(self)
            self._checkpoint.after_loop()
            self._checkpoint.note_stop()

    def _real(self, length: int) -> int:
        """How many of `length` values, made from the batch in hand, are for real rows."""
        padding = self._loader.padding
        rows = min(length, self._loader.batch_size or 1) if self._rows is None else self._rows
        # Scripts weigh a batch's loss with loss.repeat(batch_size), also in a short last step.
        if rows <= padding or length in (rows, self._loader.batch_size):
            return max(rows - padding, 0)
        if padding and length > 1:
            raise InvalidArgument(
                f"gather_for_metrics got {length} values for {rows} rows, so it cannot leave out "
                "the filler; give it one entry for each row, and flatten the result"
            )
        return length


class _Batches:
    """Not a generator, since a Loader's iteration can go on after an error."""

    def __init__(self, prepared: PreparedLoader, items: Any, until: int | None) -> None:
        # Under DeepSpeed, the mesh exists only once the model is prepared.
        _check_mesh(prepared._accelerator, prepared._loader)
        prepared._checkpoint.before_loop()
        self._prepared = prepared
        self._items = items
        self._until = until
        # The loader holds this token in place of `self`, so that after a `break`, `__del__` runs.
        self._identity = object()

    def __iter__(self) -> "_Batches":
        return self

    def __next__(self) -> Any:
        prepared = self._prepared
        prepared._checkpoint.before_batch()
        try:
            item = next(self._items)
        except StopIteration:
            self.close()
            prepared._checkpoint.after_loop()
            raise
        step, batch = (None, item) if self._until is None else item
        is_end = prepared.is_last or (step is not None and step + 1 == self._until)
        prepared._activate(self._identity, batch, is_end)
        batch = prepared._to_device(batch)
        return batch if step is None else (step, batch)

    def close(self) -> None:
        self._prepared._deactivate(self._identity)
        self._items.close()

    __del__ = close


def _gather_for_metrics(
    accelerator: Accelerator, input_data: Any, use_gather_object: bool = False
) -> Any:
    prepared = accelerator.gradient_state.active_dataloader
    if not isinstance(prepared, PreparedLoader):
        return type(accelerator).gather_for_metrics(accelerator, input_data, use_gather_object)
    prepared._checkpoint.has_gathered = True
    mesh = _mesh(accelerator)
    # Tensor-parallel peers have the same rows and the same results.
    is_copy = _size(mesh, "tp") > 1 and mesh.get_local_rank("tp") > 0

    def real(length: int) -> int:
        count = loader_access.together(
            prepared._loader, "gathering", lambda: prepared._real(length)
        )
        return 0 if is_copy else count

    def gather_tensor(tensor: torch.Tensor) -> torch.Tensor:
        if accelerator.num_processes == 1:
            return tensor[: real(len(tensor))] if tensor.ndim else tensor
        tensor = torch.atleast_1d(tensor)
        return gather_uneven(accelerator.gather, tensor[: real(len(tensor))])

    if not use_gather_object and _holds_only_tensors(input_data):
        return recursively_apply(gather_tensor, input_data)
    if hasattr(input_data, "__getitem__") and not isinstance(input_data, Mapping | str):
        input_data = input_data[: real(len(input_data))]
    return gather_object(input_data)


def _backward(accelerator: Accelerator, loss: Any, **options: Any) -> None:
    for each in accelerator.gradient_state.dataloader_references:
        if isinstance(each, PreparedLoader):
            each._checkpoint.has_trained = True
    type(accelerator).backward(accelerator, loss, **options)


def _holds_only_tensors(data: Any) -> bool:
    if isinstance(data, Mapping):
        data = list(data.values())
    if isinstance(data, list | tuple):
        return all(map(_holds_only_tensors, data))
    return isinstance(data, torch.Tensor)


def _count_rows(loader: Loader, batch: Any) -> int | None:
    if not loader_access.is_packed(loader):
        return len(loader.ids)
    # Packed rows have an id for each sequence, and a collate_fn may give them any shape.
    return len(batch["input_ids"]) if loader.collate_fn is default_collate else None


def _skip_first_batches(accelerator: Accelerator, dataloader: Any, num_batches: int = 0) -> Any:
    if not isinstance(dataloader, PreparedLoader):
        return type(accelerator).skip_first_batches(accelerator, dataloader, num_batches)
    if num_batches and not dataloader._checkpoint.is_loaded:
        raise InvalidArgument(
            "a Loader resumes from its state, and skips no batches; "
            "call accelerator.load_state after prepare, and leave skip_first_batches out"
        )
    return dataloader


def _split_batches(loader: Loader) -> None:
    ranks = loader_access.ranks(loader)
    if ranks == 1:
        return
    if loader.batch_size is None or loader.batch_size % ranks:
        raise InvalidArgument(
            f"split_batches needs a batch_size that {ranks} ranks can divide, "
            f"not {loader.batch_size}"
        )
    loader.batch_size //= ranks


def _check_settings(accelerator: Accelerator, loader: Loader) -> None:
    if loader in measured:
        raise InvalidArgument(
            "len(loader) was taken before prepare. It counts one rank's steps, where an unprepared "
            "DataLoader counts those of all ranks, so a schedule would end too early. Prepare the "
            "Loader first, and give the scheduler len(loader) * accelerator.num_processes steps"
        )
    if accelerator.distributed_type == "MEGATRON_LM":
        raise InvalidArgument("Megatron-LM builds its own loaders; give it a DataLoader")
    if getattr(accelerator.parallelism_config, "sp_size", 1) > 1:
        raise InvalidArgument(
            "DeepSpeed's sequence parallelism splits only a DataLoader's batches; "
            "give it a DataLoader, or use context parallelism"
        )
    if not accelerator.even_batches and loader_access.ranks(loader) > 1 and not loader.drop_last:
        raise InvalidArgument(
            "a Loader evens out its last step with filler, so even_batches=False cannot hold; "
            "leave that setting out, and count with accelerator.gather_for_metrics"
        )
    _check_mesh(accelerator, loader)


def _tell_deepspeed(accelerator: Accelerator, loader: Loader) -> None:
    """Accelerate fills in an "auto" batch size only from a `DataLoader`."""
    plugin, key = accelerator.state.deepspeed_plugin, "train_micro_batch_size_per_gpu"
    if plugin is None or not plugin.is_auto(key):
        return
    if loader.batch_size is None:
        raise InvalidArgument(f"the Loader has no batch_size, so give DeepSpeed a number as {key}")
    plugin.deepspeed_config[key] = loader.batch_size


def _check_mesh(accelerator: Accelerator, loader: Loader) -> None:
    peers = math.prod(_size(_mesh(accelerator), name) for name in ("tp", "cp"))
    wanted = accelerator.num_processes // peers
    if peers > 1 and loader_access.ranks(loader) != wanted:
        group = 'process_group=accelerator.torch_device_mesh["dp"]'
        raise InvalidArgument(
            "tensor- and context-parallel peers need the same batches; "
            f"make the Loader with {group if wanted > 1 else 'distributed=False'}"
        )


def _mesh(accelerator: Accelerator) -> Any:
    return getattr(accelerator.state, "ds_device_mesh", accelerator.torch_device_mesh)


def _size(mesh: Any, name: str) -> int:
    return mesh[name].size() if name in (getattr(mesh, "mesh_dim_names", None) or ()) else 1
