"""One launch, run to its end on the calling thread with the GIL released."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
from collections.abc import Callable

import numpy as np

from gpusched.backend import LaunchSpec

from ._jit import MachineCode
from ._lower import blocks
from ._lower.records import BARRIER_COUNT, SHARED_START, Barrier, Launch, Span, Status, Thread, Warp
from ._memory import MEMORY
from ._module import CompiledKernel
from ._printf import format_message
from ._ptx.syntax import align

POISON = 0xFF
"""What fresh memory holds: NaN as a float. Zeros would hide a missing initialization."""

_ALIGNMENT = 1024
_Printf = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_uint64, ctypes.c_uint64)


@functools.cache
def block_scheduler() -> Callable[[int], int]:
    code = MachineCode(blocks.scheduler_ir(), blocks.GRID_ENTRY)
    return ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_uint64)(code.address)


class Run:
    """Owns the launch's working memory, from which a fault is explained afterwards."""

    def __init__(
        self, kernel: CompiledKernel, spec: LaunchSpec, arguments: bytes, stop: ctypes.c_uint32
    ) -> None:
        self.kernel, self.spec, self.arguments = kernel, spec, arguments
        program, threads = kernel.program, math.prod(spec.block)
        spans = program.spans * ctypes.sizeof(Span)
        state = self.state = Launch.from_buffer(bytearray(ctypes.sizeof(Launch) + spans))
        state.kernel, state.pauses = kernel.code.address, program.pauses
        state.stop = ctypes.addressof(stop)
        state.nctaid, state.ntid = spec.grid, spec.block
        state.dynamic_start = align(program.shared_end, program.dynamic_alignment)
        state.shared_end = state.dynamic_start + spec.shared_bytes
        state.locals_size, state.saves_size = program.stack_sizes()
        sizes = {
            "arguments": max(program.argument_bytes, len(arguments)),
            "shared": state.shared_end,
            "threads": threads * ctypes.sizeof(Thread),
            "warps": math.ceil(threads / 32) * ctypes.sizeof(Warp),
            "barriers": BARRIER_COUNT * ctypes.sizeof(Barrier),
            "stacks": threads * (state.locals_size + state.saves_size),
        }
        self._scratch = np.empty(sum(sizes.values()) + len(sizes) * _ALIGNMENT, np.uint8)
        end = start = self._scratch.ctypes.data
        for name, size in sizes.items():
            setattr(state, name, align(end, _ALIGNMENT))
            end = align(end, _ALIGNMENT) + size
        self._extent = range(start, end)
        ctypes.memmove(state.arguments, arguments, len(arguments))
        ctypes.memset(state.shared + SHARED_START, POISON, state.shared_end - SHARED_START)

    def execute(self) -> Status:
        callback = _Printf(self._printf) if self.kernel.program.prints else None
        if callback:
            self.state.printf = ctypes.cast(callback, ctypes.c_void_p).value
        with MEMORY.kept_mapped():
            return Status(block_scheduler()(ctypes.addressof(self.state)))

    def read(self, address: int, nbytes: int) -> bytes:
        """Up to `nbytes` from an address that the kernel chose. `LookupError` if there are none."""
        allocation = MEMORY.find(address)
        end = allocation.end if allocation else self._extent.stop if address in self._extent else 0
        if address >= end:
            raise LookupError(address)
        return ctypes.string_at(address, min(nbytes, end - address))

    def read_text(self, address: int) -> str:
        data = bytearray()
        while 0 not in data[-256:]:
            data += self.read(address + len(data), 256)
        return data.partition(b"\0")[0].decode(errors="replace")

    def _printf(self, template: int, values: int) -> int:
        try:
            text, count = format_message(template, values, self.read, self.read_text)
        except LookupError:
            return -1
        # A closed or narrow stream loses the text, as on a GPU: it is not the kernel's fault.
        with contextlib.suppress(OSError, ValueError):
            print(text, end="", flush=True)
        return count
