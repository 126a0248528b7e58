"""Records that end their trainers, and what users can do about failed records."""

import gzip
import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import COMMAND, PATIENCE_SECONDS, Master, damage, run, until, write_numbers

import croupier

pytestmark = pytest.mark.filterwarnings("ignore::croupier.CroupierWarning")

DEADLY = Path(__file__).parent / "scripts/deadly.py"
MAX_FAILURES = 3


@pytest.fixture(scope="module")
def master(tmp_path_factory, environment):
    """It notices a killed trainer soon."""
    with Master(tmp_path_factory.mktemp("master"), "--trainer-timeout", "2s") as master:
        yield master


@pytest.fixture
def connect(master, job):
    return lambda **options: croupier.Client(master.addr, job, on_failure="warn", **options)


@pytest.fixture
def work(master, job):
    """Runs one worker, and returns its exit status and the ids that it finished."""

    def work(flags):
        command = [sys.executable, DEADLY, master.addr, job, *flags.split()]
        ended = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
        assert ended.returncode in (0, -signal.SIGKILL) or "not an image" in ended.stderr
        return ended.returncode, [int(word) for word in ended.stdout.split()]

    return work


def ledger(client):
    (entry,) = (entry for entry in client.status()["ledgers"] if entry["pass"] == 0)
    return entry["done"], entry["failed"]


@pytest.mark.parametrize("by", ["exception", "kill"])
@pytest.mark.parametrize(
    ("flags", "shuffle", "workers"),
    [("", False, 1), ("--size 32", True, 3), ("--size 32 --commit", False, 1)],
)
def test_a_deadly_record_fails_alone(connect, work, tmp_path, by, flags, shuffle, workers):
    crashes, finished = [], []
    # A killed trainer leaves all of its leases in doubt, which here hold over 256 records.
    most_crashes = MAX_FAILURES + (4 if by == "kill" else 3)

    def restart_until_done(_):
        while len(crashes) <= most_crashes:
            status, ids = work(f"--by {by} --record 1234 {flags}")
            finished.extend(ids)
            if status == 0:
                return
            crashes.append(status)

    with connect() as client, ThreadPoolExecutor(workers) as pool:
        client.set_dataset(write_numbers(tmp_path, 5000, files=5), shuffle=shuffle)
        list(pool.map(restart_until_done, range(workers)))
        assert MAX_FAILURES <= len(crashes) <= most_crashes
        assert ledger(client) == (4999, 1)
        (failed,) = client.failed(0)
    assert (failed.id, Path(failed.file).name) == (1234, "001.recordio")
    assert set(finished) == set(range(5000)) - {1234}
    if by == "exception":
        assert "ValueError" in failed.cause and "not an image" in failed.cause
        assert len(finished) == 4999


@pytest.mark.parametrize("compressed", [False, True])
def test_three_kills_on_the_first_batch_cost_at_most_one_record(
    connect, work, tmp_path, compressed
):
    if compressed:
        lines = b"".join(b"%d\n" % number for number in range(5000))
        (tmp_path / "numbers.txt.gz").write_bytes(gzip.compress(lines))
    else:
        write_numbers(tmp_path, 5000)
    with connect() as client:
        client.set_dataset(tmp_path)
        for _ in range(MAX_FAILURES):
            assert work("--by kill --size 32") == (-signal.SIGKILL, [])
            until(lambda: client.status()["pending"] == 0)
        read = [int(record) for record in client.records(0)]
        failed = [record.id for record in client.failed(0)]
    assert len(failed) <= 1
    assert sorted(read + failed) == list(range(5000))


@pytest.mark.parametrize("size", [1, 32])
def test_trainers_that_raise_at_once_cost_one_record_for_each_max_failures(connect, size):
    with connect() as client:
        client.set_dataset(length=1000)
        for deaths in range(1, 16):
            with pytest.raises(MemoryError), connect() as doomed:
                next(doomed.batches(0, size))
                raise MemoryError
            assert client.status()["failed"] <= deaths // MAX_FAILURES
        read = list(client.records(0))
        assert sorted(read + [record.id for record in client.failed(0)]) == list(range(1000))


@pytest.mark.parametrize("leaving", [KeyboardInterrupt(), SystemExit(), SystemExit(0)], ids=repr)
def test_ctrl_c_and_a_clean_exit_blame_nothing(connect, leaving):
    for _ in range(8):
        with pytest.raises(type(leaving)), connect() as client:
            client.set_dataset(length=10, max_failures=1)
            assert client.next_record(0) == 0
            raise leaving
    with connect() as client:
        assert list(client.records(0)) == list(range(10))
        assert ledger(client) == (10, 0)


@pytest.mark.parametrize("auto_commit", [True, False])
def test_batches_and_ids_are_given_up_listed_and_retried(connect, auto_commit):
    with connect(auto_commit=auto_commit) as client:
        client.set_dataset(length=40)
        for batch in client.batches(0, 10):
            if 10 in batch:
                client.fail(batch, "out of memory")
            elif 25 in batch:
                client.fail([25, 27], "too long")
                with pytest.raises(croupier.InvalidArgument, match="39"):
                    client.fail([39], "not delivered yet")
            if not auto_commit:
                client.commit(batch)
        assert ledger(client) == (28, 12)
        failed = client.failed(0)
        assert [record.id for record in failed] == [*range(10, 20), 25, 27]
        assert "out of memory" in failed[0].cause and "too long" in failed[-1].cause
    with connect() as client:
        assert client.retry_failed(0) == 12
        assert sorted(client.records(0)) == [record.id for record in failed]
        assert (ledger(client), client.failed(0)) == ((40, 0), [])


def test_a_repaired_file_comes_again_after_the_only_pass(connect, master, job, tmp_path):
    pattern = write_numbers(tmp_path, 40, files=4)
    damage(tmp_path / "001.recordio")
    with connect() as client:
        client.set_dataset(pattern)
        assert sum(len(list(client.records(p))) for p in client.passes(1)) == 30
        failed = client.failed(0)
        assert [(record.id, record.number) for record in failed] == [(10 + n, n) for n in range(10)]
        listed = run([*COMMAND, "job", "failed", "--json", "--addr", master.addr, "--job", job])
        assert [json.loads(line)["id"] for line in listed.splitlines()] == list(range(10, 20))

        damage(tmp_path / "001.recordio")
        assert client.retry_failed() == 10
        again = [int(record) for p in client.passes(1) for record in client.records(p)]
        assert (again, ledger(client)) == (list(range(10, 20)), (40, 0))


def test_a_retry_after_the_next_pass_has_begun_says_why_not(connect):
    with connect() as client:
        client.set_dataset(length=5)
        for record in client.records(0):
            if record == 3:
                client.fail([record], "too long")
        client.next_record(1)
        with pytest.raises(croupier.InvalidArgument, match="pass 1"):
            client.retry_failed(0)
        assert [record.id for record in client.failed(0)] == [3]
