"""Cores, memory, processes, paths and files, with every call that differs between Linux, macOS and Windows.

`make lint` keeps those calls out of other modules.
"""

import ctypes
import gc
import math
import os
import re
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path, PurePosixPath
from typing import IO

from cropctl.core import FIRST_PROCESS
from cropctl.errors import OutputError

if sys.platform != "win32":
    import fcntl

IS_WINDOWS = sys.platform == "win32"

## Cores

_this_thread = threading.local()


def usable_cores() -> int:
    """Returns how many cores this process may run on, within its container's quota."""
    cores = os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    quota = cpu_limit()
    return min(cores, quota) if quota else cores


def stay_on_one_core() -> None:
    """Marks this thread as one of several workers, which run kernels side by side."""
    _this_thread.is_worker = True


def may_use_all_cores() -> bool:
    """False in a worker thread, and in a child process, such as a DataLoader's: their siblings need cores."""
    if hasattr(_this_thread, "is_worker") or os.getpid() != FIRST_PROCESS:
        return False
    import multiprocessing  # slow, and this module is loaded at every start

    return multiprocessing.parent_process() is None


## Memory

# The parameters of `mallopt`, from glibc's malloc.h
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_MMAP_MAX = -4
_M_ARENA_MAX = -8

KEPT_BYTES = 256 << 20  # of freed memory, which a job keeps for its next images


def default_budget() -> int:
    """Returns the bytes for pixels: half of what is free, as estimates leave out the codecs' own buffers."""
    import psutil  # `--help` need not wait for it

    free: int = psutil.virtual_memory().available
    limit = memory_limit()
    if limit:
        free = min(free, limit)
    return free // 2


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
    dask_threshold = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if not dask_threshold.isdecimal():
        return
    if keep:
        _mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # glibc's ceiling
        _mallopt(_M_TRIM_THRESHOLD, 64 << 20)
    else:
        _mallopt(_M_MMAP_THRESHOLD, 128 << 10)  # glibc's default
        _mallopt(_M_TRIM_THRESHOLD, int(dask_threshold))


def _mallopt(parameter: int, value: int) -> None:
    if sys.platform == "linux":
        with suppress(AttributeError, OSError):  # another C library
            ctypes.CDLL(None).mallopt(parameter, value)


@contextmanager
def gc_paused() -> Iterator[None]:
    """Pauses Python's garbage collection, for work that makes many lists and tuples and no cycles.

    Collections would visit each many times, and take half the time of reading labels or planning tiles.
    """
    if not gc.isenabled():  # whoever paused it, perhaps another thread, will resume it
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


## Limits that Docker, Kubernetes, Slurm and systemd set through Linux's control groups

_MEMORY_LIMIT_FILES = ("memory.max", "memory.high", "memory.limit_in_bytes")
_NO_MEMORY_LIMIT = 1 << 62  # version 1 writes "no limit" as a number above this


@cache
def cpu_limit(root: Path = Path("/")) -> int | None:
    """Returns the CPU quota in cores, rounded up, or None if there is none."""
    limits = []
    for group in _control_groups("cpu", root):
        numbers = _numbers_in(group, "cpu.max")
        if not numbers:  # version 1
            numbers = _numbers_in(group, "cpu.cfs_quota_us", "cpu.cfs_period_us")
        match numbers:
            case [quota, period] if quota > 0 and period > 0:
                limits.append(math.ceil(quota / period))
    return min(limits, default=None)


def memory_limit(root: Path = Path("/")) -> int | None:
    """Returns the bytes past which the process is throttled or killed, or None if there is no limit."""
    limits = []
    for group in _control_groups("memory", root):
        for name in _MEMORY_LIMIT_FILES:
            for limit in _numbers_in(group, name):
                if 0 < limit < _NO_MEMORY_LIMIT:
                    limits.append(limit)
    return min(limits, default=None)


