"""Loads a user's function from its file, and reports its faults with the user's own traceback."""

import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from cropctl.errors import CropctlError, PipelineError, suggest

Versions = tuple[tuple[str, int, int, int], ...]  # of files: the path, size and two times of each
_modules: dict[str, tuple[Versions, ModuleType]] = {}
_importing = threading.RLock()


class UserCodeError(CropctlError):
    """The user's code has failed. That is no fault of an input, so `on_error: skip` does not apply."""

    def __init__(self, message: str, user_traceback: str = "") -> None:
        super().__init__(message)
        self.user_traceback = user_traceback


@contextmanager
def running_user_code(what: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = error.__traceback__ and error.__traceback__.tb_next  # without this one
        own = "".join(traceback.format_exception(error.with_traceback(frames and frames.tb_next)))
        raise UserCodeError(f"{what}: {traceback.format_exception_only(error)[-1].strip()}", own) from error


def versions_of(paths: Sequence[str]) -> Versions:
    found = ((os.path.abspath(path), os.stat(path)) for path in paths if os.path.exists(path))
    return tuple((path, status.st_size, status.st_mtime_ns, status.st_ctime_ns) for path, status in found)


def function_in(path: str, name: str, versions: Versions) -> Callable[..., Any]:
    """The file is run once in a process, and again only under other `versions`."""
    path = os.path.abspath(path)
    with _importing:
        if path not in _modules or _modules[path][0] != versions:
            _modules[path] = versions, _imported(path, {own for own, *_ in versions})
        module = _modules[path][1]
    if not callable(function := getattr(module, name, None)):
        names = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        raise PipelineError(
            f"{path} has no function `{name}`", f"{suggest(name, names) if names else 'add it'}"
        )
    return function  # type: ignore[no-any-return]


def _imported(path: str, changed: set[str]) -> ModuleType:
    """Runs the source itself, since cached bytecode would miss an edit within the same second."""
    if not os.path.isfile(path):
        raise PipelineError(f"{path} does not exist", "check the path in `function`")
    for name, own in list(sys.modules.items()) if path in _modules else ():
        if vars(own).get("__file__") in changed:
            del sys.modules[name]
    if (folder := os.path.dirname(path)) not in sys.path:
        sys.path.insert(0, folder)  # as Python does for a script, so that it finds its neighbours
    module = ModuleType(f"cropctl_call_{os.path.basename(path).removesuffix('.py')}")
    module.__file__, sys.modules[module.__name__] = path, module
    with open(path, "rb") as file, running_user_code(f"{path} could not be imported"):
        exec(compile(file.read(), path, "exec"), vars(module))
    return module
