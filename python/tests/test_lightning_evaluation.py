"""Lightning's evaluation counts each row once, and tensor-parallel peers get the same rows."""

import warnings
from functools import partial

import lightning
import pytest
import torch
import torch.distributed as dist
from lightning.fabric.strategies import ModelParallelStrategy as FabricModelParallel
from lightning.pytorch.callbacks import BasePredictionWriter, EarlyStopping
from lightning.pytorch.strategies import ModelParallelStrategy
from lightning.pytorch.utilities import CombinedLoader
from lightning_runs import placement
from ranks import on_ranks
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import BatchSampler
from torchmetrics import CatMetric, MetricCollection
from torchmetrics.classification import BinaryAccuracy, BinaryAUROC

from croupier import InvalidArgument
from croupier.torch import Budget, Loader

pytestmark = pytest.mark.filterwarnings("ignore")


def time_major(rows):
    return {"columns": pad_sequence([torch.tensor([row] * 3) for row in rows])}


# By name: the rows, and their Loader. Of 9, one rank has only filler in the last step.
DATA = {
    "9": (9, partial(Loader, range(9), 4)),
    "13": (13, partial(Loader, range(13), 4)),
    "1": (1, partial(Loader, range(1), 4)),
    "time major": (13, partial(Loader, range(13), 4, collate_fn=time_major)),
    "batch_sampler": (7, partial(Loader, range(7), batch_sampler=BatchSampler(range(7), 3, False))),
    "budget": (13, partial(Loader, range(13), Budget(6, size=lambda n: 1 + n % 6))),
    "packed 5": (5, partial(Loader, [[n] * 4 for n in range(5)], 2, pack=4)),
    "packed 7": (7, partial(Loader, [[n] * 4 for n in range(7)], 2, pack=4)),
}
STAGES = ["validate", "test", "fit"]


def numbers(batch):
    if torch.is_tensor(batch):
        return batch
    return batch["columns"][0] if "columns" in batch else batch["input_ids"][:, 0]


class Model(lightning.LightningModule):
    """With `slices`, it cuts off what `padding` says is filler."""

    def __init__(self, slices=False):
        super().__init__()
        self.slices, self.layer = slices, torch.nn.Linear(1, 1)
        self.cat = CatMetric()
        self.metrics = MetricCollection({"accuracy": BinaryAccuracy(), "auroc": BinaryAUROC()})
        self.outputs, self.count, self.trained = [], 0, []
        self.total = torch.zeros(())

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())

    def training_step(self, batch):
        self.trained.append(batch.tolist())
        return self.layer(batch[:, None].float()).sum()

    def validation_step(self, batch):
        rows = numbers(batch)
        if self.slices:
            loader = self.trainer.test_dataloaders if self.trainer.testing else None
            rows = rows[: len(rows) - (loader or self.trainer.val_dataloaders).padding]
        size = {} if torch.is_tensor(batch) and not self.slices else {"batch_size": len(rows)}
        self.log("mean", rows.float().mean(), sync_dist=True, on_step=True, **size)
        self.log("local", rows.float().mean(), **size)
        self.log("rows", float(len(rows)), sync_dist=True, reduce_fx="sum")
        if not self.slices:
            self.log("least", 1.0 / len(rows), sync_dist=True, reduce_fx="min")
            self.metrics((rows > 0).float(), torch.ones_like(rows))
            self.log_dict(self.metrics)
        self.cat.update(rows)
        self.outputs.append(rows)
        self.count += len(rows)
        self.total += rows.sum()

    test_step = validation_step

    def on_validation_start(self):
        self.cat.reset()
        self.outputs, self.count = [], 0
        self.total.zero_()

    def on_validation_epoch_end(self):
        self.joined = self.cat.compute().flatten().tolist(), torch.cat(self.outputs).tolist()

    on_test_epoch_end = on_validation_epoch_end

    def predict_step(self, batch):
        return list(zip(numbers(batch).tolist(), self.trainer.predict_dataloaders.ids, strict=True))


class Writer(BasePredictionWriter):
    def __init__(self):
        super().__init__()
        self.written = []

    def write_on_batch_end(self, trainer, module, prediction, *_):
        self.written += prediction


def new_trainer(**options):
    quiet = ["logger", "enable_progress_bar", "enable_model_summary", "enable_checkpointing"]
    return lightning.Trainer(**placement() | dict.fromkeys(quiet, False) | options)


def evaluate(make, stage, slices):
    stopping = [EarlyStopping("local"), EarlyStopping("mean")]
    model, trainer = Model(slices), new_trainer(max_epochs=2, callbacks=stopping)
    if stage == "fit":
        trainer.fit(model, Loader(range(4), 2), make())
    else:
        getattr(trainer, stage)(model, make(), verbose=False)
    logged = {name: value.item() for name, value in trainer.callback_metrics.items()}
    kept = dict(zip(["cat", "outputs"], model.joined, strict=True))
    return (
        logged
        | kept
        | {"counted": (model.count, model.total.item()), "epochs": trainer.current_epoch}
    )


def predict(make, model=None, **options):
    trainer = new_trainer(callbacks=[writer := Writer()], **options)
    batches = trainer.predict(model or Model(), make())
    return [pair for batch in batches for pair in batch], writer.written


def refusal(call):
    with pytest.raises(InvalidArgument) as caught:
        call()
    return str(caught.value)


class Gathering(Model):
    def validation_step(self, batch):
        self.outputs.append(self.all_gather(batch).flatten())


