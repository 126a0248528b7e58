"""A Loader's job, as one set of ranks sees it: opening it, moving between passes, closing it."""

import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from .._errors import Error, InvalidArgument, TasksFailed, warn
from .._native import Client, Position
from ._decoding import Decoding
from ._feed import Shape
from ._private import PrivateMaster, machine
from ._ranks import Ranks
from ._stepping import Stepping

# An abandoned job is removed anyway, so a master that is gone must not delay the exit.
_DELETE_TIMEOUT_SECONDS = 2.0


class Progress(NamedTuple):
    # Empty at the very start.
    position: bytes = b""
    step: int = 0


class Step(NamedTuple):
    batch: Any
    padding: int
    number: int
    is_last: bool


class Session:
    """All methods but `progress` and `close` are collective."""

    def __init__(
        self, ranks: Ranks, options: dict[str, Any], dataset: dict[str, Any], shape: Shape
    ) -> None:
        self.ranks = ranks
        self.pid = os.getpid()
        self.shared = options["job"] is not None
        self.private = options["addr"] is None and not os.environ.get("CROUPIER_ADDR")
        self._options = options
        self._dataset = dataset
        self._shape = shape
        self._master: PrivateMaster | None = None
        self._stepping: Stepping | None = None
        self._untold: TasksFailed | None = None
        self._closed = False
        self.step = 0

        machines = self._compare_settings()
        self._options = options | ranks.ask("making its job", lambda: self._make_job(machines))
        self.job: str = self._options["job"]
        self._records = ranks.gather("joining its job", self._connect)[0]
        self._position = Position(ranks.ask("joining its job", self._client.position))

    @property
    def pass_number(self) -> int:
        return self._position.pass_number

    def __len__(self) -> int:
        return self._steps_for(self._records)

    def progress(self, abandon: bool = False) -> Progress:
        """With `abandon`, as a new iteration would find it."""
        if self._stepping is not None and (abandon or self._stepping.finished):
            return Progress(bytes(self._next_start))
        return Progress(bytes(self._position), self.step)

    def restore(self, progress: Progress) -> None:
        """Rank 0's `progress` counts."""
        self._stop_stepping()
        self._untold = None

        def move() -> Progress:
            self._client.restore(progress.position or bytes(self._client.start_of(0)))
            return Progress(self._client.position(), progress.step)

        # A new client cannot deliver what the old one read ahead before the restore.
        self.ranks.gather("loading a state", self._reconnect)
        position, self.step = self.ranks.ask("loading a state", move)
        self._position = Position(position)

    def steps(self, decoding: Decoding) -> Iterator[Step]:
        """One iteration."""
        self.settle()
        # A state from other ranks or another batch size must leave room for the steps to come.
        left = self._steps_for(self._records - self._position.consumed)
        self.step = min(self.step, len(self) - left)
        self._next_start = self._client.start_of(self.pass_number + 1)
        self._stepping = stepping = Stepping(
            self.ranks, self._client, self._position, decoding, self._shape, self.shared
        )
        try:
            while (step := stepping.advance()) is not None:
                self.step += 1
                if stepping.finished or self.step >= len(self):
                    break
                yield Step(*step, self.step, False)
                if self._stepping is not stepping:
                    raise Error(
                        "this iteration is over: the Loader has begun another, loaded a state "
                        "or been closed"
                    )
        finally:
            stepping.stop()
        if step is not None:
            last = Step(*step, self.step, True)
            self._tell_of_losses(stepping)
            yield last
        if self._stepping is stepping or self._untold is not None:
            self.settle()

    def settle(self, skip: bool = False) -> None:
        """Ends the last iteration, and finds where the next begins. `skip` ends the pass anyway."""
        if self._untold is not None:
            untold, self._untold = self._untold, None
            raise untold
        stepping = self._stop_stepping()
        if stepping is None and not skip:
            return
        ended = self.pass_number
        finished = stepping is not None and stepping.finished
        complete = self._position.consumed == self._records

        def hand_in() -> None:
            if stepping is not None:
                stepping.acknowledge()
            if complete:
                self._client.commit(None)
            else:
                self._reconnect()

        def move_on() -> bytes:
            if not self.shared or (finished and self._shape.drop_last):
                self._client.skip_pass(ended)
            return self._client.position()

        self.ranks.gather("ending a pass", hand_in)
        self._move_to(self.ranks.ask("ending a pass", move_on))
        if not complete and self.pass_number > ended:
            # Asking for a pass that is over makes the client tell of its failures.
            self.ranks.gather("ending a pass", lambda: self._client.take(ended, 1, True, True))

    def catch_up(self) -> None:
        """Learns what the other trainers of a shared job have done."""
        if self.shared:
            self._move_to(self.ranks.ask("finding its pass", self._client.position))

    def close(self, acknowledge: bool) -> None:
        if self._closed or self.pid != os.getpid():
            return
        self._closed = True
        progress = self.progress()
        stepping = self._stop_stepping()
        self._position, self.step = Position(progress.position), progress.step
        if acknowledge and self.shared and not self.private:
            if stepping is not None:
                stepping.acknowledge()
            self._client.close()
            return
        self._client.abort()
        if self._master is not None:
            self._master.stop()
        elif self.ranks.leads and not self.shared:
            with suppress(Error):
                Client(self._options | {"timeout": _DELETE_TIMEOUT_SECONDS}).delete_job()

    def _steps_for(self, records: int) -> int:
        steps, rest = divmod(records, self.ranks.size * self._shape.batch_size)
        return steps + (rest > 0 and not self._shape.drop_last)

    def _compare_settings(self) -> list[str]:
        """Refuses ranks that would not step alike, and returns each one's machine."""
        patterns = repr(sorted(self._dataset["patterns"])).encode()
        mine = {
            "data": (hashlib.sha256(patterns).digest(), self._dataset["length"]),
            "batch_size": self._shape.batch_size,
            "drop_last": self._shape.drop_last,
            "shuffle": self._shape.shuffled,
            "job": self._options["job"],
            "addr": self.private,
        }
        everyones = self.ranks.gather("starting", lambda: (machine(), mine))
        for rank, (_, theirs) in enumerate(everyones):
            for name, value in everyones[0][1].items():
                if theirs[name] != value:
                    raise InvalidArgument(
                        f"ranks 0 and {rank} gave the Loader different values of {name}; "
                        "give all ranks the same, and the Loader divides the data"
                    )
        return [theirs for theirs, _ in everyones]

    def _make_job(self, machines: list[str]) -> dict[str, Any]:
        """Returns the options that lead to it."""
        found = {"job": self._options["job"] or f"loader-{uuid.uuid4().hex}"}
        if self.private:
            self._master = PrivateMaster(machines)
            token = self._master.token
            found |= {"addr": self._master.addr, "token": token, "token_file": None, "tls": False}
        if not self.shared:
            client = Client(self._options | found)
            client.set_dataset(self._dataset)
            client.close()
        return found

    def _connect(self) -> int:
        self._client = Client(self._options)
        if self.shared:
            self._client.set_dataset(self._dataset)
        self._client.join()
        return self._client.record_count()

    def _reconnect(self) -> None:
        """Closing is the one way to hand back records that were read ahead for the workers."""
        self._client.close()
        self._connect()

    def _stop_stepping(self) -> Stepping | None:
        stepping, self._stepping = self._stepping, None
        if stepping is not None:
            stepping.stop()
        return stepping

    def _move_to(self, position: bytes) -> None:
        before, self._position = self.pass_number, Position(position)
        if self.pass_number != before:
            self.step = 0

    def _tell_of_losses(self, stepping: Stepping) -> None:
        """Speaks before the last batch, since the caller may never ask for another."""
        if self.shared:
            return
        if not stepping.finished:
            warn(
                f"pass {self.pass_number} skips records: a rank lost touch with the master, "
                "and the records that came twice used up the pass's steps"
            )
        elif stepping.saw_failures:
            try:
                self.settle()
            except TasksFailed as failure:
                warn(str(failure))
                self._untold = failure
