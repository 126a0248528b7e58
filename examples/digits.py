"""The data and the model of the other examples: scikit-learn's 1,797 handwritten digits.

python examples/digits.py digits    # writes digits/train/*.recordio and digits/test/*.recordio
"""

import argparse
from pathlib import Path

import torch

import croupier


def write_records(folder: Path) -> None:
    """One file for each label: the worst case for a shuffle. A fifth of the images is for tests."""
    from sklearn.datasets import load_digits

    images, labels = load_digits(return_X_y=True)
    records = [bytes([y, *map(int, image)]) for image, y in zip(images, labels, strict=True)]
    test, train = records[::5], [record for at, record in enumerate(records) if at % 5]
    for split, part in (("train", train), ("test", test)):
        (folder / split).mkdir(parents=True, exist_ok=True)
        for label in range(10):
            with croupier.Writer(folder / split / f"{label}.recordio") as writer:
                for record in part:
                    if record[0] == label:
                        writer.write(record)


def decode(record: bytes) -> tuple[torch.Tensor, int]:
    if len(record) != 65:
        raise ValueError(f"{len(record)} bytes are not a label and 64 pixels")
    return torch.tensor(list(record[1:])) / 16, record[0]


def make_model() -> torch.nn.Module:
    return torch.nn.Sequential(torch.nn.Linear(64, 128), torch.nn.ReLU(), torch.nn.Linear(128, 10))


def make_optimizer(model: torch.nn.Module) -> torch.optim.Optimizer:
    return torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Writes the digits as RecordIO files.")
    parser.add_argument("folder", type=Path)
    write_records(parser.parse_args().folder)