def _control_groups(controller: str, root: Path) -> Iterator[Path]:
    """Yields the folders of this process's group and of those above it, in both versions of cgroups.

    A limit on any group above the process binds it too, so the tightest one on the way up counts.
    """
    group_by_controller = {}  # the controller is "" in version 2
    for line in _lines_of(root / "proc/self/cgroup"):
        _, controllers, path = line.split(":", 2)
        for name in controllers.split(","):
            group_by_controller[name] = PurePosixPath(path)

    for line in _lines_of(root / "proc/self/mountinfo"):
        _, _, _, mounted_group, mount_point, *_, file_system, _, options = line.split(" ")
        if file_system == "cgroup2":
            group = group_by_controller.get("")
        elif file_system == "cgroup" and controller in options.split(","):
            group = group_by_controller.get(controller)
        else:
            continue
        # A container may mount only its own part of the tree, which starts at `mounted_group`.
        below_mount = PurePosixPath()
        if group and group.is_relative_to(mounted_group):
            below_mount = group.relative_to(mounted_group)
        for folder in (below_mount, *below_mount.parents):
            yield root / mount_point.lstrip("/") / folder


def _numbers_in(group: Path, *names: str) -> list[int]:
    """Returns the numbers in the group's files, or none if one says `max`, which means no limit."""
    words = []
    for name in names:
        for line in _lines_of(group / name):
            words += line.split()
    try:
        return [int(word) for word in words]
    except ValueError:
        return []


def _lines_of(path: Path) -> list[str]:
    try:
        text = path.read_text("utf-8", "surrogateescape")
    except OSError:  # not Linux, or not a file of this version of cgroups
        return []
    return [line for line in text.split("\n") if line]


## Processes

MOST_PROCESSES = 61 if IS_WINDOWS else sys.maxsize  # `ProcessPoolExecutor` refuses more
INTERRUPTS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGBREAK") if hasattr(signal, name)]


def start_method() -> str:
    """Returns how to start worker processes.

    A fork starts at once, but would copy any lock that another thread holds. On macOS a fork may crash.
    """
    if sys.platform == "linux" and threading.active_count() == 1:
        return "fork"
    return "spawn"


def hold_during_forks(lock: "threading.Lock | threading.RLock") -> None:
    """Makes every fork wait for the lock, so that no child starts with the lock held."""
    if sys.platform != "win32":
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


@contextmanager
def interrupts_held() -> Iterator[None]:
    """Keeps Ctrl-C from a worker that starts meanwhile, until it calls `leave_interrupts_to_parent`."""
    if sys.platform == "win32":
        ctypes.windll.kernel32.SetConsoleCtrlHandler(None, True)  # a new process inherits this
        try:
            yield
        finally:
            ctypes.windll.kernel32.SetConsoleCtrlHandler(None, False)
    else:
        old_mask = signal.pthread_sigmask(signal.SIG_BLOCK, INTERRUPTS)
        try:
            yield
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, old_mask)


def leave_interrupts_to_parent() -> None:
    """Makes a worker process ignore Ctrl-C, and end on SIGTERM."""
    for number in INTERRUPTS:
        signal.signal(number, signal.SIG_DFL if number == signal.SIGTERM else signal.SIG_IGN)
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, INTERRUPTS)


## Paths

# The letters that Windows forbids in a name, moved to Unicode's private use area as WSL and Cygwin do.
# Left alone, `\` would lead into a folder, and `:` into a file's hidden stream.
_FORBIDDEN_LETTERS = {ord(letter): 0xF000 + ord(letter) for letter in '\\:*?"<>|'}
# After these prefixes Windows takes a path of any length, exactly as it stands.
_LONG_PATH = "//?/"
_LONG_SERVER_PATH = "//?/UNC/"


def slashed(path: str) -> str:
    """Returns a path as cropctl keeps it, with `/` on every system: `C:/data`, or `//server/share/data`."""
    if not IS_WINDOWS:
        return path
    path = path.replace("\\", "/")
    if path.startswith(_LONG_SERVER_PATH):
        return "//" + path.removeprefix(_LONG_SERVER_PATH)
    return path.removeprefix(_LONG_PATH)


