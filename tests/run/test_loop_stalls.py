"""What would stall the event loop, counted. `test_crowds.py` counts its longest turn."""

import gc
import threading

import anyio
import numpy as np
import pytest

import gpusched
from run.support import LARGE, Device, add, host, kernel

pytestmark = pytest.mark.anyio

REQUESTS = {
    "launch": lambda sched, n: sched.launch(add, np.zeros(LARGE, "uint32"), 1, grid=1),
    "upload": lambda sched, n: sched.to_device(np.zeros(LARGE, "uint32")),
    "allocation": lambda sched, n: sched.zeros(1000 * n + 1, "uint32"),
    "load": lambda sched, n: sched.load(kernel(f"cold{n}")),
}


async def burst(sched, request, size=8):
    async with anyio.create_task_group() as tasks:
        for number in range(size):
            tasks.start_soon(request, sched, number)


@pytest.mark.parametrize("name", REQUESTS)
async def test_the_loop_starts_no_thread_once_the_scheduler_is_open(name, monkeypatch):
    """Starting one takes the lock on the process's memory map, which pinning holds for long."""
    starters, start = [], threading.Thread.start

    def recording_start(thread):
        starters.append(threading.current_thread())
        start(thread)

    async with gpusched.Scheduler(Device()) as sched:
        with monkeypatch.context() as patch:
            patch.setattr(threading.Thread, "start", recording_start)
            await burst(sched, REQUESTS[name])
    assert threading.current_thread() not in starters


async def test_the_loop_makes_no_backend_call_that_can_wait(open_scheduler):
    class Watched(Device):
        def _enter(self, method):
            if threading.current_thread() is loop_thread:
                on_the_loop.add(method)
            super()._enter(method)

    loop_thread, on_the_loop = threading.current_thread(), set()
    sched = await open_scheduler(Watched())
    for request in REQUESTS.values():
        await burst(sched, request)
    await sched.aclose()
    assert on_the_loop <= {"prepare", "pointer_info", "is_capturing"}


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_memory_is_pinned_in_small_pieces(open_scheduler):
    """The driver takes about half a millisecond for each MiB, and holds that lock throughout."""

    class Watched(Device):
        def allocate(self, nbytes, *, host=False):
            pinned.append(nbytes if host else 0)
            return super().allocate(nbytes, host=host)

    pinned, array = [], np.arange(8 * LARGE, dtype="uint32")
    sched = await open_scheduler(Watched())
    await sched.launch(add, array, 1, grid=array.size)
    assert np.array_equal(await sched.to_host(await sched.to_device(array)), array)
    assert np.array_equal(array, np.arange(1, array.size + 1))
    assert 0 < max(pinned) <= 8 << 20


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("size", [1, LARGE // 8])
async def test_launches_on_host_arrays_leave_no_cycles_to_collect(sched, size):
    async def requests():
        for _ in range(50):
            await sched.launch(add, np.zeros(size, "uint32"), 1, grid=1)
            await sched.to_host(await sched.to_device(host(1)))

    await requests()
    gc.collect()
    gc.disable()
    try:
        await requests()
        assert gc.collect() < 50
    finally:
        gc.enable()
