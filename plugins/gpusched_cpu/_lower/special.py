"""The special registers."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from .._ptx.syntax import Declaration
from .code import Code
from .records import SHARED_START
from .values import Value

if TYPE_CHECKING:
    from .frame import Frame

CLOCKS = ("%clock", "%clock_hi", "%clock64", "%globaltimer", "%globaltimer_lo", "%globaltimer_hi")

# Real registers that have no meaning here.
ABSENT = ("%cluster", "%ncluster", "%is_explicit", "%gridid", "%pm", "%reserved_smem")

# Cooperative groups keep the state of tiles larger than a warp in the driver's shared memory.
_RESERVED = Declaration("reserved", "shared", "b8", size=1024, alignment=16)


def now(code: Code) -> Value:
    """The host's monotonic clock, in nanoseconds."""
    return code.outlined("now", "i64", _read_clock, code.integer(time.CLOCK_MONOTONIC))


def _read_clock(clock: Value) -> Value:
    code = clock.code
    timespec = code.emit("ptr", "alloca [2 x i64]").cast("ptrtoint", "i64")
    code.call("i32", "clock_gettime", clock, timespec.pointer())
    return timespec.load(64) * 10**9 + (timespec + 8).load(64)


def _own_bit(f: Frame) -> Value:
    return f.integer(1) << f.lane


_REGISTERS: dict[str, Callable[[Frame], Value]] = {
    "%laneid": lambda f: f.lane,
    "%warpid": lambda f: f.warp["index"],
    "%nwarpid": lambda f: f.integer(64),
    "%smid": lambda f: f.integer(0),
    "%nsmid": lambda f: f.integer(1),
    "%lanemask_eq": _own_bit,
    "%lanemask_lt": lambda f: _own_bit(f) - 1,
    "%lanemask_le": lambda f: _own_bit(f) * 2 - 1,
    "%lanemask_ge": lambda f: -_own_bit(f),
    "%lanemask_gt": lambda f: -_own_bit(f) * 2,
    "%dynamic_smem_size": lambda f: f.launch["shared_end"].resize(32) - f.launch["dynamic_start"],
    "%total_smem_size": lambda f: f.launch["shared_end"] - SHARED_START,
    "%reserved_smem_offset_1": lambda f: f.integer(f.program.shared_address(_RESERVED)),
    **{name: (lambda f: now(f) >> 32) if name.endswith("hi") else now for name in CLOCKS},
}


def read_special(f: Frame, name: str) -> Value | None:
    match name.split("."):
        case ["%tid", "x" | "y" | "z" as axis]:
            return f.thread["tid", "xyz".index(axis)]
        case ["%ntid" | "%ctaid" | "%nctaid" as register, "x" | "y" | "z" as axis]:
            return f.launch[register[1:], "xyz".index(axis)]
    return _REGISTERS[name](f) if name in _REGISTERS else None
