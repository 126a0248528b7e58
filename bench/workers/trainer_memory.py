"""ADDR FILES COUNT BUDGET: how many MiB a trainer grows by, when read-ahead outruns it."""

import json
import sys
import time
import uuid
from pathlib import Path

import croupier

PAUSES = 10


def heap_mebibytes() -> float:
    """Leaves out the program's own code, which the system pages in as it runs."""
    return int(Path("/proc/self/status").read_text().partition("RssAnon:")[2].split()[0]) / 1024


addr, files = sys.argv[1:3]
count, budget = map(int, sys.argv[3:])
with croupier.Client(addr, job=uuid.uuid4().hex, read_ahead_bytes=budget) as client:
    client.set_dataset(files, shuffle=True)
    before = peak = heap_mebibytes()

    for arrived, _ in enumerate(client.records(0), 1):
        if arrived % (count // PAUSES) == 0:
            time.sleep(0.1)
        if arrived % (count // 1000) == 0:
            peak = max(peak, heap_mebibytes())
if arrived != count:
    raise SystemExit(f"{arrived} of {count} records arrived")
print(json.dumps(peak - before))
