"""FOLDER: writes one file of each corpus, at its real size."""

import io
import json
import sys
import tarfile
from pathlib import Path

import numpy
import pyarrow as pa
import pyarrow.parquet as pq
import zstandard

FOLDER = Path(sys.argv[1])
draw = numpy.random.default_rng(0)
letters = numpy.array(list("abcdefghijklmnopqrstuvwxyz"))
WORDS = numpy.array(["".join(draw.choice(letters, 2 + n % 7)) for n in range(50_000)], object)


def texts(count: int) -> list[str]:
    lengths = 20 + draw.lognormal(6.1, 1, count).astype(int)
    return [" ".join(WORDS[draw.zipf(1.2, length) % len(WORDS)]) for length in lengths]


def fineweb() -> None:
    """1,000 row groups of 1,000 pages, whose statistics make a footer of 4 MB."""
    names = ["id", "dump", "url", "date", "file_path", "language"]
    groups = []
    for _ in range(20):
        pages = texts(1000)
        others = {name: [page[:110] for page in pages] for name in names}
        groups.append(pa.table({"text": pages, **others, "token_count": list(map(len, pages))}))
    with pq.ParquetWriter(FOLDER / "fineweb.parquet", groups[0].schema) as writer:
        for number in draw.integers(0, len(groups), 1000):
            writer.write_table(groups[number])


def dclm() -> None:
    """650 MB of lines, with a window of 8 MiB."""
    lines = "".join(json.dumps({"text": text}) + "\n" for text in texts(10_000)).encode()
    parameters = zstandard.ZstdCompressionParameters.from_level(3, window_log=23)
    compressor = zstandard.ZstdCompressor(compression_params=parameters)
    with zstandard.open(FOLDER / "dclm.jsonl.zst", "wb", compressor) as file:
        for _ in range(650_000_000 // len(lines)):
            file.write(lines)


def archive(name: str, samples: int, size: int) -> None:
    with tarfile.open(FOLDER / name, "w") as out:
        for number in range(samples):
            for field, data in (("jpg", draw.bytes(size)), ("cls", b"0")):
                member = tarfile.TarInfo(f"{number:06}.{field}")
                member.size = len(data)
                out.addfile(member, io.BytesIO(data))


def pictures(name: str, rows: int, size: int) -> None:
    """As the Hub writes them: in row groups of 100."""
    images = [{"bytes": draw.bytes(size), "path": f"{n}.jpg"} for n in range(rows)]
    table = pa.table({"image": images, "label": [0] * rows})
    pq.write_table(table, FOLDER / name, row_group_size=100)


fineweb()
dclm()
archive("laion.tar", 10_000, 110_000)
archive("videos.tar", 50, 20_000_000)
pictures("pictures.parquet", 4500, 110_000)
pictures("large.parquet", 500, 1_000_000)
print("null")
