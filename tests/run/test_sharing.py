"""Shares, deadlines and the window in time, through a scheduler. tests/plan has the policy itself.

On a held device nothing is ever measured, so all work counts as long.
"""

import math

import anyio
import numpy as np
import pytest

import gpusched
from gpusched import Batch, QueueTimeout, Scheduler, Share
from gpusched._run.device.layout import hardware_queues
from gpusched.backend import Capability, Observer
from run.support import Device, add, error_of, host, kernel, mark, plug, values

pytestmark = pytest.mark.anyio

FILLING = 4 * 32
"""The blocks that the scripted device holds at once."""


class RealTimeDevice(Device):
    runs_in_real_time = True


@pytest.fixture
def device():
    return RealTimeDevice()


@pytest.fixture(params=[RealTimeDevice, Device])
def either(request):
    return request.param()


def counting_batch(x, steps):
    batch = Batch()
    for _ in range(steps):
        batch.launch(add, x, 1, grid=1)
    return batch


# Settings


@pytest.mark.parametrize("weight", [0, -1, math.inf, math.nan, True, "1", None, 1j])
def test_a_weight_is_a_finite_number_above_zero(weight):
    with pytest.raises(gpusched.ValidationError, match="weight"):
        Share(weight=weight)


@pytest.mark.parametrize("count", [0, -8, 1.5, "8", True])
def test_multiprocessors_are_a_whole_number(count):
    with pytest.raises(gpusched.ValidationError, match="multiprocessors"):
        Share(multiprocessors=count)


async def test_a_backend_without_partitions_says_so_and_is_left_clean(either):
    with pytest.raises(gpusched.UnsupportedFeature, match="weight instead"):
        await Scheduler(either, tenants={"a": Share(multiprocessors=1)}).__aenter__()
    assert either.resources() == 0


@pytest.mark.parametrize("weight", [5e-324, 10**400, np.float32(2)])
async def test_any_legal_weight_leaves_the_others_their_turns(open_scheduler, device, weight):
    sched = await open_scheduler(max_in_flight=1, tenants={"odd": Share(weight=weight)})
    await plug(sched, device)
    for label in range(6):
        await sched.submit(mark, label, grid=1, tenant=["odd", "a", "b"][label % 3])
    device.release()
    await sched.drain()
    assert sorted(device.marks) == list(range(6))


@pytest.mark.parametrize(("value", "queues"), [("1", 1), ("4", 4), ("32", 8), ("x", 8), ("0", 8)])
def test_more_hardware_queues_are_believed_only_from_the_start(monkeypatch, value, queues):
    if hardware_queues() != 8:
        pytest.skip("CUDA_DEVICE_MAX_CONNECTIONS is set")
    monkeypatch.setenv("CUDA_DEVICE_MAX_CONNECTIONS", value)
    assert hardware_queues() == queues


# The window


async def test_work_behind_a_full_device_can_still_be_cancelled(sched, device):
    device.hold()
    first, second = [await sched.submit(mark, label, grid=FILLING) for label in (1, 2)]
    urgent = await sched.submit(mark, 3, grid=FILLING, priority=1)
    light = await sched.submit(mark, 4, grid=1, tenant="light")
    assert first.state == urgent.state == light.state == "running"
    assert second.cancel()


async def test_a_long_batch_leaves_room_for_urgent_work(open_scheduler, either):
    sched = await open_scheduler(either)
    x = await sched.zeros(1, "uint32")
    either.hold()
    batch = await sched.submit(counting_batch(x, 600), priority=-1)
    urgent = await sched.submit(mark, 1, grid=1, priority=3)
    assert batch.state == urgent.state == "running"
    assert not batch.cancel()
    assert sched.statistics().in_flight == 2
    either.release()
    assert await values(sched, x) == [600]


async def test_a_batch_in_pieces_is_one_launch_with_all_its_time(open_scheduler):
    records = []

    class Recorder(Observer):
        def handed_over(self, scheduler, launch):
            records.append(launch)

        finished = handed_over

    device = RealTimeDevice(capabilities=[Capability.TIMING])
    sched = await open_scheduler(device, plugins=[Recorder()], timing=True, tenants={"a": Share()})
    x = host(0)
    device.hold()
    launch = await sched.submit(counting_batch(x, 300), tenant="a")
    assert len(await device.holding(1)) < 300
    device.release()
    await launch
    assert x.tolist() == [300]
    assert [record.state for record in records] == ["running", "done"]
    assert records[1].charged_time == pytest.approx(sched.statistics().tenants["a"].device_time)
    assert 0 < launch.device_time <= launch.total_time


async def test_a_batch_that_is_refused_part_way_runs_no_more_and_spoils(sched, device):
    x = await sched.zeros(1, "uint32")
    device.hold()
    launch = await sched.submit(counting_batch(x, 600))
    reader = await sched.submit(add, x, 1, grid=1)
    await device.holding(4)
    device.fail_next("launch", gpusched.GpuSchedError("no"))
    device.release()
    assert "refused by the driver" in str(await error_of(launch))
    assert isinstance(await error_of(reader), gpusched.DependencyFailed)
    await sched.drain()
    assert device.launched("add") == 4


async def test_a_batch_whose_caller_has_left_still_runs_to_its_end(sched, device, start):
    x = await sched.zeros(1, "uint32")
    device.hold()
    call = await start(sched.launch(counting_batch(x, 300)))
    await device.holding(1)
    call.cancel()
    await call.ended()
    device.release()
    assert await values(sched, x) == [300]


