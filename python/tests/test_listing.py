"""What listing has to say reaches the user, and how shuffled compressed files come."""

import gzip

import pytest

import croupier
from croupier.torch import Loader


@pytest.fixture
def folder(tmp_path):
    for name in ["part-2.txt", "part-10.txt", "README.txt"]:
        (tmp_path / name).write_text(name)
    return tmp_path


def test_a_client_is_warned(master, job, folder):
    with croupier.Client(master.addr, job) as client:
        with pytest.warns(croupier.CroupierWarning, match="README.txt"):
            client.set_dataset(folder, file_order="numeric")
        assert list(client.records(0)) == [b"part-2.txt", b"part-10.txt"]


@pytest.mark.parametrize("has_master", [False, True])
def test_a_loader_is_warned(master, job, folder, has_master):
    options = {"addr": master.addr, "job": job} if has_master else {}
    with pytest.warns(croupier.CroupierWarning, match="README.txt"):
        batches = list(Loader(str(folder), 2, file_order="numeric", **options))
    assert batches == [[b"part-2.txt", b"part-10.txt"]]


def test_a_shuffled_gzip_file_comes_front_to_back_by_chunk(master, job, tmp_path):
    # Four files of six chunks, each of 16 records.
    for file in range(4):
        lines = (b"%05d" % n + b" " * 65000 + b"\n" for n in range(96 * file, 96 * file + 96))
        (tmp_path / f"{file}.txt.gz").write_bytes(gzip.compress(b"".join(lines), 1))
    with croupier.Client(master.addr, job) as client:
        client.set_dataset(tmp_path, shuffle=True)
        from_client = [int(record) for record in client.records(0)]
    from_loader = [int(row) for batch in Loader(str(tmp_path), 8, shuffle=True) for row in batch]
    for ids in from_client, from_loader:
        assert len({n // 96 for n in ids[:64]}) > 1
        for file in range(4):
            own = [n for n in ids if n // 96 == file]
            assert [n // 16 for n in own] == [n // 16 for n in sorted(own)]
            assert len(own) == 96 and own != sorted(own)
