"""Calls on a device that is shared by time."""

import anyio
import pytest

import gpusched
from calls.support import StreamedDevice
from gpusched import Share
from run.support import Device, error_of, mark

pytestmark = pytest.mark.anyio


class Streamed(StreamedDevice):
    runs_in_real_time = True

    def partition(self, multiprocessors):
        self.parts = {}
        return [*multiprocessors, 4 - sum(multiprocessors)]

    def create_partition_stream(self, partition, priority=0, sync_policy=None):
        self.parts[stream := self.create_stream(priority, sync_policy)] = partition
        return stream


class OnTheHost(Device):
    runs_in_real_time = True


@pytest.fixture
def device():
    return Streamed()


def marking(label):
    gpusched.current_stream().launch(mark, label, grid=1)


async def run_for(seconds, sched, device, **options):
    """Have the device take that long over a call."""
    device.hold()
    call = await sched.submit_call(marking, 0, **options)
    await device.holding(1)
    await anyio.sleep(seconds)
    device.release()
    await call


async def test_calls_behind_a_full_device_stay_in_the_queue(sched, device):
    device.hold()
    for label in range(2):  # the second is issued while the first runs
        call = await sched.submit_call(marking, label)
        await device.until(lambda call=call: call._op.released)
    calls = [await sched.submit_call(marking, label) for label in range(6)]
    assert all(call.cancel() for call in calls)
    await sched.submit_call(marking, 50)
    assert (await sched.submit(mark, 60, grid=10_000)).state == "running"
    await sched.submit_call(marking, 100, priority=1)
    await device.until(lambda: 100 in [work.scalar(0, "int32") for work in device.unfinished()])


async def test_a_call_that_blocks_takes_no_room(sched, device, gate):
    blocker = gate()
    await sched.submit_call(blocker)
    await blocker.entered()
    await sched.launch(mark, 1, grid=10_000)
    blocker.open()


@pytest.mark.parametrize("kind", [Streamed, OnTheHost])
async def test_a_call_is_charged_its_time_and_leaves_no_record(open_scheduler, kind):
    device = kind()
    sched = await open_scheduler(device, tenants={"named": Share()})
    start = anyio.current_time()
    await run_for(0.2, sched, device, tenant="named")
    assert 0.05 < sched.statistics().tenants["named"].device_time < anyio.current_time() - start
    await sched.call(marking, 1, tenant="passing")
    assert len(sched._session.engine.accounts.all()) == 2


async def test_a_measured_call_that_cannot_be_in_time_never_starts(sched, device):
    await run_for(0.3, sched, device)
    device.hold()
    await sched.submit(mark, 1, grid=1)
    assert (await sched.submit_call(marking, 1, finish_within=0.1)).state != "failed"
    late = await sched.submit_call(marking, 0, finish_within=0.1)
    assert late.state == "failed"
    assert isinstance(await error_of(late), gpusched.QueueTimeout)


async def test_calls_and_launches_keep_to_their_tenants_part(open_scheduler, device):
    sched = await open_scheduler(tenants={"own": Share(multiprocessors=1)})
    x = await sched.zeros(1, "uint32")
    for tenant in "own", "other", "own":
        await sched.submit(mark, 0, grid=1, tenant=tenant, touches=[x])
        await sched.submit_call(marking, 0, tenant=tenant, touches=[x])
    await sched.drain()
    used = [device.parts[work.stream] for work in device.issued if work.name == "mark"]
    assert used == [0, 0, 1, 1, 0, 0]


async def test_calls_that_wait_for_their_thread_take_turns_by_weight(open_scheduler, gate):
    device = StreamedDevice()
    sched = await open_scheduler(device, tenants={1: Share(weight=3)})
    blocker = gate()
    await sched.submit_call(blocker)
    for tenant in [1, 2] * 20:
        await sched.submit_call(marking, tenant, tenant=tenant)
    blocker.open()
    await sched.drain()
    assert 14 <= device.marks[:20].count(1) <= 16
