"""Keeps a kernel from loading cached machine code that is damaged, or that was made for another machine.

Numba trusts its cache files, and bad machine code crashes the process or gives wrong pixels.
"""

import hashlib
import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm
import numba

_SHARED_FILES = ("compiling.py", "loops.py", "memory.py")
_CPU_VARIABLES = ("NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES", "NUMBA_ENABLE_AVX")


@cache
def build_tag() -> str:
    """A hash that goes into each kernel's name, and so into the names of its cache files.

    It covers the CPU and the compiler, because Numba numbers their files without a lock, and two machines can
    take the same number. It covers the code that kernels share, because Numba notices edits to one file only.
    """
    machine = [llvm.get_process_triple(), llvm.get_host_cpu_name(), *map(os.environ.get, _CPU_VARIABLES)]
    with suppress(RuntimeError):  # LLVM cannot tell them on every system
        machine.append(llvm.get_host_cpu_features().flatten())
    code = [Path(__file__).with_name(name).read_bytes() for name in _SHARED_FILES]
    return hashlib.sha256(repr((machine, sys.version, numba.__version__, code)).encode()).hexdigest()[:12]


def remove_if_damaged(folder: Path, kernel: str) -> None:
    """Deletes the kernel's cache files, unless they match the checksum that was recorded for them."""
    record = folder / f"{kernel}.sha256"
    with suppress(OSError):
        if record.read_bytes() == _checksum(folder, kernel):
            return
    for path in (record, *_files(folder, kernel)):
        path.unlink(missing_ok=True)


def record_checksum(folder: Path, kernel: str) -> None:
    """Call it after compiling. If it fails, or races with another process, the kernel is compiled again."""
    with suppress(OSError):
        (folder / f"{kernel}.sha256").write_bytes(_checksum(folder, kernel))


def _files(folder: Path, kernel: str) -> list[Path]:
    return sorted(folder.glob(f"*.{kernel}-*.nb[ic]"))


def _checksum(folder: Path, kernel: str) -> bytes:
    return hashlib.sha256(b"".join(map(Path.read_bytes, _files(folder, kernel)))).hexdigest().encode()
