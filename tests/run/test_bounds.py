"""Dead and waiting work holds nothing, however much of it there is."""

import gc
import sys

import anyio
import anyio.lowlevel
import numpy as np
import pytest

from gpusched import Batch, QueueTimeout, write
from run.support import LARGE, add, error_of, fill, host, kernel, look, mark, mix

pytestmark = pytest.mark.anyio


async def stuck_on(sched, device, x):
    """With `max_in_flight=1`: one launch on `x` that is running, and one that is queued."""
    device.hold()
    await sched.submit(add, x, 1, grid=1)
    await device.holding(1)
    return await sched.submit(add, x, 1, grid=1)


def cancelling(submit):
    async def die(sched, x, ahead, turn):
        assert submit(sched, x, ahead, turn).cancel()

    return die


async def timing_out(sched, x, ahead, turn):
    assert isinstance(
        await error_of(sched.launch(add, x, 1, grid=1, queue_timeout=0)), QueueTimeout
    )


async def leaving(sched, x, ahead, turn):
    with anyio.move_on_after(0.00001):
        await sched.launch(add, x, 1, grid=1)


async def dragging_down_a_reader(sched, x, ahead, turn):
    writer = sched.submit_nowait(fill, write(x), 1, grid=1)
    reader = sched.submit_nowait(look, x, grid=1)
    assert writer.cancel()
    reader.cancel()


ON_THE_HOST = host(1)
DEATHS = {
    "writers": cancelling(lambda s, x, ahead, turn: s.submit_nowait(fill, write(x), 1, grid=1)),
    "updates": cancelling(lambda s, x, ahead, turn: s.submit_nowait(add, x, 1, grid=1)),
    "readers": cancelling(lambda s, x, ahead, turn: s.submit_nowait(look, x, grid=1)),
    "slices": cancelling(lambda s, x, ahead, turn: s.submit_nowait(add, x[turn % 3 :], 1, grid=1)),
    "after": cancelling(lambda s, x, ahead, turn: s.submit_nowait(mark, 1, grid=1, after=ahead)),
    "tenants": cancelling(
        lambda s, x, ahead, turn: s.submit_nowait(look, x, grid=1, tenant=turn, priority=-turn)
    ),
    "with a timeout": cancelling(
        lambda s, x, ahead, turn: s.submit_nowait(look, x, grid=1, queue_timeout=1000)
    ),
    "uploads": cancelling(lambda s, x, ahead, turn: s.submit_nowait(mix, host(1), x, grid=1)),
    "downloads": cancelling(
        lambda s, x, ahead, turn: s.submit_nowait(Batch().copy(ON_THE_HOST, x[:1]))
    ),
    "timed out": timing_out,
    "left by their callers": leaving,
    "chains": dragging_down_a_reader,
}


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("death", DEATHS)
async def test_dead_launches_behind_a_stuck_kernel_leave_memory_flat(narrow, device, death, caplog):
    caplog.set_level("CRITICAL", "gpusched")
    x = await narrow.zeros(4, "uint32")
    await narrow.launch(mix, ON_THE_HOST, x, grid=1)
    ahead = await stuck_on(narrow, device, x)

    async def blocks_after(turns):
        for turn in turns:
            await DEATHS[death](narrow, x, ahead, turn)
            await anyio.lowlevel.checkpoint()
        gc.collect()
        return sys.getallocatedblocks()

    # A launch is a dozen blocks. The slack is for tables that are swept only now and then.
    before = await blocks_after(range(200))
    assert await blocks_after(range(200, 1200)) - before < 1000


@pytest.mark.parametrize("size", [256, LARGE])
@pytest.mark.parametrize("death", ["cancelled", "timed out", "left", "download"])
async def test_dead_launches_hold_no_staging_room(open_scheduler, device, start, death, size):
    sched = await open_scheduler(max_in_flight=1, max_staged_bytes=4 * size)
    x, array = await sched.zeros(size, "uint32"), np.zeros(size, "uint32")
    await stuck_on(sched, device, x)
    if death == "cancelled":
        assert (await sched.submit(mix, array, x, grid=1)).cancel()
    elif death == "timed out":
        await error_of(sched.launch(mix, x, array, grid=1, queue_timeout=0.01))
    elif death == "download":
        await error_of(sched.to_host(x, queue_timeout=0.01))
    else:
        call = await start(sched.launch(mix, array, x, grid=1))
        await device.until(lambda: sched.statistics().queued == 2)
        call.cancel()

    with anyio.fail_after(5):  # it needs all the room that there is
        assert (await sched.submit(look, array.copy(), grid=1)).cancel()
    await device.until(lambda: sched.statistics().pinned_bytes == 0)
    assert sched.statistics().device_bytes == x.nbytes


TRANSFERS = {
    "to_device": lambda sched, x: sched.to_device(np.zeros(LARGE, "uint32")),
    "to_device from the device": lambda sched, x: sched.to_device(x),
    "zeros": lambda sched, x: sched.zeros(LARGE, "uint32"),
    "to_host": lambda sched, x: sched.to_host(x),
    "launch": lambda sched, x: sched.launch(look, np.zeros(LARGE, "uint32"), grid=1),
}


@pytest.mark.parametrize("transfer", TRANSFERS)
async def test_callers_who_wait_for_room_hold_no_memory(open_scheduler, device, start, transfer):
    sched = await open_scheduler(max_in_flight=1, max_queued=1)
    x = await sched.zeros(LARGE, "uint32")
    await stuck_on(sched, device, x)
    calls = [await start(TRANSFERS[transfer](sched, x)) for _ in range(4)]
    await device.until(lambda: sched.statistics().waiting == len(calls))
    now = sched.statistics()
    assert (now.device_bytes, now.pinned_bytes) == (x.nbytes, 0)
    device.release()
    assert [(await call.ended()).error for call in calls] == [None] * len(calls)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("use", ["load", "submit"])
async def test_a_scheduler_that_is_never_idle_unloads_dropped_modules(sched, device, use):
    x = await sched.zeros(1, "uint32")
    device.hold()
    await sched.submit(add, x, 1, grid=1)
    for number in range(200):
        dropped = kernel(f"dropped{number}", "unsigned* x")
        await sched.load(dropped)
        await sched.submit(*((add, x, 1) if use == "load" else (dropped, x)), grid=1)
        await device.until(device.ready)
        device.release(device.ready()[0])  # work goes on finishing, but some is always left
    await device.until(lambda: device.calls["load_module"] - device.calls["unload_module"] < 140)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_tenants_and_priorities_that_have_gone_leave_no_record(sched, device):
    async def blocks_after(turns):
        for turn in turns:
            await sched.launch(mark, 1, grid=1, tenant=f"customer {turn}", priority=turn)
        device.issued.clear()
        device.marks.clear()
        gc.collect()
        return sys.getallocatedblocks()

    before = await blocks_after(range(100))
    assert await blocks_after(range(100, 700)) - before < 300