def native(folder: str, name: str = "") -> str:
    """Returns the path to give the system for a name in an absolute, slashed folder, at any length."""
    if not IS_WINDOWS:
        return f"{folder.rstrip('/')}/{name}" if name else folder
    path = _LONG_PATH + folder
    if folder.startswith("//"):
        path = _LONG_SERVER_PATH + folder.removeprefix("//")
    for part in name.translate(_FORBIDDEN_LETTERS).split("/"):
        if part not in ("", "."):  # Windows does not normalise a long path
            path = f"{path.rstrip('/')}/{part}"
    return path.replace("/", "\\")


def path_in_file_url(after_scheme: str) -> str:
    """Returns a file URL's path. On Windows `file:///C:/data` names a drive, and `file://a/b` a server."""
    if not IS_WINDOWS:
        return after_scheme
    on_drive = re.fullmatch(r"/?([A-Za-z]:.*)", after_scheme)
    if on_drive:
        return on_drive[1]
    if after_scheme.startswith("/"):
        return after_scheme
    return f"//{after_scheme}"


def cache_folder() -> Path:
    """Returns the folder for this user's caches."""
    caches = os.environ.get("XDG_CACHE_HOME")
    if not caches and IS_WINDOWS:
        caches = os.environ.get("LOCALAPPDATA")
    if not caches:
        caches = os.path.expanduser("~/.cache")
    return Path(caches, "cropctl").absolute()


def private_temporary_folder() -> Path:
    """Returns a folder that only this user can enter. Every run gets the same one."""
    if sys.platform == "win32":  # each user has a temporary folder of their own
        return Path(tempfile.gettempdir(), "cropctl")
    folder = Path(tempfile.gettempdir(), f"cropctl-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        raise OutputError(f"{folder} belongs to another user", "set TMPDIR to a folder of your own")
    return folder


## Files

_IN_USE = (5, 32)  # Windows's "access is denied" and "sharing violation"
WAITS_FOR_A_FILE = (0.01, 0.05, 0.2, 0.5, 1.0, 2.0)  # seconds
_seek_lock = threading.Lock()


def once_closed(change: Callable[..., None], *paths: str | Path) -> None:
    """Replaces or deletes a file. Windows refuses while it is open, as it is for a moment in a virus scan."""
    retries = 0
    while True:
        try:
            return change(*paths)
        except PermissionError as error:
            if getattr(error, "winerror", None) not in _IN_USE:
                raise
            if retries == len(WAITS_FOR_A_FILE):
                cause = f"{slashed(str(paths[-1]))} is open in another program, or is read-only"
                raise PermissionError(error.errno, cause) from None
        time.sleep(WAITS_FOR_A_FILE[retries])
        retries += 1


def sync_files(paths: Sequence[str | Path]) -> None:
    """Returns once the content of files on one disk would survive a power cut."""
    mode = os.O_RDONLY
    if sys.platform == "win32":
        # Windows syncs only what is open for writing. In text mode it would cut off a last byte of 0x1A.
        mode = os.O_RDWR | os.O_BINARY
    for count, path in enumerate(paths, 1):
        _sync(path, mode, is_last=count == len(paths))


def sync_folders(paths: Sequence[str | Path]) -> None:
    """Returns once the names in folders on one disk would survive a power cut."""
    if IS_WINDOWS:  # it cannot open a folder, and journals its names
        return
    for count, path in enumerate(paths, 1):
        with suppress(OSError):  # the folder may be gone, and not every file system syncs folders
            _sync(path, os.O_RDONLY, is_last=count == len(paths))


def _sync(path: str | Path, mode: int, is_last: bool) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
        # On macOS that reaches only the drive's cache. One full sync empties it, for all the files before.
        if sys.platform != "win32" and is_last and hasattr(fcntl, "F_FULLFSYNC"):
            with suppress(OSError):  # network disks do not have it
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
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
    with _seek_lock:
        file.seek(offset)
        return file.read(length)


def write_at(file: IO[bytes], offset: int, data: bytes | memoryview) -> int:
    """Writes to a file that is shared as for `read_at`. Returns how many bytes were written."""
    if sys.platform != "win32":
        return os.pwrite(file.fileno(), data, offset)
    with _seek_lock:
        file.seek(offset)
        return file.write(data)
