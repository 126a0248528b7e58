import pytest

import croupier


@pytest.mark.parametrize("compression", ["snappy", "gzip", "none"])
def test_what_is_written_is_read(master, job, tmp_path, compression):
    records = [b"", b"a", bytearray(b"bc"), memoryview(b"def"), b"x" * 3_000_000, b""]
    with croupier.Writer(tmp_path / "data", compression) as writer:
        for record in records:
            writer.write(record)
        assert not (tmp_path / "data").exists()
    with croupier.Client(master.addr, job) as client:
        client.set_dataset(tmp_path / "data")
        assert list(client.records(0)) == records


@pytest.mark.parametrize("wrong", ["text", 3])
def test_an_exception_leaves_no_file(tmp_path, wrong):
    with pytest.raises(TypeError), croupier.Writer(tmp_path / "data") as writer:
        writer.write(b"a")
        writer.write(wrong)
    assert list(tmp_path.iterdir()) == []
    with pytest.raises(croupier.Closed):
        writer.write(b"a")


def test_bad_arguments_are_named(tmp_path):
    with pytest.raises(croupier.InvalidArgument, match="zip"):
        croupier.Writer(tmp_path / "data", "zip")
    with pytest.raises(croupier.BadData, match="absent"):
        croupier.Writer(tmp_path / "absent" / "data")
