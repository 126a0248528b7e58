"""Lightning and Accelerate, as docs/pytorch.md uses them. Each rank writes down what it read."""

import json
import os
import sys
from collections import defaultdict
from pathlib import Path

import lightning
import torch
from accelerate import Accelerator
from lightning.pytorch.callbacks import ModelCheckpoint

from croupier.torch import Loader

folder = Path(sys.argv[1])
log = defaultdict(list)


def note(key, loader, batch):
    log[key] += batch[: len(batch) - loader.padding].tolist()


class Model(lightning.LightningModule):
    def __init__(self, run):
        super().__init__()
        self.run = run
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, batch):
        note(f"{self.run} train {self.current_epoch}", self.trainer.train_dataloader, batch)
        return self.layer(batch[:, None].float()).mean()

    def validation_step(self, batch):
        key = "sanity" if self.trainer.sanity_checking else f"val {self.current_epoch}"
        note(f"{self.run} {key}", self.trainer.val_dataloaders, batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.001)


def fit(run, checkpoint=None):
    loaders = Loader(range(61), 4, shuffle=True), Loader(range(27), 4)
    savers = [
        ModelCheckpoint(folder / run, "{epoch}", save_top_k=-1),
        ModelCheckpoint(folder / run, "{step}", save_top_k=-1, every_n_train_steps=4),
    ]
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy="ddp",
        max_epochs=4,
        callbacks=savers,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(Model(run), *loaders, ckpt_path=checkpoint and folder / "whole" / checkpoint)
    trainer.strategy.barrier()


def accelerate():
    accelerator = Accelerator(cpu=True)
    loader = Loader(range(61), 4, shuffle=True)
    model, loader = accelerator.prepare(torch.nn.Linear(1, 1), loader)
    accelerator.register_for_checkpointing(loader)
    for batch in loader:
        accelerator.backward(model(batch[:, None].float()).mean())
        if loader.step <= 3:
            note("accelerate", loader, batch)
        if loader.step == 3:
            accelerator.save_state(folder / "accelerate")
    accelerator.load_state(folder / "accelerate")
    for batch in loader:
        note("accelerate", loader, batch)


fit("whole")
fit("epoch", "epoch=1.ckpt")
fit("middle", "step=12.ckpt")
fit("last-step", "step=16.ckpt")
accelerate()
(folder / f"rank-{os.environ['RANK']}.json").write_text(json.dumps(log))
torch.distributed.destroy_process_group()
