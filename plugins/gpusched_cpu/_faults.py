"""A fault, put into words."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator
from typing import NamedTuple

from gpusched import DeviceFault

from ._lower.program import Site, Trouble
from ._lower.records import SHARED_START, Status, Warp
from ._memory import MEMORY
from ._run import Run

_PLAIN = {
    Trouble.TRAP: "the kernel trapped",
    Trouble.STACK: "its stack overflowed. Recurse less deeply",
    Trouble.TARGET: "an indirect call or branch has no valid target",
    Trouble.PRINTF: "printf was given a pointer that leads nowhere, or a string with no end",
}
_VERBS = {"ld": "read", "ldu": "read", "st": "write", "cp": "copy"}
_NEAR_NULL = 1 << 32


class _Region(NamedTuple):
    """Memory that the kernel was given. `pointer` is where the argument points within it."""

    name: str
    start: int
    end: int
    pointer: int


def explain(run: Run, status: Status) -> DeviceFault:
    state, program = run.state, run.kernel.program
    if status is Status.DEADLOCKED:
        index, problem = _deadlock(run)
    else:
        index, site = state.fault_thread, program.sites[state.fault_site]
        problem = _problem(run, site)
        if site.trouble is Trouble.ACCESS:
            problem += f" (`{site.instruction.name}`, PTX line {site.instruction.line})"
    width, height, _ = run.spec.block
    thread = index % width, index // width % height, index // width // height
    return DeviceFault(f"{program.name}: block {tuple(state.ctaid)}, thread {thread}: {problem}.")


def _problem(run: Run, site: Site) -> str:
    address = run.state.fault_address
    if site.trouble is Trouble.ASSERTION:
        try:
            condition, file, line = struct.unpack("QQI", run.read(address, 20))
            return f"assertion `{run.read_text(condition)}` failed at {run.read_text(file)}:{line}"
        except (LookupError, struct.error):
            return "an assertion failed"
    if site.trouble is not Trouble.ACCESS:
        return _PLAIN[site.trouble]
    access = f"{_VERBS.get(site.instruction.opcode, 'atomic update')} of {_bytes(site.size)}"
    kind = "misaligned" if address % site.size else "out-of-bounds"
    space = site.space
    if space == "generic" and 0 <= address - run.state.shared < run.state.shared_end + 1024:
        space, address = "shared", address - run.state.shared
    if space == "shared":
        offset = (address - SHARED_START + (1 << 31)) % (1 << 32) - (1 << 31)
        size = _bytes(run.state.shared_end - SHARED_START)
        return f"{kind} {access} at offset {offset} of shared memory, which has {size}"
    if space in ("local", "param"):
        return f"{kind} {access} in {'local memory' if space == 'local' else 'its arguments'}"
    if address < _NEAR_NULL and not MEMORY.find(address):
        nulls = " or ".join(name for name, word in _words(run) if word == 0)
        return f"{access} at {address:#x}, through a null pointer" + (nulls and f": see {nulls}")
    if MEMORY.was_freed(address):
        return f"{access} at {address:#x}, in memory that has been freed"
    return f"{kind} {access} at {address:#x}{_nearest(run, address)}"


def _words(run: Run) -> Iterator[tuple[str, int]]:
    """Whatever in the arguments could be a pointer. They are counted from 1, as in the core."""
    for number, (offset, size) in enumerate(run.spec.layout, 1):
        for start in range(offset + -offset % 8, offset + size - 7, 8):
            name = f"argument {number}"
            if size > 8:
                name = f"the pointer at byte {start - offset} of {name}"
            yield name, int.from_bytes(run.arguments[start : start + 8], "little")


def _nearest(run: Run, address: int) -> str:
    regions = [
        _Region(f"the variable {name}", found.address, found.end, found.address)
        for name, found in run.kernel.variables.items()
    ]
    for name, word in _words(run):
        if found := MEMORY.find(word):
            regions.append(_Region(name, found.address, found.end, word))
    if not regions:
        return ", and no argument points to memory of this device"

    def distance(region: _Region) -> tuple[int, int]:
        return max(region.start - address, address - region.end, 0), abs(address - region.pointer)

    name, _, end, pointer = min(regions, key=distance)
    return f": offset {address - pointer:,} from {name}, which has {_bytes(end - pointer)}"


def _deadlock(run: Run) -> tuple[int, str]:
    count = math.ceil(math.prod(run.spec.block) / 32)
    warps = (Warp * count).from_address(run.state.warps)
    for status in (Status.EXCHANGING, Status.AT_BARRIER):
        for warp in warps:
            if lanes := warp.lanes[status]:
                lane = (lanes & -lanes).bit_length() - 1
                place = "at a barrier that the rest of its block cannot reach"
                if status is Status.EXCHANGING:
                    place = f"for lanes of the mask {warp.keys[lane]:#010x} that never join it"
                return 32 * warp.index + lane, f"deadlock: it waits {place}"
    raise AssertionError("a deadlock has a waiting thread")


def _bytes(count: int) -> str:
    return "1 byte" if count == 1 else f"{count:,} bytes"
