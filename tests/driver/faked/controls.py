"""The fake driver's controls, and what the tests on it share."""

import ctypes
import os
import time
from contextlib import contextmanager
from importlib.util import find_spec

import pytest

from driver.fake import LIBRARY_VARIABLE

INVALID_VALUE = 1
OUT_OF_MEMORY = 2
ILLEGAL_ADDRESS = 700
OUT_OF_RESOURCES = 701

PATIENCE = 20
A_WHILE = 0.02  # in which something that must not happen gets its chance

NEEDS_NATIVE = pytest.mark.skipif(
    find_spec("gpusched_driver._native") is None, reason="the native pump was not built"
)

# The fake knows these by name, so they need no bodies.
PTX = """\
.version 7.0
.target sm_52
.address_size 64
.visible .entry note(.param .u64 log, .param .u32 value) { ret; }
.visible .entry spin(.param .u64 ns) { ret; }
.visible .entry trap() { ret; }
.visible .entry multiprocessors(.param .u64 log) { ret; }
"""


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.0002)


class Fake:
    def __init__(self):
        self._library = library = ctypes.CDLL(os.environ[LIBRARY_VARIABLE])
        library.fake_get.restype = ctypes.c_long
        library.fake_set.argtypes = ctypes.c_char_p, ctypes.c_long
        library.fake_hold.argtypes = library.fake_capture.argtypes = ctypes.c_uint64, ctypes.c_bool
        library.fake_capture.restype = ctypes.c_bool
        library.fake_attributes.argtypes = ctypes.c_char_p, ctypes.c_size_t

    def __getitem__(self, name):
        """A setting, the number of calls of an entry point, or how many of a resource exist."""
        return self._library.fake_get(name.encode())

    def __setitem__(self, name, value):
        self._library.fake_set(name.encode(), value)

    def resources(self):
        kinds = "streams", "events", "graphs", "modules", "allocations"
        return {kind: self[kind] for kind in kinds}

    def reset(self):
        self._library.fake_reset()

    def fail(self, entry_point, code, *, after=0):
        """Fail one call, once `after` others have passed."""
        self._library.fake_fail(entry_point.encode(), code, after)

    def fault(self, code=ILLEGAL_ADDRESS):
        self._library.fake_fault(code)

    def attributes(self):
        """The bytes of the latest launch's attributes."""
        buffer = ctypes.create_string_buffer(4096)
        size = self._library.fake_attributes(buffer, len(buffer))
        return buffer.raw[:size]

    @contextmanager
    def holding(self, stream=0):
        """Start no launch, copy or zeroing on this stream or, by default, on any."""
        self._library.fake_hold(stream, True)
        try:
            yield
        finally:
            self._library.fake_hold(stream, False)

    @contextmanager
    def stalling(self, entry_point):
        """Block its callers. `self["stalled"]` counts them."""
        self._library.fake_stall(entry_point.encode(), True)
        try:
            yield
        finally:
            self._library.fake_stall(entry_point.encode(), False)

    @contextmanager
    def capturing(self, stream):
        """Capture a stream into a graph, as a framework would, and check that this survives."""
        self._library.fake_capture(stream, True)
        try:
            yield
        finally:
            was_spoiled = self._library.fake_capture(stream, False)
        assert not was_spoiled, "the capture was spoiled"
