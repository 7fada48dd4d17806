"""A launch's arguments on their way to another process, and what it wrote on the way back.

The worker's scheduler judges the arguments. So they arrive with the same dtypes, strides, flags
and overlaps that they had here, and are refused there in the same words.
"""

from __future__ import annotations

import array
import ctypes
import mmap
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import anyio.lowlevel
import numpy as np
from numpy.lib import Arrayterator
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from .. import ArgumentError, ValidationCode, pointer, read
from ._order import Span

CHUNK_BYTES = 2 << 20
"""The copy-back lets other tasks run after this many bytes."""

LARGEST_VALUE = 32_764
"""CUDA's limit on a kernel's parameters, in bytes. No larger array can be passed by value."""

_WRAPPER, _POINTER = type(read(None)), type(pointer(0))
_RECORDS = (ctypes.Structure, ctypes.Union, ctypes.Array)
_NOT_FROM_A_DTYPE = (ctypes.c_char, ctypes.c_wchar, ctypes.c_longdouble)
_BUFFERS = (bytearray, memoryview, array.array, mmap.mmap)


class Parameter(NamedTuple):
    """What a worker has told of one of a kernel's parameters."""

    takes_arrays: bool
    is_const: bool


class CtypesArray(NamedTuple):
    """The worker makes its like, since a NumPy array would be taken for a pointer's data."""

    element: Any  # a dtype, or a ctypes type that NumPy cannot make from one
    length: int
    data: bytes

    def rebuilt(self) -> object:
        is_dtype = isinstance(self.element, np.dtype)
        element: Any = np.ctypeslib.as_ctypes_type(self.element) if is_dtype else self.element
        return (element * self.length).from_buffer_copy(self.data)


class View(NamedTuple):
    """Where an array argument lies in a buffer."""

    position: int  # among the arguments
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]
    writable: bool

    def on(self, buffer: NDArray[np.uint8]) -> NDArray[Any]:
        return np.ndarray(self.shape, self.dtype, buffer, self.offset, self.strides)


@dataclass(frozen=True, slots=True)
class Packed:
    """What travels. `values` has every argument, with None in place of each array in a buffer."""

    values: list[object]
    buffers: list[tuple[NDArray[np.uint8], list[View]]]
    written: list[int]

    def unpack(self) -> tuple[list[object], list[NDArray[Any]]]:
        """The arguments to launch with, and the arrays to send back afterwards."""
        args = [_rebuilt(value) for value in self.values]
        arrays: dict[int, NDArray[Any]] = {}
        for buffer, views in self.buffers:
            for view in views:
                rebuilt = arrays[view.position] = view.on(buffer)
                rebuilt.flags.writeable = view.writable
                args[view.position] = _rewrapped(args[view.position], rebuilt)
        return args, [_contents(arrays[position]) for position in self.written]


