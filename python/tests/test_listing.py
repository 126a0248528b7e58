"""What listing has to say reaches the user, and how shuffled compressed files come."""

import gzip
import http.server
import signal
import subprocess
import sys
import threading

import pytest
from harness import started, until

import croupier
from croupier.torch import Loader


@pytest.fixture
def folder(tmp_path):
    for name in ["part-2.txt", "part-10.txt", "README.txt"]:
        (tmp_path / name).write_text(name)
    return tmp_path


def test_a_client_is_warned(master, job, folder):
    with croupier.Client(master.addr, job) as client:
        with pytest.warns(croupier.CroupierWarning, match="README.txt"):
            client.set_dataset(folder, file_order="numeric")
        assert list(client.records(0)) == [b"part-2.txt", b"part-10.txt"]


@pytest.mark.parametrize("has_master", [False, True])
def test_a_loader_is_warned(master, job, folder, has_master):
    options = {"addr": master.addr, "job": job} if has_master else {}
    with pytest.warns(croupier.CroupierWarning, match="README.txt"):
        batches = list(Loader(str(folder), 2, file_order="numeric", **options))
    assert batches == [[b"part-2.txt", b"part-10.txt"]]


@pytest.mark.parametrize("has_master", [False, True])
@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["test-0.jsonl", "train-0.jsonl"], "2 splits"),
        (["train-0-of-3.jsonl", "train-2-of-3.jsonl"], "2 of the 3 shards"),
        (["a.jsonl", "notes.txt"], "may be no data"),
    ],
)
@pytest.mark.filterwarnings("ignore:the data set has 2 of the 3")
def test_a_refused_folder_is_read_by_its_errors_advice(
    master, job, tmp_path, has_master, names, cause
):
    folder, saved = tmp_path / "data", tmp_path / "files.list"
    folder.mkdir()
    for name in names:
        (folder / name).write_text(f'"{name}"\n' * 2)
    options = {"addr": master.addr, "job": job} if has_master else {}
    with pytest.raises(croupier.Error, match=f"{cause}.*inspect PATTERN --list --unchecked"):
        list(Loader(str(folder), 2, **options))

    inspect = [sys.executable, "-m", "croupier", "inspect", str(folder), "--list"]
    assert cause in subprocess.run(inspect, capture_output=True, text=True).stderr
    saved.write_bytes(subprocess.check_output([*inspect, "--unchecked"]))
    loader = Loader(f"@{saved}", 2, file_order="given", **options)
    assert list(loader) == [[f'"{name}"'.encode()] * 2 for name in names]


class Flaky(http.server.BaseHTTPRequestHandler):
    """Answers 503 until `failures` runs out."""

    def do_GET(self):
        self.server.failures -= 1
        self.send_response(503 if self.server.failures >= 0 else 200)
        self.send_header("Content-Length", "4")
        self.end_headers()
        self.wfile.write(b"a\nb\n")

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Flaky) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/a.txt"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("has_master", [False, True])
def test_a_loader_waits_for_a_server_that_is_down(master, job, server, has_master):
    # A request is tried five times before it counts as an outage.
    server.failures = 6
    options = {"addr": master.addr, "job": job} if has_master else {}
    assert list(Loader(server.url, 2, **options)) == [[b"a", b"b"]]


@pytest.mark.parametrize(
    "program",
    [
        ["-m", "croupier", "inspect"],
        ["-c", "import sys, croupier.torch as t; list(t.Loader(sys.argv[1], 2))"],
    ],
)
def test_a_wait_is_announced_and_ctrl_c_ends_it(server, tmp_path, program):
    server.failures, log = float("inf"), tmp_path / "log"
    with (
        log.open("w") as stderr,
        started([sys.executable, *program, server.url], stderr=stderr) as process,
    ):
        until(lambda: "waiting for storage" in log.read_text())
        process.send_signal(signal.SIGINT)
        until(lambda: process.poll() is not None)
    assert process.returncode == -signal.SIGINT


def test_a_shuffled_gzip_file_comes_front_to_back_by_chunk(master, job, tmp_path):
    # Four files of six chunks, each of 16 records.
    for file in range(4):
        lines = (b"%05d" % n + b" " * 65000 + b"\n" for n in range(96 * file, 96 * file + 96))
        (tmp_path / f"{file}.txt.gz").write_bytes(gzip.compress(b"".join(lines), 1))
    with croupier.Client(master.addr, job) as client:
        client.set_dataset(tmp_path, shuffle=True)
        from_client = [int(record) for record in client.records(0)]
    from_loader = [int(row) for batch in Loader(str(tmp_path), 8, shuffle=True) for row in batch]
    for ids in from_client, from_loader:
        assert len({n // 96 for n in ids[:64]}) > 1
        for file in range(4):
            own = [n for n in ids if n // 96 == file]
            assert [n // 16 for n in own] == [n // 16 for n in sorted(own)]
            assert len(own) == 96 and own != sorted(own)
