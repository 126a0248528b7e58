"""A real S3 server on loopback: SeaweedFS, with the bucket `data`."""

import json
import os
import socket
import subprocess
import urllib.request
from contextlib import ExitStack, contextmanager

from harness import until

PORTS = ["filer", "s3", "master", "volume"]
KEYS = {"accessKey": "test-key", "secretKey": "test-secret"}
FLAGS = """-dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.peers=none
    -master.volumeSizeLimitMB=64 -volume.minFreeSpace=0 -volume.max=32 -s3 -s3.config=s3.json
    -filer.localSocket=filer.sock -s3.port.iceberg=0 -s3.localSocket=s3.sock"""


class S3:
    def __init__(self, ports):
        self._ports = ports
        endpoint = f"http://127.0.0.1:{ports['s3.port']}"
        # An explicit endpoint and keys, so that nothing asks a metadata service.
        self.variables = {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ENDPOINT_URL_S3": endpoint,
            "AWS_ACCESS_KEY_ID": KEYS["accessKey"],
            "AWS_SECRET_ACCESS_KEY": KEYS["secretKey"],
            "AWS_REGION": "us-east-1",
            "NO_PROXY": "127.0.0.1",
        }

    def put(self, key, content):
        """Through the filer, which needs no signature."""
        url = f"http://127.0.0.1:{self._ports['filer.port']}/buckets/data/{key}"
        headers = {"Content-Type": "application/octet-stream"}
        request = urllib.request.Request(url, content, headers, method="PUT")
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()

    def is_ready(self):
        try:
            self.put(".ready", b"yes")
            socket.create_connection(("127.0.0.1", self._ports["s3.port"])).close()
        except OSError:
            return False
        return True


def _free_ports():
    with ExitStack() as stack:
        flags = [f"{name}.port{kind}" for name in PORTS for kind in ("", ".grpc")]
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in flags]
        return {flag: each.getsockname()[1] for flag, each in zip(flags, sockets, strict=True)}


@contextmanager
def s3_server(folder):
    identity = {"name": "test", "actions": ["Read", "List", "Write"], "credentials": [KEYS]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    # Another process can take a port between our choice and the server's start.
    for _ in range(5):
        ports = _free_ports()
        command = ["weed", "server", *FLAGS.split(), *(f"-{f}={p}" for f, p in ports.items())]
        environment = os.environ | {"TMPDIR": str(folder)}
        with (
            (folder / "log").open("w") as log,
            subprocess.Popen(command, cwd=folder, env=environment, stderr=log) as server,
        ):
            try:
                s3 = S3(ports)
                until(lambda: server.poll() is not None or s3.is_ready())  # noqa: B023
                if server.poll() is None:
                    yield s3
                    return
            finally:
                server.kill()
    raise AssertionError((folder / "log").read_text())