class Arguments:
    """The caller's side. Making one copies the values, which is why it is done at the call."""

    def __init__(self, kernel_name: str, args: Sequence[object]) -> None:
        self._values: list[object] = []
        self._arrays: dict[int, NDArray[Any]] = {}
        self._written: list[int] = []

        for position, arg in enumerate(args):
            target = arg.target if isinstance(arg, _WRAPPER) else arg
            found = _as_array(target, f"{kernel_name}: argument {position + 1}")
            if found is None:
                value = _copied(target)
            elif found.nbytes:
                self._arrays[position] = found
                value = found.copy() if found.nbytes <= LARGEST_VALUE else found
            else:
                value = found
            self._values.append(_rewrapped(arg, value))

    def match(self, parameters: Sequence[Parameter]) -> list[Span]:
        """Tell pointers from values and reads from writes. Return the bytes that are used."""
        if len(parameters) != len(self._values):
            self._arrays.clear()  # the worker will refuse the call
            return []

        spans: list[Span] = []
        written: dict[object, int] = {}
        for position, parameter in enumerate(parameters):
            value = self._values[position]
            if not parameter.takes_arrays:
                self._arrays.pop(position, None)
            if (found := self._arrays.get(position)) is None:
                continue

            self._values[position] = _rewrapped(value, None)
            span = Span(*byte_bounds(found), _is_written(value, parameter))
            spans.append(span)
            if span.is_written:  # an array that is passed twice comes back once
                written[span, found.shape, found.strides, found.itemsize] = position
        self._written = list(written.values())
        return spans

    def pack(self) -> Packed:
        buffers = [_buffer_of(group) for group in _overlapping(self._arrays)]
        return Packed(self._values, buffers, self._written)

    async def copy_back(self, results: Sequence[NDArray[Any]]) -> None:
        """Write in the caller's own task, so that nothing is written once it is cancelled."""
        await anyio.lowlevel.checkpoint_if_cancelled()
        since_yield = 0
        for position, result in zip(self._written, results, strict=True):
            length = max(CHUNK_BYTES // result.itemsize, 1)
            targets = Arrayterator(_contents(self._arrays[position]), length)
            for target, source in zip(targets, Arrayterator(result, length), strict=True):
                if since_yield >= CHUNK_BYTES:
                    await anyio.lowlevel.checkpoint()
                    await anyio.lowlevel.checkpoint_if_cancelled()  # by a task that ran meanwhile
                    since_yield = 0
                np.copyto(target, source)
                since_yield += target.nbytes


def _as_array(target: object, what: str) -> NDArray[Any] | None:
    """A view of our own, since its owner may reshape the array while we wait."""
    if isinstance(target, np.ndarray):
        # Neither can be described as bytes. Sent whole, they are refused by the worker.
        is_plain = not (target.dtype.hasobject or isinstance(target, np.ma.MaskedArray))
        return np.asarray(target).view() if is_plain else None
    if isinstance(target, _BUFFERS):
        try:
            return np.asarray(memoryview(target))
        except (ValueError, NotImplementedError) as error:
            raise ArgumentError(
                f"{what} is a {type(target).__name__} that could not be read as an array "
                f"({error}). Pass a NumPy array.",
                code=ValidationCode.ARGUMENT_TYPE,
            ) from error

    # Some of these could be pickled, but then the kernel would write to a copy that is lost.
    is_array = hasattr(target, "__dlpack__") or hasattr(target, "__cuda_array_interface__")
    if is_array or isinstance(target, _POINTER):
        raise ArgumentError(
            f"{what} is a {type(target).__name__}, but a pool takes only NumPy arrays and Python "
            "buffers. Pass x.numpy() or np.asarray(x), or use device memory inside pool.run().",
            code=ValidationCode.ARRAY_MEMORY,
        )
    return None


def _copied(value: Any) -> object:
    """What is passed by value, as it is now."""
    if isinstance(value, np.void | list):  # a record taken from an array is a view of that array
        return value.copy()
    if isinstance(value, ctypes._SimpleCData):
        return type(value).from_buffer_copy(value)
    return _without_its_class(value) if isinstance(value, _RECORDS) else value


def _without_its_class(record: Any) -> object:
    """A ctypes class often cannot be pickled. The worker's checks need only what it holds."""
    data = bytes(record)
    for element in _NOT_FROM_A_DTYPE if isinstance(record, ctypes.Array) else ():
        if isinstance(record, element * len(record)):
            return CtypesArray(element, len(record), data)
    with suppress(TypeError, ValueError, NotImplementedError):  # bit fields, or pointers
        dtype = np.dtype(type(record))
        if dtype.hasobject:  # for the worker to refuse
            return np.zeros(1, [("", dtype)])[0]
        if dtype.itemsize == len(data):  # NumPy leaves out a base class's fields
            if dtype.subdtype is None:
                return np.frombuffer(data, dtype)[0]
            described = CtypesArray(dtype.subdtype[0], len(record), data)
            described.rebuilt()
            return described
    return np.void(data)  # not `bytes`, which a pointer would take as a buffer


def _rebuilt(value: object) -> object:
    target = value.target if isinstance(value, _WRAPPER) else value
    return _rewrapped(value, target.rebuilt()) if isinstance(target, CtypesArray) else value


def _rewrapped(like: object, target: object) -> object:
    return like.around(target) if isinstance(like, _WRAPPER) else target


def _is_written(value: object, parameter: Parameter) -> bool:
    stated = value.writes if isinstance(value, _WRAPPER) else None
    return not parameter.is_const if stated is None else stated


def _overlapping(arrays: dict[int, NDArray[Any]]) -> list[dict[int, NDArray[Any]]]:
    groups: list[dict[int, NDArray[Any]]] = []
    group_end = 0
    for position in sorted(arrays, key=lambda position: byte_bounds(arrays[position])):
        start, end = byte_bounds(arrays[position])
        if start >= group_end:
            groups.append({})
        groups[-1][position] = arrays[position]
        group_end = max(group_end, end)
    return groups


def _buffer_of(group: dict[int, NDArray[Any]]) -> tuple[NDArray[np.uint8], list[View]]:
    """Arrays that overlap share one buffer, so they alias there as they do here."""
    starts, ends = zip(*map(byte_bounds, group.values()), strict=True)
    start, end = min(starts), max(ends)
    views = [
        View(position, a.ctypes.data - start, a.shape, a.strides, a.dtype, a.flags.writeable)
        for position, a in group.items()
    ]
    first, *others = group.values()
    if not others and first.flags.c_contiguous:
        return _contents(first).reshape(-1).view(np.uint8), views

    buffer = np.zeros(end - start, np.uint8)  # what lies in a view's gaps is not ours to send
    for view in views:
        np.copyto(_contents(view.on(buffer)), _contents(group[view.position]))
    return buffer, views


def _contents(array: NDArray[Any]) -> NDArray[Any]:
    """A view for copying: raw elements, which keep their padding, and no broadcast repeats."""
    raw = np.atleast_1d(array).view(f"V{array.itemsize}")
    return raw[tuple(slice(None if stride else 1) for stride in raw.strides)]
