"""RANK RANKS PORT: trains a small transformer under a Budget, and with fixed batches of that peak.

The rows are the functions of Python's standard library, with a token for each word or sign.
"""

import ast
import json
import re
import sys
import sysconfig
import time
import zlib
from itertools import islice
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from croupier.torch import Budget, Loader

LONGEST, BUDGET, VOCABULARY, WIDTH = 512, 4096, 512, 64
ROUNDS, STEPS = 3, 25


def functions() -> list[torch.Tensor]:
    rows = []
    for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.FunctionDef):
                words = re.findall(r"\w+|\S", ast.unparse(node))[:LONGEST]
                rows.append([1 + zlib.crc32(it.encode()) % (VOCABULARY - 1) for it in words])
    return list(map(torch.tensor, rows))


def pad(rows: list[torch.Tensor]) -> torch.Tensor:
    return pad_sequence(rows, batch_first=True)


class Model(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = torch.nn.Embedding(VOCABULARY, WIDTH)
        layer = torch.nn.TransformerEncoderLayer(WIDTH, 2, 4 * WIDTH, 0, batch_first=True)
        self.layers, self.head = (
            torch.nn.TransformerEncoder(layer, 2),
            torch.nn.Linear(WIDTH, VOCABULARY),
        )

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        mask = torch.nn.Transformer.generate_square_subsequent_mask(ids.shape[1])
        logits = self.head(self.layers(self.embedding(ids), mask, is_causal=True))
        return cross_entropy(logits[:, :-1].flatten(0, 1), ids[:, 1:].flatten(), ignore_index=0)


def real_tokens(loader: Loader, batch: torch.Tensor) -> int:
    return int(batch[: len(batch) - loader.padding].count_nonzero())


def shape(loader: Loader) -> dict[str, float]:
    """Over a whole pass. A batch's cost is its tokens with their padding."""
    own = torch.tensor([(real_tokens(loader, batch), batch.numel()) for batch in loader])
    everyones = [torch.empty_like(own) for _ in range(ranks)]
    dist.all_gather(everyones, own)
    real, cost = torch.stack(everyones).double().unbind(-1)
    return {
        "padding": float(1 - real.sum() / cost.sum()),
        "slowest": float(cost.amax(0).sum() / cost.mean(0).sum() - 1),
        "peak": float(cost.max()),
    }


def rate(loader: Loader) -> float:
    """Real tokens a second on all ranks, with the start of the iteration."""
    tokens = torch.tensor(0)
    dist.barrier()
    began = time.perf_counter()
    for batch in islice(loader, STEPS):
        optimizer.zero_grad()
        model(batch).backward()
        optimizer.step()
        tokens += real_tokens(loader, batch)
    dist.all_reduce(tokens)
    return int(tokens) / (time.perf_counter() - began)


rank, ranks, port = map(int, sys.argv[1:])
torch.set_num_threads(1)
torch.manual_seed(0)
dist.init_process_group("gloo", f"tcp://127.0.0.1:{port}", rank=rank, world_size=ranks)
model = torch.nn.parallel.DistributedDataParallel(Model())
optimizer = torch.optim.AdamW(model.parameters())
rows = functions()
loaders = {
    "`Budget`": Loader(rows, Budget(BUDGET, size=len), shuffle=True, collate_fn=pad),
    "Fixed batches": Loader(rows, BUDGET // LONGEST, shuffle=True, collate_fn=pad),
}
shapes = {name: shape(loader) for name, loader in loaders.items()}
rates = [{name: rate(loader) for name, loader in loaders.items()} for _ in range(ROUNDS)]
print(json.dumps({name: shapes[name] | {"rates": [it[name] for it in rates]} for name in loaders}))
dist.destroy_process_group()
