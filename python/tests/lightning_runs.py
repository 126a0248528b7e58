"""Runs of Lightning and Fabric that note each step and save every kind of checkpoint."""

import importlib
import logging
import os
from typing import NamedTuple

import lightning
import torch
import torch.distributed as dist
from lightning.fabric.plugins.environments import LightningEnvironment

from croupier.integrations.lightning import ResumeLoaders
from croupier.torch import Loader, Mix, Source

RECORDS, EPOCHS = 19, 3
for name in ("lightning.pytorch", "lightning.fabric", "pytorch_lightning"):
    logging.getLogger(f"{name}.utilities.rank_zero").setLevel(logging.ERROR)


def plain(records=RECORDS, **options):
    return Loader(range(records), 4, shuffle=True, **options)


def dropping():
    return plain(26, transform=lambda number: number if number % 3 else None)


def packed():
    return Loader(range(RECORDS), 2, shuffle=True, pack=4, transform=lambda n: [n] * (1 + n % 3))


def mix():
    return Loader(Mix({"a": Source(range(7)), "b": Source(range(100, 111))}), 4, shuffle=True)


def numbers(batch):
    if isinstance(batch, list):
        return [number for part in batch if part is not None for number in numbers(part)]
    return (batch if torch.is_tensor(batch) else batch["input_ids"]).flatten().tolist()


def loss_of(layer, rows):
    return (layer(torch.tensor(rows)[:, None] / 100) - 1).square().mean()


def new_layer():
    torch.manual_seed(0)
    return torch.nn.Linear(1, 1)


def ranks():
    return dist.get_world_size() if dist.is_initialized() else 1


class Launched(LightningEnvironment):
    """For processes that are in their group already."""

    creates_processes_externally = True

    def local_rank(self):
        return dist.get_rank()


def placement():
    if ranks() == 1:
        return {"accelerator": "cpu", "devices": 1}
    os.environ["LOCAL_RANK"] = str(dist.get_rank())
    return {"accelerator": "cpu", "devices": ranks(), "strategy": "ddp", "plugins": [Launched()]}


class Step(NamedTuple):
    epoch: int
    index: int
    updates: int
    weight: float
    rows: list[int]
    filler: int


class Crash(Exception):
    pass


class Run:
    """One Trainer. `data` makes the train loaders, and `options` are the Trainer's."""

    def __init__(
        self,
        data=plain,
        *,
        validates=False,
        estimates=False,
        crashes_at=None,
        package="lightning.pytorch",
        has_callback=True,
        callbacks=(),
        **options,
    ):
        pl = importlib.import_module(package)
        self.steps, self.validations = steps, validations = [], []

        class Model(pl.LightningModule):
            def __init__(self):
                super().__init__()
                self.layer = new_layer()

            def training_step(self, batch, index):
                if len(steps) == crashes_at:
                    raise Crash
                rows, filler = numbers(batch), getattr(self.trainer.train_dataloader, "padding", 0)
                place = self.current_epoch, index, self.global_step
                steps.append(Step(*place, self.layer.weight.item(), rows, filler))
                return loss_of(self.layer, rows)

            def validation_step(self, batch):
                if not self.trainer.sanity_checking:
                    validations.append(self.current_epoch)

            def configure_optimizers(self):
                if estimates:
                    assert self.trainer.estimated_stepping_batches
                optimizer = torch.optim.SGD(self.parameters(), lr=0.1, momentum=0.5)
                return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)]

        class Data(pl.LightningDataModule):
            def train_dataloader(self):
                return data()

            def val_dataloader(self):
                return Loader(range(3), 4)

        if not validates:
            del Model.validation_step, Data.val_dataloader
        self.model, self.data = Model(), Data()
        defaults = {
            "max_epochs": EPOCHS,
            "logger": False,
            "enable_progress_bar": False,
            "enable_model_summary": False,
            "enable_checkpointing": bool(callbacks),
        }
        callbacks = [*callbacks, *[ResumeLoaders()] * has_callback]
        self.trainer = pl.Trainer(callbacks=callbacks, **placement(), **defaults | options)

    def fit(self, checkpoint=None):
        self.trainer.fit(self.model, self.data, ckpt_path=checkpoint)
        return self


def saver(folder, package="lightning.pytorch", **options):
    checkpoint = importlib.import_module(package).callbacks.ModelCheckpoint
    return checkpoint(folder, "{step}", **{"save_top_k": -1} | options)


def fabric_run(folder, accumulate, validates, checkpoint=None):
    """The loop of the guide to Fabric. It saves after each update, unless it has resumed."""
    fabric = lightning.Fabric(**placement())
    fabric.launch()
    layer, loader, steps = new_layer(), plain(), []
    model, optimizer = fabric.setup(layer, torch.optim.SGD(layer.parameters(), 0.1, momentum=0.5))
    state = {"model": model, "optimizer": optimizer, "loader": loader, "updates": 0}
    if checkpoint:
        fabric.load(checkpoint, state)
    for epoch in loader.passes(EPOCHS):
        for batch in loader:
            rows = numbers(fabric.to_device(batch))
            place = epoch, loader.step, state["updates"]
            steps.append(Step(*place, layer.weight.item(), rows, loader.padding))
            fabric.backward(loss_of(model, rows))
            if loader.step % accumulate == 0 or loader.is_last:
                optimizer.step()
                optimizer.zero_grad()
                state["updates"] += 1
                if not checkpoint:
                    fabric.save(folder / f"step={state['updates']}.ckpt", state)
        if validates:
            with torch.no_grad():
                for batch in Loader(range(3), 4):
                    loss_of(model, numbers(batch))
    return steps
