"""Who is named when training waits for data, and why."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch.distributed as dist
from harness import COMMAND, run, until, write_numbers
from ranks import on_ranks

import croupier
from croupier.torch import Loader, Mix, Source

SLOW_SECONDS = 0.1


def slowly(record):
    time.sleep(SLOW_SECONDS)
    return int(record)


@contextmanager
def web_server(folder, before_reply):
    """Gives the URL of `folder`. `before_reply` gets the name of each file that is asked for."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            before_reply(self.path[1:])
            content = (folder / self.path[1:]).read_bytes()
            first, last = self.headers.get("Range", "bytes=0-").removeprefix("bytes=").split("-")
            part = content[int(first) : int(last or len(content)) + 1]
            self.send_response(206)
            end = int(first) + len(part) - 1
            self.send_header("Content-Range", f"bytes {first}-{end}/{len(content)}")
            self.send_header("Content-Length", str(len(part)))
            self.end_headers()
            self.wfile.write(part)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def check_named(results, rank, cause):
    """All ranks give one answer, and the others' time counts as waiting for the slowest."""
    assert {(each.slowest_rank, each.cause) for each in results} == {(rank, cause)}
    for other, waits in enumerate(results):
        assert waits.share == pytest.approx(waits.reading + waits.decoding + waits.master)
        assert other == rank or waits.other_ranks > results[rank].other_ranks


def decode_slowly_on_rank_1(addr):
    transform = slowly if dist.get_rank() == 1 else int
    mix = Mix({"a": Source(range(50), weight=1), "b": Source(range(9), weight=1)})
    results = []
    for name, data, options in [
        ("alone", range(300), {}),
        ("workers", range(300), {"num_workers": 1, "addr": addr}),
        ("mixed", mix, {"addr": addr}),
    ]:
        with Loader(data, 1, transform=transform, name=f"waits-{name}", **options) as loader:
            for _ in loader.steps(12):
                pass
            results.append(loader.waits())
            if "addr" in options and dist.get_rank() == 0:
                status = [*COMMAND, "status", "--addr", addr, "--job", loader.job]
                until(lambda status=status: "(decoding, rank 1)" in run(status))
            dist.barrier()
    return results


def test_a_slow_transform_is_named_by_all_ranks_and_by_the_master(master):
    for results in zip(*on_ranks(3, decode_slowly_on_rank_1, master.addr), strict=True):
        check_named(results, 1, "decoding")


def read_once_indexed(pattern, indexed):
    with Loader(pattern, 1, transform=int, lanes=2) as loader:
        assert len(loader) == 20
        dist.barrier()
        indexed.touch()
        return [int(batch) for batch in loader], loader.waits()


def test_a_slow_file_is_blamed_on_the_rank_that_reads_it(tmp_path):
    write_numbers(tmp_path, 40, files=2)
    indexed = tmp_path / "indexed"

    def delay(name):
        if name == "001.recordio" and indexed.exists():
            time.sleep(20 * SLOW_SECONDS)

    with web_server(tmp_path, delay) as url:
        pattern = url + "/{000..001}.recordio"
        ids, results = zip(*on_ranks(2, read_once_indexed, pattern, indexed), strict=True)
    assert ids[1] == list(range(20, 40))
    check_named(results, 1, "reading")


def test_time_outside_the_loader_is_no_wait():
    with Loader(range(10), 1, transform=slowly) as loader:
        loader.peek()
        assert loader.waits() is None
        batches = iter(loader)
        next(batches)
        first = loader.waits()
        assert (first.slowest_rank, first.cause, first.other_ranks) == (0, "decoding", 0)
        until(lambda: loader.waits().share < first.share / 2)


@pytest.mark.parametrize("kind", ["client", "loader"])
def test_a_trainer_that_hangs_in_a_read_shows_as_waiting(master, job, tmp_path, kind):
    write_numbers(tmp_path, 10)
    answers = threading.Event()
    answers.set()

    def reading():
        waits = [trainer["waits"] for trainer in master.status(job)["trainers"]]
        return [each for each in waits if each and each["reading"] > 0.5]

    with web_server(tmp_path, lambda _: answers.wait()) as url, ThreadPoolExecutor() as pool:
        if kind == "client":
            trainer = croupier.Client(master.addr, job)
            trainer.set_dataset(f"{url}/000.recordio")
            records = trainer.records(0)
        else:
            records = trainer = Loader(f"{url}/000.recordio", 1, addr=master.addr, job=job)
            assert len(trainer) == 10
        with trainer:
            answers.clear()
            try:
                taken = pool.submit(list, records)
                (waits,) = until(reading)
            finally:
                answers.set()
            assert len(taken.result()) == 10
    assert waits["slowest_rank"] == (None if kind == "client" else 0)
