"""A job's end, as the command, the page and the metrics tell it."""

import json
import os
import subprocess
import urllib.request

import pytest
from harness import COMMAND, PATIENCE_SECONDS, Master, damage, started, until, write_numbers

import croupier


@pytest.fixture
def command(master, job):
    """Returns the exit status, and all that was printed."""

    def command(*words):
        line = [*COMMAND, *map(str, words), "--addr", master.addr, "--job", job]
        ended = subprocess.run(line, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
        return ended.returncode, ended.stdout + ended.stderr

    return command


def get(master, path):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{master.addr}{path}") as response:
        return response.read().decode()


def listed(command, job):
    (line,) = (line for line in command("job", "list")[1].splitlines() if job in line)
    return line.split()[:-1]


def test_a_job_is_finished_after_its_stated_passes(command, master, job):
    assert command("job", "submit", "--length", 9, "--passes", 2)[0] == 0
    assert command("read")[0] == 0
    assert "Waiting for a trainer to read pass 1" in command("status")[1]
    assert listed(command, job) == ["waiting", "1/2", "0%", "0", "0"]
    status, said = command("job", "wait", "--timeout", "1s")
    assert status == 1 and "did not finish within --timeout" in said

    assert command("read", "--passes", 2)[0] == 0
    said = command("status")[1]
    assert "Finished after 2 passes." in said and "Pass 2" not in said
    (entry,) = json.loads(command("status", "--json")[1])["jobs"]
    assert (entry["passes"], entry["finished"]) == (2, True)
    assert listed(command, job) == ["finished", "2/2", "100%", "0", "0"]
    assert command("job", "wait")[0] == 0

    until(lambda: f'croupier_job_finished{{job_name="{job}"}} 1' in get(master, "/metrics"))
    assert f'croupier_job_passes{{job_name="{job}"}} 2' in get(master, "/metrics")
    (card,) = json.loads(get(master, f"/page.json?search={job}"))["jobs"]
    assert (card["finished"], card["pass"], card["queues"]["done"]) == (True, 1, 9)


@pytest.mark.parametrize("way", ["batches", "commits", "next_record", "passes", "stated", "read"])
def test_a_one_pass_job_that_has_ended_is_finished(command, master, job, way):
    with croupier.Client(master.addr, job, auto_commit=way != "commits") as client:
        client.set_dataset(length=9, passes=1 if way == "stated" else None)
        if way in ("batches", "commits"):
            list(client.batches(0, 4))
            client.commit()
        elif way == "next_record":
            with pytest.raises(croupier.PassFinished):
                while True:
                    client.next_record(0)
        elif way == "passes":
            [list(client.records(p)) for p in client.passes(1)]
        elif way == "stated":
            client.skip_pass(0)
        else:
            command("read")
    said = command("status")[1]
    assert "Finished after 1 pass." in said and "Waiting" not in said
    assert command("job", "wait")[0] == 0


def test_a_job_whose_trainer_never_closed_waits_for_nobody(command, master, job):
    client = croupier.Client(master.addr, job)
    client.set_dataset(length=9)
    assert len(list(client.records(0))) == 9
    del client
    assert "Finished 1 pass. No trainer has begun another." in command("status")[1]


def test_wait_tells_of_failed_records_and_of_a_wrong_name(command, job, tmp_path):
    status, said = command("job", "wait")
    assert status == 1 and job in said
    pattern = write_numbers(tmp_path, 40, files=4)
    damage(tmp_path / "001.recordio")
    assert command("read", pattern)[0] == 3
    status, said = command("job", "wait")
    assert status == 3 and "001.recordio" in said
    assert listed(command, job) == ["finished", "1/1", "100%", "10", "0"]


def test_wait_ends_when_every_task_has_failed(command, tmp_path):
    pattern = write_numbers(tmp_path, 10)
    damage(tmp_path / "000.recordio")
    assert command("read", pattern)[0] == 1
    status, said = command("job", "wait")
    assert status == 1 and "Every task failed" in said


def test_wait_outlasts_a_restart_of_the_master(tmp_path):
    master = Master(tmp_path)
    croupier.Client(master.addr).set_dataset(length=9, passes=1)
    wait = [*COMMAND, "job", "wait", "--addr", master.addr]
    variables = os.environ | {"CROUPIER_TIMEOUT": "1s"}
    with started(wait, stderr=subprocess.PIPE, env=variables) as waiting:
        with master:
            assert "Waiting for job" in waiting.stderr.readline()
        assert "waiting for a master" in waiting.stderr.readline()
        with Master(tmp_path, listen=master.addr), croupier.Client(master.addr) as client:
            assert len(list(client.records(0))) == 9
            assert waiting.wait(PATIENCE_SECONDS) == 0


def test_status_names_suspects(command, master, job):
    with pytest.raises(MemoryError), croupier.Client(master.addr, job) as client:
        client.set_dataset(length=1000)
        next(client.batches(0, 100))
        raise MemoryError
    with croupier.Client(master.addr, job) as client:
        client.next_record(0)
        said = command("status")[1]
    assert "Trainers died with 100 records in hand" in said
