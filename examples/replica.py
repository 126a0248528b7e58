"""One replica group of a torchft job on the digits. Kill any at any time, and start it again.

    python examples/digits.py digits
    croupier master &
    torchft_lighthouse --bind 127.0.0.1:29510 --min_replicas 1 --join_timeout_ms 1000 &
    export TORCHFT_LIGHTHOUSE=http://127.0.0.1:29510
    torchrun --standalone examples/replica.py digits &    # once for each replica group

The survivors never restart, a newcomer heals from them, and each record is trained on once in each
pass. If all have died, they go on from the checkpoint.
"""

import argparse
from pathlib import Path
from typing import Any

import torch
from digits import decode, make_model, make_optimizer
from torchft import DistributedDataParallel, Manager, ProcessGroupGloo
from train import save

from croupier.integrations.torchft import Loader

STEPS_BETWEEN_CHECKPOINTS = 10


def main(folder: Path, epochs: int) -> None:
    model = make_model()
    inner = make_optimizer(model)
    parts: dict[str, Any] = {"model": model, "optimizer": inner}

    def state() -> dict[str, Any]:
        return {"model": model.state_dict(), "optimizer": inner.state_dict()}

    def load(saved: dict[str, Any]) -> None:
        for name, each in saved.items():
            parts[name].load_state_dict(each)

    manager = Manager(ProcessGroupGloo(), load, state, min_replica_size=1)
    loader = Loader(manager, folder / "train", 32, shuffle=True, transform=decode, job="digits")
    optimizer = loader.optimizer(inner)
    synced = DistributedDataParallel(manager, model)

    checkpoint = folder / "replicas.pt"
    parts |= {"manager": manager, "loader": loader}
    if checkpoint.exists():
        load(torch.load(checkpoint))

    with loader:
        for epoch in loader.passes(epochs):
            for images, labels in loader:
                optimizer.zero_grad()
                loss = torch.nn.functional.cross_entropy(synced(images), labels)
                loss.backward()
                optimizer.step()
                is_due = manager.current_step() % STEPS_BETWEEN_CHECKPOINTS == 0
                if is_due and manager.participating_rank() == 0:
                    save(checkpoint, parts)
            print(f"epoch {epoch} ended at step {manager.current_step()}", flush=True)
    # Or a group that starts late would train the last steps again.
    if manager.participating_rank() == 0:
        save(checkpoint, parts)
    manager.shutdown()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Trains on the files that digits.py wrote.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--epochs", type=int, default=100)
    main(**vars(parser.parse_args()))
