"""Seeds the global random generators for the user's code, and then puts them back as they were."""

import random
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import torch

T = TypeVar("T")
Seeder = Callable[[int], object]

# For this many seeds, all generators are seeded and watched, to learn which ones the code uses.
_WATCHED_SEEDS = 32


class _Generator(NamedTuple):
    seed: Seeder
    # A state must compare equal to another with ==.
    save: Callable[[], Any]
    restore: Callable[[Any], object]


def _save_torch() -> bytearray:
    state = torch.default_generator.get_state()
    saved = bytearray(len(state))
    torch.frombuffer(saved, dtype=torch.uint8).copy_(state)
    return saved


# NumPy and torch keep 32 bits of a seed, and draw alike from the same ones, so each gets a half.
_GENERATORS = [
    _Generator(
        lambda seed: torch.default_generator.manual_seed(seed >> 32),
        _save_torch,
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
            inner = inner | {"key": numpy.frombuffer(inner["key"], numpy.uint32)}
        numpy.random.set_state(saved | {"state": inner})

    _GENERATORS.append(
        _Generator(lambda seed: numpy.random.seed(seed & 0xFFFFFFFF), _save_numpy, _restore_numpy)
    )


def run_seeded(work: Callable[[], T], seed: int) -> T:
    before = [generator.save() for generator in _GENERATORS]
    try:
        for generator in _GENERATORS:
            generator.seed(seed)
        return work()
    finally:
        for generator, state in zip(_GENERATORS, before, strict=True):
            generator.restore(state)


class Seeding:
    """Seeding takes microseconds, so it leaves out the generators that the code does not use."""

    def __init__(self) -> None:
        # torch's is always seeded: `initial_seed` and `fork_rng` use it and leave no trace.
        self._used = {0}
        self._seeds_to_watch = _WATCHED_SEEDS

    def run(self, work: Callable[[Seeder], T]) -> T:
        """Gives `work` a function that seeds.

        If `work` draws from a generator that was not seeded, it is run again.
        """
        before = [generator.save() for generator in _GENERATORS]
        changed = set(range(len(_GENERATORS)))
        try:
            if self._seeds_to_watch > 0:
                return self._watch(work, before)
            result = work(self._seeder())
            missed = self._drawn_since(before)
            changed = self._used = self._used | missed
        finally:
            for at in changed:
                _GENERATORS[at].restore(before[at])
        return self.run(work) if missed else result

    def _seeder(self) -> Seeder:
        seeders = [_GENERATORS[at].seed for at in self._used]

        def seed(number: int) -> None:
            for seeder in seeders:
                seeder(number)

        return seed if len(seeders) > 1 else seeders[0]

    def _watch(self, work: Callable[[Seeder], T], states: list[Any]) -> T:
        def seed(number: int) -> None:
            nonlocal states
            self._used |= self._drawn_since(states)
            self._seeds_to_watch -= 1
            for generator in _GENERATORS:
                generator.seed(number)
            states = [generator.save() for generator in _GENERATORS]

        result = work(seed)
        self._used |= self._drawn_since(states)
        return result

    def _drawn_since(self, states: list[Any]) -> set[int]:
        """The generators, among those not known to be used, that have left these states."""
        unknown = (at for at in range(len(_GENERATORS)) if at not in self._used)
        return {at for at in unknown if _GENERATORS[at].save() != states[at]}
