"""Reads a data set's rows as Python's values."""

from croupier.torch import Loader


def rows_of(data, **options):
    return [row for batch in Loader(data, 500, collate_fn=list, **options) for row in batch]
