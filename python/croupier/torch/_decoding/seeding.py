"""Seeds the global random generators for the user's code, and then puts them back as they were."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TypeVar

import torch

from .tensors import memory_of

T = TypeVar("T")


class _Generator(NamedTuple):
    seed: Callable[[int], object]
    # A state must compare equal to another with ==.
    save: Callable[[], Any]
    restore: Callable[[Any], object]


# NumPy and torch keep 32 bits of a seed, and would draw the same numbers from the same bits. So
# torch gets the seed's high half, and NumPy its low half.
_GENERATORS = [
    _Generator(
        lambda seed: torch.default_generator.manual_seed(seed >> 32),
        lambda: bytearray(memory_of(torch.default_generator.get_state())),
        lambda saved: torch.set_rng_state(torch.frombuffer(saved, dtype=torch.uint8)),
    ),
    _Generator(random.seed, random.getstate, random.setstate),
]

with suppress(ImportError):
    import numpy

    def _save_numpy() -> Any:
        state: Any = numpy.random.get_state(legacy=False)
        if "key" in state["state"]:
            state["state"]["key"] = state["state"]["key"].tobytes()
        return state

    def _restore_numpy(saved: Any) -> None:
        inner = saved["state"]
        if "key" in inner:
            # NumPy reads the key item by item, which is far quicker from a list.
            inner = inner | {"key": memoryview(inner["key"]).cast("I").tolist()}
        numpy.random.set_state(saved | {"state": inner})

    _GENERATORS.append(
        _Generator(lambda seed: numpy.random.seed(seed & 0xFFFFFFFF), _save_numpy, _restore_numpy)
    )


def _generators() -> list[_Generator]:
    """The global generators, with the current GPU's once this process has started CUDA."""
    if not torch.cuda.is_initialized():
        return _GENERATORS
    gpu = torch.cuda.default_generators[torch.cuda.current_device()]
    on_gpu = _Generator(
        gpu.manual_seed,
        lambda: bytearray(memory_of(gpu.get_state())),
        lambda saved: gpu.set_state(torch.frombuffer(saved, dtype=torch.uint8)),
    )
    return [*_GENERATORS, on_gpu]


def seed_all(seed: int) -> None:
    for generator in _generators():
        generator.seed(seed)


def random_states() -> list[Any]:
    return [generator.save() for generator in _generators()]


@contextmanager
def restoring_generators() -> Iterator[None]:
    before = [(generator, generator.save()) for generator in _generators()]
    try:
        yield
    finally:
        for generator, state in before:
            generator.restore(state)


def run_seeded(work: Callable[[], T], seed: int) -> T:
    with restoring_generators():
        seed_all(seed)
        return work()
