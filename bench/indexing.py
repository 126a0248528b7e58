#!/usr/bin/env python3
"""Does indexing grow in step with a file, and does a trainer's memory stay the same?

    cargo build --release && bench/indexing.py target/release/croupier

For each format this makes a file and one ten times larger, then prints the CPU time of
`croupier inspect` (the least of five runs, less that of an empty file) and the peak resident memory
of `croupier read`. Files are in the page cache. It needs Linux, and 2.5 GB of temporary space.
"""

import argparse
import gzip
import os
import random
import socket
import struct
import subprocess
import tempfile
from pathlib import Path

RECORD_BYTES = 1000
RECORDS_IN_UNIT = 10_000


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


def units(croupier: str, folder: Path) -> dict[str, bytes]:
    """10 MB of records in each format. Copies of one, laid end to end, are a valid file."""
    generator = random.Random(0)
    records = [generator.randbytes(RECORD_BYTES // 2).hex().encode() for _ in range(100)]
    copies = RECORDS_IN_UNIT // len(records)
    lines = b"".join(record + b"\n" for record in records) * copies
    tfrecords = b"".join(map(tfrecord, records)) * copies
    convert = [croupier, "convert", "-", "--output", str(folder / "unit")]
    subprocess.run(convert, input=lines, check=True, capture_output=True)
    return {
        "recordio": (folder / "unit-00000.recordio").read_bytes(),
        "tfrecord": tfrecords,
        "tfrecord.gz": gzip.compress(tfrecords),
        "rec": b"".join(struct.pack("<II", 0xCED7230A, len(r)) + r for r in records) * copies,
        "txt": lines,
    }


def measure(command: list[str]) -> tuple[float, float]:
    """A command's CPU seconds and peak MiB."""
    # A child's peak starts at its parent's size, so a small parent has to start it.
    with tempfile.NamedTemporaryFile("r") as peak:
        timed = ["/usr/bin/time", "--format=%M", f"--output={peak.name}", *command]
        process = subprocess.Popen(timed, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status != 0:
            raise SystemExit(f"failed: {command}")
        return usage.ru_utime + usage.ru_stime, int(peak.read()) / 1024


def indexing_seconds(croupier: str, path: Path) -> float:
    return min(measure([croupier, "inspect", str(path)])[0] for _ in range(5))


def trainer_mebibytes(croupier: str, path: Path) -> float:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    with tempfile.TemporaryDirectory() as state:
        command = [croupier, "master", "--listen", address, "--state-dir", state]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as master:
            try:
                return measure([croupier, "read", str(path), "--addr", address])[1]
            finally:
                master.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("croupier")
    parser.add_argument("--megabytes", type=int, default=200, help="the smaller file's records")
    args = parser.parse_args()
    small, large = args.megabytes, 10 * args.megabytes
    print(f"| File | Indexing {small} MB | {large} MB | Ratio | Trainer, {small} MB | {large} MB |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for extension, unit in units(args.croupier, Path(folder)).items():
            path = Path(folder, f"data.{extension}")
            path.touch()
            start_up = indexing_seconds(args.croupier, path)
            seconds, memory = [], []
            for megabytes in (small, large):
                with path.open("wb") as file:
                    file.writelines([unit] * (megabytes // 10))
                seconds.append(indexing_seconds(args.croupier, path) - start_up)
                memory.append(trainer_mebibytes(args.croupier, path))
            path.unlink()
            print(
                f"| `.{extension}` | {seconds[0] * 1000:.1f} ms | {seconds[1] * 1000:.1f} ms "
                f"| {seconds[1] / seconds[0]:.1f} | {memory[0]:.0f} MiB | {memory[1]:.0f} MiB |",
                flush=True,
            )


if __name__ == "__main__":
    main()
