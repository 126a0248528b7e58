"""Messages between the training process and a worker. Only small ones pass through the socket."""

import os
import select
import socket
import struct
from typing import Any, NamedTuple

from .rows import decode, encode
from .segments import Segment

# A message's number, whether it is urgent, its size and how many segments come with it.
_HEADER = struct.Struct("q?qq")
# A socket that is ready for writing has room for a message of this size, so sending never blocks.
_INLINE_BYTES = 16 << 10
# A message below this size is copied out of its segment, so that it holds no file descriptor.
_MAPPED_BYTES = 1 << 20
_DESCRIPTORS_PER_CALL = 200


class Message(NamedTuple):
    number: int
    is_urgent: bool
    data: memoryview
    segments: list[Segment]

    def load(self) -> Any:
        return decode(self.data, self.segments)


class Pipe:
    """One end of a connection. Raises `EOFError` or `ConnectionError` once the other is gone."""

    def __init__(self, end: socket.socket) -> None:
        end.setblocking(True)
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 16 * _INLINE_BYTES)
        self._socket = end

    def can_receive(self, seconds: float) -> bool:
        return self._is_ready(select.POLLIN, seconds)

    def can_send(self) -> bool:
        return self._is_ready(select.POLLOUT, 0)

    def send(self, number: int, value: Any, is_urgent: bool = False) -> None:
        segments: list[Segment] = []
        parts = encode(value, segments)
        size = sum(map(len, parts))
        if size > _INLINE_BYTES:
            segments.append(Segment.holding(parts))
            parts = []
        data = b"".join([_HEADER.pack(number, is_urgent, size, len(segments)), *parts])
        for first in range(0, len(segments), _DESCRIPTORS_PER_CALL):
            some = segments[first : first + _DESCRIPTORS_PER_CALL]
            sent = socket.send_fds(self._socket, [data], [each.descriptor for each in some])
            self._socket.sendall(data[sent:])
            data = b"\0"
        if not segments:
            self._socket.sendall(data)

    def receive(self) -> Message:
        segments: list[Segment] = []
        number, is_urgent, size, count = _HEADER.unpack(self._read(_HEADER.size, segments))
        data = memoryview(self._read(size if size <= _INLINE_BYTES else 0, segments))
        while len(segments) < count:
            self._read(1, segments)
        if size > _INLINE_BYTES:
            body = segments.pop()
            data = body.mapped if size >= _MAPPED_BYTES else memoryview(body.read(0, size))
        return Message(number, is_urgent, data, segments)

    def hang_up(self) -> None:
        """Ends the connection. Closing would not, since forked processes may hold this end too."""
        self._socket.shutdown(socket.SHUT_RDWR)

    def _is_ready(self, event: int, seconds: float) -> bool:
        poll = select.poll()
        poll.register(self._socket, event)
        return bool(poll.poll(1000 * seconds))

    def _read(self, size: int, segments: list[Segment]) -> bytearray:
        data = bytearray()
        while len(data) < size:
            more, descriptors, flags, _ = socket.recv_fds(
                self._socket, size - len(data), _DESCRIPTORS_PER_CALL
            )
            for descriptor in descriptors:
                os.set_inheritable(descriptor, False)
                segments.append(Segment(descriptor))
            if flags & socket.MSG_CTRUNC:
                raise OSError("too many open files to receive a batch; raise `ulimit -n`")
            if not more:
                raise EOFError
            data += more
        return data

    def __del__(self) -> None:
        self._socket.close()
