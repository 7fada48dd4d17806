"""Stands in for the `cython` module, whose names mean something only to its compiler."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

compiled = False


def cclass(cls: T) -> T:
    return cls


def no_gc(cls: T) -> T:
    """Compiled, the garbage collector never sees these objects, so no cycle may be left to it."""
    return cls


def freelist(size: int) -> Callable[[T], T]:
    return cclass
