"""Does indexing grow in step with a file, and does a trainer's memory stay the same?"""

import gzip
import os
import random
import struct
import subprocess
from collections.abc import Iterator
from pathlib import Path

from processes import CROUPIER, Server, master, scratch, worker
from report import Report, table

MEGABYTES = (100, 1000)
RECORD_BYTES = 1000
RECORDS_IN_UNIT = 10_000
# Small enough for both sizes of file to fill it.
BUDGET_BYTES = 16 << 20


def masked_crc32c(data: bytes) -> bytes:
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def tfrecord(record: bytes) -> bytes:
    length = struct.pack("<Q", len(record))
    return length + masked_crc32c(length) + record + masked_crc32c(record)


def units(folder: Path) -> dict[str, bytes]:
    """10 MB of records in each format. Copies of one, laid end to end, are a valid file."""
    generator = random.Random(0)
    records = [generator.randbytes(RECORD_BYTES // 2).hex().encode() for _ in range(100)]
    copies = RECORDS_IN_UNIT // len(records)
    lines = b"".join(record + b"\n" for record in records) * copies
    tfrecords = b"".join(map(tfrecord, records)) * copies
    convert = [str(CROUPIER), "convert", "-", "--output", str(folder / "unit")]
    subprocess.run(convert, input=lines, check=True, capture_output=True)
    return {
        "recordio": (folder / "unit-00000.recordio").read_bytes(),
        "tfrecord": tfrecords,
        "tfrecord.gz": gzip.compress(tfrecords),
        "rec": b"".join(struct.pack("<II", 0xCED7230A, len(r)) + r for r in records) * copies,
        "txt": lines,
    }


def cpu_seconds(*command: str | Path) -> float:
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode != 0:
        raise RuntimeError(f"failed: {command}")
    return usage.ru_utime + usage.ru_stime


def indexing_seconds(path: Path) -> float:
    return min(cpu_seconds(CROUPIER, "inspect", path) for _ in range(3))


def rows(folder: Path, server: Server) -> Iterator[list[str]]:
    for extension, unit in units(folder).items():
        path = folder / f"data.{extension}"
        path.touch()
        start_up = indexing_seconds(path)
        seconds, memory = [], []
        for megabytes in MEGABYTES:
            copies = megabytes * 10**6 // (RECORD_BYTES * RECORDS_IN_UNIT)
            with path.open("wb") as file:
                file.writelines([unit] * copies)
            seconds.append(indexing_seconds(path) - start_up)
            count = copies * RECORDS_IN_UNIT
            memory.append(worker("trainer_memory.py", server.addr, path, count, BUDGET_BYTES))
        path.unlink()
        yield [
            f"`.{extension}`",
            *(f"{each * 1000:.1f} ms" for each in seconds),
            *(f"{each:.0f} MiB" for each in memory),
        ]


def run(_: Report) -> None:
    header = [f"{what}, {size:,} MB" for what in ("Indexing", "Trainer") for size in MEGABYTES]
    with scratch() as folder, master() as server:
        table(["File", *header], rows(Path(folder), server))
