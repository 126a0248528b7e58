"""What becomes of the records in hand, however a worker ends."""

import multiprocessing.pool
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import pytest
from harness import PATIENCE_SECONDS
from tqdm import tqdm

import croupier
from croupier.torch import Loader

UNCLOSED = Path(__file__).parent / "scripts/unclosed.py"


@pytest.fixture
def connect(master, job):
    return lambda **options: croupier.Client(master.addr, job, **options)


@pytest.fixture
def work(master, job):
    """Runs one worker, and returns the ids that it finished."""

    def work(style, event):
        command = [sys.executable, UNCLOSED, master.addr, job, style, event]
        ended = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
        assert "Exception ignored" not in ended.stderr
        return [int(word) for word in ended.stdout.split()]

    return work


def raise_on_the_third_batch(client):
    batches = client.batches(0, 10)
    for batch in (batch for batch in batches):
        if 20 in batch:
            raise ValueError("not an image")


def in_finally(client):
    try:
        raise_on_the_third_batch(client)
    finally:
        client.close()


def in_except(client):
    try:
        raise_on_the_third_batch(client)
    except ValueError:
        client.close()


def after_except(client):
    with suppress(ValueError):
        for batch in client.batches(0, 10):
            if 20 in batch:
                raise ValueError("not an image")
    client.close()


def in_closing(client):
    with closing(client):
        raise_on_the_third_batch(client)


def in_exit_stack(client):
    with ExitStack() as stack:
        stack.callback(client.close)
        raise_on_the_third_batch(client)


@pytest.mark.parametrize("way", [in_finally, in_except, after_except, in_closing, in_exit_stack])
def test_close_after_an_exception_hands_back_and_blames_the_batch(connect, master, job, way):
    client = connect()
    client.set_dataset(length=100)
    with suppress(ValueError):
        way(client)
    status = master.status(job)
    assert (status["done"], status["pending"], status["suspects"]) == (20, 0, 10)
    with connect() as other:
        assert sorted(other.records(0)) == list(range(20, 100))


@pytest.mark.parametrize("first", ["records", "passes", "position"])
def test_a_program_that_goes_on_after_an_exception_gets_the_batch_again(connect, first):
    with connect() as client:
        client.set_dataset(length=100)
        with suppress(ValueError):
            for batch in client.batches(0, 10):
                if 20 in batch:
                    client.fail([25], "not an image")
                    raise ValueError("not an image")
        if first == "passes":
            next(client.passes(1))
        elif first == "position":
            client.position()
        with pytest.warns(croupier.CroupierWarning, match="1 failed"):
            assert sorted(client.records(0)) == [n for n in range(20, 100) if n != 25]


@pytest.mark.parametrize("wrap", [tqdm, lambda batches: (batch for batch in batches)])
def test_an_exception_behind_a_generator_does_not_commit_its_batch(connect, wrap):
    with connect() as client, suppress(ValueError):
        client.set_dataset(length=100)
        for batch in wrap(client.batches(0, 10)):
            if 20 in batch:
                raise ValueError("not an image")
    with connect() as other:
        assert sorted(other.records(0)) == list(range(20, 100))


def test_a_loaders_close_after_an_exception_hands_back_the_batch(master, job):
    loader = Loader(range(100), 10, addr=master.addr, job=job)
    with pytest.raises(ZeroDivisionError), closing(loader):
        for batch in loader:
            1 / (20 - int(batch[0]))
    assert master.status(job)["done"] == 20


def test_close_in_a_generator_hands_back_the_batch_of_a_consumer_that_raised(connect):
    def batches():
        client = connect()
        try:
            client.set_dataset(length=100)
            yield from client.batches(0, 10)
        finally:
            client.close()

    with pytest.raises(ZeroDivisionError):
        for batch in batches():
            1 / (20 - batch[0])
    with connect() as other:
        assert sorted(other.records(0)) == list(range(20, 100))


def test_close_from_another_thread_leaves_the_batch_that_is_being_worked_on(connect, master, job):
    client = connect()
    client.set_dataset(length=100)
    with ThreadPoolExecutor() as pool:
        for batch in client.batches(0, 10):
            if 20 in batch:
                pool.submit(client.close).result()
                break
    status = master.status(job)
    assert (status["done"], status["pending"], status["suspects"]) == (20, 0, 0)


def test_an_exception_that_is_older_than_the_loop_costs_no_commit(connect, master, job):
    try:
        raise ImportError("so the program falls back on this")
    except ImportError:
        client = connect()
        client.set_dataset(length=100)
        for batch in client.batches(0, 10):
            if 20 in batch:
                break
        client.close()
    assert master.status(job)["done"] == 30


@pytest.mark.parametrize(
    "style", ["in_finally", "bare", "wrapped", "logged", "in_thread", "closed_at_exit"]
)
def test_a_record_that_raises_fails_alone_without_with(connect, work, style):
    with connect() as client:
        client.set_dataset(length=10, max_failures=2)
        finished = [number for _ in range(3) for number in work(style, "raise")]
        assert sorted(finished) == [0, 1, 2, 4, 5, 6, 7, 8, 9]
        (failed,) = client.failed(0)
    assert failed.id == 3 and "ValueError: not an image" in failed.cause


@pytest.mark.parametrize(
    ("style", "event"),
    [
        *[(style, "sigterm") for style in ["in_with", "in_finally", "bare"]],
        *[(style, "sigterm") for style in ["closed_by_handler", "closed_at_exit"]],
        *[(style, "ctrl-c") for style in ["in_finally", "wrapped"]],
        *[(style, "exit-1") for style in ["in_with", "bare"]],
    ],
)
def test_a_signal_hands_back_without_blame(connect, work, style, event):
    with connect() as client:
        client.set_dataset(length=10, max_failures=1)
        assert work(style, event) == [0, 1, 2]
        status = client.status()
        assert [status[key] for key in ("done", "pending", "failed", "suspects")] == [3, 0, 0, 0]
        assert list(client.records(0)) == list(range(3, 10))


@pytest.mark.parametrize(
    ("kind", "method"),
    [
        (ThreadPoolExecutor, "map"),
        (ProcessPoolExecutor, "map"),
        (multiprocessing.pool.ThreadPool, "map"),
        (multiprocessing.pool.ThreadPool, "imap_unordered"),
    ],
)
def test_a_pools_map_is_refused_under_auto_commit(connect, kind, method):
    with connect() as client, kind(1) as pool:
        client.set_dataset(length=10)
        with pytest.raises(croupier.InvalidArgument, match="auto_commit=False"):
            list(getattr(pool, method)(str, client.records(0)))
        assert client.status()["done"] == 0


def test_a_pools_map_works_with_explicit_commits(connect):
    with connect(auto_commit=False) as client, ThreadPoolExecutor(2) as pool:
        client.set_dataset(length=100)
        for p in client.passes(1):
            assert all(pool.map(client.commit, client.batches(p, 10)))
        assert client.status()["finished"]