async def test_a_load_waits_for_long_work_while_other_launches_go_on(open_scheduler, start):
    device = RealTimeDevice(capabilities=[Capability.GPU])
    sched = await open_scheduler(device)
    await plug(sched, device)
    before = device.resources()
    load = await start(sched.load(kernel("late")))
    await device.until(lambda: sched._session._quiet._waiting)
    other = await sched.submit(mark, 1, grid=1)
    assert other.state == "running" and not load.has_ended
    device.release()
    assert (await load.ended()).result.name == "late"
    assert device.resources() > before


# Tenants


async def test_weights_are_in_turns_on_a_backend_that_gives_no_times(open_scheduler):
    device = Device()
    sched = await open_scheduler(device, max_in_flight=1, tenants={1: Share(weight=3)})
    await plug(sched, device)
    for tenant in [1, 2] * 20:
        await sched.submit(mark, tenant, grid=1, tenant=tenant)
    device.release()
    await sched.drain()
    assert device.marks[:20].count(1) == 15


async def test_statistics_show_each_tenant_while_it_has_work(open_scheduler, either):
    sched = await open_scheduler(either, max_in_flight=1, tenants={"named": Share()})
    await sched.launch(mark, 0, grid=1, tenant="named")
    await plug(sched, either)
    for _ in range(2):
        await sched.submit(mark, 0, grid=1, tenant=("passing", 1))
    counts = {
        tenant: (now.queued, now.in_flight, now.done)
        for tenant, now in sched.statistics().tenants.items()
    }
    assert counts == {"named": (0, 0, 1), None: (0, 1, 0), ("passing", 1): (2, 0, 0)}
    either.release()
    await sched.drain()
    assert list(sched.statistics().tenants) == ["named"]
    assert (sched.statistics().tenants["named"].device_time > 0) == either.runs_in_real_time


async def test_passing_tenants_are_not_kept(sched, device):
    class Tenant:
        alive = 0

        def __init__(self):
            Tenant.alive += 1

        def __del__(self):
            Tenant.alive -= 1

    for _ in range(200):
        await sched.submit(mark, 0, grid=FILLING, tenant=Tenant())
    await sched.drain()
    assert Tenant.alive == 0


async def test_a_tenant_that_fills_the_queue_does_not_keep_its_places(
    open_scheduler, device, start
):
    sched = await open_scheduler(max_in_flight=1, max_queued=8, tenants={2: Share(weight=1e6)})
    await plug(sched, device)
    calls = [await start(sched.launch(mark, t, grid=1, tenant=t)) for t in [1] * 30 + [2] * 10]
    for waiting in range(32, 18, -1):  # each freed place is taken before the next is freed
        await device.until(
            lambda n=waiting: (s := sched.statistics()).waiting == n and s.queued == 8
        )
        await device.holding(1)
        device.release(device.ready()[0])
    device.release()
    for call in calls:
        await call.ended()
    assert device.marks[:14].count(2) == 10


# Deadlines


async def test_every_kind_of_submission_gives_up_when_its_time_has_passed(open_scheduler, either):
    sched = await open_scheduler(either, max_in_flight=1)
    x = await sched.zeros(1, "uint32")
    await plug(sched, either)
    soon = {"finish_within": 0.002}
    for awaitable in (
        sched.launch(add, x, 1, grid=1, **soon),
        sched.launch(add, host(1), 1, grid=1, **soon),
        sched.launch(counting_batch(x, 2), **soon),
        sched.to_host(x, **soon),
        sched.copy(x, host(1), **soon),
        sched.submit_nowait(mark, 1, grid=1, **soon),
    ):
        error = await error_of(awaitable)
        assert isinstance(error, QueueTimeout) and "finish_within" in str(error)
    either.release()
    assert await values(sched, x) == [0]
    assert sched.statistics().timed_out == 6


async def test_no_time_at_all_is_not_enough_even_on_an_idle_device(open_scheduler, either):
    sched = await open_scheduler(either)
    assert isinstance(await error_of(sched.launch(mark, 1, grid=1, finish_within=0)), QueueTimeout)
    await sched.launch(mark, 2, grid=1, finish_within=math.inf)
    assert either.marks == [2]


async def test_handed_over_work_returns_however_late(sched, device):
    device.hold()
    launch = await sched.submit(mark, 1, grid=1, finish_within=0.2)
    expired = await sched.submit(mark, 2, grid=1, after=launch, finish_within=0.2)
    assert isinstance(await error_of(expired), QueueTimeout)
    device.release()
    assert (await launch).state == "done"


async def test_the_earlier_of_two_limits_is_the_one_named(narrow, device):
    await plug(narrow, device)
    error = await error_of(narrow.launch(mark, 1, grid=1, queue_timeout=0.001, finish_within=60))
    assert "queue_timeout" in str(error)


async def test_measured_work_that_cannot_be_in_time_is_refused_at_once(sched, device):
    device.hold()
    slow = await sched.submit(mark, 1, grid=FILLING)
    await anyio.sleep(0.3)  # which is how long it then takes
    device.release()
    await slow

    device.hold()
    assert (await sched.submit(mark, 1, grid=FILLING, finish_within=0.1)).state == "running"
    hopeless = sched.submit_nowait(mark, 1, grid=FILLING, finish_within=0.1)
    assert hopeless.state == "failed"
    assert isinstance(await error_of(hopeless), QueueTimeout)
