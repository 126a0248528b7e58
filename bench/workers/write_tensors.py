"""FOLDER: writes 16 files for each work of read_tensors.py."""

import io
import sys
import tarfile
from pathlib import Path

import numpy
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

FILES, VOCABULARY = 16, 50_257
draw = numpy.random.default_rng(0)


def tokens(count: int) -> numpy.ndarray:
    return (draw.zipf(1.2, count) % VOCABULARY).astype("uint16")


def table(path: Path) -> None:
    rows = 100_000
    floats = {f"f{n}": draw.standard_normal(rows, "float32") for n in range(13)}
    integers = {f"i{n}": draw.integers(0, 10 ** (1 + n % 6), rows) for n in range(27)}
    pq.write_table(pa.table(floats | integers), path.with_suffix(".parquet"))


def vectors(path: Path) -> None:
    numbers = pa.array(draw.standard_normal(5000 * 768, "float32"))
    columns = {"vector": pa.FixedSizeListArray.from_arrays(numbers, 768)}
    pq.write_table(pa.table(columns), path.with_suffix(".parquet"))


def documents(path: Path) -> None:
    ends = numpy.cumsum([0, *(1 + draw.lognormal(6, 1, 4000).astype(int))])
    lists = pa.ListArray.from_arrays(ends, tokens(ends[-1]).astype("int32"))
    pq.write_table(pa.table({"input_ids": lists}), path.with_suffix(".parquet"))


def windows(path: Path) -> None:
    numpy.tile(tokens(2048 * 500), 16).tofile(path.with_suffix(".bin"))


def pictures(path: Path) -> None:
    with tarfile.open(path.with_suffix(".tar"), "w") as archive:
        for number in range(128):
            # Enlarged noise compresses about as a photograph does.
            noise = Image.fromarray(draw.integers(0, 256, (125, 167, 3), "uint8"))
            noise.resize((500, 375)).save(jpeg := io.BytesIO(), "JPEG", quality=90)
            for field, data in (("jpg", jpeg.getvalue()), ("cls", b"%d" % number)):
                member = tarfile.TarInfo(f"{path.name}-{number}.{field}")
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))


for write in (table, vectors, documents, windows, pictures):
    (folder := Path(sys.argv[1], write.__name__)).mkdir(parents=True)
    for file in range(FILES):
        write(folder / f"{file:02}")
print("null")
