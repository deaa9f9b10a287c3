"""A lock that the system releases when its holder dies, and whose file is gone once it is released."""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


class Busy(Exception):
    """The lock is held."""


@contextmanager
def locked(path: str) -> Iterator[None]:
    while True:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "ab") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                if error.errno in (errno.EAGAIN, errno.EACCES):
                    raise Busy from None
                if error.errno not in _NO_LOCKS:  # some cluster file systems have none, and must still work
                    raise
            if not _has_name(file.fileno(), path):  # the last holder deleted it after it was opened here
                continue
            try:
                yield
            finally:
                with suppress(OSError):
                    os.unlink(path)
            return


def _has_name(descriptor: int, path: str) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except FileNotFoundError:
        return False
