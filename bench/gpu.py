"""How long a GPU idles between steps, with a Loader and with a DataLoader: `python bench/gpu.py`.

It needs a GPU, torchvision and transformers. A step's own time is that with a batch which is on the
GPU already. Whatever a step takes beyond that is idle time.
"""

import os
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, repeat
from pathlib import Path
from statistics import median
from typing import Any

import numpy
import pyarrow.parquet
import torch
import torchvision
import transformers
from PIL import Image
from report import rounded, table
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader
from torchvision.io import decode_image
from torchvision.transforms import v2

from croupier.torch import Loader, Mix, Source

WARM_UP, STEPS, ROUNDS = 30, 100, 3
PICTURES, BATCH = 256, 128
ROWS, ROW_TOKENS, VOCABULARY = 16, 2048, 32_000
WORKERS = max(len(os.sched_getaffinity(0)) - 2, 1)
CROP = v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()])


def write_pictures(folder: Path) -> None:
    """JPEGs of ImageNet's size, about 110 KB, each under many names."""

    def write(number: int) -> None:
        noise = numpy.random.default_rng(number).integers(0, 256, (94, 125, 3), numpy.uint8)
        (folder / str(number)).mkdir(parents=True)
        first = folder / f"{number}/0.jpg"
        Image.fromarray(noise).resize((500, 375)).save(first, quality=90)
        for copy in range(1, 80):
            first.with_stem(str(copy)).hardlink_to(first)

    with ThreadPoolExecutor() as pool:
        list(pool.map(write, range(PICTURES)))


def decode(file: Mapping[str, Any]) -> tuple[torch.Tensor, int]:
    encoded = torch.frombuffer(bytearray(file["bytes"]), dtype=torch.uint8)
    return CROP(decode_image(encoded)), file["label"]


def decode_or_drop(file: Mapping[str, Any]) -> tuple[torch.Tensor, int] | None:
    return None if file["path"].endswith("/7.jpg") else decode(file)


def milliseconds(batches: Iterable[Any], step: Callable[[Any], None]) -> float:
    iterator = iter(batches)
    for count in (WARM_UP, STEPS):
        torch.cuda.synchronize()
        began = time.perf_counter()
        for _ in range(count):
            step(next(iterator))
    torch.cuda.synchronize()
    return 1000 * (time.perf_counter() - began) / STEPS


def compare(title: str, loaders: Mapping[str, Iterable[Any]], step: Callable[[Any], None]) -> None:
    times: dict[str, list[float]] = {name: [] for name in loaders}
    for _ in range(ROUNDS):
        for name, loader in loaders.items():
            times[name].append(milliseconds(loader, step))
    own, *_ = map(median, times.values())
    rows = [
        (name, rounded(median(it)), f"{1 - own / median(it):.1%}") for name, it in times.items()
    ]
    table([title, "Milliseconds a step", "Idle"], rows)


def trainer(model: Any, loss_of: Callable[[Any], torch.Tensor]) -> Callable[[Any], None]:
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)

    def step(batch: Any) -> None:
        with torch.autocast("cuda", torch.bfloat16):
            loss = loss_of(batch)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def pictures(folder: Path) -> None:
    write_pictures(folder)
    model = torchvision.models.resnet50().cuda().to(memory_format=torch.channels_last)

    def loss_of(batch: list[torch.Tensor]) -> torch.Tensor:
        pixels, labels = (it.cuda(non_blocking=True) for it in batch)
        return cross_entropy(model(pixels.to(memory_format=torch.channels_last) / 255), labels)

    dataset = torchvision.datasets.ImageFolder(folder, CROP, loader=decode_image)
    options: Any = {"shuffle": True, "num_workers": WORKERS, "pin_memory": True}
    files = Source(folder, format="files")
    loaders: dict[str, Iterable[Any]] = {
        "A batch on the GPU": repeat([it.cuda() for it in next(iter(DataLoader(dataset, BATCH)))]),
        "`DataLoader`": DataLoader(dataset, BATCH, **options),
        "`Loader`, the same data set": Loader(dataset, BATCH, **options),
        '`Loader`, `format="files"`': Loader(files, BATCH, transform=decode, **options),
        "The same, 1% dropped": Loader(files, BATCH, transform=decode_or_drop, **options),
        "The same, in a mix": Loader(
            Mix({"a": files, "b": files}), BATCH, transform=decode, **options
        ),
    }
    compare(f"ResNet-50, {BATCH} JPEGs, {WORKERS} workers", loaders, trainer(model, loss_of))


def tokens(folder: Path) -> None:
    draw = numpy.random.default_rng(0)
    lengths = draw.lognormal(6, 1, 10_000).astype(int) + 1
    documents = [draw.integers(0, VOCABULARY, length, numpy.int32) for length in lengths]
    pyarrow.parquet.write_table(pyarrow.table({"input_ids": documents}), folder / "0.parquet", 500)
    make: Any = transformers.LlamaConfig
    sizes = {"hidden_size": 768, "intermediate_size": 2048, "num_attention_heads": 12}
    config = make(vocab_size=VOCABULARY, num_hidden_layers=12, **sizes)
    model = transformers.AutoModelForCausalLM.from_config(config).cuda()  # type: ignore[no-untyped-call]

    def loss_of(batch: dict[str, torch.Tensor]) -> Any:
        return model(**{key: it.cuda(non_blocking=True) for key, it in batch.items()}).loss

    loader = Loader(folder / "0.parquet", ROWS, shuffle=True, pack=ROW_TOKENS, pin_memory=True)
    packed = list(islice(loader, WARM_UP + STEPS))
    loaders: dict[str, Iterable[Any]] = {
        "Batches on the GPU": [{key: it.cuda() for key, it in each.items()} for each in packed],
        "`DataLoader`, packed beforehand": DataLoader(packed, None, pin_memory=True),  # type: ignore[arg-type]
        "`Loader`, packing from Parquet": loader,
    }
    compare(f"Llama of 130M, {ROWS} rows of {ROW_TOKENS}", loaders, trainer(model, loss_of))


if __name__ == "__main__":
    torch.backends.cudnn.benchmark = True
    print(torch.cuda.get_device_name(), f"PyTorch {torch.__version__}")
    with tempfile.TemporaryDirectory() as scratch:
        pictures(Path(scratch, "pictures"))
        tokens(Path(scratch))
