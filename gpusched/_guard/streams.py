"""The streams that a caller can name."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._describe.errors import ArgumentError, ValidationCode
from .adapters.base import is_a
from .views import Producer, producer_of


def named_stream(stream: Any) -> Producer:
    """The producer that a caller names with `stream=`."""
    handle: object = None
    if isinstance(stream, (int, np.integer)) and not isinstance(stream, bool):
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
