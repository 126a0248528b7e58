"""A worker that some records end. It prints the ids that it finishes."""

import argparse
import os
import signal

import croupier

parser = argparse.ArgumentParser()
parser.add_argument("addr")
parser.add_argument("job")
parser.add_argument("--by", choices=["exception", "kill"], required=True)
parser.add_argument("--record", type=int, help="the deadly one; without it, all are")
parser.add_argument("--size", type=int, default=1)
parser.add_argument("--commit", action="store_true", help="commit each batch by hand")
arguments = parser.parse_args()

options = {"auto_commit": not arguments.commit, "on_failure": "warn"}
with croupier.Client(arguments.addr, arguments.job, **options) as client:
    for batch in client.batches(0, arguments.size):
        if arguments.record in (None, *batch.ids):
            if arguments.by == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            raise ValueError("not an image")
        print(*batch.ids, flush=True)
        if arguments.commit:
            client.commit(batch)
