"""A Loader indexes its files once, whatever becomes of its ranks and its cache."""

import os
import threading
import zlib
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch.distributed as dist
from harness import COMMAND, run
from ranks import ids, on_ranks, read

import croupier
from croupier import _indexing_line
from croupier.torch import Loader
from croupier.torch._sessions import indexing

FILES, LINES, LINE_BYTES = 12, 100, 10_000
BYTES = FILES * LINES * LINE_BYTES
ALL = list(range(FILES * LINES))

pytestmark = pytest.mark.skipif(not Path("/proc/self/io").exists(), reason="counts bytes in /proc")


@pytest.fixture
def data(tmp_path):
    folder = tmp_path / "data"
    folder.mkdir()
    for file in range(FILES):
        numbers = range(file * LINES, (file + 1) * LINES)
        text = "".join(f"{number:<{LINE_BYTES - 1}}\n" for number in numbers)
        (folder / f"{file:02}.txt").write_text(text)
    return folder


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


def start(data, caches):
    """The bytes that a rank reads to make a Loader's plan, and its pass. It has its own cache."""
    os.environ["CROUPIER_CACHE_DIR"] = str(caches / str(dist.get_rank()))
    before = bytes_read()
    loader = Loader(str(data), 50, transform=int, on_failure="warn")
    len(loader)
    return bytes_read() - before, read(loader)


def start_on(ranks, data, caches):
    counts, passes = zip(*on_ranks(ranks, start, data, caches), strict=True)
    return counts, ids(*passes)


def test_a_second_start_reads_no_data_even_on_other_ranks(data, tmp_path):
    counts, numbers = start_on(3, data, tmp_path)
    assert numbers == ALL
    assert all(BYTES / 3 <= count < BYTES / 3 * 1.05 for count in counts)
    counts, numbers = start_on(2, data, tmp_path)
    assert numbers == ALL
    assert sum(counts) < BYTES / 100


def test_a_wrong_entry_in_any_ranks_cache_spoils_one_start(data, tmp_path):
    start_on(2, data, tmp_path)
    # Each file is one chunk, whose digest comes before 26 empty bytes and the entry's checksum.
    for entry in tmp_path.glob("0/indexes/*/*-*"):
        content = entry.read_bytes()[:-34] + bytes(30)
        entry.write_bytes(content + zlib.crc32(content).to_bytes(4, "little"))
    assert len(start_on(2, data, tmp_path)[1]) == len(ALL) / 2
    assert start_on(2, data, tmp_path)[1] == ALL


def test_a_saved_index_needs_no_cache_and_takes_over_a_state(data, tmp_path, monkeypatch):
    monkeypatch.setenv("CROUPIER_INDEX_CACHE", "off")
    run([*COMMAND, "index", data, "--output", data / "train.index"])
    loader = Loader(str(data), 50, transform=int, shuffle=True, seed=1)
    steps = iter(loader)
    next(steps)
    state, rest = loader.state_dict(), [batch.tolist() for batch in steps]

    index = data.rename(tmp_path / "moved") / "train.index"
    before = bytes_read()
    loader = Loader(str(index), 50, transform=int, shuffle=True, seed=1)
    len(loader)
    assert bytes_read() - before < BYTES / 100
    loader.load_state_dict(state)
    assert [batch.tolist() for batch in loader] == rest
    with pytest.raises(croupier.InvalidArgument, match="saved with file order sorted"):
        len(Loader(str(index), 50, file_order="numeric"))


def write_sparse(folder, count):
    for number in range(count):
        with open(folder / f"{number}.txt", "wb") as file:
            file.truncate(8 << 40)


def test_sizes_give_a_warning_where_they_are_likely_too_large_and_else_a_refusal(tmp_path):
    write_sparse(tmp_path, 16)
    warns = pytest.warns(croupier.CroupierWarning, match=r"140\.7 TB .* ceiling is 134\.2 TB")
    with warns, pytest.raises(croupier.Error, match=r"0\.txt"):
        len(Loader(str(tmp_path), 1))
    write_sparse(tmp_path, 4500)
    with pytest.raises(croupier.LimitExceeded, match="split it into several data sets"):
        len(Loader(str(tmp_path), 1))


class EndlessIndexing:
    """Has found a little over half of the chunks that a data set may have."""

    def __init__(self, dataset):
        self.real, self.stopped = croupier._native.Indexing(dataset), threading.Event()

    def __getattr__(self, name):
        return getattr(self.real, name)

    def index(self, *_):
        self.stopped.wait()

    def least_chunks(self):
        return 64_000_001

    def stop(self):
        self.stopped.set()


def index_too_much(data):
    indexing.Indexing, indexing._MEETINGS_PER_COUNT = EndlessIndexing, 1
    with pytest.raises(croupier.LimitExceeded, match="at least 128000002"):
        len(Loader(str(data), 1))


def test_ranks_add_up_their_chunks_while_they_index(data):
    on_ranks(2, index_too_much, data)


def test_a_long_scan_shows_its_time_left_and_says_once_how_to_save_it(monkeypatch, capsys):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(_indexing_line, "time", clock)
    line = _indexing_line.IndexingLine(lambda: (clock.now * 10**6, 10**8), is_shown=True)
    for clock.now in range(40):
        line.show()
    first, advice, second, third = capsys.readouterr().err.splitlines()
    assert first.endswith("2% of 100 MB")
    assert "croupier index DATA --output" in advice
    assert second.endswith("4% of 100 MB, 0:01:36 left")
    assert third.endswith("34% of 100 MB, 0:01:06 left")
