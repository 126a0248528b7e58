"""The values in a row or an array that only Python's own libraries can make."""

import struct
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from functools import cache
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from ._errors import BadData

_EPOCH = datetime(1970, 1, 1)


def to_array(record: bytes | bytearray, dtype: str) -> Any:
    import numpy

    writable = record if isinstance(record, bytearray) else bytearray(record)
    return numpy.frombuffer(writable, numpy.dtype(dtype).newbyteorder("<"))


def _date(data: bytes) -> date:
    return _EPOCH.date() + timedelta(days=int.from_bytes(data, "big", signed=True))


def _time(data: bytes) -> time:
    return (_EPOCH + timedelta(microseconds=int.from_bytes(data, "big") // 1000)).time()


def _duration(data: bytes) -> timedelta:
    seconds, nanoseconds = struct.unpack_from(">qI", data)
    return timedelta(seconds=seconds, microseconds=nanoseconds // 1000)


def _timestamp(data: bytes) -> datetime:
    moment, zone = _EPOCH + _duration(data), data[12:].decode()
    return moment.replace(tzinfo=timezone.utc).astimezone(_zone(zone)) if zone else moment


@cache
def _zone(name: str) -> tzinfo | None:
    if name == "UTC":
        return timezone.utc
    return datetime.strptime(name, "%z").tzinfo if name[0] in "+-" else ZoneInfo(name)


# By their codes in docs/formats.md.
_EXTENSIONS: dict[int, Callable[[bytes], Any]] = {
    1: _date,
    2: _time,
    3: _timestamp,
    4: _duration,
    5: lambda data: Decimal(data.decode()),
    6: int,
    8: lambda data: UUID(bytes=data),
}


def from_extension(code: int, data: bytes) -> Any:
    try:
        return _EXTENSIONS[code](data)
    except (ArithmeticError, LookupError, ValueError, struct.error) as error:
        raise BadData(
            f"a row holds a value that Python cannot make ({error!r}), such as a date after "
            "9999 or an unknown time zone; leave its column out with columns="
        ) from error
