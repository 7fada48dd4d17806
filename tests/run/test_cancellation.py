"""Cancelling at each phase: loading, at the door, queued, snapshot, in flight and copy-back."""

import gc

import anyio
import numpy as np
import pytest

from gpusched import LaunchCancelled, write
from gpusched._run.aio.loops import current_loop
from run.support import LARGE, add, fill, host, kernel, look, mark, mix, plug, values

pytestmark = pytest.mark.anyio


async def cancel(call, how):
    call.cancel(how)
    assert (await call.ended()).was_cancelled


async def test_a_launch_in_a_cancelled_scope_never_runs(sched, device):
    for way in sched.launch, sched.submit:
        with anyio.CancelScope() as scope:
            scope.cancel()
            await way(mark, 1, grid=1)
        assert scope.cancelled_caught
    await sched.drain()
    assert not device.issued


async def test_an_outer_scope_stops_a_launch_unless_a_shield_is_between(sched, device):
    for label, shield in enumerate([False, True]):
        with anyio.CancelScope() as outer, anyio.CancelScope(shield=shield), anyio.CancelScope():
            outer.cancel()
            await sched.submit(mark, label, grid=1)
    await sched.drain()
    assert device.marks == [1]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_anyio_is_asked_only_under_a_cancelled_scope(anyio_backend):
    """If this fails, a new anyio has made launches slower, though no less right."""
    scopes = current_loop().scopes
    with anyio.CancelScope() as scope:  # noqa: ASYNC100
        assert not scopes.may_be_cancelled()
        scope.cancel()
        assert scopes.may_be_cancelled()


async def test_cancelled_while_loading(sched, device, start, how):
    cold, loads = kernel("cold"), device.calls["load_module"]
    with device.stall("load_module"):
        call = await start(sched.launch(cold, grid=1))
        await device.until(lambda: device.calls["load_module"] > loads)
        await cancel(call, how)
    await sched.launch(cold, grid=1)
    assert device.launched("cold") == 1
    assert device.calls["load_module"] == loads + 1


async def test_cancelled_at_the_door(open_scheduler, device, start, how):
    sched = await open_scheduler(max_in_flight=1, max_queued=1)
    await plug(sched, device)
    await sched.submit(mark, 1, grid=1)
    call = await start(sched.launch(mark, 2, grid=1))
    assert sched.statistics().waiting == 1
    await cancel(call, how)
    assert sched.statistics().waiting == 0
    device.release()
    await sched.launch(mark, 3, grid=1)
    assert device.marks == [1, 3]


@pytest.mark.parametrize("place_comes_first", [True, False])
async def test_a_cancelled_waiter_passes_its_place_on(
    open_scheduler, device, start, how, place_comes_first
):
    sched = await open_scheduler(max_in_flight=1, max_queued=1)
    await plug(sched, device)
    queued = await sched.submit(mark, 1, grid=1)
    first = await start(sched.launch(mark, 2, grid=1))
    second = await start(sched.submit(mark, 3, grid=1))
    if place_comes_first:
        queued.cancel()
    first.cancel(how)
    queued.cancel()
    await second.ended()
    device.release()
    await sched.drain()
    assert device.marks == [3]


async def test_a_launch_cancelled_as_its_place_comes_never_runs(open_scheduler, device, start, how):
    sched = await open_scheduler(max_queued=1)
    with device.stall("allocate"):
        queued = sched.submit_nowait(look, host(1), grid=1)
        call = await start(sched.launch(mark, 1, grid=1))
        queued.cancel()
        await cancel(call, how)
    await sched.drain()
    assert device.marks == []


async def test_cancelled_while_queued(open_scheduler, device, start, how):
    sched = await open_scheduler(max_in_flight=1, max_queued=1)
    await plug(sched, device)
    await cancel(await start(sched.launch(mark, 1, grid=1)), how)
    sched.submit_nowait(mark, 2, grid=1)
    device.release()
    await sched.drain()
    assert device.marks == [2]
    assert sched.statistics().cancelled == 1


async def test_a_launch_is_not_handed_over_before_its_cancelled_task_wakes(
    sched, device, start, how
):
    x = await sched.zeros(1, "uint32")
    device.hold()
    behind = host(0)
    await sched.submit(add, behind, 1, grid=1)
    blocker = sched.submit_nowait(mix, behind, x, grid=1)  # queued until `behind` is copied back
    call = await start(sched.launch(fill, write(x), 2, grid=1))
    call.cancel(how)
    blocker.cancel()
    device.release()
    await sched.drain()
    assert device.launched("fill") == 0


@pytest.mark.parametrize("way", ["launch", "submit"])
async def test_cancelled_before_its_snapshot(sched, device, start, how, way):
    x = host(1)
    with device.stall("allocate"):
        call = await start(getattr(sched, way)(add, x, 1, grid=1))
        await device.until(lambda: device.calls["allocate"])
        await cancel(call, how)
    await sched.launch(add, x, 10, grid=1)
    assert x.tolist() == [11]
    await device.until(lambda: sched.statistics().pinned_bytes == 0)


