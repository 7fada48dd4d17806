"""Compiled, much of the scheduler's state is hidden from the garbage collector. None may leak."""

import gc
import weakref

import anyio
import numpy as np
import pytest

import gpusched
from gpusched import pointer
from gpusched._run.engine import op
from run.support import IS_COMPILED, Device, add, error_of, is_gone, look, mix, plug

pytestmark = pytest.mark.anyio


class Client:
    """A tenant that holds what holds it."""


def fresh_ranges(device, count):
    base = device.allocate(4 * count)
    return [pointer(base + 4 * index, 4) for index in range(count)]


@pytest.mark.skipif(not IS_COMPILED, reason="the core is not compiled")
async def test_a_deep_queue_gives_the_collector_nothing_to_walk(open_scheduler, device):
    sched = await open_scheduler(max_in_flight=1, max_queued=3000)
    targets = fresh_ranges(device, 2000)
    await plug(sched, device)
    gc.collect()
    before = len(gc.get_objects())
    for target in targets:
        sched.submit_nowait(add, target, 1, grid=1)
    gc.collect()
    assert len(gc.get_objects()) - before < 100
    device.release()
    await sched.aclose(grace=0)


@pytest.mark.parametrize("ending", ["finished", "cancelled"])
async def test_a_tenant_that_holds_its_queued_launch_is_collected(narrow, device, ending):
    await plug(narrow, device)
    client = Client()
    client.launch = narrow.submit_nowait(add, *fresh_ranges(device, 1), 1, grid=1, tenant=client)
    if ending == "cancelled":
        client.launch.cancel()
    reference = weakref.ref(client)
    del client
    device.release()
    await narrow.aclose()
    gc.collect()
    assert reference() is None


async def test_a_finished_launch_does_not_keep_its_tenant(sched, device):
    client, (table,) = Client(), fresh_ranges(device, 1)
    await sched.launch(look, table, grid=1, tenant=client)
    reference = weakref.ref(client)
    del client
    assert reference() is None


@pytest.mark.parametrize("ending", ["drained", "faulted", "faulted on a worker"])
async def test_a_closed_scheduler_is_collected_however_it_ended(caplog, ending):
    caplog.set_level("CRITICAL", "gpusched")  # a kept record would hold the fault's traceback
    client, device = Client(), Device()
    client.sched = sched = await gpusched.Scheduler(device, max_in_flight=1).__aenter__()
    await sched.load(add)
    await plug(sched, device)
    for target in fresh_ranges(device, 3):
        sched.submit_nowait(add, target, 1, grid=1, tenant=client)

    if ending == "drained":
        device.release()
    elif ending == "faulted":
        device.fault()
        await sched.wait_broken()
    else:
        device.fail_next("allocate", gpusched.DeviceFault("an illegal address"))
        await error_of(sched.empty(4, "uint32"))
    await sched.aclose()
    reference = weakref.ref(sched)
    del client, device, sched
    with anyio.fail_after(5):  # an idle worker thread may remember its last call for a moment
        while not is_gone(reference):  # noqa: ASYNC110
            await anyio.sleep(0.01)


async def test_an_array_left_unwritten_by_a_fault_is_not_exported_after_closing(narrow, device):
    written, read = await narrow.zeros(1, "uint32"), await narrow.zeros(1, "uint32")
    views = np.from_dlpack(written), np.from_dlpack(read)
    await plug(narrow, device)
    await narrow.submit(mix, read, written, grid=1)
    device.fault()
    await narrow.wait_broken()
    await narrow.aclose()
    with pytest.raises(BufferError):
        np.from_dlpack(written)
    assert np.from_dlpack(read) == views[1]


async def test_nothing_is_kept_of_a_crowd_of_readers_once_it_has_gone(open_scheduler, device):
    def ops():
        gc.collect()
        return sum(type(each) is op.Op for each in gc.get_objects())

    sched, before = await open_scheduler(max_in_flight=1, max_queued=5000), ops()
    (table,) = fresh_ranges(device, 1)
    await plug(sched, device)
    for launch in [sched.submit_nowait(look, table, grid=1) for _ in range(4200)][1:]:
        launch.cancel()
    device.release()
    await sched.drain()
    assert ops() - before < 10
