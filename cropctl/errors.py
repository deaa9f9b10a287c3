"""The errors that a user can cause. Each message says where, what, and how to go on."""

import errno
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Self


class CropctlError(Exception):
    """Base of every error that cropctl raises on purpose."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(f"{cause}; {remedy}" if remedy else cause)
        self.cause = cause  # where the fault is, and what it is
        self.remedy = remedy

    @classmethod
    def from_error(cls, error: Exception, prefix: str = "") -> Self:
        """Makes an error of this class from another. `prefix` says where it lies, such as in which file."""
        if isinstance(error, CropctlError):
            return cls(prefix + error.cause, error.remedy)
        return cls(f"{prefix}{error}")


class ParameterError(CropctlError, ValueError):
    """A parameter is wrong, in itself or for the array that it is applied to."""


class PipelineError(ParameterError):
    """A job cannot start as it is written. Nothing was changed."""


class InputError(CropctlError, ValueError):
    """An input file cannot be used."""


class AmbiguousInput(InputError):
    """A sound file that has two readings, or would lose something. The message ends with the flags to paste.

    If most inputs raise it as they are opened, the job stops before it writes anything.
    """


class OutputError(CropctlError):
    """The output cannot be written, or is not what its manifest says."""


class MachineError(OutputError):
    """The machine has run out of something. No input is at fault, so `on_error: skip` does not apply."""


_MOST_CHOICES = 20
_NO_MEMORY = (
    "ran out of memory; lower --workers or --memory, or raise the limit (ulimit -v, or the container's)"
)
_NO_THREADS = "cannot start another thread or process; lower --workers, or raise the limit (ulimit -u and -v)"
_NO_FILES = "cannot open another file; lower --workers, or raise the limit (ulimit -n)"
_NO_TEMP = "has no room for temporary files; set TMPDIR to a writable folder with free space"
_LIMITS_BY_ERRNO = {
    errno.ENOMEM: _NO_MEMORY,
    errno.EAGAIN: _NO_THREADS,
    errno.EMFILE: _NO_FILES,
    errno.ENFILE: _NO_FILES,
}
# Python and the dynamic loader tell of these only in words.
_LIMITS_BY_WORDS = {
    "can't start new thread": _NO_THREADS,
    "failed to map segment": _NO_MEMORY,
    "No usable temporary directory": _NO_TEMP,
}


def machine_fault(error: BaseException) -> MachineError | None:
    """The error to raise in place of this one, if it comes from a limit of the machine."""
    if isinstance(error, CropctlError):
        return error if isinstance(error, MachineError) else None
    if isinstance(error, UnicodeEncodeError) and sys.getfilesystemencoding() != "utf-8":
        return MachineError(f"this machine's locale cannot spell `{error.object}`", "set PYTHONUTF8=1")
    limit = _NO_MEMORY if isinstance(error, MemoryError) else _LIMITS_BY_ERRNO.get(getattr(error, "errno", 0))
    if isinstance(error, OSError | RuntimeError | ImportError):
        limit = limit or next(
            (limit for words, limit in _LIMITS_BY_WORDS.items() if words in str(error)), None
        )
    return MachineError(f"this machine {limit}") if limit else None


def unreadable(where: str, error: OSError) -> InputError:
    """Returns the error for a file that cannot be read. Raises if the machine or the store is at fault."""
    if isinstance(error, CropctlError):
        raise error
    if fault := machine_fault(error):
        raise fault from None
    remedy = "fetch it again" if error.errno == errno.EBADMSG else "make it readable, or remove it"
    return InputError(f"{where} cannot be read: {error.strerror or error}", remedy)


@contextmanager
def naming_machine_limits() -> Iterator[None]:
    """A context in which running out of memory, threads or files becomes a `MachineError`."""
    try:
        yield
    except Exception as error:
        if fault := machine_fault(error):
            raise fault from None
        raise


def no_temporary_space(error: Exception) -> MachineError:
    """The error to raise when a temporary file cannot be written."""
    return machine_fault(error) or MachineError(f"this machine {_NO_TEMP} ({error})")


def suggest(name: object, choices: Iterable[str]) -> str:
    """The way out of a wrong name: the nearest valid one, or else all of them."""
    valid = list(choices)
    by_lower_case = {choice.lower(): choice for choice in valid}
    if nearest := get_close_matches(str(name).lower(), by_lower_case, n=1):
        return f"did you mean `{by_lower_case[nearest[0]]}`?"
    more = f", and {len(valid) - _MOST_CHOICES:,} more" if len(valid) > _MOST_CHOICES else ""
    return f"choose from {', '.join(valid[:_MOST_CHOICES])}{more}"
