"""Copying many rows into one buffer with one kernel, where a copy each would take far longer."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from contextlib import suppress

from ..._describe.errors import GpuSchedError
from ..._describe.info import DeviceInfo
from ..._describe.kernel import Kernel
from ..._describe.ptx import ptx_header
from ...backend import Command, Opcode
from ..device.kernels import LoadedKernel
from ..device.loader import Loader

ROWS = 64  # in one launch
FEW_ROWS = 2
THREADS = 256
MOST_BLOCKS = 64  # for one row
WIDE = 16

_ARGUMENTS = struct.Struct(f"QQQ{ROWS}Q")
_NO_ROWS = [0] * ROWS

# Block row y copies the row at sources[y], `unit` bytes at a time. `unit` is 16 or 1.
_PTX = f"""
.visible .entry gather_rows(
    .param .u64 destination, .param .u64 nbytes, .param .u64 unit,
    .param .align 8 .b8 sources[{8 * ROWS}])
{{
    .reg .pred %done, %wide;
    .reg .b32 %row, %block, %blocks, %thread, %a, %b, %c, %d;
    .reg .b64 %to, %from, %size, %unit, %at, %step, %x, %y;

    ld.param.u64 %to, [destination];
    ld.param.u64 %size, [nbytes];
    ld.param.u64 %unit, [unit];
    mov.u32 %row, %ctaid.y;
    cvt.u64.u32 %x, %row;
    mad.lo.u64 %to, %x, %size, %to;
    mov.u64 %y, sources;
    mad.lo.u64 %y, %x, 8, %y;
    ld.param.u64 %from, [%y];

    mov.u32 %block, %ctaid.x;
    mov.u32 %blocks, %nctaid.x;
    mov.u32 %thread, %tid.x;
    mad.lo.u32 %thread, %block, {THREADS}, %thread;
    cvt.u64.u32 %at, %thread;
    mul.lo.u64 %at, %at, %unit;
    mul.wide.u32 %step, %blocks, {THREADS};
    mul.lo.u64 %step, %step, %unit;
    setp.eq.u64 %wide, %unit, {WIDE};
NEXT:
    setp.ge.u64 %done, %at, %size;
    @%done ret;
    add.u64 %x, %from, %at;
    add.u64 %y, %to, %at;
    @%wide ld.v4.b32 {{%a, %b, %c, %d}}, [%x];
    @%wide st.v4.b32 [%y], {{%a, %b, %c, %d}};
    @!%wide ld.u8 %a, [%x];
    @!%wide st.u8 [%y], %a;
    add.u64 %at, %at, %step;
    bra NEXT;
}}
"""


class Gather:
    """Until its kernel has been loaded, it copies row by row."""

    def __init__(self, loader: Loader, device: DeviceInfo) -> None:
        self._loader = loader
        self._kernel = Kernel.from_ptx(ptx_header(device) + _PTX, "gather_rows")
        self._loaded: LoadedKernel | None = None

    def load(self) -> None:
        """Blocks."""
        if self._loaded is None:
            with suppress(GpuSchedError):  # if the device is at fault, the next work says so
                self._loaded = self._loader.load_blocking(self._kernel).twin()

    def commands(self, destination: int, sources: list[int], nbytes: int) -> list[Command]:
        """For the event loop's thread only."""
        if self._loaded is None or len(sources) <= FEW_ROWS:
            return copies(destination, sources, nbytes)
        bits = destination | nbytes
        for source in sources:
            bits |= source
        unit = 1 if bits % WIDE else WIDE
        blocks = min(-(-nbytes // (unit * THREADS)), MOST_BLOCKS)
        commands: list[Command] = []
        for first in range(0, len(sources), ROWS):
            rows = sources[first : first + ROWS]
            plan = self._loaded.plan((blocks, len(rows)), THREADS, None, 0, None)
            to = destination + first * nbytes
            arguments = _ARGUMENTS.pack(to, nbytes, unit, *rows, *_NO_ROWS[len(rows) :])
            commands.append((Opcode.LAUNCH, plan.prepared, arguments))
        return commands


def copies(destination: int, sources: Sequence[int], nbytes: int) -> list[Command]:
    return [(Opcode.COPY, destination + row * nbytes, at, nbytes) for row, at in enumerate(sources)]
