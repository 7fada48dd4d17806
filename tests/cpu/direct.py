"""Driving a backend with no scheduler."""

import ctypes
import struct
import time

from gpusched.backend import Image, LaunchSpec


def ptx(body, *, before="", directives=""):
    """A module whose kernel `k` has its one argument in `%p`, and some registers to spare."""
    return f""".version 8.0
.target sm_90
.address_size 64
{before}
.visible .entry k(.param .u64 pointer) {directives}
{{
    .reg .b64 %p, %d<4>; .reg .b32 %r<8>; .reg .b16 %h<4>; .reg .pred %q<4>;
    ld.param.u64 %p, [pointer];
    {body}
}}"""


def load(backend, text):
    module, _ = backend.load_module(Image("ptx", text.encode()))
    return backend.find_function(module, "k")


def launch(backend, stream, text, address=0, threads=1):
    function, _ = load(backend, text)
    plan = backend.prepare(function, LaunchSpec((1, 1, 1), (threads, 1, 1), layout=((0, 8),)))
    backend.launch(stream, plan, struct.pack("Q", address))


def recorded(backend, stream):
    event = backend.create_event(timing=True)
    backend.record(stream, event)
    return event


def finish(backend, stream):
    event = recorded(backend, stream)
    while not backend.query(event):
        time.sleep(0.0005)
    return event


def word(backend, value=0):
    """A pinned 64-bit integer."""
    cell = ctypes.c_uint64.from_address(backend.allocate(8, host=True))
    cell.value = value
    return cell


def evaluate(backend, body, *, before="", threads=1):
    """What a kernel leaves at `[%p]`."""
    cell, stream = word(backend), backend.create_stream()
    launch(backend, stream, ptx(body, before=before), ctypes.addressof(cell), threads)
    finish(backend, stream)
    return cell.value
