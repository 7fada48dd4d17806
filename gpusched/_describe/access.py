"""Wrappers that say how a kernel uses an argument."""

from __future__ import annotations

import operator
from typing import SupportsIndex

import numpy as np

from .errors import ArgumentError, ValidationCode

READ = 1
WRITE = 2  # overwrites every byte, and reads none
READWRITE = 3
ACCUMULATE = 4

_NAMES = {READ: "read", WRITE: "write", READWRITE: "readwrite", ACCUMULATE: "accumulate"}


class Marked:
    """An argument, and what its wrappers said. An `access` of 0 leaves that to the parameter."""

    __slots__ = ("access", "strided", "target", "unordered")

    def __init__(self, target: object, access: int, strided: bool, unordered: bool = False) -> None:
        self.target = target
        self.access = access
        self.strided = strided
        self.unordered = unordered

    @property
    def writes(self) -> bool | None:
        """Whether the wrappers say that it is written, or None if they leave that open."""
        return self.access != READ if self.access else None

    def around(self, target: object) -> Marked:
        """The same wrappers, around something else."""
        return Marked(target, self.access, self.strided, self.unordered)

    def __repr__(self) -> str:
        # The repr of a device array would wait for the device.
        text = f"<{type(self.target).__name__}>"
        if self.strided:
            text = f"strided({text})"
        if self.unordered:
            text = f"unordered({text})"
        return f"{_NAMES[self.access]}({text})" if self.access else text


class Pointer:
    """A raw address, as `pointer` returns it."""

    __slots__ = ("address", "nbytes", "owner")

    def __init__(self, address: int, nbytes: int, owner: object) -> None:
        self.address = address
        self.nbytes = nbytes
        self.owner = owner

    def __repr__(self) -> str:
        return f"pointer({self.address:#x}, {self.nbytes})"


def read(array: object) -> Marked:
    """The kernel only reads `array`, even if its parameter is not `const`."""
    return _with_access(array, READ)


def write(array: object) -> Marked:
    """The kernel overwrites all of `array` and reads none of it, so its contents do not matter."""
    return _with_access(array, WRITE)


def readwrite(array: object) -> Marked:
    """The kernel may read and write `array`: the default for a pointer that is not `const`."""
    return _with_access(array, READWRITE)


def accumulate(array: object) -> Marked:
    """The kernel only updates `array` atomically, so it may overlap other accumulators."""
    return _with_access(array, ACCUMULATE)


def strided(array: object) -> Marked:
    """The kernel knows the strides of `array`, which need not be C-contiguous."""
    if isinstance(array, Marked):
        return Marked(array.target, array.access, True, array.unordered)
    return Marked(array, 0, True)


def unordered(array: object) -> Marked:
    """Keep `array` alive but order nothing on it: list the parts that are used in `touches`."""
    if isinstance(array, Marked):
        return Marked(array.target, array.access, array.strided, True)
    return Marked(array, 0, False, True)


def pointer(address: SupportsIndex, nbytes: SupportsIndex = 0, owner: object = None) -> Pointer:
    """A raw device address. With `nbytes` it is ordered like an array. `owner` is kept alive."""
    start, size = _unsigned(address, "address"), _unsigned(nbytes, "nbytes")
    if start + size >= 1 << 64 or (size and not start):
        raise ArgumentError(
            f"pointer: there cannot be {size} bytes at the address {start:#x}. Check both numbers.",
            code=ValidationCode.ARGUMENT_RANGE,
        )
    return Pointer(start, size, owner)


def _with_access(array: object, access: int) -> Marked:
    if not isinstance(array, Marked):
        return Marked(array, access, False)
    if array.access not in (0, access):
        raise ArgumentError(
            f"{_NAMES[access]}({array!r}) states two kinds of access. Keep one: "
            "readwrite() covers reading and writing.",
            code=ValidationCode.ARGUMENT_TYPE,
        )
    return Marked(array.target, access, array.strided, array.unordered)


def _unsigned(value: SupportsIndex, name: str) -> int:
    # An array of one integer has `__index__` too, but gives its contents and not its address.
    is_array = hasattr(value, "__len__")
    if is_array or isinstance(value, bool | np.bool_) or not hasattr(type(value), "__index__"):
        raise ArgumentError(
            f"pointer: {name} must be an int, not {type(value).__name__}. "
            "An array is passed as it is, with no wrapper.",
            code=ValidationCode.ARGUMENT_TYPE,
        )
    number = operator.index(value)
    if not 0 <= number < 1 << 64:
        raise ArgumentError(
            f"pointer: {name} must be from 0 to 2**64 - 1.",
            code=ValidationCode.ARGUMENT_RANGE,
            requested=number,
            limit=(0, (1 << 64) - 1),
        )
    return number
