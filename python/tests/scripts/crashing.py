"""examples/train.py, with a rank that dies in each of the first two attempts.

The Loader's state gains the records that were trained on, so that checkpoints carry them.
"""

import os
import signal
import sys
from pathlib import Path

import torch.distributed as dist
import train

# By attempt: the rank, and the pass and step whose batch it never trains on.
CRASHES = {"0": (1, 0, 14), "1": (0, 1, 1)}
trained = []


class Watched(train.Loader):
    def __init__(self, *arguments, **options):
        options["transform"] = lambda record: (*train.decode(record), record)
        super().__init__(*arguments, **options)
        self.epoch = None

    def passes(self, until):
        for self.epoch in super().passes(until):
            yield self.epoch

    def __iter__(self):
        crash = CRASHES.get(os.environ["TORCHELASTIC_RESTART_COUNT"])
        for images, labels, records in super().__iter__():
            if crash == (dist.get_rank(), self.epoch, self.step):
                print("crash", flush=True)
                os.kill(os.getpid(), signal.SIGKILL)
            if self.epoch is not None:
                everyones = [None] * dist.get_world_size()
                dist.all_gather_object(everyones, records[: len(records) - self.padding])
                trained.extend((self.epoch, record.hex()) for part in everyones for record in part)
            yield images, labels

    def state_dict(self):
        return super().state_dict() | {"trained": trained}

    def load_state_dict(self, state):
        trained.extend(state["trained"])
        super().load_state_dict(state)


train.Loader = Watched
train.main(Path(sys.argv[1]), epochs=3, workers=0)
