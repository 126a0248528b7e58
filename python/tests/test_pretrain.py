"""examples/pretrain.py. As a program, this file runs it, notes its rows and kills it."""

import ast
import importlib
import io
import json
import os
import re
import signal
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp
from harness import PATIENCE_SECONDS, ROOT, run, started
from mixing import rows_of

from croupier.torch import Loader

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")

STEPS = 14
FLAGS = [f"--steps={STEPS}", "--global-batch=6", "--length=32", "--save-every=3"]


def example():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "examples")
        return importlib.import_module("pretrain")


def train(folder, log, kill="never"):
    """Writes each batch to a file in `log`. `kill` is "step N", or "save N" for inside a save."""
    rank, finish = os.environ.get("RANK", "0"), dcp.FileSystemWriter.finish

    def reach(point):
        if point == kill and rank == "0":
            os.kill(os.getpid(), signal.SIGKILL)

    class Watched(Loader):
        def steps(self, until):
            for step, batch in super().steps(until):
                reach(f"step {step}")
                Path(log, f"{step}-{rank}.json").write_text(json.dumps(rows_of(batch)))
                yield step, batch

    def finish_save(writer, *arguments, **options):
        reach(f"save {Path(writer.path).name}")
        finish(writer, *arguments, **options)

    Path(log).mkdir(exist_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(example(), "Loader", Watched)
        patch.setattr(dcp.FileSystemWriter, "finish", finish_save)
        example().main([str(folder), *FLAGS])


def trained(output, log):
    """By step: the loss, and the rows of all ranks."""
    steps = {}
    for step, loss in re.findall(r"^step (\d+): loss (.+)$", output, re.MULTILINE):
        batches = [json.loads(path.read_text()) for path in sorted(log.glob(f"{step}-*.json"))]
        steps[int(step)] = float(loss), [row for batch in batches for row in batch]
    return steps


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    with redirect_stdout(io.StringIO()) as output:
        train(folder, folder / "log")
    return folder, trained(output.getvalue(), folder / "log"), output.getvalue()


def test_killed_and_resumed_on_2_3_and_1_ranks_it_trains_as_an_unbroken_run(unbroken, tmp_path):
    def check(ranks, output, steps):
        got = trained(output, tmp_path / f"log-{ranks}")
        assert list(got) == list(steps), output
        for step, (loss, rows) in got.items():
            assert rows == expected[step][1]
            assert loss == pytest.approx(expected[step][0], abs=2e-5)

    _, expected, unbroken_output = unbroken
    assert expected[STEPS - 1][0] < expected[0][0] - 0.3
    assert all(len(rows) == 6 for _, rows in expected.values())

    for ranks, kill, steps in [(2, "step 5", range(5)), (3, "save 9", range(3, 9))]:
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", ranks]
        local = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        command = [*torchrun, *local, __file__, tmp_path, tmp_path / f"log-{ranks}", kill]
        with started(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            output, errors = process.communicate(timeout=PATIENCE_SECONDS)
        assert "SIGKILL" in errors, errors
        check(ranks, output, steps)
    assert {path.suffix for path in (tmp_path / "checkpoints/9").iterdir()} == {".distcp"}

    output = run([sys.executable, __file__, tmp_path, tmp_path / "log-1"])
    check(1, output, range(6, STEPS))
    assert output.splitlines()[-2:] == unbroken_output.splitlines()[-2:]
    assert example().last_checkpoint(tmp_path, 10) == tmp_path / "checkpoints/9"


@pytest.mark.parametrize("step", [1, 6, 11])
def test_a_replay_prints_a_steps_documents_and_where_they_are(unbroken, step, capsys):
    import pyarrow.parquet

    folder, expected, _ = unbroken
    example().main([str(folder), *FLAGS, f"--replay={step}"])
    lines = re.findall(r"^(\w+), (.+?), record (\d+): (.+)$", capsys.readouterr().out, re.MULTILINE)
    assert {source for source, *_ in lines} == {"prose", "code"}

    tokenizer = example().AutoTokenizer.from_pretrained("openai-community/gpt2")
    texts = [ast.literal_eval(text) for *_, text in lines]
    assert "".join(texts) == "".join(tokenizer.decode(r["input_ids"]) for r in expected[step][1])
    for (source, file, number, _), text in zip(lines, texts, strict=True):
        if source == "prose":
            records = pyarrow.parquet.read_table(file).to_pylist()
        else:
            records = list(map(json.loads, pyarrow.input_stream(file).read().splitlines()))
        # A row can end between the bytes of one character.
        assert text.strip("\ufffd") in records[int(number)]["text"] + tokenizer.eos_token


def test_the_model_keeps_the_documents_of_a_row_apart():
    model, documents = example().make_model(20), [[1, 2, 3], [4, 5, 6, 7]]
    (batch,) = Loader(documents, pack=7)
    alone = torch.cat([model(torch.tensor([each])).logits for each in documents], dim=1)
    torch.testing.assert_close(model(**batch).logits, alone)


if __name__ == "__main__":
    train(*sys.argv[1:])
