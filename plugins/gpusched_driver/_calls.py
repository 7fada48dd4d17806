"""Driver calls, with their result codes turned into gpusched's errors."""

from __future__ import annotations

from typing import Any

from cuda.bindings import driver

from gpusched import DeviceFault, GpuSchedError, OutOfMemory

OUT_OF_MEMORY = 2
NOT_READY = 600
CAPTURE_CODES = (900, 906)

STICKY_CODES = (214, 220, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911)
"""After one of these, no CUDA call in the process can succeed."""


class CudaError(Exception):
    """The driver's own error: the cause of ours."""

    def __init__(self, code: int) -> None:
        super().__init__(code)
        self.code = code

    def __str__(self) -> str:
        try:
            result = driver.CUresult(self.code)
        except ValueError:  # the driver is newer than the bindings
            return f"CUDA error {self.code}"
        return f"{result.name} ({(driver.cuGetErrorString(result)[1] or b'').decode()})"


def translate(code: int, *, fatal: bool = False) -> GpuSchedError:
    cause = CudaError(code)
    error: GpuSchedError
    if fatal or code in STICKY_CODES:
        error = DeviceFault(str(cause))
    elif code == OUT_OF_MEMORY:
        error = OutOfMemory(str(cause))
    elif code in CAPTURE_CODES:
        error = GpuSchedError("a stream that it must be ordered with is being captured in a graph")
    else:
        error = GpuSchedError(str(cause))
    error.__cause__ = cause
    return error


def check(result: tuple[Any, ...]) -> Any:
    """Unwrap cuda-python's `(code, *values)`."""
    code, *values = result
    if code:
        raise translate(int(code))
    return values[0] if len(values) == 1 else values


def ask(function: Any, *arguments: Any) -> Any:
    return check(function(*arguments))


def query_all(enum: Any, prefix: str, get: Any, subject: Any) -> dict[str, int]:
    """Every attribute of `enum` that the driver can answer. The rest are left out, not zero."""
    answers = {name: get(member, subject) for name, member in enum.__members__.items()}
    return {
        name.removeprefix(prefix): int(value)
        for name, (code, value) in answers.items()
        if not code and name != f"{prefix}MAX"
    }
