"""Every call that differs between Linux, macOS and Windows. `make lint` keeps them out of other modules."""

import ctypes
import gc
import os
import re
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from cropctl.core.cgroups import cpu_limit, memory_limit
from cropctl.errors import OutputError

if sys.platform != "win32":
    import fcntl

IS_WINDOWS = sys.platform == "win32"

## Cores and memory

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -3, -4, -8  # glibc's malloc.h
KEPT_BYTES = 256 << 20


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, cpu_limit() or cores)


def default_budget() -> int:
    """The bytes for pixels: half of what is free, as the estimates leave out the codecs' own buffers."""
    import psutil  # `--help` need not wait for it

    free: int = psutil.virtual_memory().available
    return min(free, memory_limit() or free) // 2


def tune_process() -> None:
    """Tunes a process that runs nothing but a job, before any thread starts. Never call it from the API."""
    # The workers are the only parallelism, and idle BLAS threads spin at start-up.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(10_000, 100, 100)  # a job makes millions of objects that last, and next to no cycle
    # glibc gives each large buffer back to the system, so the next image would fault all its pages in again.
    _mallopt(_M_ARENA_MAX, 1)  # only the first arena can hold buffers past 64 MB
    _mallopt(_M_MMAP_MAX, 0)
    _mallopt(_M_TRIM_THRESHOLD, KEPT_BYTES)


def keep_buffers(keep: bool) -> None:
    """Lets a Dask worker reuse large buffers during a job. Dask tells glibc to give them back at once."""
    if (given := os.environ.get("MALLOC_TRIM_THRESHOLD_", "")).isdecimal():
        _mallopt(_M_MMAP_THRESHOLD, 32 << 20 if keep else 128 << 10)  # glibc's ceiling, and its default
        _mallopt(_M_TRIM_THRESHOLD, 64 << 20 if keep else int(given))


def _mallopt(parameter: int, value: int) -> None:
    if sys.platform == "linux":
        with suppress(AttributeError, OSError):  # another C library
            ctypes.CDLL(None).mallopt(parameter, value)


## Processes

MOST_PROCESSES = 61 if IS_WINDOWS else sys.maxsize  # `ProcessPoolExecutor` refuses more
INTERRUPTS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGBREAK") if hasattr(signal, name)]


def start_method() -> str:
    """A fork starts at once, but would copy any lock that another thread holds. On macOS it may crash."""
    return "fork" if sys.platform == "linux" and threading.active_count() == 1 else "spawn"


def hold_during_forks(lock: "threading.Lock | threading.RLock") -> None:
    if sys.platform != "win32":
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


@contextmanager
def interrupts_held() -> Iterator[None]:
    """Keeps Ctrl-C from a worker that starts meanwhile, until that calls `leave_interrupts_to_parent`."""
    if sys.platform == "win32":
        ctypes.windll.kernel32.SetConsoleCtrlHandler(None, True)  # a new process inherits this
        try:
            yield
        finally:
            ctypes.windll.kernel32.SetConsoleCtrlHandler(None, False)
    else:
        before = signal.pthread_sigmask(signal.SIG_BLOCK, INTERRUPTS)
        try:
            yield
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)


def leave_interrupts_to_parent() -> None:
    for number in INTERRUPTS:
        signal.signal(number, signal.SIG_DFL if number == signal.SIGTERM else signal.SIG_IGN)
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, INTERRUPTS)


## Paths

_LONG_PATH = re.compile(r"^//\?/(UNC/)?")
# As WSL and Cygwin store them. Left alone, `\` would lead into a folder, and `:` into a file's hidden stream.
_PRIVATE_USE = {ord(letter): 0xF000 + ord(letter) for letter in '\\:*?"<>|'}


def slashed(path: str) -> str:
    """A path as cropctl keeps it, with `/` on every system: `C:/data`, or `//server/share/data`."""
    if not IS_WINDOWS:
        return path
    return _LONG_PATH.sub(lambda match: "//" if match[1] else "", path.replace("\\", "/"))


def native(folder: str, name: str = "") -> str:
    """The path to give the system for a name in an absolute, slashed folder. It may have any length."""
    if not IS_WINDOWS:
        return f"{folder.rstrip('/')}/{name}" if name else folder
    # After this prefix Windows takes a path as it stands, so it must be normalised here.
    top = f"//?/UNC/{folder[2:]}" if folder.startswith("//") else f"//?/{folder}"
    parts = [part for part in name.translate(_PRIVATE_USE).split("/") if part not in ("", ".")]
    return "/".join([top.rstrip("/"), *parts] if parts else [top]).replace("/", "\\")


