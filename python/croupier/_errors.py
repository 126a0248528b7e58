"""One exception class for each reason that the master or the client can give."""

import inspect
import os
import warnings

from ._native import without_secrets


class Error(Exception):
    """The base of all of Croupier's errors."""


class PassFinished(Error):
    """The job is already past this pass. Go on to the next."""


class NoMoreTasks(Error):
    """All of the pass is dealt, but another trainer may hand a task back. Ask again."""


class PassNotStarted(Error):
    """The job has not reached this pass yet. Ask again."""


class AllTasksFailed(Error):
    """Every task of the pass failed. The message gives the causes."""


class PassStalled(Error):
    """Nobody finishes the current pass: every trainer waits for a later one, or has left."""


class TasksFailed(Error):
    """The pass has failed records. `on_failure="warn"` goes on without them."""


class LeaseLost(Error):
    """The records are from an earlier attempt, pass or restore."""


class UnknownJob(Error):
    """The master has no such job."""


class DatasetMismatch(Error):
    """The job has another data set than the request or the position."""


class BadData(Error):
    """Files are missing, damaged or changed."""


class InvalidArgument(Error, ValueError):
    """An argument has a value that is not allowed."""


class LimitExceeded(Error):
    """A request is past one of the stated limits."""


class Unauthenticated(Error):
    """The token or certificate is missing or wrong."""


class PermissionDenied(Error):
    """The files are outside the master's data roots."""


class Unavailable(Error):
    """No master, or no storage, answered in time."""


class Closed(Error):
    """The object is closed, or was inherited through a fork."""


class Internal(Error):
    """A fault in Croupier, or a peer that does not speak its protocol."""


class CroupierWarning(UserWarning):
    """Training goes on, but not as planned: records failed, or the master is out of reach."""


_BY_NAME = {error.__name__.upper(): error for error in Error.__subclasses__()}
_PACKAGE = os.path.dirname(__file__) + os.sep


def from_reason(reason: str, message: str) -> Error:
    return _BY_NAME.get(reason.replace("_", ""), Error)(message)


def describe(cause: str | BaseException) -> str:
    """An exception's class and message, as text that the binding accepts."""
    if isinstance(cause, BaseException):
        cause = f"{type(cause).__name__}: {cause}"
    # An error may quote a file's name or a record's bytes that are not UTF-8.
    return str(cause).encode(errors="backslashreplace").decode()


def of_rank(rank: int, description: str) -> Error:
    """Rebuilds another rank's error. Any class but Croupier's own becomes `Error`."""
    kind = _BY_NAME.get(description.partition(":")[0].upper(), Error)
    return kind(f"rank {rank} failed: {description}")


def warn(message: str) -> None:
    """Warns, and attributes the warning to the first caller outside this package."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    # A message may quote a user's exception, and that a signed URL.
    warnings.warn(without_secrets(message), CroupierWarning, stacklevel=level)
