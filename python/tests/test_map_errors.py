"""Records that fail, functions at fault, and folders that will not do."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from harness import PATIENCE_SECONDS, Master
from mapping import ids_in, lengths, names_in, write_corpus, write_file

import croupier


@pytest.fixture
def corpus(tmp_path):
    return write_corpus(tmp_path / "corpus", 3000)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture(scope="module")
def hasty_master(tmp_path_factory):
    with Master(tmp_path_factory.mktemp("master"), "--trainer-timeout", "1s") as master:
        yield master


def raising_on(bad):
    def function(batch):
        ids = batch.pop("id")
        if found := bad.intersection(ids.tolist()):
            raise ValueError(f"no good: {min(found)}")
        return {"id": ids}

    async def of_rows(row):
        return {"id": function({"id": np.array([row["id"]])})["id"][0]}

    return function, of_rows


@pytest.mark.parametrize("kind", [0, 1])
@pytest.mark.parametrize("bad", [{0, 255, 1500, 2999}, set(range(1000, 1700))])
def test_records_that_raise_fail_alone_and_are_tried_again(corpus, out, bad, kind):
    function = raising_on(bad)[kind]
    with pytest.raises(croupier.TasksFailed, match=f"{len(bad)} records.*no good: {min(bad)}"):
        croupier.map(function, corpus, out)
    assert ids_in(out) == [n for n in range(3000) if n not in bad]
    assert "_SUCCESS" not in names_in(out)

    # The first records of this run all raise, and that is not the function's fault.
    write_file(corpus / "z.parquet", [3000])
    with pytest.warns(croupier.CroupierWarning, match="have no output"):
        result = croupier.map(function, corpus, out, on_failure="warn")
    assert [(it.id, Path(it.file).name, it.number, it.cause) for it in result.failed] == [
        (n, f"part-{n // 1000}.parquet", n % 1000, f"ValueError: no good: {n}") for n in sorted(bad)
    ]
    assert croupier.map(raising_on(set())[kind], corpus, out) == (3001, 3001, [])
    assert ids_in(out) == list(range(3001))


def test_a_value_that_arrow_cannot_hold_fails_its_record(corpus, out):
    def function(batch):
        return [{"id": n, "text": "\ud800" if n == 9 else "fine"} for n in batch["id"]]

    async def of_rows(row):
        return function({"id": [row["id"]]})[0]

    for each in (function, of_rows):
        with pytest.raises(croupier.TasksFailed, match=r"1 records.*record 9 .*Unicode"):
            croupier.map(each, corpus, out, overwrite=True)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("is_rerun", [False, True])
@pytest.mark.filterwarnings("ignore:starting a worker again")
def test_a_function_that_always_raises_stops_with_its_traceback(corpus, out, workers, is_rerun):
    def mistyped(batch):
        return batch["txet"]

    if is_rerun:
        croupier.map(lengths, corpus / "part-0.parquet", out)
    with pytest.raises(croupier.AllTasksFailed, match=r"(?s)in mistyped.*KeyError: 'txet'"):
        croupier.map(mistyped, corpus, out, workers=workers, on_failure="warn")


def test_a_few_records_that_all_raise_show_the_traceback_too(tmp_path, out):
    def mistyped(batch):
        return batch["txet"]

    with pytest.raises(croupier.AllTasksFailed, match=r"(?s)in mistyped.*KeyError: 'txet'"):
        croupier.map(mistyped, write_corpus(tmp_path / "few", 9), out)


def test_a_record_that_kills_its_worker_fails_alone(corpus, out, hasty_master):
    def function(batch):
        if 1234 in batch["id"]:
            os._exit(9)
        return lengths(batch)

    with pytest.warns(croupier.CroupierWarning):
        result = croupier.map(
            function, corpus, out, workers=2, addr=hasty_master.addr, on_failure="warn"
        )
    assert [it.id for it in result.failed] == [1234]
    assert ids_in(out) == [n for n in range(3000) if n != 1234]
    # The search for it does not end in a file for each lot of suspects.
    assert len(names_in(out)) < 25


def test_a_record_that_hangs_fails_alone_with_a_task_timeout(tmp_path, out, hasty_master):
    def function(batch):
        if 2 in batch["id"]:
            time.sleep(PATIENCE_SECONDS)
        return lengths(batch)

    options = {"addr": hasty_master.addr, "task_timeout": 2, "max_failures": 1, "workers": 1}
    with pytest.raises(croupier.TasksFailed, match=r"1 records.*record 2 "), pytest.warns():
        croupier.map(function, write_corpus(tmp_path / "few", 4, files=1), out, **options)
    assert ids_in(out) == [0, 1, 3]


def test_an_async_call_that_hangs_names_the_timeout(tmp_path, out):
    async def function(row):
        if row["id"] == 2:
            await asyncio.Event().wait()
        return {"id": row["id"]}

    with pytest.raises(croupier.TasksFailed, match="longer than task_timeout"):
        croupier.map(function, write_corpus(tmp_path / "few", 4, files=1), out, task_timeout=2)
    assert ids_in(out) == [0, 1, 3]


def test_a_record_that_spoils_its_process_costs_no_other(corpus, out):
    class Device:
        """Like CUDA after a failed assertion."""

        is_spoiled = False

        def __call__(self, batch):
            self.is_spoiled |= 1234 in batch["id"]
            assert not self.is_spoiled, "device-side assert"
            return lengths(batch)

    with pytest.raises(croupier.AllTasksFailed, match="device-side assert"):
        croupier.map(Device, corpus, out)
    assert ids_in(out) == list(range(len(ids_in(out)))) != []
    with pytest.raises(croupier.TasksFailed, match=r"1 records.*record 234 "), pytest.warns():
        croupier.map(Device, corpus, out, workers=1)
    assert ids_in(out) == [n for n in range(3000) if n != 1234]


def test_workers_that_cannot_work_say_why(corpus, out):
    class Missing:
        def __init__(self):
            raise FileNotFoundError("no such model")

    class Greedy:
        def __init__(self):
            os.kill(os.getpid(), 9)

    with pytest.raises(croupier.Error, match=r"(?s)Traceback.*no such model"):
        croupier.map(Missing, corpus, out, workers=1)
    with pytest.raises(croupier.Error, match=r"died 20 times.*Killed"), pytest.warns():
        croupier.map(Greedy, corpus, out, workers=1)
    lock = threading.Lock()
    with pytest.raises(croupier.InvalidArgument, match="Give a class"):
        croupier.map(lambda batch: lock, corpus, out, workers=1)


@pytest.mark.parametrize(
    ("output", "message"),
    [
        (None, "returned None"),
        ([1, 2], "a list of int"),
        (np.zeros(3), "a ndarray"),
        ({"id": 1, "length": 2}, "int as the column 'id'"),
        ({"id": [1], "length": "a"}, "str as the column 'length'"),
        ({"id": [1], "length": [1, 2]}, "different lengths"),
        ({"id": [1], "length": [object()]}, "'length' has no type"),
        ({"id": [1], "length": ["long"]}, "'length' is int64, but an output has it as string"),
        ({"id": [1]}, "lacks the column 'length'"),
        ({"id": [1], "length": [1], "more": [1]}, "new column 'more'"),
    ],
)
def test_a_wrong_output_stops_the_run_and_keeps_what_came_before(corpus, out, output, message):
    def function(batch):
        return output if batch["id"][0] >= 1000 else lengths(batch)

    with pytest.raises(croupier.InvalidArgument, match=message):
        croupier.map(function, corpus, out, batch_size=100)
    assert ids_in(out) == list(range(1000))
    assert croupier.map(lengths, corpus, out).rows == 3000


@pytest.mark.parametrize(
    ("value", "kind"),
    [
        ({"a": 1, "b": 2}, pa.struct({"a": pa.int8(), "B": pa.int8()})),
        (0.5, pa.bool_()),
        (300, pa.int8()),
    ],
)
def test_a_given_schema_changes_no_value(corpus, out, value, kind):
    with pytest.raises(croupier.InvalidArgument, match=r"column 'x' is .*record 0 of .*part-0"):
        croupier.map(lambda batch: [{"x": value}], corpus, out, schema=pa.schema({"x": kind}))


def test_a_function_that_catches_ctrl_c_publishes_no_fallback(corpus, out):
    def function(batch):
        try:
            if 300 in batch["id"]:
                signal.raise_signal(signal.SIGINT)
            return {"id": batch["id"]}
        except BaseException:
            return {"id": [-1]}

    with pytest.raises(KeyboardInterrupt):
        croupier.map(function, corpus, out)
    assert ids_in(out) == list(range(256))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_of_the_function_has_the_programs_signal_handlers(corpus, out):
    def function(batch):
        if (child := os.fork()) == 0:
            os._exit(signal.getsignal(signal.SIGTERM) == signal.SIG_DFL)
        return [{"id": os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])}]

    croupier.map(function, corpus, out, batch_size=3000)
    assert set(ids_in(out)) == {1}


def test_a_later_run_must_keep_the_schema(corpus, out):
    croupier.map(lengths, corpus / "part-0.parquet", out)
    with pytest.raises(croupier.InvalidArgument, match=r"'length' is int64.* as double"):
        croupier.map(lambda it: {"id": it["id"], "length": it["id"] / 2}, corpus, out, workers=1)
    assert ids_in(out) == list(range(1000))


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("name", ["data.parquet", "sub/notes.txt"])
def test_someone_elses_files_are_left_alone(corpus, out, name, overwrite):
    write_file(out / name, [1])
    with pytest.raises(croupier.InvalidArgument, match=f'holds "{name.split("/")[0]}'):
        croupier.map(lengths, corpus, out, overwrite=overwrite)
    assert len(os.listdir(out)) == 1
    assert (out / name).exists()


def test_merged_folders_are_noticed(corpus, out, tmp_path):
    for folder in (out, tmp_path / "other"):
        croupier.map(lengths, corpus, folder)
    shutil.copy(next((tmp_path / "other").glob("*.parquet")), out)
    with pytest.raises(croupier.BadData, match="both hold the output of record 0"):
        croupier.map(lengths, corpus, out)


@pytest.mark.parametrize(
    ("pattern", "output"),
    [("", "corpus/out"), ("*.parquet", "corpus"), ("**/*.parquet", "corpus/a/b"), ("", "link/out")],
)
def test_an_output_inside_the_input_is_refused(corpus, tmp_path, pattern, output):
    (tmp_path / "link").symlink_to(corpus)
    with pytest.raises(croupier.InvalidArgument, match="lies inside the input"):
        croupier.map(lengths, corpus / pattern, tmp_path / output)
    assert len(os.listdir(corpus)) == 3
    assert croupier.map(lengths, corpus / "*.parquet", corpus / "out").done == 3000


def test_a_second_run_without_a_common_master_is_refused(corpus, out):
    errors = []

    def start_another(batch):
        if not errors:
            with pytest.raises(croupier.InvalidArgument, match="another run is writing") as error:
                croupier.map(lengths, corpus, out)
            errors.append(error)
        return lengths(batch)

    assert croupier.map(start_another, corpus, out) == (3000, 3000, [])
    assert errors


ON_A_SMALL_DISK = """
import os, subprocess, sys
import croupier, mapping
corpus, out = sys.argv[1:]
mount = lambda how: subprocess.check_call(["mount", "-t", "tmpfs", "-o", how, "none", out])
bulky = lambda batch: {"id": batch["id"], "noise": [os.urandom(500) for _ in batch["id"]]}
mount("size=1m")
croupier.map(bulky, corpus + "/part-0.parquet", out)
try:
    croupier.map(bulky, corpus, out)
except croupier.Unavailable as error:
    print(error)
assert mapping.ids_in(out) == list(range(1000)) and not os.listdir(out + "/.croupier/staged")
mount("remount,size=8m")
croupier.map(bulky, corpus, out)
assert mapping.ids_in(out) == list(range(3000))
"""


def test_a_full_disk_is_named_and_loses_nothing(corpus, out):
    out.mkdir()
    isolate = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
    command = [*isolate, sys.executable, "-c", ON_A_SMALL_DISK, corpus, out]
    ended = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True)
    assert (ended.returncode, "Exception ignored" in ended.stderr) == (0, False), ended.stderr
    assert "No space left on device" in ended.stdout
