"""The Loader's lanes, ids and ways to move, and what it leaves alone."""

import gzip
import json
import os
import random
import time
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist
from augmenting import Augmented, augment, seed_all
from harness import COMMAND, Master, run, until, write_numbers
from ranks import check_pass, drop_30_percent, ids, kept, on_ranks, read, seen

import croupier
from croupier.torch import Loader, Mix, Source

pytestmark = pytest.mark.filterwarnings(
    "ignore:This DataLoader will create", "ignore:This process .* is multi-threaded"
)


@pytest.fixture
def pattern(tmp_path):
    return write_numbers(tmp_path / "data", 100, files=5)


def numbers(batches):
    return [[int(row) for row in batch] for batch in batches]


def test_lanes_are_equal_spans_and_a_state_keeps_them(pattern):
    assert numbers(Loader(pattern, 100)) == [list(range(100))]
    loader = Loader(pattern, 4, lanes=4)
    assert numbers(islice(loader, 2)) == [[0, 25, 50, 75], [1, 26, 51, 76]]
    same, other = Loader(pattern, 4), Loader(pattern, 4, lanes=1)
    same.load_state_dict(loader.state_dict())
    assert numbers(same) == [[n, n + 25, n + 50, n + 75] for n in range(2, 25)]
    other.load_state_dict(loader.state_dict())
    assert [n for batch in numbers(other) for n in batch] == [n for n in range(100) if n % 25 > 1]
    with pytest.raises(croupier.InvalidArgument, match="lanes"):
        Loader(pattern, lanes=0)


def steps_of_34(pattern, ranks):
    mix = Mix({"a": Source(pattern, weight=1), "b": Source(pattern, weight=3)})
    loaders = [
        Loader(data, 34 // ranks, shuffle, transform=int, drop_last=True)
        for data in (pattern, mix)
        for shuffle in (False, True)
    ]
    return [batch.tolist() for loader in loaders for _, batch in loader.steps(5)]


@pytest.mark.parametrize("ranks", [2, 17])
def test_the_default_steps_depend_on_no_number_of_ranks(pattern, ranks):
    together = zip(*on_ranks(ranks, steps_of_34, pattern, ranks), strict=True)
    alone = steps_of_34(pattern, 1)
    assert [sorted(chain(*batches)) for batches in together] == list(map(sorted, alone))
    assert alone[0] == list(range(34))


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="counts open files in /proc")
def test_compressed_files_are_closed_when_they_end(tmp_path):
    for file in range(200):
        (tmp_path / f"{file:03}.txt.gz").write_bytes(gzip.compress(b"%d\n" % file))
    loader = Loader(str(tmp_path), 10, shuffle=True)
    assert len(list(loader)) == 20
    targets = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
    assert [it for it in targets if it.endswith(".gz")] == []


def test_a_named_loader_shows_in_status_with_its_ledgers(master, pattern):
    with Loader(pattern, 8, True, name="pretrain", addr=master.addr) as loader:
        assert loader.job.startswith("pretrain-")
        assert numbers(loader) == numbers(Loader(pattern, 8, True))
        ledgers = until(lambda: master.jobs()[loader.job]["ledgers"])
        assert ledgers[0]["done"] == 100


def read_with_ids(pattern, workers):
    loader = Loader(pattern, 4, True, transform=drop_30_percent, num_workers=workers)
    steps = []
    for _ in loader.passes(2):
        upcoming = loader.peek()
        for batch in loader:
            assert list(loader.ids) == batch.tolist() == upcoming.tolist()
            steps.append(seen(loader, batch))
            if not loader.is_last:
                state = loader.state_dict()
                upcoming = loader.peek()
                assert (loader.state_dict(), list(loader.ids)) == (state, batch.tolist())
    return steps


@pytest.mark.parametrize("workers", [0, 1])
def test_ids_name_the_rows_and_peek_consumes_nothing(pattern, workers):
    ranks = on_ranks(3, read_with_ids, pattern, workers)
    half = len(ranks[0]) // 2
    for part in (slice(half), slice(half, None)):
        check_pass([steps[part] for steps in ranks], list(filter(kept, range(100))))


def test_an_id_leads_to_its_file_and_record(pattern):
    loader = Loader(pattern)
    file, number = loader.locate(47)
    assert (Path(file).name, number) == ("002.recordio", 7)
    assert run([*COMMAND, "inspect", pattern, "--record", "47"]).strip() == "47"
    with pytest.raises(croupier.InvalidArgument, match="100"):
        loader.locate(100)


