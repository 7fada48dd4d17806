"""Compiled, much of the scheduler's state is hidden from the garbage collector. None may leak."""

import gc
import weakref

import pytest

import gpusched
from gpusched import pointer
from gpusched._run import op
from run.support import add, is_gone, look, plug

pytestmark = pytest.mark.anyio

IS_COMPILED = not op.__file__.endswith(".py")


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


@pytest.mark.parametrize("ending", ["drained", "faulted"])
async def test_a_closed_scheduler_that_its_tenant_holds_is_collected(device, ending):
    client = Client()
    client.sched = sched = await gpusched.Scheduler(device, max_in_flight=1).__aenter__()
    await sched.load(add)
    await plug(sched, device)
    for target in fresh_ranges(device, 3):
        sched.submit_nowait(add, target, 1, grid=1, tenant=client)
    if ending == "drained":
        device.release()
    else:
        device.fault()
        await sched.wait_broken()
    await sched.aclose()
    reference = weakref.ref(client)
    del client, sched
    gc.collect()
    assert reference() is None


async def test_nothing_is_kept_of_a_crowd_of_readers_once_it_has_gone(open_scheduler, device):
    sched, client = await open_scheduler(max_in_flight=1, max_queued=5000), Client()
    (table,) = fresh_ranges(device, 1)
    await plug(sched, device)
    launches = [sched.submit_nowait(look, table, grid=1, tenant=client) for _ in range(4200)]
    for launch in launches[1:]:
        launch.cancel()
    reference = weakref.ref(client)
    del client, launches, launch
    device.release()
    await sched.drain()
    assert is_gone(reference)
