"""Tokens, TLS and client certificates."""

import pytest
from harness import Master, run

import croupier


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A token, an authority, two certificates that it signed, and a stranger's."""
    folder = tmp_path_factory.mktemp("secrets")
    (folder / "token").write_text("secret\n")
    leaf = "-addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1"
    signed = f"{leaf} -CA ca.pem -CAkey ca.key"
    for name, extra in [("ca", ""), ("master", signed), ("client", signed), ("stranger", leaf)]:
        line = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        run(
            f"{line} -subj /CN={name} -keyout {name}.key -out {name}.pem {extra}".split(),
            cwd=folder,
        )
    return folder


@pytest.fixture(scope="module")
def guarded(files):
    flags = {"token-file": "token", "tls-cert": "master.pem", "tls-key": "master.key"}
    flags["tls-client-ca"] = "ca.pem"
    with Master(files, *(f"--{flag}={files / name}" for flag, name in flags.items())) as master:
        yield master


def credentials(files, **changes):
    names = {"token_file": "token", "tls_ca": "ca.pem", "tls_cert": "client.pem"}
    names = {**names, "tls_key": "client.key", **changes}
    return {option: files / name for option, name in names.items() if name}


def test_a_client_with_every_credential_reads(guarded, files, job):
    with croupier.Client(guarded.addr, job, **credentials(files)) as client:
        client.set_dataset(length=20)
        assert [n for batch in client.batches(0, 8) for n in batch.ids] == list(range(20))


def test_a_loader_takes_them_from_the_variables(guarded, files, monkeypatch):
    from croupier.torch import Loader

    monkeypatch.setenv("CROUPIER_ADDR", guarded.addr)
    monkeypatch.setenv("CROUPIER_TOKEN", "secret")
    for name, file in [
        ("CA", "ca.pem"),
        ("CLIENT_CERT", "client.pem"),
        ("CLIENT_KEY", "client.key"),
    ]:
        monkeypatch.setenv(f"CROUPIER_TLS_{name}", str(files / file))
    loader = Loader(range(20), 10)
    assert [n for batch in loader for n in batch.tolist()] == list(range(20))
    assert guarded.jobs()
    loader.close()


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"token_file": None}, "needs a token"),
        ({"tls_cert": None, "tls_key": None}, "needs a client certificate"),
        ({"tls_cert": None, "tls_key": None, "tls_ca": None}, "needs TLS"),
        ({"tls_cert": "stranger.pem", "tls_key": "stranger.key"}, "TLS failed"),
        ({"tls_ca": "stranger.pem"}, "TLS failed"),
    ],
)
def test_a_refusal_names_its_cause_and_is_not_retried(guarded, files, job, changes, words):
    client = croupier.Client(guarded.addr, job, **credentials(files, **changes))
    with client, pytest.raises(croupier.Unauthenticated, match=words):
        client.set_dataset(length=20)
