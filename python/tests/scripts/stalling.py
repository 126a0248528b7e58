"""examples/infer.py, on a disk that takes three files and then hangs."""

import itertools
import sys
import threading
from pathlib import Path

import infer

write_durably, writes = infer.write_durably, itertools.count()


def stall(folder, text):
    if next(writes) >= 3:
        print("stalled", flush=True)
        threading.Event().wait()
    write_durably(folder, text)


infer.write_durably = stall
infer.main(Path(sys.argv[1]))
