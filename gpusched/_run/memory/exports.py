"""What the two protocols for lending an array say of its type and its stream."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ..._guard.adapters.dlpack import refuse_reversed
from ..._guard.arrays import BFLOAT16, ArrayView, canonical
from ..._guard.views import producer_of
from ...backend import LEGACY_STREAM, Backend

USER_DEFINED = 2  # as a value of `dtype.isbuiltin`
NO_SYNCHRONIZATION = -1


def interface_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """An extension's type goes as bytes: its own type string, such as "<f1", means nothing."""
    if canonical(dtype) == BFLOAT16:
        raise BufferError(
            "The CUDA array interface has no bfloat16. Use torch.from_dlpack(x) or "
            "cupy.from_dlpack(x)."
        )
    return np.dtype(f"V{dtype.itemsize}") if dtype.isbuiltin == USER_DEFINED else dtype


def interface_of(view: ArrayView, dtype: np.dtype[Any], stream: int | None) -> dict[str, Any]:
    refuse_reversed(view)
    return {
        "version": 3,
        "data": (view.address if view.nbytes else 0, False),
        "shape": view.shape,
        "strides": view.strides,
        "typestr": dtype.str,
        "descr": dtype.descr,
        "stream": stream,
    }


def consumer_stream(stream: Any, is_gpu: bool) -> int | None:
    """The stream that `__dlpack__` was given, or None if there is nothing to do for it."""
    if stream is None:
        return LEGACY_STREAM if is_gpu else None
    handle = operator.index(stream)
    if handle == NO_SYNCHRONIZATION:
        return None
    if not is_gpu or not 0 <= handle < 1 << 64:
        expected = "a CUDA stream's handle, -1 or None" if is_gpu else "None for host memory"
        raise ValueError(f"__dlpack__: stream must be {expected}.")
    return producer_of(handle, None)[0]


def follow_default_stream(backend: Backend, stream: int) -> None:
    """Make a consumer's stream wait for what an earlier consumer may be writing.

    The protocol leaves no way to do this later, so it is done on the caller's thread.
    """
    with backend.attached():
        if backend.is_capturing(stream) or backend.is_capturing(LEGACY_STREAM):
            return  # a graph cannot wait for work outside it
        event = backend.create_event()
        try:
            backend.record(LEGACY_STREAM, event)
            backend.wait(stream, event)
        finally:
            backend.destroy_event(event)
