import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest
from harness import ROOT, Master, damage, run, started, until, write_numbers

import croupier


@pytest.fixture
def connect(master, job):
    return lambda **options: croupier.Client(master.addr, job, **options)


def test_records_come_in_file_order_in_each_pass(connect, tmp_path):
    with connect() as client:
        assert client.set_dataset([write_numbers(tmp_path, 500, files=3)]) == 0
        passes = {p: list(client.records(p)) for p in client.passes(2)}
        assert passes == {p: [b"%d" % n for n in range(500)] for p in (0, 1)}
        assert [ledger["done"] for ledger in client.status()["ledgers"]] == [500, 500]
        with pytest.warns(croupier.CroupierWarning, match="pass 2") as caught:
            assert list(client.passes(2)) == []
        assert caught[0].filename == __file__


def test_a_batch_is_a_list_with_ids(connect, tmp_path):
    with connect() as client:
        client.set_dataset(write_numbers(tmp_path, 100), shuffle=True, seed=1)
        batches = list(client.batches(0, 32))
    assert [len(batch) for batch in batches] == [32, 32, 32, 4]
    assert all(batch == [b"%d" % n for n in batch.ids] for batch in batches)
    ids = [n for batch in batches for n in batch.ids]
    assert ids != sorted(ids) == list(range(100))
    copy = pickle.loads(pickle.dumps(batches[0]))
    assert (copy, copy.ids) == (batches[0], batches[0].ids)


def test_a_length_gives_numbers_and_typed_answers(connect):
    with connect() as client, connect() as other:
        client.set_dataset(length=1)
        with pytest.raises(croupier.PassNotStarted):
            client.next_record(1)
        assert client.next_record(0) == 0
        with pytest.raises(croupier.NoMoreTasks):
            other.next_record(0)
        with pytest.raises(croupier.PassFinished):
            client.next_record(0)
        assert list(client.batches(1, 5)) == [[0]]


def test_every_reason_has_its_class():
    contract = (ROOT / "proto/src/error.rs").read_text()
    lines = [line.split() for line in contract.splitlines()]
    reasons = {words[0]: words[2].strip('",') for words in lines if words[1:2] == ["="]}
    del reasons["Interrupted"]  # It surfaces as what the signal handler raised.
    assert len(reasons) == len(croupier.Error.__subclasses__())
    for name, reason in reasons.items():
        assert type(croupier._errors.from_reason(reason, "")) is getattr(croupier, name)


def test_bad_arguments_are_named(connect, tmp_path):
    with pytest.raises(croupier.InvalidArgument, match="on_failure"):
        connect(on_failure="ignore")
    with pytest.raises(ValueError, match="timeout"):
        connect(timeout=float("nan"))
    with connect() as client:
        with pytest.raises(croupier.UnknownJob):
            client.status()
        with pytest.raises(croupier.Error, match="absent"):
            client.set_dataset(tmp_path / "absent")
        with pytest.raises(croupier.InvalidArgument, match="length"):
            client.set_dataset(length=-1)
        client.set_dataset(length=5)
        with pytest.raises(croupier.DatasetMismatch):
            client.set_dataset(length=6)
        with pytest.raises(croupier.InvalidArgument, match="size"):
            client.batches(0, 0)
        with pytest.raises(TypeError, match="pass"):
            client.records("0")
        with pytest.raises(croupier.InvalidArgument, match="position"):
            client.restore(b"nonsense")
        with pytest.raises(croupier.InvalidArgument, match="copy"):
            client.commit(next(client.batches(0, 2))[:1])
    with pytest.raises(croupier.Closed):
        client.next_record(0)


def test_an_exception_hands_back_the_record_in_hand(connect):
    with pytest.raises(ZeroDivisionError), connect() as client:
        client.set_dataset(length=10)
        for record in client.records(0):
            1 / (3 - record)
    with connect() as client:
        assert list(islice(client.records(0), 2)) == [3, 4]
    with connect() as client:
        assert list(client.records(0)) == [5, 6, 7, 8, 9]


def test_a_position_brings_back_what_followed_it(connect):
    with connect() as client:
        client.set_dataset(length=200, shuffle=True)
        before = list(islice(client.records(0), 70))
        position = client.position()
        assert client.skip_pass(0) == 1
        assert client.restore(position) == 0
        assert sorted([*before, *client.records(0)]) == list(range(200))


