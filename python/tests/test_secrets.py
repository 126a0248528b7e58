"""Signed URLs, the state folder, and other users of the machine."""

import http.server
import json
import os
import pickle
import stat
import subprocess
import sys
import tempfile
import threading
import urllib.request
from pathlib import Path

import pytest
from harness import COMMAND, PATIENCE_SECONDS, Master, run, until

import croupier
from croupier.torch import Loader, Mix, Source

SECRET = "s3cr3t"
NOBODY = 65534
needs_root = pytest.mark.skipif(
    sys.platform != "linux" or os.geteuid() != 0, reason="only root can act as another user"
)


class Signed(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        path, _, query = self.path.partition("?")
        body = self.server.files.get(path) if SECRET in query else None
        self.send_response(200 if body else 403)
        self.send_header("Content-Length", str(len(body or b"")))
        self.end_headers()
        self.wfile.write(body or b"")

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Signed) as server:
        server.files = {"/a.txt": b"a\nb\n", "/b.txt": b"c\nd\n"}
        server.origin = f"http://127.0.0.1:{server.server_port}"
        server.urls = [f"{server.origin}{name}?sig=x/{SECRET}" for name in server.files]
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def output_of(*arguments, status=0):
    """Both outputs of the command."""
    done = subprocess.run(
        [*COMMAND, *arguments], capture_output=True, text=True, timeout=PATIENCE_SECONDS
    )
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def refuse(record):
    raise ValueError("no good")


def test_a_loader_shows_no_signature(server):
    loader = Loader(server.urls, 2, shuffle=False)
    assert next(iter(loader)) == [b"a", b"b"]
    assert loader.locate(3) == (f"{server.origin}/b.txt?...", 1)
    assert SECRET.encode() not in pickle.dumps(loader.state_dict())
    with pytest.raises(ValueError, match=r"a\.txt\?\.\.\.") as raised:
        list(Loader(server.urls, 2, shuffle=False, transform=refuse))
    assert SECRET not in repr(raised.value)
    mix = Mix({"web": Source(server.urls)})
    assert "b.txt" in repr(mix) and SECRET not in repr(mix)
    mixed = Loader(mix, 2)
    next(iter(mixed))
    assert SECRET.encode() not in pickle.dumps((mixed.state_dict(), mixed.locate(mixed.ids[0])))


@pytest.mark.parametrize("flags", ["", "--json", "--verify", "--record 0", "--record 0 --json"])
def test_inspect_shows_no_signature(server, flags):
    shown = output_of("inspect", *server.urls, *flags.split())
    assert "a.txt?..." in shown and SECRET not in shown


@pytest.mark.parametrize(
    "pattern",
    [
        "{origin}/gone.txt?sig={secret}",
        "@{origin}/gone.txt?sig={secret}",
        "http://me:{secret}@{host}/a.txt",
        "s3://me:{secret}@{host}/a.txt",
    ],
)
def test_an_error_shows_no_signature_or_password(server, pattern):
    host = server.origin.removeprefix("http://")
    pattern = pattern.format(origin=server.origin, host=host, secret=SECRET)
    shown = output_of("inspect", pattern, status=1)
    assert host in shown and SECRET not in shown


def test_a_master_shows_no_signature(server, tmp_path, job, monkeypatch, capfd):
    monkeypatch.setenv("CROUPIER_LOG", "trace")
    with Master(tmp_path) as master:
        monkeypatch.delenv("CROUPIER_LOG")
        with croupier.Client(master.addr, job, on_failure="warn") as client:
            client.set_dataset(server.urls)
            batch = next(iter(client.batches(0, 2)))
            client.fail(batch.ids[:1], f"cannot use {server.urls[0]}")
            client.position()
            shown = [repr(client.status()), repr(client.failed(0))]
            for command in ["status", "status --json", "job failed", "job failed --json"]:
                shown.append(output_of(*command.split(), "--addr", master.addr, "--job", job))
            assert all("a.txt?..." in text for text in shown)
            for page in ["page.json", "metrics"]:
                with urllib.request.urlopen(f"http://{master.addr}/{page}") as answer:
                    shown.append(answer.read().decode())
    log = capfd.readouterr().err
    assert job in log
    assert [text for text in [*shown, *log.splitlines()] if SECRET in text] == []


def test_a_master_shows_no_signature_from_a_loaders_exception(server, tmp_path, capfd):
    def fetch(number):
        if number == 1:
            raise OSError(f"cannot fetch {server.urls[0]}")
        return number

    with Master(tmp_path) as master, Loader(range(9), transform=fetch, addr=master.addr) as loader:
        batches = iter(loader)
        with pytest.raises(OSError):
            list(batches)
        with pytest.warns(croupier.CroupierWarning, match=r"a\.txt\?\.\.\."):
            list(batches)
        until(lambda: "a.txt?" in repr(master.status(loader.job)))
        assert SECRET not in repr(master.status(loader.job))
    assert SECRET not in capfd.readouterr().err


