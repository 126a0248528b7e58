"""STATE RECORDS INDEX...: reads a faked corpus on one rank with default settings, and saves STATE.

If STATE exists, it resumes from that, and stops at the first batch. Several indexes make a mix.
"""

import json
import os
import sys
import time
from itertools import islice
from pathlib import Path
from statistics import mean

from croupier.torch import Loader, Mix, Source

STATE, RECORDS, INDEXES = Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]
# Nobody puts 256 videos in a batch.
BATCH = 256 if RECORDS > 10_000 else 4


def counter(file: str, name: str) -> int:
    return int(Path("/proc/self", file).read_text().partition(f"{name}:")[2].split()[0])


def mebibytes(name: str) -> float:
    return counter("status", name) / 1024


memory, began = mebibytes("VmRSS"), time.monotonic()
mix = Mix({str(number): Source(index) for number, index in enumerate(INDEXES)})
loader = Loader(mix if len(INDEXES) > 1 else INDEXES[0], BATCH, shuffle=True)
stored_bytes = os.path.getsize(min(Path(INDEXES[0]).parent.iterdir()))
file_records = len(loader.dataset) / sum(len(os.listdir(Path(it).parent)) - 1 for it in INDEXES)
figures = {"open_seconds": time.monotonic() - began, "plan_mebibytes": mebibytes("VmRSS") - memory}
if is_resumed := STATE.exists():
    loader.load_state_dict(json.loads(STATE.read_text()))

# That forgets the peak so far.
Path("/proc/self/clear_refs").write_text("5")
memory, read, began = mebibytes("VmRSS"), counter("io", "rchar"), time.monotonic()
batches = iter(loader)
next(batches)
figures["first_seconds"] = time.monotonic() - began
figures["first_megabytes"] = (counter("io", "rchar") - read) / 1e6
if not is_resumed:
    # By then the read-ahead is as full as it will be at the end.
    steps, classes = RECORDS // BATCH, []
    for _ in islice(batches, steps // 5):
        if len(INDEXES) == 1 and BATCH == 256:
            classes.append(len({number // file_records % 1000 for number in loader.ids}))
    read = counter("io", "rchar")
    delivered = sum(BATCH for _ in islice(batches, steps)) * stored_bytes / file_records
    figures["read"] = (counter("io", "rchar") - read) / delivered
    figures["mebibytes"] = mebibytes("VmHWM") - memory
    figures |= {"lanes": loader.lanes, "classes": mean(classes or [0])}
    STATE.write_text(json.dumps(loader.state_dict()))
print(json.dumps(figures))
