"""Every error that gpusched raises."""

from __future__ import annotations

import reprlib
from dataclasses import dataclass
from enum import StrEnum, auto
from fractions import Fraction
from numbers import Number
from typing import Any

MAX_BITS = 512
"""Far past every limit, and short enough for a message: Python will not print a very long int."""

_PRINTED_BITS = 2000  # within the lowest limit that `sys.set_int_max_str_digits` takes


class ValidationCode(StrEnum):
    """Which rule a refused submission broke. docs/errors.md explains each."""

    # Geometry and resources
    GEOMETRY = auto()
    GRID_DIMENSION = auto()
    BLOCK_DIMENSION = auto()
    KERNEL_THREADS = auto()
    DEVICE_THREADS = auto()
    REQUIRED_BLOCK = auto()
    REGISTERS = auto()
    SHARED_MEMORY = auto()
    OCCUPANCY = auto()
    COOPERATIVE_GRID = auto()
    CLUSTER_DIVISIBILITY = auto()
    CLUSTER_DIMENSIONS = auto()
    CLUSTER_SIZE = auto()
    ATTRIBUTE = auto()

    # Arguments
    ARGUMENT_COUNT = auto()
    ARGUMENT_TYPE = auto()
    ARGUMENT_RANGE = auto()
    ARRAY_DTYPE = auto()
    ARRAY_LAYOUT = auto()
    ARRAY_ALIGNMENT = auto()
    ARRAY_READ_ONLY = auto()
    ARRAY_MEMORY = auto()
    ARRAY_EXTENT = auto()
    STREAM = auto()

    # Descriptions and settings
    SIGNATURE = auto()
    SOURCE = auto()
    OPTION = auto()


@dataclass(frozen=True, slots=True)
class Diagnostic:
    """One message from the compiler. `severity` is "error", "warning" or "info"."""

    severity: str
    message: str
    kernel: str | None = None
    file: str | None = None
    line: int | None = None


class GpuSchedError(Exception):
    """The base of every gpusched error."""

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickle drops `__cause__`, and a vendor's error may not survive the trip. Its text does.
        cause = self.__cause__
        if cause is not None and not isinstance(cause, GpuSchedError):
            cause = GpuSchedError(f"{type(cause).__name__}: {cause}")
        return type(self), self.args, {**self.__dict__, "__cause__": cause}


class ValidationError(GpuSchedError, ValueError):
    """A submission was refused before any backend saw it. Nothing has changed."""

    def __init__(
        self,
        message: str,
        *,
        code: ValidationCode = ValidationCode.OPTION,
        requested: object = None,
        limit: object = None,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.requested = _plain(requested)
        self.limit = limit


class ArgumentError(ValidationError):
    """An argument does not fit its parameter."""


class CompileError(GpuSchedError):
    """A kernel could not be compiled, loaded or found."""

    def __init__(
        self, message: str, *, log: str = "", diagnostics: tuple[Diagnostic, ...] = ()
    ) -> None:
        super().__init__(message)
        self.log = log
        self.diagnostics = diagnostics


class Overloaded(GpuSchedError):
    """The scheduler has more work than it can take. Trying again later may succeed."""


class QueueFull(Overloaded):
    """`submit_nowait` would have had to wait."""


class QueueTimeout(Overloaded):
    """The launch did not leave the queue within its `queue_timeout`, and will never run."""


class UnsupportedFeature(GpuSchedError):
    """The driver, the device or the backend lacks something that was asked for."""


class BackendUnavailable(GpuSchedError):
    """A backend, or something it needs, is missing or broken."""


class LaunchCancelled(GpuSchedError):
    """The launch was cancelled before it ran."""


class DependencyFailed(GpuSchedError):
    """The launch did not run, because work that it depends on did not."""


class OutOfMemory(GpuSchedError):
    """An allocation failed. Only the request that needed it is affected."""


class DeviceFault(GpuSchedError):
    """A kernel faulted, and the device can run nothing more."""


class DeviceStalled(GpuSchedError):
    """A launch has been running for longer than the health check allows."""


class SchedulerClosed(GpuSchedError):
    """The scheduler is not open."""


def require_instance(value: object, kind: type, what: str, way_out: str) -> None:
    if not isinstance(value, kind):
        raise ValidationError(
            f"{what} must be a {kind.__name__}, not {type(value).__name__}. {way_out}"
        )


class _Brief(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxlevel, self.maxstring = 2, 80

    def repr_int(self, x: int, level: int) -> str:
        if x.bit_length() > MAX_BITS:
            return f"a {'negative ' if x < 0 else ''}number of {x.bit_length()} bits"
        return super().repr_int(x, level)


def shown(value: object) -> str:
    """A user's value for a message: short, however large or deeply nested it is."""
    return _Brief().repr(value)


def _plain(value: object, depth: int = 2) -> object:
    """Something that can be pickled and printed, and keeps none of the caller's objects alive."""
    if isinstance(value, tuple) and depth:
        return tuple(_plain(item, depth - 1) for item in value)
    if isinstance(value, int | Fraction) and (
        max(value.numerator.bit_length(), value.denominator.bit_length()) > _PRINTED_BITS
    ):
        return type(value).__name__
    return value if value is None or isinstance(value, Number | str) else type(value).__name__


def renewed(error: GpuSchedError) -> GpuSchedError:
    """A copy to raise. A shared error would gather the frames, and arrays, of every waiter."""
    copy = type(error)(*error.args)
    copy.__dict__.update(error.__dict__)
    copy.__cause__ = error.__cause__
    return copy


def translated(error: Exception, kind: type[GpuSchedError] = GpuSchedError) -> GpuSchedError:
    """`error` if it is a `kind`, and otherwise a `kind` that it caused."""
    if isinstance(error, kind):
        return error
    wrapped = kind(f"{type(error).__name__}: {error}")
    wrapped.__cause__ = error
    return wrapped
