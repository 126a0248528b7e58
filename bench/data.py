"""The record files. They are made once, and kept beside the build."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

from processes import CROUPIER, OUTPUT, scratch, worker


@dataclass(frozen=True)
class TfRecords:
    """64 uncompressed files, which TensorFlow writes. Each record starts with its number."""

    name: str
    count: int
    size: int

    def folder(self) -> Path:
        folder = OUTPUT / f"{self.count}x{self.size}"
        if not folder.exists():
            with scratch() as partial:
                worker("write_tfrecords.py", Path(partial, "data"), self.count, self.size)
                Path(partial, "data").rename(folder)
        return folder


SMALL = TfRecords("100 B", 1_000_000, 100)
LARGE = TfRecords("100 KB", 2048, 100_000)


def one_record_chunks(folder: Path, files: int, chunks: int) -> None:
    convert = [str(CROUPIER), "convert", "-", "--output", str(folder / "one")]
    subprocess.run(convert, input=b"record\n", check=True, capture_output=True)
    one = folder / "one-00000.recordio"
    content = one.read_bytes() * chunks
    one.unlink()
    for number in range(files):
        (folder / f"{number:04}.recordio").write_bytes(content)
