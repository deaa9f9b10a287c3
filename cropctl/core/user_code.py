"""Loads a user's function from its file, and reports its faults with the user's own traceback."""

import inspect
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any, NamedTuple

from cropctl.errors import CropctlError, PipelineError, suggest

Versions = tuple[tuple[str, int, int, int], ...]  # of files: the path, size and two times of each


class _UserModule(NamedTuple):
    module: ModuleType
    versions: Versions  # of its files, when it was run


_modules_by_path: dict[str, _UserModule] = {}
_import_lock = threading.RLock()


class UserCodeError(CropctlError):
    """The user's code has failed. That is no fault of an input, so `on_error: skip` does not apply."""

    def __init__(self, message: str, user_traceback: str = "") -> None:
        super().__init__(message)
        self.user_traceback = user_traceback


@contextmanager
def running_user_code(what: str) -> Iterator[None]:
    """A context in which any error becomes a `UserCodeError`, whose message starts with `what`."""
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = error.__traceback__
        for _ in range(2):  # this function's frame and its caller's are not the user's
            if frames:
                frames = frames.tb_next
        user_traceback = "".join(traceback.format_exception(error.with_traceback(frames)))
        last_line = traceback.format_exception_only(error)[-1].strip()
        raise UserCodeError(f"{what}: {last_line}", user_traceback) from error


def versions_of(paths: Sequence[str]) -> Versions:
    """Returns the versions of those of the files that exist."""
    versions = []
    for path in paths:
        if os.path.exists(path):
            status = os.stat(path)
            versions.append((os.path.abspath(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return tuple(versions)


def function_in(path: str, name: str, versions: Versions) -> Callable[..., Any]:
    """Returns a function of a Python file. The file is run once, and again only under other `versions`."""
    path = os.path.abspath(path)
    with _import_lock:
        if path not in _modules_by_path or _modules_by_path[path].versions != versions:
            _modules_by_path[path] = _UserModule(_run_file(path, versions), versions)
        module = _modules_by_path[path].module
    function: Callable[..., Any] | None = getattr(module, name, None)
    if callable(function):
        return function
    names = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
    remedy = suggest(name, names) if names else "add it"
    raise PipelineError(f"{path} has no function `{name}`", remedy)


def required_arguments(function: Callable[..., Any]) -> int:
    """Returns how many positional arguments a function cannot do without, or 0 if it does not say."""
    try:
        # A decorator may supply arguments itself. Only one that takes `*args` is looked through.
        outer = inspect.signature(function, follow_wrapped=False)
        return _count_required(outer) or _count_required(inspect.signature(function))
    except (TypeError, ValueError):  # compiled code may have no signature
        return 0


def _count_required(signature: inspect.Signature) -> int:
    count = 0
    for parameter in signature.parameters.values():
        is_positional = parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
        if is_positional and parameter.default is parameter.empty:
            count += 1
    return count


def _run_file(path: str, versions: Versions) -> ModuleType:
    """Runs the source itself, since cached bytecode would miss an edit within the same second."""
    if not os.path.isfile(path):
        raise PipelineError(f"{path} does not exist", "check the path in `function`")
    if path in _modules_by_path:
        _forget_modules({file for file, *_ in versions})
    folder = os.path.dirname(path)
    if folder not in sys.path:
        sys.path.insert(0, folder)  # as Python does for a script, so that the file finds its neighbours
    module = ModuleType(f"cropctl_call_{os.path.basename(path).removesuffix('.py')}")
    module.__file__ = path
    sys.modules[module.__name__] = module
    with open(path, "rb") as file, running_user_code(f"{path} could not be imported"):
        exec(compile(file.read(), path, "exec"), vars(module))
    return module


def _forget_modules(files: set[str]) -> None:
    """Makes the next `import` of any of these files read it again."""
    for name, module in list(sys.modules.items()):
        if vars(module).get("__file__") in files:
            del sys.modules[name]
