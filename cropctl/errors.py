"""The errors that a user can cause. Each message says where, what, and how to go on."""

from collections.abc import Iterable
from difflib import get_close_matches


class CropctlError(Exception):
    """Base of every error that cropctl raises on purpose."""


class ParameterError(CropctlError, ValueError):
    """A parameter is wrong, in itself or for the array that it is applied to."""


class PipelineError(ParameterError):
    """A job cannot start as it is written. Nothing was changed."""


class InputError(CropctlError, ValueError):
    """An input file cannot be used."""


class OutputError(CropctlError):
    """The output cannot be written, or is not what its manifest says."""


def suggest(name: object, choices: Iterable[str]) -> str:
    """The way out of a wrong name: the nearest valid one, or else all of them."""
    valid = list(choices)
    nearest = get_close_matches(str(name).lower(), valid, n=1)
    return f"did you mean `{nearest[0]}`?" if nearest else f"choose from {', '.join(valid)}"