async def test_cancelled_while_its_snapshot_waits_for_a_copy_back(sched, device, start, how):
    x = host(1)
    device.hold()
    await sched.submit(add, x, 1, grid=1)
    await cancel(await start(sched.submit(add, x, 10, grid=1)), how)
    last = await start(sched.launch(add, x, 100, grid=1))
    device.release()
    assert (await last.ended()).error is None
    assert x.tolist() == [102]


async def test_cancelled_in_flight_it_returns_at_once_and_still_finishes(sched, device, start, how):
    x = await sched.zeros(1, "uint32")
    device.hold()
    call = await start(sched.launch(add, x, 1, grid=1))
    await device.holding(1)
    await cancel(call, how)
    assert sched.statistics().in_flight == 1
    await sched.submit(look, x, grid=1)
    await device.holding(2)
    await device.run_newest_first(sched)
    assert device.seen == [[1]]


async def test_cancelled_in_flight_it_leaves_a_numpy_array_alone(sched, device, start, how):
    x = host(1)
    device.hold()
    call = await start(sched.launch(add, x, 1, grid=1))
    await device.holding(3)
    await cancel(call, how)
    assert sched.statistics().pinned_bytes > 0
    device.release()
    await sched.drain()
    assert (device.launched("add"), x.tolist()) == (1, [1])
    assert sched.statistics().pinned_bytes == 0


async def test_cancelled_in_its_copy_back_it_writes_nothing_afterwards(sched, start, how):
    x = np.zeros(8 * LARGE, "uint32")
    call = await start(sched.launch(fill, write(x), 1, grid=x.size))
    while not x[0]:  # a sleep could outlast the copy
        await anyio.lowlevel.checkpoint()
    call.cancel(how)
    await call.ended()
    x[::1024] = 7
    await sched.drain()
    assert (x[::1024] == 7).all()


async def test_a_cancelled_transfer_gives_its_memory_back(narrow, device, start, how):
    await plug(narrow, device)
    calls = [await start(narrow.to_device(host(1))), await start(narrow.zeros(1, "uint32"))]
    await device.until(lambda: narrow.statistics().queued == 2)
    for call in calls:
        await cancel(call, how)
    await device.until(lambda: narrow.statistics().device_bytes == 0)


async def test_a_cancelled_allocation_returns_to_the_pool(sched, device, start, how):
    with device.stall("allocate"):
        call = await start(sched.empty(1024, "uint8"))
        await device.until(lambda: device.calls["allocate"])
        await cancel(call, how)
    with anyio.fail_after(2):
        await device.until(lambda: sched.statistics().spare_device_bytes == 1024)
    assert sched.statistics().device_bytes == 0


async def test_cancelling_a_wait_for_a_handle_stops_only_that_wait(narrow, device, start, how):
    await plug(narrow, device)
    x = host(1)
    launch = await narrow.submit(add, x, 1, grid=1)
    first, second = await start(launch), await start(launch)
    await cancel(first, how)
    assert launch.state == "queued"
    device.release()
    assert (await second.ended()).result is launch
    assert x.tolist() == [2]


async def test_cancelling_drain_cancels_no_work(narrow, device, start, how):
    await plug(narrow, device)
    launch = await narrow.submit(mark, 1, grid=1)
    await cancel(await start(narrow.drain()), how)
    device.release()
    await launch
    assert device.marks == [1]


async def test_a_handle_can_be_cancelled_only_while_it_is_queued(narrow, device, start):
    running = await plug(narrow, device)
    queued = await narrow.submit(mark, 1, grid=1)
    waiter = await start(queued)
    assert (running.cancel(), queued.cancel(), queued.cancel()) == (False, True, False)
    assert (running.state, queued.state) == ("running", "cancelled")
    assert isinstance((await waiter.ended()).error, LaunchCancelled)
    device.release()
    await running
    assert (running.cancel(), running.state, device.marks) == (False, "done", [])


async def test_cancelled_writer_still_orders_its_neighbours(sched, device, start, how):
    x = await sched.zeros(1, "uint32")
    device.hold()
    await sched.submit(fill, x, 1, grid=1)
    with device.stall("allocate"):  # keeps the middle writer queued
        middle = await start(sched.launch(mix, host(2), x, grid=1))
        await sched.submit(fill, x, 3, grid=1, priority=1)
        await cancel(middle, how)
    await device.holding(2)
    await device.run_newest_first(sched)
    device.release()
    assert await values(sched, x) == [3]


@pytest.mark.parametrize("moment", ["at the door", "queued", "in flight"])
async def test_a_client_that_leaves_a_queue_of_one_makes_way_for_the_next(
    open_scheduler, device, start, how, moment
):
    sched = await open_scheduler(max_in_flight=1, max_queued=1)
    x = await sched.zeros(1, "uint32")
    await sched.drain()
    device.hold()
    for label in range({"at the door": 2, "queued": 1, "in flight": 0}[moment]):
        await sched.submit(mark, label, grid=1)
    call = await start(sched.launch(fill, x, 7, grid=1))
    await device.holding(1)
    await cancel(call, how)

    x.release()
    if moment == "in flight":
        assert sched.statistics().device_bytes > 0
    device.release()
    with anyio.fail_after(10):
        await sched.launch(mark, 9, grid=1)
        await sched.drain()
    assert device.launched("fill") == (moment == "in flight")
    assert device.marks[-1] == 9
    del call
    gc.collect()
    assert sched.statistics().device_bytes == 0