class Combining(Model):
    def validation_step(self, batch):
        self.outputs += [part for part in batch if part is not None]


class Iterating(Model):
    def validation_step(self, dataloader_iter):
        next(dataloader_iter)


class Parallel(Model):
    def configure_model(self):
        self.layer.requires_grad_()

    def predict_step(self, batch):
        # As a sharded layer would.
        dist.barrier()
        return super().predict_step(batch)


def model_parallel():
    """Two tensor-parallel peers for each part of the data."""
    sizes = {"tensor_parallel_size": 2, "data_parallel_size": dist.get_world_size() // 2}
    results, early = {}, Loader(range(9), 2, shuffle=True)
    for name in ("first fit", "second fit"):
        model, trainer = Parallel(), new_trainer(strategy=ModelParallelStrategy(**sizes))
        trainer.fit_loop.max_epochs = 1
        trainer.fit(model, early, Loader(range(9), 4))
        results[name] = model.trained, trainer.callback_metrics["mean"].item()
    results["predicted"] = predict(
        DATA["9"][1], Parallel(), strategy=ModelParallelStrategy(**sizes)
    )
    trainer, of_all = new_trainer(strategy=ModelParallelStrategy(**sizes)), dist.group.WORLD
    results["group"] = refusal(lambda: trainer.test(Parallel(), Loader([1], process_group=of_all)))

    strategy = FabricModelParallel(lambda model, mesh: model, **sizes)
    lightning.Fabric(**placement() | {"strategy": strategy}).launch()
    results["fabric"] = refusal(lambda: next(iter(Loader(range(9)))))
    cured = Loader(range(8), 4, process_group=strategy.device_mesh["data_parallel"])
    return results | {"cured": torch.cat(list(cured)).tolist()}


def run_all():
    warnings.simplefilter("ignore")
    if dist.get_world_size() == 4:
        return model_parallel()
    results = {}
    for name, (_, make) in DATA.items():
        results[name, "predict"] = predict(make)
        for stage in STAGES:
            for slices in (False, True):
                results[name, stage, slices] = evaluate(make, stage, slices)
    validate = partial(new_trainer().validate, verbose=False)
    validate(model := Gathering(), Loader(range(8), 4))
    results["even all_gather"] = model.joined[1]
    both = CombinedLoader([Loader(range(8), 4), Loader(range(15), 4)], "max_size")
    validate(model := Combining(), both)
    results["combined"] = model.joined[1]
    for rows in (9, 11):
        results["all_gather", rows] = refusal(
            partial(validate, Gathering(), Loader(range(rows), 4))
        )
    results["iterating"] = refusal(partial(validate, Iterating(), Loader(range(9), 4)))
    return results | model_parallel()


@pytest.fixture(scope="module")
def two():
    return on_ranks(2, run_all)


@pytest.mark.parametrize("slices", [False, True])
@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("name", DATA)
def test_evaluation_counts_no_filler(two, name, stage, slices):
    rows, ranks = DATA[name][0], [rank[name, stage, slices] for rank in two]
    assert sorted(row for rank in ranks for row in rank["outputs"]) == list(range(rows))
    for rank in ranks:
        assert rank["mean_epoch"] == pytest.approx((rows - 1) / 2)
        assert (rank["rows"], sorted(rank["cat"])) == (rows, list(range(rows)))
        assert rank["counted"] == (len(rank["outputs"]), sum(rank["outputs"]))
        own = rank["outputs"] or ranks[0]["outputs"]
        assert rank["local"] == pytest.approx(sum(own) / len(own))
        assert rank["epochs"] == (2 if stage == "fit" else 0)
        if not slices:
            assert rank["accuracy"] == pytest.approx((rows - 1) / rows)
            assert rank["least"] > 0


@pytest.mark.parametrize("name", DATA)
def test_predict_gives_each_row_once_with_its_id(two, name):
    for parts in zip(*(rank[name, "predict"] for rank in two), strict=True):
        assert sorted(parts[0] + parts[1]) == [(row, row) for row in range(DATA[name][0])]


def test_a_combined_batch_has_no_filler(two):
    assert sorted(two[0]["combined"] + two[1]["combined"]) == sorted([*range(8), *range(15)])


def test_what_cannot_leave_out_filler_is_refused(two):
    for rank in two:
        assert sorted(rank["even all_gather"]) == list(range(8))
        assert all("all_gather_object" in rank["all_gather", rows] for rows in (9, 11))
        assert "let the step take a batch" in rank["iterating"]


@pytest.mark.parametrize("size", [2, 4])
def test_tensor_parallel_peers_get_the_same_batches(two, size):
    ranks = two if size == 2 else on_ranks(4, run_all)
    for name in ("first fit", "second fit"):
        batches = [rank[name][0] for rank in ranks]
        assert batches[::2] == batches[1::2]
        assert {row for each in batches for batch in each for row in batch} == set(range(9))
        assert len(batches[0]) == (5 if size == 2 else 3)
        assert [rank[name][1] for rank in ranks] == [pytest.approx(4)] * size
    for kind in (0, 1):
        predicted = [row for rank in ranks[::2] for row, _ in rank["predicted"][kind]]
        assert sorted(predicted) == list(range(9))
    assert sorted(row for rank in ranks[1::2] for row in rank["cured"]) == list(range(8))
    for rank in ranks:
        assert "leave process_group out" in rank["group"]
        assert 'device_mesh["data_parallel"]' in rank["fabric"]
