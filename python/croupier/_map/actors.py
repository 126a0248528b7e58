"""Workers on a Ray cluster. Ray places them, and the pool starts them again."""

from collections.abc import Mapping
from typing import Any

import ray

from .._errors import InvalidArgument
from .pool import Complaint, Died, Served


class Cluster:
    def __init__(self, resources: Mapping[str, Any]) -> None:
        if not ray.is_initialized():
            ray.init()
        self.host: str = ray.util.get_node_ip_address()
        self._options: dict[str, Any] = {"num_cpus": 1} | dict(resources)
        try:
            # The second thread is for `stop`.
            self._actor_class = ray.remote(Served).options(**self._options, max_concurrency=2)
        except (TypeError, ValueError) as error:
            raise InvalidArgument(f"resources must be options of a Ray actor: {error}") from None

    def room(self) -> int:
        """How many actors the cluster's nodes can hold."""
        options = self._options
        needs = {"CPU": options["num_cpus"], "GPU": options.get("num_gpus")}
        needs |= {"memory": options.get("memory"), **options.get("resources", {})}
        needs = {name: amount for name, amount in needs.items() if amount} or {"CPU": 1}
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        room = sum(min(int(has.get(name, 0) / needs[name]) for name in needs) for has in nodes)
        if room == 0:
            raise InvalidArgument(
                f"no node of the Ray cluster has {needs}. If it can grow, say how many workers"
            )
        return room

    def starter(self, task: bytes) -> Any:
        stored = ray.put(task)
        return lambda number: Actor(self._actor_class.remote(stored))


class Actor:
    def __init__(self, handle: Any) -> None:
        self._handle = handle

    def work(self, order: bytes, follows_broken: bool) -> Complaint | None:
        try:
            complaint: Complaint | None = ray.get(self._handle.work.remote(order, follows_broken))
        except ray.exceptions.RayActorError as error:
            raise Died(f"its actor has ended ({str(error).splitlines()[-1]})") from None
        return complaint

    def stop(self) -> None:
        self._handle.stop.remote()

    def kill(self) -> None:
        ray.kill(self._handle)
