"""The streams that a launch can follow, and the ways of naming one."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._describe.errors import ArgumentError, ValidationCode
from .caller import ACTING_FOR
from .imported import is_a
from .views import LEGACY_STREAM, Place, Producer, producer_of


class StreamHandle(int):
    """A handle that libraries take for a stream."""

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, int(self)


def check_producer(producer: Producer, place: Place, what: str) -> None:
    """Refuse a stream that cannot be followed: another context's, or one that is being captured."""
    handle = producer[0]
    if handle != LEGACY_STREAM and place.is_capturing(handle):
        raise ArgumentError(
            f"{what} comes from the stream {handle:#x}, which is being captured into a CUDA "
            "graph. Make this call outside the capture.",
            code=ValidationCode.STREAM,
            requested=handle,
        )
    caller = ACTING_FOR.get() if handle == LEGACY_STREAM else None
    if place.is_foreign(handle) if caller is None else caller.is_foreign:
        raise ArgumentError(
            f"{what} comes from the default stream of this thread's current CUDA context, which is "
            "not the device's primary one. Under a green context, work on a stream of its own. "
            "Otherwise synchronize, and make this call outside that context."
            if handle == LEGACY_STREAM
            else f"{what} comes from the stream {handle:#x}, which belongs to another CUDA context "
            "or device. Synchronize it, and name a stream of this device's primary context.",
            code=ValidationCode.STREAM,
            requested=handle,
        )


def named_stream(stream: Any) -> Producer:
    """The producer that a caller names with `stream=`."""
    handle: object = None
    if isinstance(stream, (int, np.integer)) and not isinstance(stream, (bool, np.timedelta64)):
        handle = int(stream)
    elif hasattr(stream, "__cuda_stream__"):
        handle = _protocol_handle(stream)
    elif is_a(stream, "torch", "Stream") and not hasattr(stream, "cuda_stream"):
        handle = getattr(stream, "native_handle", None) if stream.device.type == "cuda" else None
    elif any("Stream" in cls.__name__ for cls in type(stream).__mro__):
        # Older PyTorch and CuPy. Events and memory have a `ptr` too, hence the look at the name.
        handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", None))

    if not isinstance(handle, int) or not 0 <= handle < 1 << 64:
        raise ArgumentError(
            f"This {type(stream).__name__} is not a CUDA stream. Pass a CuPy or PyTorch stream, "
            "an object with __cuda_stream__, or a stream's handle as an int.",
            code=ValidationCode.STREAM,
        )
    return producer_of(handle, stream)


def _protocol_handle(stream: Any) -> object:
    answer = stream.__cuda_stream__
    if callable(answer) and not isinstance(stream, type):  # its first draft was an attribute
        answer = answer()
    match answer:
        case (0, handle):
            return handle
    return None
