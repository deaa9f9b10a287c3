"""The errors that a user can cause. Each message says where, what, and how to go on."""

import errno
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any, NamedTuple, Self

_MOST_CHOICES_SHOWN = 20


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


class Choice(NamedTuple):
    """One way on from a stop."""

    purpose: str  # such as `for masks in gtFine`
    keys: Mapping[str, Any]  # of `input`, spelled as `masks.path` is. Those of `ignore` are added


class NeedsChoice(PipelineError):
    """The input has several readings, or files that would be lost. Each choice is printed as a command."""

    def __init__(self, cause: str, choices: Sequence[Choice]) -> None:
        ways = []
        for purpose, keys in choices:
            settings = [f"`input.{key}: {value}`" for key, value in keys.items() if value]
            ways.append(f"{purpose}, set {' and '.join(settings)}")
        super().__init__(cause, "; or ".join(ways))
        self.choices = choices

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.cause, self.choices)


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


def suggest(name: object, choices: Iterable[str]) -> str:
    """Returns the remedy for a wrong name: the nearest valid name, or else all of them."""
    valid = list(choices)
    by_lower_case = {choice.lower(): choice for choice in valid}
    nearest = get_close_matches(str(name).lower(), by_lower_case, n=1)
    if nearest:
        return f"did you mean `{by_lower_case[nearest[0]]}`?"
    remedy = f"choose from {', '.join(valid[:_MOST_CHOICES_SHOWN])}"
    if len(valid) > _MOST_CHOICES_SHOWN:
        remedy += f", and {len(valid) - _MOST_CHOICES_SHOWN:,} more"
    return remedy


def unreadable(where: str, error: OSError) -> InputError:
    """Returns the error for a file that cannot be read. Raises if the machine or the store is at fault."""
    if isinstance(error, CropctlError):
        raise error
    fault = machine_fault(error)
    if fault:
        raise fault from None
    cause = f"{where} cannot be read: {error.strerror or error}"
    if error.errno == errno.EBADMSG:
        return InputError(cause, "fetch it again")
    return InputError(cause, "make it readable, or remove it")


## Limits of the machine


class _MachineLimit(NamedTuple):
    cause: str
    remedy: str


_NO_MEMORY = _MachineLimit(
    "this machine ran out of memory",
    "lower --workers or --memory, or raise the limit (ulimit -v, or the container's)",
)
_NO_THREADS = _MachineLimit(
    "this machine cannot start another thread or process",
    "lower --workers, or raise the limit (ulimit -u and -v)",
)
_NO_FILES = _MachineLimit(
    "this machine cannot open another file",
    "lower --workers, or raise the limit (ulimit -n)",
)
_NO_TEMPORARY_SPACE = _MachineLimit(
    "this machine has no room for temporary files",
    "set TMPDIR to a writable folder with free space",
)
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
    "No usable temporary directory": _NO_TEMPORARY_SPACE,
}


def machine_fault(error: BaseException) -> MachineError | None:
    """Returns the error to raise instead, if `error` comes from a limit of the machine."""
    if isinstance(error, MachineError):
        return error
    if isinstance(error, CropctlError):
        return None
    if isinstance(error, UnicodeEncodeError) and sys.getfilesystemencoding() != "utf-8":
        return MachineError(f"this machine's locale cannot spell `{error.object}`", "set PYTHONUTF8=1")
    limit = _limit_behind(error)
    if limit is None:
        return None
    return MachineError(limit.cause, limit.remedy)


def _limit_behind(error: BaseException) -> _MachineLimit | None:
    if isinstance(error, MemoryError):
        return _NO_MEMORY
    number = getattr(error, "errno", 0)
    if number in _LIMITS_BY_ERRNO:
        return _LIMITS_BY_ERRNO[number]
    if isinstance(error, OSError | RuntimeError | ImportError):
        for words, limit in _LIMITS_BY_WORDS.items():
            if words in str(error):
                return limit
    return None


@contextmanager
def naming_machine_limits() -> Iterator[None]:
    """A context in which running out of memory, threads or files becomes a `MachineError`."""
    try:
        yield
    except Exception as error:
        fault = machine_fault(error)
        if fault:
            raise fault from None
        raise


def no_temporary_space(error: Exception) -> MachineError:
    """Returns the error to raise when a temporary file cannot be written."""
    fault = machine_fault(error)
    if fault:
        return fault
    return MachineError(_NO_TEMPORARY_SPACE.cause, f"{_NO_TEMPORARY_SPACE.remedy} ({error})")
