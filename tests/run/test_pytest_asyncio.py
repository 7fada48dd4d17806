"""pytest-asyncio sets up a fixture, runs the test and tears down in three different tasks."""

import asyncio

import pytest
import pytest_asyncio

import gpusched
from run.support import add, crash, host, mark, plug

pytestmark = pytest.mark.asyncio


@pytest_asyncio.fixture
async def sched(device):
    async with gpusched.Scheduler(device, max_in_flight=1) as scheduler:
        yield scheduler
        device.release()
    assert device.calls["close"] == 1


async def test_gather_runs_every_launch(sched):
    x = host(0)
    await asyncio.gather(*(sched.launch(add, x, 1, grid=1) for _ in range(20)))
    assert x.tolist() == [20]


async def test_a_handle_goes_wherever_an_awaitable_does(sched):
    launch = await sched.submit(mark, 1, grid=1)
    assert await asyncio.gather(asyncio.wait_for(launch, 10), launch) == [launch, launch]


async def test_a_timeout_cancels_a_queued_launch(sched, device):
    await plug(sched, device)
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.001):
            await sched.launch(mark, 1, grid=1)
    device.release()
    await sched.launch(mark, 2, grid=1)
    assert device.marks == [2]


async def test_work_may_be_left_for_the_fixture_to_drain(sched, device):
    await plug(sched, device)
    assert (await sched.submit(mark, 1, grid=1)).state == "queued"


async def test_a_fault_reaches_its_waiters_and_cancels_no_other_task(sched):
    with pytest.raises(gpusched.DeviceFault):
        await sched.launch(crash, grid=1)
    await asyncio.sleep(0)
    assert not asyncio.current_task().cancelling()
