"""The state of a running launch, shared by Python, the block scheduler and the kernel."""

from __future__ import annotations

import ctypes
from ctypes import c_uint32, c_uint64
from enum import IntEnum
from typing import Any

from .values import Like, Value

SHARED_START = 1024
"""The first shared-memory address. Zero is then a fault, as null should be."""

BARRIER_COUNT = 16


class Status(IntEnum):
    """Why a thread's function came back."""

    RETURNED = 0
    EXITED = 1
    READY = 2  # it only lets the others have a turn
    EXCHANGING = 3  # at a shuffle, vote or the like, for the lanes of its mask
    CONVERGING = 4  # at `activemask`, for any lanes that may yet come
    AT_BARRIER = 5
    FAULTED = 6  # or told to stop
    DEADLOCKED = 7  # said of a block, by its scheduler


class Thread(ctypes.Structure):
    _fields_ = (
        ("tid", c_uint32 * 3),
        ("lane", c_uint32),
        ("warp", c_uint64),
        ("saves", c_uint64),  # a stack, of where each function paused and its live registers
        ("locals", c_uint64),  # a stack, of local memory and the arguments of calls
    )


class Warp(ctypes.Structure):
    _fields_ = (
        ("lanes", c_uint32 * Status.FAULTED),  # by status, a mask of the lanes that have it
        ("index", c_uint32),
        ("alive", c_uint32),
        ("converged", c_uint32),  # the answer to `activemask`
        ("patience", c_uint32),  # turns for which lanes have been converging
        ("ayes", c_uint32),  # the vote at the last barrier
        ("noes", c_uint32),
        ("keys", c_uint32 * 32),  # what each lane waits for. Lanes with equal keys go on together
        ("offers", c_uint64 * 32),
        ("values", c_uint64 * 32),  # `offers`, copied before any lane can make its next
    )


class Barrier(ctypes.Structure):
    _fields_ = (
        ("arrived", c_uint32),  # a number of warps
        ("waiting", c_uint32),  # a mask of warps
        ("ayes", c_uint32),
        ("noes", c_uint32),
    )


class Span(ctypes.Structure):
    """The allocation that one load or store last touched, which it will most likely touch next."""

    _fields_ = (("start", c_uint64), ("count", c_uint64))  # in units of that access


class Launch(ctypes.Structure):
    """It is followed by the kernel's spans."""

    _fields_ = (
        ("kernel", c_uint64),
        ("pauses", c_uint64),  # if not, `kernel` runs a whole block, and not one thread
        ("stop", c_uint64),  # the address of the device's flag
        ("printf", c_uint64),
        ("nctaid", c_uint32 * 3),
        ("ntid", c_uint32 * 3),
        ("ctaid", c_uint32 * 3),
        ("dynamic_start", c_uint32),
        ("arguments", c_uint64),
        ("shared", c_uint64),  # where shared address zero would be
        ("shared_end", c_uint64),
        ("threads", c_uint64),
        ("warps", c_uint64),
        ("stacks", c_uint64),
        ("locals_size", c_uint64),  # of one thread, as is the next
        ("saves_size", c_uint64),
        ("barriers", c_uint64),
        ("live_warps", c_uint32),
        ("whole_barrier", c_uint32),  # the last one used that waits for the whole block
        ("fault_thread", c_uint32),
        ("fault_site", c_uint32),
        ("fault_address", c_uint64),
    )


class Record:
    """One of those structures, as generated code sees it: `warp["alive"]`, `warp["keys", lane]`."""

    def __init__(self, layout: type[ctypes.Structure], address: Value, index: Like = 0) -> None:
        self.layout = layout
        if isinstance(index, Value):
            address += index.resize(64) * ctypes.sizeof(layout)
        self.address = address

    def locate(self, key: str | tuple[str, Like]) -> tuple[Value, int]:
        """The address of a field or of one of its elements, and the width of that."""
        name, index = (key, 0) if isinstance(key, str) else key
        type_: Any = next(field[1] for field in self.layout._fields_ if field[0] == name)
        size = ctypes.sizeof(type_._type_ if hasattr(type_, "_length_") else type_)
        step = index.resize(64) * size if isinstance(index, Value) else index * size
        return self.address + getattr(self.layout, name).offset + step, 8 * size

    def __getitem__(self, key: str | tuple[str, Like]) -> Value:
        address, width = self.locate(key)
        return address.load(width)

    def __setitem__(self, key: str | tuple[str, Like], value: Like) -> None:
        address, width = self.locate(key)
        address.store(address.like(value).resize(width))

    def lanes_with(self, name: str, value: Like) -> Value:
        """The mask of the elements of a 32-element field that equal `value`."""
        address, width = self.locate(name)
        code, vector = address.code, f"<32 x i{width}>"
        wanted = address.like(value).resize(width)
        first = code.emit(vector, f"insertelement {vector} poison, {wanted}, i32 0")
        spread = code.emit(vector, f"shufflevector {first}, {first}, <32 x i32> zeroinitializer")
        found = code.emit(vector, f"load {vector}, {address.pointer()}, align 1")
        return code.emit("<32 x i1>", f"icmp eq {found}, {spread.text}").cast("bitcast", "i32")


def barrier_key(number: Value, threads: Value, *, waits: bool) -> Value:
    """What a lane at a barrier leaves in `Warp.keys`. No `threads` means the whole block."""
    return number % BARRIER_COUNT | int(waits) << 4 | threads / 32 << 5


def read_barrier_key(key: Value) -> tuple[Value, Value, Value]:
    """The barrier's number, whether the warp waits there, and how many warps it is for."""
    return key % BARRIER_COUNT, (key >> 4).resize(1), key >> 5
