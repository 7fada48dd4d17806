"""Giving the variables of a newly loaded image the values that they had in CuPy. It blocks."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from ...backend import Backend

_POLL_SECONDS = 0.0001


def fill_variables(backend: Backend, module: Any, values: Mapping[str, bytes]) -> None:
    with ExitStack() as cleanup:
        stream, event = backend.create_stream(), backend.create_event()
        cleanup.callback(backend.destroy_stream, stream)
        cleanup.callback(backend.destroy_event, event)
        staging = backend.allocate(max(map(len, values.values())), host=True)
        cleanup.callback(backend.free, staging, host=True)
        for symbol, value in values.items():
            address, nbytes = backend.find_variable(module, symbol)
            ctypes.memmove(staging, value, len(value))
            backend.copy(stream, address, staging, min(nbytes, len(value)))
            backend.record(stream, event)
            while not backend.query(event):
                time.sleep(_POLL_SECONDS)
