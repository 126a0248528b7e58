"""The runs whose states are kept in tests/data/loader-vN. Changing one would unpin its states."""

import json
import random
import tarfile
from contextlib import ExitStack

import numpy
import torch
from harness import ROOT
from mixing import ranks
from torch.utils.data import BatchSampler, RandomSampler, WeightedRandomSampler

from croupier.torch import Loader, Mix, Pack, Source

STORED = ROOT / "tests/data/loader-v2"
RECORDS, GLOBAL_BATCH, FOLLOWING_STEPS = 41, 6, 7
# By folder, the arguments that read it. Each record holds its own id.
FORMATS = {
    "recordio": {},
    "tfrecord": {},
    "mxnet": {},
    "text": {},
    "jsonl": {"columns": ["id"]},
    "jsonl-gzip": {},
    "jsonl-zstd": {"columns": ["id", "pad"]},
    "parquet": {},
    "tar": {},
    "tar-gzip": {"columns": ["id"]},
    "windows": {"dtype": "uint16", "window": 40_000},
    "npy": {},
    "megatron": {},
    "converted-rows": {},
    "converted-arrays": {},
}
KINDS = ("plain", "drops", "mixed", "split", "whole")
CASES = [
    *((name, kind) for name in [*FORMATS, "map"] for kind in KINDS),
    *(("map", kind) for kind in ("sampler", "batch_sampler")),
    *((name, "unshuffled") for name in ("recordio", "parquet", "map")),
]


def unpack(folder):
    """The files, their saved indexes and a master's state."""
    with tarfile.open(STORED / "files.tar.xz") as archive:
        archive.extractall(folder, filter="data")


def stored(name):
    return json.loads((STORED / f"{name}.json").read_text())


def id_in(record):
    if isinstance(record, bytes) and record.startswith(b"{"):
        record = json.loads(record)
    if isinstance(record, dict):
        return int(record["id"])
    return int(record[0] if isinstance(record, numpy.ndarray) else record)


def draws():
    """A digit from each generator."""
    return 100 * random.randrange(10) + 10 * numpy.random.randint(10) + int(torch.randint(10, ()))


def row(record):
    """The id, and then three random digits."""
    return 1000 * id_in(record) + draws()


def row_or_none(record):
    return row(record) if id_in(record) * 7 % 10 >= 3 else None


def document(record):
    return [row(record)] * (1 + id_in(record) % 4)


def collate(rows):
    return [*rows, draws()]


def data_of(folder, name):
    return range(RECORDS) if name == "map" else str(folder / name)


def make(data, options, kind, global_batch=GLOBAL_BATCH):
    size = global_batch // ranks()
    if kind == "mixed":
        sources = {"a": Source(data, 3, **options), "b": Source(range(9), transform=row_or_none)}
        return Loader(Mix(sources), size, True, transform=row, collate_fn=collate, seed=5)
    if kind in ("split", "whole"):
        pack = Pack(4, split=kind == "split")
        return Loader(data, size, True, transform=document, pack=pack, seed=5, **options)
    options = {"transform": row_or_none if kind == "drops" else row, "seed": 5, **options}
    if kind == "batch_sampler":
        sampler = BatchSampler(RandomSampler(data), 2, drop_last=False)
        return Loader(data, batch_sampler=sampler, collate_fn=collate, **options)
    if kind == "sampler":
        options["sampler"] = WeightedRandomSampler(range(1, RECORDS + 1), 37)
    return Loader(data, size, kind in ("plain", "drops"), collate_fn=collate, **options)


def save(folder):
    """States from the second pass, after a change of the batch size, so that no count is 0."""
    states = {}
    for name, kind in CASES:
        data, options = data_of(folder, name), FORMATS.get(name, {})
        with make(data, options, kind, 4) as first, make(data, options, kind) as second:
            for step, _ in first.steps(100):
                if first.step <= step or step == 17:
                    break
            second.load_state_dict(first.state_dict())
            list(second.steps(step + 2))
            states[f"{name} {kind}"] = second.state_dict(), step + 2
    return states


def go_on(loader, state, done):
    """This rank's next steps. Packed filler is left out, since it holds no record."""
    with loader:
        loader.load_state_dict(state)
        steps = []
        for step, batch in loader.steps(done + FOLLOWING_STEPS):
            if isinstance(batch, dict):
                batch = batch["input_ids"][: -loader.padding or None].flatten().tolist()
            steps.append(f"{step} {loader.step} {loader.padding}: {' '.join(map(str, batch))}")
        accounts = {name: list(account) for name, account in loader.sources.items()}
        return [*steps, json.dumps(accounts)]


def resume(folder, states):
    return {
        key: go_on(make(data_of(folder, name), FORMATS.get(name, {}), kind), *states[key])
        for name, kind in CASES
        for key in [f"{name} {kind}"]
    }


def train_replicas(folder):
    """Trains each format's pass 0 under torchft: a part of it, or the rest of a stored state."""
    from harness import Master, free_port
    from replicas import exit_code, lighthouse, processes

    size = int((folder / "ranks").read_text())
    with Master(folder / f"replicas-{size}") as master, lighthouse(), processes() as start:
        port = free_port()
        group = [start(_replica, folder, master.addr, (at, size), port) for at in range(size)]
        assert [exit_code(each) for each in group] == [0] * size


def _replica(folder, addr, rank, port):
    from replicas import Replica

    from croupier.integrations import torchft

    replica, results = Replica(folder, "a", rank=rank, store_port=port, addr=addr), {}
    states = stored("torchft") if (STORED / "torchft.json").exists() else {}
    with ExitStack() as stack:
        stack.callback(replica.loader.close)
        for name in [*FORMATS, "map"]:
            options = {"job": name, "addr": addr, "transform": row, **FORMATS.get(name, {})}
            loader = torchft.Loader(replica.manager, data_of(folder, name), 6, True, **options)
            weight = torch.nn.Parameter(torch.zeros(()))
            optimizer, rows = loader.optimizer(torch.optim.SGD([weight], lr=1)), []
            if states:
                loader.load_state_dict(states[name]["state"])
            with loader:
                for batch in loader:
                    optimizer.zero_grad()
                    (weight * batch.sum()).backward()
                    before = loader.state_dict()
                    optimizer.step()
                    if not loader.padding and loader.state_dict() != before:
                        rows += batch.tolist()
                    if len(rows) >= 12 and not states:
                        break
                results[name] = {"state": loader.state_dict(), "rows": sorted(rows)}
    (folder / f"replica-{rank[0]}.json").write_text(json.dumps(results))
