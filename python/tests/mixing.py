"""Sources whose tokens say where they come from, and ways to read them back."""

import random
from itertools import groupby

import torch.distributed as dist

from croupier.torch import Mix, Source

PAD = 0


def length_of(id, longest):
    return 1 + id * 7919 % longest


def token(source, id, place):
    return (source * 10_000 + id) * 1000 + place + 1


def document(source, id, longest=40):
    return [token(source, id, place) for place in range(length_of(id, longest))]


class Tokenize:
    """It drops one record in seven, and draws a number for each that it keeps."""

    def __init__(self, source, longest=40):
        self.source, self.longest = source, longest

    def __call__(self, record):
        id = int(record["id"] if isinstance(record, dict) else record)
        ids = document(self.source, id, self.longest)
        draws = [random.getrandbits(30)] * len(ids)
        return None if id % 7 == 3 else {"input_ids": ids, "draws": draws}


def all_tokens(source, records, longest=40):
    kept = (id for id in range(records) if id % 7 != 3)
    return sorted(each for id in kept for each in document(source, id, longest))


def tokens_of(source, rows):
    return [t for row in rows for t in row["input_ids"] if t != PAD and t // 10**7 == source]


def three_sources(pattern, weights=(5, 3, 2)):
    """Sources 1, 2 and 3: files, a long range and a short one."""
    data = {"files": pattern, "long": range(500), "short": range(9)}
    sources = zip(data.items(), weights, strict=True)
    return Mix(
        {
            name: Source(each, weight, transform=Tokenize(number))
            for number, ((name, each), weight) in enumerate(sources, 1)
        }
    )


def rows_of(batch):
    """A packed batch's rows, as dicts of lists."""
    columns = {key: values.tolist() for key, values in batch.items() if values.ndim == 2}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def sequences(row):
    """A row's runs of tokens that are of one record, or padding."""
    return [list(run) for _, run in groupby(row["input_ids"], lambda t: t and (t - 1) // 1000 + 1)]


def ranks():
    return dist.get_world_size() if dist.is_initialized() else 1
