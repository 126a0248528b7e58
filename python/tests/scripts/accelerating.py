"""What each rank runs for test_accelerate.py: whole tables at once, since ranks start slowly."""

import itertools
import os
from functools import partial

import torch
import torch.distributed as dist
from accelerate import Accelerator, DataLoaderConfiguration
from torch.distributed.device_mesh import init_device_mesh
from torch.utils.data import DataLoader

from croupier import InvalidArgument
from croupier.integrations.accelerate import prepare
from croupier.torch import Loader


def world_size():
    return dist.get_world_size() if dist.is_initialized() else 1


def accelerate(group=1, **options):
    return Accelerator(cpu=True, gradient_accumulation_steps=group, **options)


def train(folder, group, validates, saves=(), resume=None):
    """Three epochs of 77 rows: 10 steps of 8 rows each, on any number of ranks."""
    accelerator = accelerate(group)
    torch.manual_seed(1 if resume else 0)
    # Batches that are trained again after a resume draw other dropout.
    dropout = torch.nn.Dropout(0.3 if group == 1 else 0)
    model = torch.nn.Sequential(dropout, torch.nn.Linear(1, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.95)
    model, optimizer, scheduler = accelerator.prepare(model, optimizer, scheduler)
    loader = prepare(accelerator, Loader(range(77), 8 // world_size(), shuffle=True))
    validation = prepare(accelerator, Loader(range(13), 2))
    if resume:
        accelerator.load_state(resume)

    def save(place):
        if place in saves:
            accelerator.save_state(checkpoint(folder, world_size(), group, validates, place))

    steps = []
    for epoch in loader.passes(3):
        for batch in accelerator.skip_first_batches(loader, loader.step if resume else 0):
            step = {"place": (epoch, loader.step)}
            if validates and loader.step in (3, 10):
                step["validated"] = sorted(gather_all(accelerator, validation))
            with accelerator.accumulate(model):
                accelerator.backward((model(batch[:, None] / 77) - 1).square().mean())
                optimizer.step()
                scheduler.step()
                optimizer.zero_grad()
            step["rows"] = accelerator.gather_for_metrics(batch).tolist()
            step["updates"] = accelerator.sync_gradients
            step["weights"] = [each.item() for each in model.parameters()]
            step["scheduled"] = scheduler.scheduler.last_epoch
            steps.append(step)
            save(step["place"])
        save((epoch, "end"))
    accelerator.wait_for_everyone()
    return steps


def checkpoint(folder, ranks, group, validates, place):
    return folder / f"{ranks}-{group}-{validates}-{place[0]}-{place[1]}"


def resumes(folder):
    places = [(1, 4), (1, 6), (1, 10), (1, "end")]
    for case in itertools.product((1, 4), (False, True)):
        yield ("whole", *case), train(folder, *case, saves=places)
        for place, ranks in itertools.product(places, range(1, world_size() + 1)):
            resumed = train(folder, *case, resume=checkpoint(folder, ranks, *case, place))
            yield ("resumed", *case, place, ranks), resumed


def gather_all(accelerator, loader, values=lambda batch: batch, **options):
    gathered = [accelerator.gather_for_metrics(values(batch), **options) for batch in loader]
    return [int(value) for values in gathered for value in values]


def keep_some(number):
    return number if number % 3 and number < 30 else None


def gathers():
    accelerator = accelerate()

    def gather(loader, *arguments, **options):
        prepared = prepare(accelerator, loader, checkpoint=False)
        return gather_all(accelerator, prepared, *arguments, **options)

    yield "tensors", gather(Loader(range(37), 4))
    # On three ranks, the last step has filler between real rows.
    yield "spread filler", gather(Loader(range(37), 11))
    yield "one row", gather(Loader(range(1), 4))
    yield "objects", gather(Loader(range(37), 4), lambda batch: [str(n) for n in batch.tolist()])
    yield "as objects", gather(Loader(range(37), 11), use_gather_object=True)
    yield "drops", gather(Loader(range(37), 4, transform=keep_some))
    buckets = [range(0, 5), range(5, 7), range(7, 20), range(20, 21), range(21, 37)]
    yield "batch_sampler", gather(Loader(range(37), batch_sampler=buckets))
    documents = [[number] * 2 for number in range(74)]
    yield "packed", gather(Loader(documents, 4, pack=4), lambda batch: batch["input_ids"][:, 0] / 2)
    as_list = Loader(documents, 4, pack=4, collate_fn=list)
    yield "packed list", gather(as_list, lambda rows: [int(r["input_ids"][0]) // 2 for r in rows])
    yield "repeated loss", gather(Loader(range(37), 4), lambda batch: torch.tensor(1).repeat(4))
    for batch in prepare(accelerator, Loader(range(1), 4)):
        yield "scalar", accelerator.gather_for_metrics(batch.sum()).numel()
    yield "DataLoader", gather_all(accelerator, accelerator.prepare(DataLoader(range(37), 4)))

    nested = []
    for batch in prepare(accelerator, Loader(range(37), 4)):
        gathered = accelerator.gather_for_metrics({"pair": (batch[:, None].repeat(1, 3), batch)})
        nested += gathered["pair"][0][:, 2].tolist()
    yield "nested", nested

    yield "flattened", refusal(partial(gather, Loader(range(37), 4), lambda batch: batch.repeat(5)))
    as_list = Loader(documents, 4, pack=4, collate_fn=list)
    tokens = partial(gather, as_list, lambda rows: torch.cat([row["input_ids"] for row in rows]))
    yield "flattened packed", refusal(tokens)
    yield "accelerator.prepare", gather_all(accelerator, accelerator.prepare(Loader(range(37), 4)))


def refusal(call):
    try:
        call()
    except InvalidArgument as error:
        return str(error)


def layouts():
    accelerator = accelerate(dataloader_config=DataLoaderConfiguration(split_batches=True))
    loader = prepare(accelerator, Loader(range(37), 6))
    yield "split", (len(loader.peek()), loader.total_batch_size, gather_all(accelerator, loader))
    yield "cannot split", refusal(partial(prepare, accelerator, Loader(range(37), 5)))

    accelerator = accelerate(dataloader_config=DataLoaderConfiguration(even_batches=False))
    yield "uneven", refusal(partial(accelerator.prepare, Loader(range(37), 4)))

    accelerator, early, late = accelerate(), Loader(range(37), 4), Loader(range(37), 4)
    assert len(early) == 5 and late
    yield "early length", refusal(partial(accelerator.prepare, early))
    yield "late length", len(accelerator.prepare(late))

    # Accelerate makes such a mesh only on GPUs.
    accelerator = accelerate()
    mesh = init_device_mesh("cpu", (1, world_size()), mesh_dim_names=("dp", "tp"))
    accelerator.state.device_mesh = mesh
    yield "peers differ", refusal(partial(prepare, accelerator, Loader(range(37), 4)))
    loader = prepare(accelerator, Loader(range(37), 4, process_group=mesh["dp"]))
    yield "peers", (loader.total_batch_size, gather_all(accelerator, loader))
    accelerator.state.device_mesh = None


def seem_launched():
    """Sets what a launcher would. Accelerate then uses the group that is there."""
    rank, size = str(dist.get_rank()), str(dist.get_world_size())
    os.environ.update(RANK=rank, LOCAL_RANK=rank, MASTER_ADDR="127.0.0.1")
    os.environ.update(WORLD_SIZE=size, LOCAL_WORLD_SIZE=size)


def run_all(folder):
    if (size := world_size()) > 1:
        seem_launched()
    parts = [gathers()]
    if size <= 2:
        parts.append(resumes(folder))
    if size == 2:
        parts.append(layouts())
    return dict(itertools.chain(*parts))
