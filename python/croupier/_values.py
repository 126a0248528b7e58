"""The values in a row or an array that only Python's own libraries can make."""

import struct
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from functools import cache
from typing import Any, SupportsIndex
from uuid import UUID
from zoneinfo import ZoneInfo

from ._errors import BadData

_EPOCH = datetime(1970, 1, 1)


class _Precise:
    """Python's times end at microseconds. As in pandas, `nanosecond` holds the rest."""

    nanosecond = 0

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return (*super().__reduce_ex__(protocol)[:2], {"nanosecond": self.nanosecond})


class PreciseDatetime(_Precise, datetime):
    pass


class PreciseTime(_Precise, time):
    pass


class PreciseTimedelta(_Precise, timedelta):
    pass


def _with_rest(precise: _Precise, nanoseconds: int) -> Any:
    precise.nanosecond = nanoseconds % 1000
    return precise


def to_array(record: bytes | bytearray, dtype: str) -> Any:
    """`dtype` may start with the record's shape, as `(3,32,32)uint8` does."""
    import numpy

    writable = record if isinstance(record, bytearray) else bytearray(record)
    kind = numpy.dtype(dtype)
    flat = numpy.frombuffer(writable, kind.base.newbyteorder("<"))
    return flat.reshape(kind.shape) if kind.shape else flat


def _date(data: bytes) -> date:
    return _EPOCH.date() + timedelta(days=int.from_bytes(data, "big", signed=True))


def _time(data: bytes) -> Any:
    nanoseconds = int.from_bytes(data, "big")
    at = (_EPOCH + timedelta(microseconds=nanoseconds // 1000)).time()
    if nanoseconds % 1000 == 0:
        return at
    return _with_rest(PreciseTime(at.hour, at.minute, at.second, at.microsecond), nanoseconds)


def _duration(data: bytes) -> Any:
    seconds, nanoseconds = struct.unpack_from(">qI", data)
    if nanoseconds % 1000 == 0:
        return timedelta(0, seconds, nanoseconds // 1000)
    return _with_rest(PreciseTimedelta(0, seconds, nanoseconds // 1000), nanoseconds)


def _timestamp(data: bytes) -> Any:
    since, zone = _duration(data), data[12:].decode()
    moment = _EPOCH + since
    if zone:
        moment = moment.replace(tzinfo=timezone.utc).astimezone(_zone(zone))
    if not isinstance(since, _Precise):
        return moment
    return _with_rest(PreciseDatetime.combine(moment.date(), moment.timetz()), since.nanosecond)


@cache
def _zone(name: str) -> tzinfo | None:
    if name == "UTC":
        return timezone.utc
    return datetime.strptime(name, "%z").tzinfo if name[0] in "+-" else ZoneInfo(name)


# The decoder for each extension type, by its code in docs/reference/formats.md.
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
