"""A launch of a Triton function, as an ordinary launch of the code that suits its arguments."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._describe.access import write
from ..._describe.errors import ArgumentError, ValidationCode
from ..._describe.kernel import Kernel
from ..._guard.arrays import NeedsExport, Place
from ..._triton.launching import check_sizes, count_programs, specializer_of
from ..device.kernels import LoadedKernel
from ..device.loader import NeedsLoading
from ..memory.memory import Memory
from .request import LaunchRequest, launch_request

SCRATCH_DTYPE = np.dtype(np.uint8)


class NeedsScratch(Exception):
    """The pool has no block at hand. Allocate one, and leave it in `request.scratch`."""

    def __init__(self, request: LaunchRequest, nbytes: int) -> None:
        self.request = request
        self.nbytes = nbytes


def ordinary_launch(
    request: LaunchRequest, kernels: dict[str, LoadedKernel], place: Place, memory: Memory
) -> LaunchRequest:
    kernel = request.kernel
    check_sizes(kernel, request.grid, request.block, request.total, request.shared)
    specializer = specializer_of(kernel._triton)
    args = specializer.completed(request.args)
    chosen = specializer.choose(args, place)
    programs = count_programs(chosen, args, request.grid)
    entry = chosen.entry
    loaded = kernels.get(entry._key)
    if loaded is None:
        raise NeedsLoading(entry)

    built = loaded.module.build  # type: ignore[attr-defined]
    attrs = kernel._attrs if request.attrs is None else request.attrs
    x, y, z = programs
    scratch = None
    grid: Any
    if built.needs_more:
        x, attrs = x * built.blocks_per_program, built.attributes(attrs)
        scratch = _scratch(request, built, programs, memory)
    if y == 1 and z == 1 and x != 0:
        grid, total = x, None
    else:  # with a zero there is no work, and the validator refuses what is negative
        grid, total = (None, 0) if min(programs) == 0 else ((x, y, z), None)

    positions = chosen.positions
    if len(positions) != len(args):
        args = tuple([args[position] for position in positions])
    args += (scratch, None)  # the second is for Triton's profiler
    return launch_request(
        entry, args, grid, None, total, built.shared_bytes, attrs, request.touches
    )


def _scratch(request: LaunchRequest, built: Any, programs: Any, memory: Memory) -> object:
    x, y, z = programs
    if min(programs) <= 0 or not built.scratch_bytes:
        return None
    nbytes, scratch = built.scratch_bytes * x * y * z, request.scratch
    if scratch is None or scratch.nbytes < nbytes:
        scratch = memory.empty_nowait((nbytes,), SCRATCH_DTYPE)
    if scratch is None:
        raise NeedsScratch(request, nbytes)
    return write(scratch)


def kernel_to_load(kernel: Kernel, args: tuple[Any, ...], place: Place) -> Kernel:
    """What `sched.load` loads: for a Triton function, the code for arguments like these."""
    if kernel._triton is None:
        if args:
            raise _cannot_load(kernel, "takes arguments only for a Triton kernel. Leave them out")
        return kernel
    if not args and kernel._triton.needs_arguments():
        raise _cannot_load(kernel, "needs example arguments. Write `sched.load(kernel, *args)`")
    specializer = specializer_of(kernel._triton)
    try:
        return specializer.choose(specializer.completed(args), place).entry
    except NeedsExport:
        problem = "cannot wait for an array's address. Pass an array that is ready"
        raise _cannot_load(kernel, problem) from None


def _cannot_load(kernel: Kernel, problem: str) -> ArgumentError:
    return ArgumentError(f"Loading {kernel.name} {problem}.", code=ValidationCode.ARGUMENT_TYPE)
