"""A gloo connection of the Loader's own, which waits for no GPU and disturbs no collective."""

import os
import time
import uuid
import zlib
from collections.abc import Callable
from typing import Any
from weakref import WeakSet

import torch.distributed as dist

from ..._errors import Unavailable

_LONGEST_PAUSE_SECONDS = 0.25

# Freeing a channel waits for its threads, which a forked child lacks. So a child frees no channel.
_open: "WeakSet[Any]" = WeakSet()
_inherited: list[Any] = []
os.register_at_fork(after_in_child=lambda: _inherited.extend(_open))


def open_channel(group: "dist.ProcessGroup") -> Any:
    """Connects the ranks of `group` over gloo.

    `new_group` would not do: it names a group by how many groups this process has joined, and that
    count may differ between the ranks.
    """
    members, rank = dist.get_process_group_ranks(group), dist.get_rank(group)
    shared = dist.distributed_c10d._get_process_group_store(group)
    store = dist.PrefixStore(f"croupier/{zlib.crc32(repr(members).encode())}", shared)
    backend: Any = group._get_backend(group._device_types[0])
    timeout = getattr(getattr(backend, "options", None), "_timeout", dist.default_pg_timeout)
    name = _agree_on_name(store, rank, len(members), timeout.total_seconds())
    channel = dist.ProcessGroupGloo(dist.PrefixStore(name, store), rank, len(members), timeout)
    _open.add(channel)
    return channel


def _agree_on_name(store: dist.Store, rank: int, ranks: int, seconds: float) -> str:
    """Agrees on a fresh name, since the store outlives a restart and keeps earlier runs' keys.

    Rank 0 offers the name. An offer may be an earlier run's, so each other rank replies with a
    token of its own, and takes the name only when that token is answered.
    """
    token = uuid.uuid4().hex
    if rank == 0:
        replies = [f"reply/{token}/{other}" for other in range(1, ranks)]
        store.set("offer", token)
        _until(lambda: store.check(replies), seconds)
        for reply in replies:
            store.set(f"answer/{store.get(reply).decode()}", token)
        return token

    def is_answered() -> bool:
        if store.check(["offer"]):
            store.set(f"reply/{store.get('offer').decode()}/{rank}", token)
        return store.check([f"answer/{token}"])

    _until(is_answered, seconds)
    return store.get(f"answer/{token}").decode()


def _until(condition: Callable[[], bool], seconds: float) -> None:
    began = time.monotonic()
    while not condition():
        waited = time.monotonic() - began
        if waited > seconds:
            raise Unavailable(
                f"timed out after {seconds:g} s, waiting for the other ranks to make their Loader. "
                "If only this rank has one, pass distributed=False"
            )
        time.sleep(min(0.001 + waited / 10, _LONGEST_PAUSE_SECONDS))
