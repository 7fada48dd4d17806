"""Lending an array to another library, and memory that another library's stream is filling."""

import ctypes
from functools import partial

import anyio
import numpy as np
import pytest

import gpusched
from gpusched.backend import LEGACY_STREAM
from gpusched.testing import ScriptedBackend, stub_kernel

pytestmark = pytest.mark.anyio

FILL, USE = stub_kernel("fill", "int* x"), stub_kernel("use", "const int* x")


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def device():
    return ScriptedBackend(capabilities={"gpu"})


@pytest.fixture
async def sched(device):
    async with gpusched.Scheduler(device) as scheduler:
        for kernel in FILL, USE:
            await scheduler.load(kernel)
        yield scheduler
        device.release()


def occupy(device, stream, address=None):
    device.hold()
    device.zero(stream, address or device.allocate(4), 4)
    return device.issued[-1]


async def test_an_unfinished_array_is_exported_only_to_a_stream_that_waits_for_it(sched, device):
    x, (theirs, other) = await sched.zeros(8, "int32"), (device.create_stream() for _ in range(2))
    device.hold()
    first, second = [await sched.submit(FILL, part, grid=1, block=1) for part in (x[:4], x[4:])]
    await first.hand_off(theirs)
    assert x[:4].__dlpack__(stream=theirs)
    with pytest.raises(BufferError, match="hand it off"):
        x.__dlpack__(stream=theirs)

    await second.hand_off(theirs)
    assert x.__dlpack__(stream=theirs)
    assert x.__cuda_array_interface__["stream"] == theirs
    for stream in other, None:
        with pytest.raises(BufferError):
            x.__dlpack__(stream=stream)

    device.release()
    await sched.drain()
    assert x.__cuda_array_interface__["stream"] is None


async def test_a_second_consumers_stream_waits_for_the_first_consumer(sched, device):
    x, (theirs, default) = await sched.zeros(8, "int32"), (device.create_stream() for _ in range(2))
    record = device.record
    device.record = lambda on, event: record(default if on == LEGACY_STREAM else on, event)
    x.__dlpack__()
    writing = occupy(device, default)
    x.__dlpack__(stream=theirs)
    reading = occupy(device, theirs)
    assert device.ready() == [writing]
    device.release(writing)
    assert device.ready() == [reading]


async def test_the_capsule_has_a_version_if_the_consumer_can_read_one(sched):
    x = await sched.zeros(8, "int32")
    assert '"dltensor_versioned"' in repr(x.__dlpack__(max_version=(1, 3)))
    for version in None, (0, 8):
        assert '"dltensor"' in repr(x.__dlpack__(max_version=version))


async def test_what_a_protocol_cannot_say_is_refused(sched):
    x = await sched.zeros(8, "bfloat16")
    with pytest.raises(BufferError, match="from_dlpack"):
        _ = x.__cuda_array_interface__
    with pytest.raises(BufferError, match="reversed"):
        x[::-1].__dlpack__()
    with pytest.raises(BufferError, match="reversed"):
        _ = (await sched.zeros(8, "int32"))[::-1].__cuda_array_interface__
    with pytest.raises(ValueError, match="stream"):
        x.__dlpack__(stream=-2)
    with pytest.raises(TypeError):
        x.__dlpack__(stream="side")


@pytest.mark.parametrize("waits", [True, False], ids=["submit", "submit_nowait"])
async def test_pinned_memory_is_read_after_the_stream_that_is_named(sched, device, waits):
    address, theirs, seen = device.allocate(8, host=True), device.create_stream(), []
    pinned = np.ctypeslib.as_array((ctypes.c_int32 * 2).from_address(address))
    pinned[:] = 7
    device.implement("use", lambda work: seen.extend(work.array(0, "int32", 2)))
    occupy(device, theirs, address)

    async with anyio.create_task_group() as tasks:
        if waits:
            tasks.start_soon(partial(sched.submit, USE, pinned, grid=1, block=1, stream=theirs))
            await anyio.wait_all_tasks_blocked()
        else:
            sched.submit_nowait(USE, pinned, grid=1, block=1, stream=theirs)
        device.release()
    await sched.drain()
    assert seen == [0, 7]