def test_steps_count_across_passes_and_resumes(pattern):
    def make():
        return Loader(pattern, 8, True, transform=drop_30_percent, collate_fn=list)

    plain = make()
    expected = list(enumerate(batch for _ in plain.passes(3) for batch in plain))
    assert list(make().steps(25)) == expected[:25]
    for stop in (4, len(expected) // 3, 13):
        first, second = make(), make()
        head = list(first.steps(stop))
        second.load_state_dict(first.state_dict())
        assert head + list(second.steps(25)) == head + list(first.steps(25)) == expected[:25]


def test_set_epoch_picks_a_pass_or_goes_on_in_it(pattern):
    plain, loader = Loader(pattern, 8, True), Loader(pattern, 8, True)
    passes = [list(plain) for _ in plain.passes(4)]
    for epoch in (2, 0, 0):
        loader.set_epoch(epoch)
        assert list(loader) == passes[epoch]
    loader.sampler.set_epoch(3)
    head = list(islice(loader, 5))
    plain.load_state_dict(loader.state_dict())
    plain.sampler.set_epoch(3)
    assert head + list(plain) == passes[3]


def test_wait_seconds_counts_the_time_in_next():
    loader = Loader(range(5), transform=lambda number: time.sleep(0.01) or number)
    assert loader.wait_seconds == 0
    began, training = time.perf_counter(), 0
    for _ in loader:
        time.sleep(0.01)
        training += 0.01
    assert 0.05 <= loader.wait_seconds <= time.perf_counter() - began - training


def sockets():
    found = set()
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            found.add(os.readlink(descriptor))
    tables = [Path(f"/proc/net/{kind}") for kind in ("tcp", "tcp6")]
    lines = [line for table in tables if table.exists() for line in table.read_text().splitlines()]
    return found & {f"socket:[{line.split()[9]}]" for line in lines}


@pytest.mark.skipif(not Path("/proc/net/tcp").exists(), reason="needs Linux's /proc")
def test_without_a_master_no_port_is_opened(master, pattern):
    def opened(**options):
        before = sockets()
        with Loader(pattern, 8, True, **options) as loader:
            return {socket for _ in loader for socket in sockets()} - before

    assert not opened()
    assert opened(addr=master.addr)


@pytest.mark.parametrize("workers", [0, 2])
def test_the_callers_generators_are_left_alone(pattern, workers):
    def collate(rows):
        return rows, augment(0)

    def draws():
        return random.gauss(0, 1), np.random.randn(), torch.randn(()).item()

    for data, transform in ((Augmented(100), None), (pattern, augment)):
        seed_all(1)
        expected = [draws() for _ in range(11)]
        seed_all(1)
        loader = Loader(
            data, 10, True, transform=transform, collate_fn=collate, num_workers=workers
        )
        assert [draws()] + [draws() for _ in loader] == expected


class Batched(Augmented):
    def __getitems__(self, indices):
        return list(map(augment, indices))


def test_batch_functions_draw_the_same_with_any_workers():
    def read_with(workers):
        seed_all(workers)
        options = {"collate_fn": lambda rows: (rows, augment(0)), "num_workers": workers}
        return list(Loader(Batched(30), 4, True, **options))

    batches = read_with(0)
    assert batches == read_with(2)
    assert len({drawn for _, drawn in batches}) == len(batches)


def test_a_generator_that_few_records_use_is_still_seeded_for_each():
    def rarely(number):
        return augment(number) if number % 701 == 700 else (number,)

    def read_with(batch_size, workers):
        seed_all(workers)
        options = {"transform": rarely, "collate_fn": list, "num_workers": workers}
        return [row for batch in Loader(range(3000), batch_size, **options) for row in batch]

    assert read_with(8, 0) == read_with(50, 2)


@pytest.mark.parametrize("batch_size", [1, 1000])
def test_a_state_is_small_whatever_the_batches_and_drops(tmp_path, batch_size):
    pattern = write_numbers(tmp_path, 8000, files=128)
    loader = Loader(pattern, batch_size, True, transform=drop_30_percent, lanes=64)
    assert max(len(json.dumps(loader.state_dict())) for _ in islice(loader, 200)) < 4096


@pytest.fixture
def mounted(pattern, tmp_path):
    """A folder. Only processes that work in it can open the data's third file."""
    if not Path("/proc/self/cwd").exists():
        pytest.skip("needs Linux's /proc")
    file = tmp_path / "data/002.recordio"
    file.rename(tmp_path / "third")
    file.symlink_to("/proc/self/cwd/third")
    return tmp_path


def read_without_the_mount(pattern, mounted, losers, options):
    os.chdir(mounted)
    loader = Loader(pattern, 4, True, **options)
    dist.barrier()
    if dist.get_rank() in losers:
        os.chdir("/")
    dist.barrier()
    try:
        return read(loader)
    except croupier.Error as error:
        return str(error)


@pytest.mark.parametrize("on_failure", ["raise", "warn"])
def test_a_file_that_one_rank_cannot_open_stops_all(pattern, mounted, on_failure):
    # With one lane, both ranks need every file.
    options = {"lanes": 1, "on_failure": on_failure}
    for error in on_ranks(2, read_without_the_mount, pattern, mounted, [1], options):
        assert "002.recordio" in error


def read_without_the_file(*arguments):
    with pytest.warns(croupier.CroupierWarning, match="002.recordio"):
        return read_without_the_mount(*arguments)


def test_a_file_that_no_rank_can_open_fails_alone(pattern, mounted):
    ranks = on_ranks(2, read_without_the_file, pattern, mounted, [0, 1], {"on_failure": "warn"})
    check_pass(ranks, [*range(40), *range(60, 100)])


def test_ranks_get_the_same_steps_via_the_master(pattern, tmp_path):
    def read_via(master):
        options = {"addr": master.addr, "client_options": {"via_master": True}}
        return on_ranks(2, read_without_the_mount, pattern, tmp_path, [], options)

    with Master(tmp_path) as master:
        assert all("serves no files" in error for error in read_via(master))
    with Master(tmp_path, "--data-root", tmp_path) as master:
        ranks = read_via(master)
    expected = [ids([step]) for step in read(Loader(pattern, 8, True))]
    assert [ids(step) for step in zip(*ranks, strict=True)] == expected
