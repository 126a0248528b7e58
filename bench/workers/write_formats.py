"""FOLDER DOCUMENTS SAMPLES: writes the same documents in each format, and a WebDataset."""

import io
import json
import random
import sys
import tarfile
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

# First, since it may need a newer C++ library than the one that pyarrow would load.
import torch

# isort: split
import pyarrow
import pyarrow.csv
import pyarrow.parquet
import zstandard

FILES, ROW_GROUP = 16, 1000
DOCUMENT_CHARACTERS, SAMPLE_BYTES = 1000, 100_000
# Tokenising is slow, so it gets one document in so many.
TOKENISED_ONE_IN = 8


def source_code() -> Iterator[str]:
    """Of PyTorch and the packages beside it."""
    for path in sorted(Path(torch.__file__).parents[1].rglob("*.py")):
        text = path.read_text(errors="replace")
        for end in range(DOCUMENT_CHARACTERS, len(text), DOCUMENT_CHARACTERS):
            yield text[end - DOCUMENT_CHARACTERS : end]


def write_parquet(path: Path, rows: list[dict[str, object]]) -> None:
    table = pyarrow.Table.from_pylist(rows)
    pyarrow.parquet.write_table(table, path, row_group_size=ROW_GROUP, write_page_checksum=True)


def write_tar(path: Path, numbers: range) -> None:
    with tarfile.open(path, "w") as archive:
        for number in numbers:
            image = random.Random(number).randbytes(SAMPLE_BYTES)
            for field, content in {"cls": b"%d" % number, "jpg": image}.items():
                member = tarfile.TarInfo(f"{number:06}.{field}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))


def share(file: int, count: int) -> range:
    return range(file * count // FILES, (file + 1) * count // FILES)


folder, documents, samples = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
for name in ("jsonl", "zstd", "csv", "arrow", "parquet", "tokens", "webdataset"):
    (folder / name).mkdir(parents=True)
texts = list(islice(cycle(source_code()), documents))
for file in range(FILES):
    rows = [{"id": number, "text": texts[number]} for number in share(file, documents)]
    lines = "".join(f"{json.dumps(row)}\n" for row in rows).encode()
    (folder / f"jsonl/{file:02}.jsonl").write_bytes(lines)
    compressed = zstandard.ZstdCompressor(write_checksum=True).compress(lines)
    (folder / f"zstd/{file:02}.jsonl.zst").write_bytes(compressed)
    table = pyarrow.Table.from_pylist(rows)
    pyarrow.csv.write_csv(table, folder / f"csv/{file:02}.csv")
    # As `save_to_disk` writes them.
    with pyarrow.ipc.new_stream(folder / f"arrow/{file:02}.arrow", table.schema) as stream:
        stream.write_table(table, ROW_GROUP)
    write_parquet(folder / f"parquet/{file:02}.parquet", rows)
    write_parquet(folder / f"tokens/{file:02}.parquet", rows[::TOKENISED_ONE_IN])
    write_tar(folder / f"webdataset/{file:02}.tar", share(file, samples))
print(json.dumps(documents))
