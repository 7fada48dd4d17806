"""What a pool and its workers say to each other.

Users' objects are pickled here and not by Ray. So one that cannot make the trip fails its own call
in our words, an error keeps its type, and an array that was writable arrives writable.
"""

from __future__ import annotations

import pickle
import traceback
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import ArgumentError, GpuSchedError, ValidationCode
from ._pickling import dumps


class Parcel(NamedTuple):
    """A pickle. Large buffers stay outside it, as arrays, which Ray copies only once."""

    data: bytes
    buffers: list[NDArray[np.uint8]]

    @classmethod
    def of(cls, value: object) -> Parcel:
        buffers: list[pickle.PickleBuffer] = []
        data = dumps(value, buffers.append)
        return cls(data, [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers])

    def open(self) -> Any:
        # Ray's buffers are read-only, and would keep their room in its object store.
        return pickle.loads(self.data, buffers=[buffer.copy() for buffer in self.buffers])


class Raised(NamedTuple):
    """An exception, and its description in case it cannot be rebuilt."""

    parcel: Parcel | None
    summary: str
    trace: str

    @classmethod
    def of(cls, error: Exception) -> Raised:
        try:
            parcel = Parcel.of(error)
        except Exception:
            parcel = None
        return cls(parcel, described(error), "".join(traceback.format_exception(error)))

    def rebuilt(self) -> Exception:
        try:
            error = self.parcel and self.parcel.open()
        except Exception:
            error = None
        if not isinstance(error, Exception):
            error = GpuSchedError(f"The job raised an error that cannot be pickled. {self.summary}")
        return error


class Reply(NamedTuple):
    outcome: Parcel | Raised
    ailment: GpuSchedError | None  # why the worker can take no more calls


def request(job: object, args: tuple[object, ...]) -> Parcel:
    try:
        return Parcel.of((job, args))
    except GpuSchedError:
        raise
    except Exception as error:
        raise ArgumentError(
            f"The call cannot be pickled, so it cannot reach a worker ({described(error)}). "
            "Pass plain data, and make locks, files and device arrays inside the job.",
            code=ValidationCode.ARGUMENT_TYPE,
        ) from error


def open_request(parcel: Parcel) -> Any:
    try:
        return parcel.open()
    except Exception as error:
        raise ArgumentError(
            f"The worker cannot unpickle the call ({described(error)}). Install the modules that "
            "it uses on every machine, or send them with Ray's runtime_env.",
            code=ValidationCode.ARGUMENT_TYPE,
        ) from error


def result(value: object) -> Parcel:
    try:
        return Parcel.of(value)
    except Exception as error:
        raise GpuSchedError(
            f"The job ran, but the {type(value).__name__} that it returned cannot be pickled "
            f"({described(error)}). Return plain data, such as `await sched.to_host(array)`."
        ) from error


def open_result(parcel: Parcel) -> Any:
    try:
        return parcel.open()
    except Exception as error:
        raise GpuSchedError(
            f"The job ran, but its result cannot be unpickled here ({described(error)}). "
            "Return plain data, or install its module on this machine too."
        ) from error


def described(error: BaseException) -> str:
    return traceback.format_exception_only(error)[0].strip()
