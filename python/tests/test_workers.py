"""Independent workers: whose commit counts, and when a worker may end as a success."""

import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import PATIENCE_SECONDS, Master, damage, started, until, write_numbers

import croupier

pytestmark = pytest.mark.filterwarnings("ignore::croupier.CroupierWarning")

HOLDS = """
import sys, croupier
client = croupier.Client(*sys.argv[1:], auto_commit=False)
print(*next(client.batches(0, 10)), flush=True)
sys.stdin.read()
"""


@pytest.fixture(scope="module")
def master(tmp_path_factory, environment):
    """It notices a killed trainer soon."""
    with Master(tmp_path_factory.mktemp("master"), "--trainer-timeout", "3s") as master:
        yield master


@pytest.fixture
def connect(master, job):
    return lambda **options: croupier.Client(master.addr, job, **options)


def ledger(client):
    (entry,) = client.status()["ledgers"]
    return entry["done"], entry["failed"]


def two_with_open_batches(connect):
    """Each has a part of the pass uncommitted, so the iterations of both end before the pass."""
    first, second = connect(auto_commit=False), connect(auto_commit=False)
    first.set_dataset(length=100, records_per_task=10)
    held = [[next(client.batches(0, 10))] for client in (first, second)]
    with ThreadPoolExecutor() as pool:
        rests = pool.map(lambda client: list(client.batches(0, 10)), (first, second))
        return first, second, [*map(list.__add__, held, rests)]


def is_alone(client):
    return len(client.status()["trainers"]) == 1


def test_close_waits_while_another_worker_finishes_the_pass(connect, master, job):
    first, second, held = two_with_open_batches(connect)
    assert all(map(first.commit, held[0]))
    with ThreadPoolExecutor() as pool:
        closing = pool.submit(first.close)
        until(lambda: is_alone(second))
        assert not closing.done()
        assert all(map(second.commit, held[1]))
        closing.result()
    second.close()
    assert master.status(job)["finished"]


def test_close_raises_when_the_other_worker_leaves_its_records(connect):
    first, second, held = two_with_open_batches(connect)
    assert all(map(first.commit, held[0]))
    with ThreadPoolExecutor() as pool:
        closing = pool.submit(first.close)
        until(lambda: is_alone(second))
        with pytest.raises(KeyboardInterrupt), second:
            raise KeyboardInterrupt
        left = sum(map(len, held[1]))
        with pytest.raises(croupier.PassStalled, match=rf"{left} records are left.*passes\(\)"):
            closing.result()


@pytest.mark.parametrize(
    "program",
    [
        "with connect() as client: list(client.batches(0, 10))",
        "with connect() as client: [list(client.batches(p, 10)) for p in client.passes(1)]",
        "with connect() as client: list(client.batches(0, 10)); sys.exit(0)",
        "client = connect(); list(client.batches(0, 10))",
        "list(connect().batches(0, 10))",
    ],
)
def test_no_worker_succeeds_with_records_that_nobody_will_finish(connect, master, job, program):
    connect().set_dataset(length=20)
    start = "import sys, croupier\nconnect = lambda: croupier.Client(*sys.argv[1:], auto_commit=0)"
    command = [sys.executable, "-c", f"{start}\n{program}", master.addr, job]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    assert ended.returncode == 1 and "PassStalled" in ended.stderr
    assert master.status(job)["todo"] == 20


def test_a_break_leaves_the_pass_to_others(connect, master, job):
    with connect(auto_commit=False) as client:
        client.set_dataset(length=20)
        for p in client.passes(1):
            client.commit(next(client.batches(p, 5)))
            break
    status = master.status(job)
    assert (status["done"], status["todo"], status["finished"]) == (5, 15, False)


def test_a_loop_over_passes_finishes_the_records_of_a_killed_worker(connect, master, job):
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with connect(auto_commit=False) as client:
        client.set_dataset(length=20, records_per_task=10)
        finished = []
        with started([sys.executable, "-c", HOLDS, master.addr, job], **options) as other:
            assert len(other.stdout.readline().split()) == 10
            other.kill()
        for p in client.passes(1):
            for batch in list(client.batches(p, 10)):
                assert client.commit(batch)
                finished += batch
        assert (sorted(finished), ledger(client)) == (list(range(20)), (20, 0))


def test_only_the_first_commit_of_a_batch_counts(connect):
    with connect(auto_commit=False) as slow, connect(auto_commit=False) as quick:
        slow.set_dataset(length=4, task_timeout=0.3)
        late = next(slow.batches(0, 4))
        first, second = (next(quick.batches(0, 2)) for _ in range(2))
        assert quick.commit(first) is True
        assert slow.commit(late) is False
        assert slow.uncounted(late) == first.ids == [0, 1]
        assert quick.commit(second) is False
        assert (quick.uncounted(first), quick.uncounted(second)) == ([], [2, 3])
        assert ledger(slow) == (4, 0)
        with pytest.raises(croupier.InvalidArgument, match="copy"):
            slow.uncounted(late[:1])


def test_a_record_that_outlasts_the_task_timeout_is_done_by_its_first_commit(connect):
    with connect(auto_commit=False) as slow, connect(auto_commit=False) as other:
        slow.set_dataset(length=1, task_timeout=0.3)
        assert slow.next_record(0) == 0
        assert next(other.records(0)) == 0
        assert (slow.commit(), other.commit()) == (True, False)
        assert (ledger(slow), slow.failed(0)) == ((1, 0), [])


@pytest.fixture
def damaged(connect, tmp_path):
    pattern = write_numbers(tmp_path, 40, files=4)
    damage(tmp_path / "001.recordio")
    connect().set_dataset(pattern)


@pytest.mark.usefixtures("damaged")
def test_failed_records_raise_at_the_end_of_the_pass_and_after_a_restart(connect):
    read = []
    cure = r'001\.recordio.*on_failure="warn"'
    with pytest.raises(croupier.TasksFailed, match=cure), connect() as client:
        for record in client.records(0):
            read.append(record)
            if record == b"5":
                client.fail([5], "too long")
    assert len(read) == 30
    with pytest.raises(croupier.TasksFailed, match=cure), connect() as client:
        list(client.passes(1))
    with connect(on_failure="warn") as client:
        assert list(client.passes(1)) == []


@pytest.mark.usefixtures("damaged")
def test_failed_records_raise_in_close_if_the_last_commit_ends_the_pass(connect):
    client = connect(auto_commit=False)
    for batch in list(client.batches(0, 10)):
        client.commit(batch)
    with pytest.raises(croupier.TasksFailed, match=r"001\.recordio"):
        client.close()


def test_records_that_any_trainer_gave_up_raise_nothing(connect):
    with connect() as first:
        first.set_dataset(length=200)
        # More causes than a ledger keeps apart.
        for record in first.records(0):
            first.fail([record], f"cause {record}")
            if record == 99:
                break
    with connect() as second, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert list(second.records(0)) == list(range(100, 200))
        assert second.status()["ledgers"][0]["given_up"] == 100
    assert "100 failed records" in str(caught[0].message)