def test_batches_are_committed_from_any_thread_in_any_order(connect):
    with pytest.raises(croupier.PassStalled), connect(auto_commit=False) as client:
        client.set_dataset(length=40)
        first, *rest = client.batches(0, 10)
        assert client.status()["done"] == 0
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(client.commit, reversed(rest)))
        assert client.status()["done"] == 30
    with connect() as client:
        assert list(client.records(0)) == first


def test_one_trainer_is_picked_to_save(connect):
    with connect() as first, connect() as second:
        first.set_dataset(length=1)
        assert [first.request_save_model(600), second.request_save_model(600)] == [True, False]
        assert [first.delete_job(), first.delete_job()] == [True, False]


def test_failures_warn_or_raise(connect, tmp_path):
    pattern = write_numbers(tmp_path, 40, files=4)
    damage(tmp_path / "001.recordio")
    with connect(on_failure="warn") as client:
        client.set_dataset(pattern)
        with pytest.warns(croupier.CroupierWarning, match="001.recordio"):
            assert len(list(client.records(0))) == 30
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            with pytest.raises(croupier.CroupierWarning):
                list(client.records(1))
    with connect() as client, pytest.raises(croupier.TasksFailed):
        list(client.records(2))


def test_waiting_releases_the_gil_and_ctrl_c_ends_it(connect):
    def interrupt_the_wait():
        until(lambda: any(t["waiting_for_pass"] == 0 for t in holder.status()["trainers"]))
        os.kill(os.getpid(), signal.SIGINT)

    # A shell starts background jobs with this signal ignored.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with connect() as holder, connect() as waiter:
        holder.set_dataset(length=1)
        holder.next_record(0)
        with pytest.raises(KeyboardInterrupt):
            threading.Thread(target=interrupt_the_wait).start()
            list(waiter.records(0))
        holder.commit()
        assert list(waiter.records(1)) == [0]
    signal.signal(signal.SIGINT, handler)


FORKS = """
import os, sys, croupier
addr, job, pattern = sys.argv[1:]
with croupier.Client(addr, job) as client:
    client.set_dataset(pattern)
    records = client.records(0)
    seen = [next(records)]
    client.commit()  # Gives the client's threads the time to fall asleep.
    if os.fork() == 0:
        for use in (lambda: next(records), client.status):
            try:
                use()
            except croupier.Closed as error:
                print("fork" in str(error))
        with croupier.Client(addr, job + "-child") as own:
            own.set_dataset(pattern)
            print(len(list(own.records(0))))
        sys.exit()
    print(os.wait()[1], len([*seen, *records]))
"""


def test_a_forked_child_needs_its_own_client_and_leaves_its_parents_alone(master, job, tmp_path):
    output = run([sys.executable, "-c", FORKS, master.addr, job, write_numbers(tmp_path, 90, 3)])
    assert output.split() == ["True", "True", "90", "0", "90"]


NAMES = """
import sys, croupier
assert "torch" not in sys.modules
with croupier.Client() as client:
    client.set_dataset(length=100)
    client.next_record(0)
    print(flush=True)
    sys.stdin.read()
"""


def test_trainers_of_one_pod_have_names_of_their_own(master, job):
    pod = {"RANK": "3", "MASTER_ADDR": "not-ours.invalid", "MASTER_PORT": "1"}
    variables = os.environ | pod | {"CROUPIER_ADDR": master.addr, "CROUPIER_JOB": job}
    options = {"env": variables, "stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [sys.executable, "-c", NAMES]
    with started(command, **options) as first, started(command, **options) as second:
        assert first.stdout.readline() and second.stdout.readline()
        names = {trainer["name"] for trainer in master.status(job)["trainers"]}
        for process in (first, second):
            assert any(str(process.pid) in name and socket.gethostname() in name for name in names)


def test_a_master_that_is_gone_is_an_error_after_the_timeout(tmp_path):
    with Master(tmp_path) as gone:
        pass
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with pytest.raises(croupier.Unavailable, match=gone.addr):
            croupier.Client(gone.addr, timeout=0.2).set_dataset(length=1)
