"""Writes tests/data/loader-vN for a new version of the Loader's state: `python THIS_FILE`.

Run it with the release that stores that version, after naming the new folder in stored_runs.py.
"""

import gzip
import io
import json
import struct
import tarfile
import tempfile
from itertools import islice
from pathlib import Path

import numpy
import pyarrow
import pyarrow.parquet
import zstandard
from harness import COMMAND, Master, in_private_network, run
from ranks import on_ranks
from stored_runs import FORMATS, RECORDS, STORED, id_in, resume, save, train_replicas
from test_tokens import write_megatron

import croupier

# The middle file has several chunks.
FILES = [range(5), range(5, 34), range(34, RECORDS)]
WIDTH = 80_000


def text(id):
    return str(id).ljust(WIDTH if id in FILES[1] else 4).encode()


def tokens(ids):
    return numpy.array([[id] * (WIDTH // 2) for id in ids], "uint16")


def json_lines(ids):
    return "".join(json.dumps({"id": id, "pad": text(id).decode()}) + "\n" for id in ids).encode()


def masked_crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def tar(ids, times):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        for id in ids:
            for field, value in ("id", b"%d" % id), ("pad", text(id) * times):
                member = tarfile.TarInfo(f"{id:03}.{field}")
                member.size = len(value)
                archive.addfile(member, io.BytesIO(value))
    return content.getvalue()


def write_files(folder):
    for name in FORMATS:
        (folder / name).mkdir()
    for file, ids in enumerate(FILES):
        records = list(map(text, ids))
        sizes = [struct.pack("<Q", len(record)) for record in records]
        contents = {
            "tfrecord/{}.tfrecord": b"".join(
                size + masked_crc32c(size) + record + masked_crc32c(record)
                for size, record in zip(sizes, records, strict=True)
            ),
            "mxnet/{}.rec": b"".join(struct.pack("<II", 0xCED7230A, len(r)) + r for r in records),
            "text/{}.txt": b"\n".join([*records, b""]),
            "jsonl/{}.jsonl": json_lines(ids),
            "jsonl-gzip/{}.jsonl.gz": gzip.compress(json_lines(ids)),
            "jsonl-zstd/{}.jsonl.zst": zstandard.compress(json_lines(ids)),
            "tar/{}.tar": tar(ids, 1),
            "tar-gzip/{}.tar.gz": gzip.compress(tar(ids, 3)),
            "windows/{}.bin": tokens(ids).tobytes(),
        }
        for path, content in contents.items():
            (folder / path.format(file)).write_bytes(content)
        with croupier.Writer(folder / f"recordio/{file}.recordio") as writer:
            for record in records:
                writer.write(record)
        table = pyarrow.table({"id": ids, "pad": records, "tags": [[id, None] for id in ids]})
        path = folder / f"parquet/{file}.parquet"
        pyarrow.parquet.write_table(table, path, 20, use_dictionary=False, compression="zstd")
        numpy.save(folder / f"npy/{file}.npy", tokens(ids))
        documents = [[row[: 30_000 + row[0]], row[:9]] for row in tokens(ids)]
        write_megatron(folder / f"megatron/{file}", documents, 8)
    for name, given in ("converted-rows", "parquet"), ("converted-arrays", "npy"):
        run([*COMMAND, "convert", folder / given, "--output", folder / name / "part", "--files", 2])
    for name, options in FORMATS.items():
        flags = [f"--{k}={','.join(v) if k == 'columns' else v}" for k, v in options.items()]
        run([*COMMAND, "index", folder / name, *flags, "--output", folder / f"{name}.index"])


def write_master(folder):
    """A job for each format, partly read. Returns the ids that each has left."""
    left = {}
    with Master(folder) as master:
        for name, options in FORMATS.items():
            with croupier.Client(master.addr, name) as client:
                client.set_dataset(folder / name, shuffle=True, seed=5, **options)
                read = set(map(id_in, islice(client.records(0), 13)))
                left[name] = sorted(set(range(RECORDS)) - read)
    return left


def store(name, entries):
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
    with open(STORED / f"{name}.json", "x") as file:
        file.write("{\n" + ",\n".join(lines) + "\n}\n")


def replicas(folder):
    (folder / "ranks").write_text("1")
    in_private_network(train_replicas, folder)
    return json.loads((folder / "replica-0.json").read_text())


def write(folder):
    write_files(folder)
    store("master", write_master(folder))
    with tarfile.open(STORED / "files.tar.xz", "x:xz") as archive:
        for path in sorted(folder.iterdir()):
            archive.add(path, path.name)
    states = on_ranks(2, save, folder)[0]
    store("states", states)
    for size in (1, 2, 3):
        steps = on_ranks(size, resume, folder, states)
        store(f"steps-on-{size}", {key: [rank[key] for rank in steps] for key in states})
    store("torchft", replicas(folder))
    (folder / "replicas-1").rename(folder / "replicas-0")
    store("torchft-rest", {name: each["rows"] for name, each in replicas(folder).items()})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        write(Path(name))
