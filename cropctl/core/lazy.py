"""Lets a package offer names without importing them yet, so that the command starts quickly."""

import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any


def lazy_names(package: str, names_by_module: Mapping[str, str]) -> Callable[[str], Any]:
    """Returns a `__getattr__` for `package` that imports each name from its submodule on first use.

    The names of one submodule are given as one string, with spaces between them.
    """
    module_by_name = {}
    for module, names in names_by_module.items():
        for name in names.split():
            module_by_name[name] = module

    def load(name: str) -> Any:
        if name not in module_by_name:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        value = getattr(import_module(f"{package}.{module_by_name[name]}"), name)
        setattr(sys.modules[package], name, value)
        return value

    return load
