"""The one place where what libraries raise and log becomes an error for the user."""

import logging
from contextvars import ContextVar
from types import TracebackType

from cropctl.errors import InputError
from cropctl.images.source import ByteSource

_reading: ContextVar[bool] = ContextVar("reading", default=False)

# These two log each oddity of a file. The filter lets through all that the host program's own calls log.
for _library in ("imagecodecs", "tifffile"):
    logging.getLogger(_library).addFilter(lambda record: not _reading.get())


class Faults:
    """A context in which EOFError means a truncated file, and any other surprise a corrupt one."""

    def __init__(self, kind: str, source: ByteSource) -> None:
        self._kind, self._source = kind, source

    def __enter__(self) -> None:
        self._token = _reading.set(True)

    def __exit__(self, _: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        _reading.reset(self._token)
        if self._source.failure is not None:
            raise self._source.failure from None
        if isinstance(error, Exception) and not isinstance(error, InputError | MemoryError):
            state = "truncated" if isinstance(error, EOFError) else "corrupt"
            cause = " ".join(str(error).split())[:200] or type(error).__name__
            raise InputError(f"is a {state} {self._kind} ({cause}); copy it again or remove it") from error
