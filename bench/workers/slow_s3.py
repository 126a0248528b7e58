"""PORT FOLDER: as much of S3 as a reader needs. The bucket `ms30` answers 30 ms late.

Every bucket holds the folder's files. It checks no signature, and the kernel copies the bytes, so
that it leaves the cores to the reader.
"""

import sys
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

FILES = {path.name: path for path in sorted(Path(sys.argv[2]).iterdir())}
SIZES = {key: path.stat().st_size for key, path in FILES.items()}
VERSION = {"ETag": '"1"', "Last-Modified": formatdate(0, usegmt=True)}


def listing(prefix: str) -> bytes:
    objects = "".join(
        f'<Contents><Key>{key}</Key><Size>{size}</Size><ETag>"1"</ETag>'
        "<LastModified>1970-01-01T00:00:00Z</LastModified></Contents>"
        for key, size in SIZES.items()
        if key.startswith(prefix)
    )
    return f"<ListBucketResult>{objects}</ListBucketResult>".encode()


def span(header: str, size: int) -> range:
    first, last = header.removeprefix("bytes=").split("-")
    if not first:
        return range(max(0, size - int(last)), size)
    return range(int(first), min(size, int(last or size) + 1))


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def begin(self, status: int, length: int, headers: dict[str, str]) -> None:
        self.send_response_only(status)
        for name, value in {"Content-Length": str(length), **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        bucket, _, key = url.path[1:].partition("/")
        time.sleep(int(bucket.removeprefix("ms")) / 1000)
        if not key:
            body = listing(parse_qs(url.query).get("prefix", [""])[0])
            self.begin(200, len(body), {})
            self.wfile.write(body)
        elif key in FILES:
            self.send_object(key)
        else:
            self.begin(404, 0, {})

    do_HEAD = do_GET

    def send_object(self, key: str) -> None:
        part = span(self.headers.get("Range", "bytes=0-"), SIZES[key])
        if "Range" in self.headers:
            place = f"bytes {part.start}-{part.stop - 1}/{SIZES[key]}"
            self.begin(206, len(part), {**VERSION, "Content-Range": place})
        else:
            self.begin(200, len(part), VERSION)
        if self.command == "GET":
            with FILES[key].open("rb") as file:
                self.connection.sendfile(file, part.start, len(part))


class Server(ThreadingHTTPServer):
    request_queue_size = 1024


Server(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