def test_a_saved_index_or_list_is_private_if_it_holds_a_signature(server, tmp_path, usual_umask):
    (tmp_path / "a.txt").write_text("a\n")
    for name, data, wanted in [("web", server.urls, 0o600), ("disk", [tmp_path / "a.txt"], 0o644)]:
        index, saved = tmp_path / f"{name}.index", tmp_path / f"{name}.list"
        assert SECRET not in output_of("index", *data, "-o", index)
        with saved.open("w") as stdout:
            subprocess.run([*COMMAND, "inspect", "--list", *data], stdout=stdout, check=True)
        assert (mode(index), mode(saved)) == (wanted, wanted)
    for data in [tmp_path / "web.index", f"@{tmp_path}/web.list"]:
        assert list(Loader(data, 4, shuffle=False)) == [[b"a", b"b", b"c", b"d"]]
    refusal = output_of("inspect", "--list", *server.urls, status=1)
    assert "> NAME.list" in refusal and SECRET not in refusal


@pytest.mark.parametrize("line", [f"root:{SECRET}:0", f"{SECRET}://a/b", f"hf://{SECRET}/../x"])
def test_an_error_quotes_no_line_of_a_file_that_is_given_as_a_list(
    master, job, server, tmp_path, line
):
    server.files["/private"] = f"\n{line}\n".encode()
    (tmp_path / "private").write_bytes(server.files["/private"])
    # The server refuses a relative entry, which has no signature.
    for place in [tmp_path / "private", f"{server.origin}/private?{SECRET}"]:
        flags = ["--addr", master.addr, "--job", job]
        shown = output_of("job", "submit", f"@{place}", *flags, status=1)
        assert "line 2 of this list" in shown and SECRET not in shown


def test_the_state_folder_is_private_and_an_open_one_is_closed(tmp_path, usual_umask):
    state = tmp_path / "new/state"

    def modes_under_a_master():
        with Master(state.parent) as master, croupier.Client(master.addr, "kept") as client:
            client.set_dataset(length=10)
        return mode(state), mode(state / "lock"), mode(state / "state.redb")

    def open_up():
        for path in [state, *state.iterdir()]:
            path.chmod(0o755 if path.is_dir() else 0o644)

    assert modes_under_a_master() == (0o700, 0o600, 0o600)
    assert mode(state.parent) == 0o755
    open_up()
    assert modes_under_a_master() == (0o700, 0o600, 0o600)
    (state / "notes.txt").touch()
    open_up()
    assert modes_under_a_master() == (0o755, 0o600, 0o600)
    assert mode(state / "notes.txt") == 0o644


def test_the_state_folder_of_a_run_is_private(tmp_path, usual_umask):
    trainer = f"""if True:
        import glob, os, croupier
        for path in glob.glob("{tmp_path}/croupier-*") + glob.glob("{tmp_path}/croupier-*/*"):
            print(oct(os.stat(path).st_mode & 0o777))
        with croupier.Client() as client:
            list(client.batches(0, 4))
    """
    command = [*COMMAND, "run", "--length", "4", "--", sys.executable, "-c", trainer]
    printed = run(command, env={**os.environ, "TMPDIR": str(tmp_path)})
    assert [line.split()[-1] for line in printed.splitlines()] == ["0o700", "0o600", "0o600"]


# The interpreter may lie where others cannot read, so the child changes its user after its imports.
AS_ANOTHER_USER = f"""
import encodings.idna, http.client, json, os, sys, croupier
os.setuid({NOBODY})
answers = {{}}
for path in ["/page.json", "/metrics", "/healthz"]:
    connection = http.client.HTTPConnection(sys.argv[1])
    token = os.environ.get("CROUPIER_TOKEN")
    connection.request("GET", path, headers={{"Authorization": f"Bearer {{token}}"}})
    answers[path] = connection.getresponse().status
try:
    with croupier.Client(sys.argv[1], "theirs") as client:
        answers["grpc"] = client.set_dataset(length=1)
except croupier.Unauthenticated as error:
    answers["grpc"] = str(error)
print(json.dumps(answers))
"""


def answers_to_another_user(master):
    folder = Path(tempfile.gettempdir())
    return json.loads(run([sys.executable, "-c", AS_ANOTHER_USER, master.addr], cwd=folder))


@needs_root
def test_a_master_without_a_token_serves_only_its_own_user(master):
    answers = answers_to_another_user(master)
    refusal = answers.pop("grpc")
    assert "only the user who started it" in refusal and "CROUPIER_TOKEN" in refusal
    assert answers == {"/page.json": 403, "/metrics": 403, "/healthz": 200}
    assert "theirs" not in master.jobs()


@needs_root
@pytest.mark.parametrize("variable", ["CROUPIER_TOKEN", "CROUPIER_INSECURE"])
def test_a_token_or_insecure_lets_another_user_in(tmp_path, monkeypatch, variable):
    monkeypatch.setenv(variable, "true")
    with Master(tmp_path) as master:
        answers = answers_to_another_user(master)
    assert answers == {"/page.json": 200, "/metrics": 200, "/healthz": 200, "grpc": 0}
