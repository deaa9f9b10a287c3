"""An attribute that is computed on first use, on objects that threads may share."""

import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from cropctl.core.system import hold_during_forks

T = TypeVar("T")

# CPython 3.11 builds an object's `__dict__` on first use, which can start a garbage collection. If a
# finalizer then lets another thread build the same dict, both own its values, and the process crashes later.
# `object.__setattr__` is no way round, since it too builds the dict when the class has no spare slot.
_dict_lock = threading.RLock()
hold_during_forks(_dict_lock)


class cached_attribute(Generic[T]):
    """Replaces `functools.cached_property`, which can crash Python 3.11 when threads share the object.

    Two threads may compute the value at once. Both then get the result that was stored first.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: Any, owner: type) -> T:
        if instance is None:  # it is looked up on the class, as by `help`
            return self  # type: ignore[return-value]
        with _dict_lock:
            attributes: dict[str, T] = instance.__dict__
        return attributes.setdefault(self._compute.__name__, self._compute(instance))
