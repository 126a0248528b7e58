"""Whole programs: the examples, alone and under torchrun."""

import importlib
import os
import re
import runpy
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from harness import ROOT, Master, run, started

import croupier
from croupier.torch import Loader

EXAMPLES, SCRIPTS = ROOT / "examples", Path(__file__).parent / "scripts"


def torchrun(*arguments, **options):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2]
    return run(
        [*launcher, "--master-addr", "127.0.0.1", "--master-port", port, *arguments], **options
    )


def with_examples(**variables):
    path = os.pathsep.join([str(EXAMPLES), *filter(None, [os.environ.get("PYTHONPATH")])])
    return os.environ | {"PYTHONPATH": path} | variables


@pytest.fixture(scope="module")
def digits():
    return runpy.run_path(str(EXAMPLES / "digits.py"))


def test_plain_python_trains_and_killed_inference_workers_lose_no_output(digits, tmp_path):
    digits["write_records"](tmp_path)
    output = run([sys.executable, EXAMPLES / "train.py", tmp_path])
    right, total = re.search(r"epoch 14: (\d+) of (\d+)", output).groups()
    assert int(total) == 360
    assert int(right) > 320

    with Master(tmp_path, "--trainer-timeout", "3s") as master:
        variables = with_examples(CROUPIER_ADDR=master.addr)
        stalling = [sys.executable, SCRIPTS / "stalling.py", tmp_path]
        with (
            started(stalling, env=variables, stdout=subprocess.PIPE) as first,
            started(stalling, env=variables, stdout=subprocess.PIPE) as second,
        ):
            for worker in (first, second):
                assert "stalled" in worker.stdout.readline()
            for worker in (first, second):
                worker.kill()
        run([sys.executable, EXAMPLES / "infer.py", tmp_path], env=variables)
        assert master.status("default")["ledgers"][0]["redealt"] > 0

    files = (tmp_path / "outputs").glob("*.tsv")
    outputs = dict(map(int, line.split()) for f in files for line in f.read_text().splitlines())
    assert sorted(outputs) == list(range(360))
    labels = [record[0] for (record,) in Loader(tmp_path / "test")]
    assert sum(outputs[number] == label for number, label in enumerate(labels)) == int(right)


@pytest.mark.filterwarnings("ignore::croupier.CroupierWarning")
def test_inference_gives_up_what_it_cannot_decode_and_retries_only_that(
    digits, master, job, tmp_path, monkeypatch
):
    def outputs():
        lines = [
            line for f in tmp_path.glob("outputs/*.tsv") for line in f.read_text().splitlines()
        ]
        return sorted(int(line.split()[0]) for line in lines)

    torch.save({"model": digits["make_model"]().state_dict()}, tmp_path / "checkpoint.pt")
    (tmp_path / "test").mkdir()
    short = [5, *range(16, 32)]
    with croupier.Writer(tmp_path / "test/0.recordio") as writer:
        for number in range(50):
            writer.write(bytes(60 if number in short else 65))
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setenv("CROUPIER_ADDR", master.addr)
    monkeypatch.setenv("CROUPIER_JOB", job)
    infer = importlib.import_module("infer")

    failed = infer.main(tmp_path)
    assert [record.id for record in failed] == short
    assert all("60 bytes" in record.cause for record in failed)
    assert outputs() == [number for number in range(50) if number not in short]

    monkeypatch.setattr(infer, "decode", lambda record: digits["decode"](record.ljust(65, b"\0")))
    assert infer.main(tmp_path, retry=True) == []
    assert outputs() == list(range(50))
    assert [(entry["done"], entry["failed"]) for entry in master.status(job)["ledgers"]] == [
        (50, 0)
    ]


def test_torchrun_restarts_train_on_each_record_once_in_each_pass(digits, master, tmp_path):
    digits["write_records"](tmp_path)
    variables = with_examples(CROUPIER_ADDR=master.addr)
    output = torchrun("--max-restarts", 2, SCRIPTS / "crashing.py", tmp_path, env=variables)
    assert output.count("crash") == 2
    assert re.search(r"epoch 2: \d+ of 360", output)
    records = [record.hex() for (record,) in Loader(tmp_path / "train")]
    trained = torch.load(tmp_path / "checkpoint.pt")["loader"]["trained"]
    assert sorted(trained) == sorted((epoch, record) for epoch in range(3) for record in records)
