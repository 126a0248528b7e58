"""A worker whose record 3 raises or gets it a SIGTERM, in each of the ways to end a client."""

import atexit
import contextlib
import signal
import sys
import threading

import croupier

addr, job, style, event = sys.argv[1:]


def connect():
    return croupier.Client(addr, job, on_failure="warn")


def work(record):
    if record == 3 and event == "raise":
        raise ValueError("not an image")
    if record == 3 and event != "none":
        signal.raise_signal(signal.SIGINT if event == "ctrl-c" else signal.SIGTERM)
    print(record, flush=True)


def read(client):
    for record in client.records(0):
        work(record)


def in_with():
    with connect() as client:
        read(client)


def in_finally():
    client = connect()
    try:
        read(client)
    finally:
        client.close()


def bare():
    read(connect())


def wrapped():
    client = connect()
    for record in (record for record in client.records(0)):
        work(record)


def logged():
    try:
        bare()
    except ValueError:
        sys.exit(1)


def in_thread():
    thread = threading.Thread(target=bare)
    thread.start()
    thread.join()


def closed_at_exit():
    client = connect()
    atexit.register(client.close)
    with contextlib.suppress(croupier.PassFinished):
        while True:
            work(client.next_record(0))


def closed_by_handler():
    client = connect()
    signal.signal(signal.SIGTERM, lambda *_: (client.close(), sys.exit(143)))
    read(client)


signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGTERM, lambda *_: sys.exit(1 if event == "exit-1" else 143))
globals()[style]()
