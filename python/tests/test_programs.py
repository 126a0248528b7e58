"""Whole programs: the examples, alone and under torchrun."""

import os
import re
import runpy
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from harness import ROOT, free_port, run

from croupier.torch import Loader

EXAMPLES, SCRIPTS = ROOT / "examples", Path(__file__).parent / "scripts"


def torchrun(*arguments, **options):
    port = free_port()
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


def test_plain_python_trains(digits, tmp_path):
    digits["write_records"](tmp_path)
    output = run([sys.executable, EXAMPLES / "train.py", tmp_path])
    right, total = re.search(r"epoch 14: (\d+) of (\d+)", output).groups()
    assert int(total) == 360
    assert int(right) > 320


def test_the_embedding_example_puts_related_texts_together(tmp_path):
    texts = ["The cat sleeps on the sofa.", "Stocks fell sharply.", "A kitten naps on a couch."]
    pq.write_table(pa.table({"text": texts * 50}), tmp_path / "corpus.parquet")
    command = [sys.executable, EXAMPLES / "infer.py", tmp_path / "*.parquet", tmp_path / "vectors"]
    assert "150 vectors" in run(command)
    table = pq.read_table(tmp_path / "vectors").sort_by("row")
    assert table["row"].to_pylist() == list(range(150))
    cat, stocks, kitten, cat_again = torch.tensor(table["vector"].to_pylist()[:4])
    assert cat @ cat_again > 0.999
    assert cat @ kitten > 0.5 > 0.2 > cat @ stocks


def test_torchrun_restarts_train_on_each_record_once_in_each_pass(digits, master, tmp_path):
    digits["write_records"](tmp_path)
    variables = with_examples(CROUPIER_ADDR=master.addr)
    output = torchrun("--max-restarts", 2, SCRIPTS / "crashing.py", tmp_path, env=variables)
    assert output.count("crash") == 2
    assert re.search(r"epoch 2: \d+ of 360", output)
    records = [record.hex() for (record,) in Loader(tmp_path / "train")]
    trained = torch.load(tmp_path / "checkpoint.pt")["loader"]["trained"]
    assert sorted(trained) == sorted((epoch, record) for epoch in range(3) for record in records)
