"""CORPUS OUT FLAGS WORKERS: one machine's run. It is slow until FLAGS/hurry exists.

Each batch adds its ids to a file in FLAGS. It prints the ids that failed.
"""

import json
import os
import sys
import time
import warnings
from pathlib import Path

import croupier

corpus, out, flags, workers = sys.argv[1:]


class Work:
    def __init__(self):
        self.raises, self.kills = (int(os.environ.get(it, -1)) for it in ("RAISES", "KILLS"))
        self.log = Path(flags, f"{os.getpid()}.ids").open("a", buffering=1)  # noqa: SIM115
        if "SMALL_FILES" in os.environ:
            from croupier._map.output import Output

            # So that faults often strike while a file is published.
            Output.is_due = lambda _: os.urandom(1)[0] < 64

    def __call__(self, batch):
        ids = batch["id"]
        if self.kills in ids:
            os.kill(os.getpid(), 9)
        if self.raises in ids:
            raise ValueError("no good")
        if not Path(flags, "hurry").exists():
            time.sleep(0.02)
        print(*ids, file=self.log)
        return {"id": ids}


warnings.simplefilter("ignore", croupier.CroupierWarning)
options = {"workers": int(workers), "batch_size": 16, "on_failure": "warn", "progress": False}
print(json.dumps([record.id for record in croupier.map(Work, corpus, out, **options).failed]))
