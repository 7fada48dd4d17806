"""Telling a framework's objects without importing it."""

from __future__ import annotations

import sys
from typing import Any


def loaded(module: str, name: str) -> Any:
    """Something from a module, or None if the program has not imported that module."""
    return getattr(sys.modules.get(module), name, None)


def is_a(obj: object, module: str, name: str) -> bool:
    """Whether `obj` is an instance of a framework's class."""
    cls = loaded(module, name)
    return cls is not None and isinstance(obj, cls)
