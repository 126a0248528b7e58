"""examples/grpc_trainer.py, which has neither the files nor this package."""

import shutil
import subprocess
import sys
from contextlib import ExitStack

from harness import COMMAND, PATIENCE_SECONDS, ROOT, Master, run, started, write_numbers

RECORDS = 3000


def test_two_trainers_share_each_pass(tmp_path, monkeypatch):
    for needed in ["examples/grpc_trainer.py", "proto/croupier/v1/master.proto"]:
        (tmp_path / needed).parent.mkdir(parents=True)
        shutil.copy(ROOT / needed, tmp_path / needed)
    # Isolated mode ignores PYTHONPATH, which is how the tests find this package.
    trainer = [sys.executable, "-I", tmp_path / "examples/grpc_trainer.py", "--passes", "2"]
    pattern = write_numbers(tmp_path / "data", RECORDS, files=3)
    monkeypatch.setenv("CROUPIER_TOKEN", "secret")
    with Master(tmp_path, "--data-root", tmp_path / "data") as master, ExitStack() as stack:
        monkeypatch.setenv("CROUPIER_ADDR", master.addr)
        run([*COMMAND, "job", "submit", pattern, "--shuffle", "--timeout", "5m"])
        output = stack.enter_context((tmp_path / "other.txt").open("w+"))
        other = stack.enter_context(started(trainer, stdout=output))
        lines = run(trainer).splitlines()
        assert other.wait(PATIENCE_SECONDS) == 0
        lines += (tmp_path / "other.txt").read_text().splitlines()

        monkeypatch.delenv("CROUPIER_TOKEN")
        refused = subprocess.run(trainer, capture_output=True, text=True)
        assert refused.returncode == 1 and "UNAUTHENTICATED" in refused.stderr

    expected = [f"{p}\t{n}\t{str(n).encode().hex()}" for p in (0, 1) for n in range(RECORDS)]
    assert sorted(lines) == sorted(expected)
