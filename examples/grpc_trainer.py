"""A trainer that has neither the files nor Croupier's library: only gRPC and the .proto file.

    pip install grpcio grpcio-tools    # the second compiles the .proto file on import
    croupier master --data-root data &
    croupier job submit data
    python examples/grpc_trainer.py --passes 2

It prints each record's pass, id and bytes in hex. Start as many as you like.
"""

import argparse
import os
import sys
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import grpc

sys.path.append(str(Path(__file__).resolve().parents[1] / "proto/croupier/v1"))
messages, services = grpc.protos_and_services("master.proto")

# The status code alone tells these answers apart. Its details hold the exact reason.
PASS_FINISHED = grpc.StatusCode.OUT_OF_RANGE
WAIT = grpc.StatusCode.FAILED_PRECONDITION  # NO_MORE_TASKS, PASS_NOT_STARTED or PASS_STALLED
PASSING_FAULTS = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED)
PATIENCE_SECONDS = 600


class Trainer:
    """Reads one job's records through the master."""

    def __init__(self, addr: str, job: str, token: str | None) -> None:
        # One record can be larger than gRPC's usual 4 MiB.
        channel = grpc.insecure_channel(addr, [("grpc.max_receive_message_length", -1)])
        self.master = services.MasterStub(channel)
        self.metadata = [("authorization", f"Bearer {token}")] if token else []
        self.job = job
        self.id = str(uuid.uuid4())

    def call(self, method: Any, request: Any) -> Any:
        """Repeats a request until it is answered, which is safe for every request."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            try:
                return method(request, metadata=self.metadata, timeout=60)
            except grpc.RpcError as error:
                if error.code() not in PASSING_FAULTS or time.monotonic() > deadline:
                    raise
                print(f"trying again: {error.details()}", file=sys.stderr)
                time.sleep(1)

    def current_pass(self) -> int:
        status = self.call(self.master.GetStatus, messages.GetStatusRequest(job=self.job))
        return int(getattr(status.jobs[0], "pass"))  # a keyword in Python

    def batches(self, pass_number: int) -> Iterator[Any]:
        """Yields this trainer's share of a pass. Asking for a batch acknowledges the one before."""
        request = messages.NextRecordRequest(job=self.job, trainer=self.id, wait_ms=1000)
        setattr(request, "pass", pass_number)
        while True:
            try:
                batch = self.call(self.master.NextRecord, request)
            except grpc.RpcError as error:
                if error.code() == PASS_FINISHED:
                    return
                if error.code() != WAIT:
                    raise
            else:
                yield batch
                request.token = batch.token


def main() -> None:
    parser = argparse.ArgumentParser(description="Prints a job's records, read over plain gRPC.")
    parser.add_argument("--addr", default=os.environ.get("CROUPIER_ADDR", "127.0.0.1:7070"))
    parser.add_argument("--job", default=os.environ.get("CROUPIER_JOB", "default"))
    parser.add_argument("--passes", type=int, default=1, help="stop when the job reaches this pass")
    args = parser.parse_args()

    trainer = Trainer(args.addr, args.job, os.environ.get("CROUPIER_TOKEN"))
    try:
        while (pass_number := trainer.current_pass()) < args.passes:
            for batch in trainer.batches(pass_number):
                for record_id, record in zip(batch.ids, batch.records, strict=True):
                    print(pass_number, record_id, record.hex(), sep="\t")
                sys.stdout.flush()
    except grpc.RpcError as error:
        sys.exit(f"{error.code().name}: {error.details()}")


if __name__ == "__main__":
    main()
