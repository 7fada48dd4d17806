"""CuPy's errors and CUDA's result codes, as gpusched's errors."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import cupy
from cuda.bindings import driver

from gpusched import DeviceFault, GpuSchedError, OutOfMemory

# The runtime and the driver give the same numbers to all of these.
NO_MEMORY = 2
NOT_READY = 600
COOPERATIVE_GRID_TOO_LARGE = 720
CAPTURING = frozenset({900, 906})
STICKY = frozenset({214, 220, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911})

CUDA_ERRORS = (cupy.cuda.runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError)


def describe(cause: Any) -> str:
    """In the driver's words, so that an error reads the same whichever API reported it."""
    try:
        result = driver.CUresult(cause.status)
    except ValueError:  # one of the runtime's own
        return str(cause)
    _, meaning = driver.cuGetErrorString(result)
    return f"{result.name} ({meaning.decode()})" if meaning else str(cause)


def translate(cause: Any, *, fatal: bool = False) -> GpuSchedError:
    """Our error for one of `CUDA_ERRORS`, to be raised from it."""
    if fatal or cause.status in STICKY:
        return DeviceFault(describe(cause))
    if cause.status == NO_MEMORY:
        return OutOfMemory(describe(cause))
    if cause.status in CAPTURING:
        return GpuSchedError("a stream that it must be ordered with is being captured in a graph")
    return GpuSchedError(describe(cause))


@contextmanager
def translating() -> Iterator[None]:
    """Also a decorator. It costs a microsecond, so what runs for each launch does without."""
    try:
        yield
    except CUDA_ERRORS as error:
        raise translate(error) from error
    except cupy.cuda.memory.OutOfMemoryError as error:
        raise OutOfMemory(str(error).rstrip(".")) from error


def ask(function: Any, *arguments: Any) -> Any:
    """Call cuda-bindings, for something that CuPy lacks, and fail as CuPy would have."""
    code, *answers = function(*arguments)
    cupy.cuda.driver.check_status(int(code))
    return answers[0] if len(answers) == 1 else answers
