"""The record files. They are made once, and kept beside the build."""

import os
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

    def as_recordio(self) -> Path:
        """The same records, in as many uncompressed files."""
        folder = OUTPUT / f"{self.count}x{self.size}-recordio"
        if not folder.exists():
            with scratch() as partial:
                made = Path(partial, "data")
                made.mkdir()
                flags = f"--output={made}/part", "--files=64", "--compression=none"
                convert = [str(CROUPIER), "convert", str(self.folder()), *flags]
                subprocess.run(convert, check=True, capture_output=True)
                made.rename(folder)
        return folder


SMALL = TfRecords("100 B", 1_000_000, 100)
LARGE = TfRecords("100 KB", 2048, 100_000)
DOCUMENTS, SAMPLES = 96_000, 4096


def formats_folder() -> Path:
    """A folder of 16 files for each format: 1 KB documents of source code, or 100 KB samples."""
    folder, python = OUTPUT / "formats", os.environ["BENCH_TORCH_PYTHON"]
    if not folder.exists():
        with scratch() as partial:
            worker("write_formats.py", Path(partial, "data"), DOCUMENTS, SAMPLES, python=python)
            Path(partial, "data").rename(folder)
    return folder


def one_record_chunks(folder: Path, files: int, chunks: int) -> None:
    convert = [str(CROUPIER), "convert", "-", "--output", str(folder / "one")]
    subprocess.run(convert, input=b"record\n", check=True, capture_output=True)
    one = folder / "one-00000.recordio"
    content = one.read_bytes() * chunks
    one.unlink()
    for number in range(files):
        (folder / f"{number:04}.recordio").write_bytes(content)