def path_in_file_url(after_scheme: str) -> str:
    """On Windows, `file:///C:/data` names a drive, and `file://server/share` a server."""
    if not IS_WINDOWS:
        return after_scheme
    if drive := re.fullmatch(r"/?([A-Za-z]:.*)", after_scheme):
        return drive[1]
    return after_scheme if after_scheme.startswith("/") else f"//{after_scheme}"


def cache_folder() -> Path:
    """Where this user's caches go."""
    given = os.environ.get("XDG_CACHE_HOME") or (IS_WINDOWS and os.environ.get("LOCALAPPDATA"))
    return Path(given or os.path.expanduser("~/.cache"), "cropctl").absolute()


def private_temporary_folder() -> Path:
    """A folder that only this user can enter. Every run gets the same one."""
    if sys.platform == "win32":  # each user has a temporary folder of their own
        return Path(tempfile.gettempdir(), "cropctl")
    private = Path(tempfile.gettempdir(), f"cropctl-{os.getuid()}")
    private.mkdir(mode=0o700, exist_ok=True)
    if private.lstat().st_uid != os.getuid():
        raise OutputError(f"{private} belongs to another user", "set TMPDIR to a folder of your own")
    return private


## Files

_IN_USE = (5, 32)  # Windows's "access is denied" and "sharing violation"
WAITS_FOR_A_FILE = (0.01, 0.05, 0.2, 0.5, 1.0, 2.0)  # seconds
_seeking = threading.Lock()


def once_closed(change: Callable[..., None], *paths: str | Path) -> None:
    """Replaces or deletes a file. Windows refuses while it is open, as it is for a moment in a virus scan."""
    waits = iter(WAITS_FOR_A_FILE)
    while True:
        try:
            return change(*paths)
        except PermissionError as error:
            if getattr(error, "winerror", None) not in _IN_USE:
                raise
            if (wait := next(waits, None)) is None:
                cause = f"{slashed(str(paths[-1]))} is open in another program, or is read-only"
                raise PermissionError(error.errno, cause) from None
            time.sleep(wait)


def sync_files(paths: Sequence[str | Path]) -> None:
    """Returns once the content of files on one disk would survive a power cut."""
    # Windows syncs only what is open for writing. In text mode it would cut off a last byte of 0x1A.
    mode = os.O_RDONLY
    if sys.platform == "win32":
        mode = os.O_RDWR | os.O_BINARY
    for count, path in enumerate(paths, 1):
        _sync(path, mode, is_last=count == len(paths))


def sync_folders(paths: Sequence[str | Path]) -> None:
    """The same for the names in folders. Windows cannot open a folder, and journals its names."""
    for count, path in enumerate(() if IS_WINDOWS else paths, 1):
        with suppress(OSError):  # it may be gone, and not every file system syncs folders
            _sync(path, os.O_RDONLY, is_last=count == len(paths))


def _sync(path: str | Path, mode: int, is_last: bool) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
        # On macOS that reaches only the drive's cache. One full sync empties it, for all the files before.
        if sys.platform != "win32" and is_last and (full_sync := getattr(fcntl, "F_FULLFSYNC", None)):
            with suppress(OSError):  # network disks do not have it
                fcntl.fcntl(descriptor, full_sync)
    finally:
        os.close(descriptor)


def start_writing_out(file: IO[bytes]) -> None:
    """Has Linux write a file now. Pages that have reached the disk are freed, and serve for the next ones."""
    if sys.platform == "linux":
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def read_at(file: IO[bytes], offset: int, length: int) -> bytes:
    """Reads up to `length` bytes of an unbuffered file that threads and forked workers share."""
    if sys.platform != "win32":
        return os.pread(file.fileno(), length, offset)
    with _seeking:
        file.seek(offset)
        return file.read(length)


def write_at(file: IO[bytes], offset: int, data: bytes | memoryview) -> int:
    """The counterpart of `read_at`. Returns how many bytes it wrote."""
    if sys.platform != "win32":
        return os.pwrite(file.fileno(), data, offset)
    with _seeking:
        file.seek(offset)
        return file.write(data)
