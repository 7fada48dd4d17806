"""Closing drains. Out of patience, it cancels what is queued and leaks what is in flight."""

import threading
import weakref

import anyio
import numpy as np
import pytest

import gpusched
from gpusched import SchedulerClosed
from run.support import LARGE, Device, add, error_of, host, is_gone, kernel, mark, plug

pytestmark = pytest.mark.anyio

slow = pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])  # they wait out a second


class Unstoppable(Device):
    """Like a GPU, it cannot abandon a kernel."""

    def abort(self):
        return False


async def test_leaving_the_block_drains_and_frees_everything(device):
    x, others = np.zeros(LARGE, "uint32"), set(threading.enumerate())
    async with gpusched.Scheduler(device, max_in_flight=1) as sched:
        kept = await sched.zeros(4, "uint32")
        launches = [await sched.submit(add, kept, 1, grid=1) for _ in range(20)]
        launches.append(await sched.submit(add, x, 1, grid=LARGE))
    assert {launch.state for launch in launches} == {"done"}
    assert x.all()
    assert (device.resources(), device.calls["close"]) == (0, 1)
    assert "gpusched-pump" not in [thread.name for thread in set(threading.enumerate()) - others]


async def test_closing_refuses_new_work_and_waiters_but_runs_the_admitted(
    open_scheduler, device, start
):
    sched = await open_scheduler(max_in_flight=1, max_queued=1)
    await plug(sched, device)
    admitted = await start(sched.launch(mark, 1, grid=1))
    at_the_door = await start(sched.launch(mark, 2, grid=1))
    closers = [await start(sched.aclose()) for _ in range(2)]
    assert isinstance((await at_the_door.ended()).error, SchedulerClosed)
    assert isinstance(await error_of(sched.launch(mark, 3, grid=1)), SchedulerClosed)
    assert not any(closer.has_ended for closer in closers)
    device.release()
    for call in *closers, admitted:
        assert (await call.ended()).error is None
    assert (device.marks, device.calls["close"]) == ([1], 1)


async def test_after_the_grace_queued_work_is_cancelled_and_running_work_may_finish(
    narrow, device, start
):
    running = await plug(narrow, device)
    x = host(1)
    queued = await narrow.submit(add, x, 1, grid=1)
    closer = await start(narrow.aclose(grace=0.001))
    assert isinstance(await error_of(queued), SchedulerClosed)
    device.release()
    await closer.ended()
    assert (running.state, queued.state, x.tolist()) == ("done", "cancelled", [1])
    assert device.resources() == 0


async def test_a_second_close_can_shorten_the_wait(narrow, device, start):
    await plug(narrow, device)
    queued = await narrow.submit(mark, 1, grid=1)
    await start(narrow.aclose())
    await start(narrow.aclose(grace=0))
    assert isinstance(await error_of(queued), SchedulerClosed)


async def test_an_exception_cancels_queued_work_and_comes_out_unwrapped(device, start):
    async def release_once_it_fails(launch):
        await error_of(launch)
        device.release()

    with pytest.raises(KeyError):
        async with gpusched.Scheduler(device, max_in_flight=1) as sched:
            await plug(sched, device)
            await start(release_once_it_fails(await sched.submit(mark, 1, grid=1)))
            raise KeyError
    assert (device.marks, device.resources()) == ([], 0)


async def test_a_cancelled_close_stops_being_patient_and_still_finishes(narrow, device, start, how):
    await plug(narrow, device)
    queued = await narrow.submit(mark, 1, grid=1)
    closer = await start(narrow.aclose())
    closer.cancel(how)
    assert isinstance(await error_of(queued), SchedulerClosed)
    device.release()
    assert (await closer.ended()).was_cancelled
    assert device.resources() == 0


async def test_a_cancelled_block_still_closes(device):
    with anyio.CancelScope() as scope:
        async with gpusched.Scheduler(device) as sched:
            await sched.launch(add, host(1), 1, grid=1)
            scope.cancel()
    assert device.resources() == 0


@slow
async def test_work_that_outlasts_closing_is_leaked_rather_than_freed(start, caplog):
    device = Unstoppable()
    async with gpusched.Scheduler(device) as sched:
        x, y = host(1), host(1)
        reference = weakref.ref(y)
        device.hold()
        launch = await sched.submit(add, x, 1, grid=1)
        await sched.submit(add, y, 1, grid=1)
        drain = await start(sched.drain())
        await sched.aclose(grace=0)
    assert isinstance(await error_of(launch), SchedulerClosed)
    assert isinstance((await drain.ended()).error, SchedulerClosed)
    del sched, launch, drain, y
    assert not is_gone(reference)
    assert device.calls["free"] == device.calls["unload_module"] == 0
    assert "still running" in caplog.text
    device.release()
    assert x.tolist() == [1]


async def test_closing_turns_away_a_caller_that_is_loading(sched, device, start):
    with device.stall("load_module"):
        loading = await start(sched.launch(kernel("cold"), grid=1))
        closer = await start(sched.aclose())
        assert isinstance((await loading.ended()).error, SchedulerClosed)
    await closer.ended()
    assert (device.issued, device.resources()) == ([], 0)


async def test_an_opening_that_is_cancelled_leaves_nothing(device, start, how):
    with device.stall("create_stream"):
        opening = await start(gpusched.Scheduler(device).__aenter__())
        await device.until(lambda: device.calls["create_stream"])
        opening.cancel(how)
        assert (await opening.ended()).was_cancelled
    await device.until(lambda: device.calls["close"])
    assert device.resources() == 0


async def test_an_opening_that_fails_leaves_nothing(device):
    device.fail_next("create_stream", gpusched.OutOfMemory("no room"))
    error = await error_of(gpusched.Scheduler(device).__aenter__())
    assert isinstance(error, gpusched.OutOfMemory)
    assert (device.resources(), device.calls["close"]) == (0, 1)


async def test_a_teardown_that_fails_is_logged_and_still_closes(sched, device, caplog):
    device.fail_next("unload_module", gpusched.GpuSchedError("stuck"))
    await sched.aclose()
    assert "stuck" in caplog.text
    assert device.calls["close"] == 1


async def test_a_scheduler_works_only_while_it_is_open(device):
    sched = gpusched.Scheduler(device)
    await sched.aclose()
    assert not device.calls
    for _ in "before", "after":
        for call in sched.launch(mark, 1, grid=1), sched.empty(1, "uint8"), sched.drain():
            assert isinstance(await error_of(call), SchedulerClosed)
        with pytest.raises(SchedulerClosed):
            sched.check_health()
        if not device.calls:
            async with sched:
                sched.check_health()
    assert isinstance(await error_of(sched.__aenter__()), SchedulerClosed)


async def test_a_backend_instance_serves_one_scheduler(sched, device):
    error = await error_of(gpusched.Scheduler(device).__aenter__())
    assert isinstance(error, gpusched.ValidationError)
    await sched.launch(mark, 1, grid=1)


async def test_a_closed_scheduler_can_be_collected():
    async with gpusched.Scheduler(device := Device()) as sched:
        await sched.launch(add, host(1), 1, grid=1)
    reference = weakref.ref(device)
    del sched, device
    await Device().until(lambda: is_gone(reference))
