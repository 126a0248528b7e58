"""Data whose rows show the random numbers that were drawn for them."""

import random

import numpy as np
import torch
from ranks import kept


def augment(record):
    return int(record), random.random(), float(np.random.rand()), torch.rand(()).item()


def augment_or_drop(record):
    return augment(record) if kept(int(record)) else None


def drop_at_random(row):
    return row if random.random() < 0.7 else None


class Augmented:
    def __init__(self, length):
        self.length = length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return augment(index)


def seed_all(seed):
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
