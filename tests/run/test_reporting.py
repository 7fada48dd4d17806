"""Statistics, timings and health, and that an idle scheduler does nothing."""

import dataclasses

import anyio
import pytest

from gpusched import DeviceStalled, GpuSchedError, QueueFull, UnsupportedFeature
from gpusched.backend import Observer
from run.support import Device, add, error_of, host, mark, plug

pytestmark = pytest.mark.anyio


def counts(sched):
    fields = dataclasses.asdict(sched.statistics())
    return {name: n for name, n in fields.items() if n and name != "pump" and "bytes" not in name}


async def test_statistics_count_each_outcome_once(open_scheduler, device, start):
    sched = await open_scheduler(max_in_flight=1, max_queued=2)
    await plug(sched, device)
    (await sched.submit(mark, 1, grid=1)).cancel()
    await error_of(sched.launch(mark, 1, grid=1, queue_timeout=0))
    refused = await sched.submit(mark, 1, grid=1)
    await sched.submit(mark, 1, grid=1, after=refused)
    with pytest.raises(QueueFull):
        sched.submit_nowait(mark, 1, grid=1)
    waiter = await start(sched.launch(mark, 1, grid=1))
    await start(sched.drain())
    ended = {"cancelled": 1, "timed_out": 1, "turned_away": 1}
    assert counts(sched) == ended | {"waiting": 1, "queued": 2, "in_flight": 1}

    device.fail_next("launch", GpuSchedError("no"))
    device.release()
    await waiter.ended()
    await sched.drain()
    assert counts(sched) == ended | {"done": 2, "failed": 2}


async def test_statistics_are_frozen(sched):
    with pytest.raises(dataclasses.FrozenInstanceError):
        sched.statistics().done = 1


async def test_a_launch_shows_its_state_and_times_as_they_become_known(narrow, device):
    first = await plug(narrow, device)
    launch = await narrow.submit(mark, 1, grid=1)
    assert (launch.state, launch.queue_time, launch.total_time) == ("queued", None, None)
    assert "1 queued, 1 in flight" in repr(narrow)
    device.release(device.ready()[0])
    await first
    assert (repr(launch), launch.total_time) == ("<Launch mark running>", None)
    queue_time = launch.queue_time
    device.release()
    await launch
    assert 0 < queue_time == launch.queue_time < launch.total_time
    assert (launch.state, launch.device_time) == ("done", None)


async def test_device_time_is_known_with_timing_on(open_scheduler, device):
    device.capabilities = frozenset({"timing"})
    sched = await open_scheduler(timing=True)
    for args in (mark, 1), (add, host(1), 1):
        launch = await sched.launch(*args, grid=1)
        assert 0 < launch.device_time < launch.total_time


async def test_timing_needs_a_backend_that_has_it(open_scheduler):
    assert isinstance(await error_of(open_scheduler(timing=True)), UnsupportedFeature)


async def test_health_names_a_stuck_launch_and_recovers_with_it(sched, device):
    sched.check_health(stalled_after=0)
    stuck = await plug(sched, device)
    sched.check_health()
    sched.check_health(stalled_after=60)
    with pytest.raises(DeviceStalled, match="plug"):
        sched.check_health(stalled_after=0)
    device.release()
    await stuck
    sched.check_health(stalled_after=0)


async def test_progress_on_other_streams_does_not_hide_a_stuck_launch(sched, device):
    await plug(sched, device)
    later = await sched.submit(mark, 1, grid=1)
    device.release((await device.holding(2))[1])
    await later
    with pytest.raises(DeviceStalled):
        sched.check_health(stalled_after=later.total_time)


async def test_an_idle_scheduler_makes_no_backend_call(sched, device, open_scheduler):
    await sched.launch(add, host(1), 1, grid=1)
    await sched.drain()
    calls = device.calls.copy()
    await plug(await open_scheduler(busy := Device()), busy)
    await busy.until(lambda: busy.calls["query"] > 200)  # all that while, a busy one has polled
    assert device.calls == calls


async def test_an_observer_may_submit_as_launches_finish(open_scheduler, device):
    class Retrying(Observer):
        def finished(self, scheduler, launch):
            if launch.error is not None:
                scheduler.submit_nowait(mark, 2, grid=1)

    sched = await open_scheduler(plugins=[Retrying()])
    device.fail_next("launch", GpuSchedError("no"))
    with device.stall("launch"):
        refused = await sched.submit(mark, 1, grid=1)
        dependent = await sched.submit(mark, 1, grid=1, after=refused)
    with anyio.fail_after(2):
        await error_of(dependent)
        await sched.drain()
    assert device.marks == [2, 2]
