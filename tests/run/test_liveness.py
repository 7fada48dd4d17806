"""The scheduler holds every argument until the device is finished with it, and no longer."""

import weakref

import numpy as np
import pytest

import gpusched
from gpusched import GpuSchedError, OutOfMemory, pointer
from run.support import LARGE, add, error_of, host, is_gone, look, mark, plug

pytestmark = pytest.mark.anyio


class Owner:
    """Stands for another library's array."""


@pytest.fixture(params=["numpy", "device"])
def watched(request, device):
    """Makes an argument in a list, for the test to pop, and a weak reference to its owner."""

    def make():
        if request.param == "numpy":
            array = host(1)
            return [array], weakref.ref(array)
        owner = Owner()
        return [pointer(device.allocate(4), 4, owner=owner)], weakref.ref(owner)

    return make


async def test_an_argument_lives_until_its_launch_finishes_and_no_longer(narrow, device, watched):
    box, reference = watched()
    await plug(narrow, device)
    launch = await narrow.submit(add, box.pop(), 1, grid=1)
    assert not is_gone(reference)
    device.release(device.ready()[0])
    await device.until(lambda: device.launched("add"))
    assert not is_gone(reference)
    device.release()
    await launch
    assert reference() is None


async def test_a_cancelled_caller_leaves_its_argument_with_the_scheduler(
    sched, device, start, watched, how
):
    box, reference = watched()
    device.hold()
    call = await start(sched.launch(add, box.pop(), 1, grid=1))
    await device.until(lambda: device.launched("add"))
    call.cancel(how)
    await call.ended()
    assert not is_gone(reference)
    device.release()
    await sched.drain()
    assert is_gone(reference)


async def test_a_dropped_device_array_is_not_reused_under_its_kernel(sched, device):
    x = await sched.to_device(host(1))
    address = sched.pointer_info(x).device_address
    device.hold()
    await sched.submit(look, x, grid=1)
    del x
    other = await sched.empty(1, "uint32")
    assert sched.pointer_info(other).device_address != address
    device.release()
    await sched.drain()
    assert sched.pointer_info(await sched.empty(1, "uint32")).device_address == address


async def test_touched_memory_is_held_too(sched, device):
    owner = Owner()
    reference, touches = weakref.ref(owner), [pointer(device.allocate(4), 4, owner=owner)]
    device.hold()
    launch = await sched.submit(mark, 1, grid=1, touches=touches)
    del owner
    touches.clear()
    assert not is_gone(reference)
    device.release()
    await launch
    assert is_gone(reference)


async def test_a_launch_that_dies_in_the_queue_lets_go_at_once(narrow, device, watched):
    await plug(narrow, device)
    for timeout in None, 0.001:
        box, reference = watched()
        launch = await narrow.submit(add, box.pop(), 1, grid=1, queue_timeout=timeout)
        if timeout is None:
            launch.cancel()
        error = await error_of(launch)
        await device.until(lambda reference=reference: is_gone(reference))
        assert isinstance(error, gpusched.LaunchCancelled | gpusched.QueueTimeout)


async def test_a_launch_that_the_driver_refused_lets_go(sched, device, watched):
    box, reference = watched()
    device.fail_next("launch", GpuSchedError("no"))
    error = await error_of(sched.launch(add, box.pop(), 1, grid=1))
    await sched.drain()
    assert is_gone(reference), error


@pytest.mark.parametrize(
    "mistake", [{"grid": 0}, {"priority": "high"}, {"touches": 3}], ids=lambda m: next(iter(m))
)
async def test_a_kept_refusal_holds_no_argument(sched, watched, mistake):
    box, reference = watched()
    error = await error_of(sched.launch(add, box.pop(), 1, **{"grid": 1} | mistake))
    assert is_gone(reference), error


async def test_a_kept_refusal_of_a_full_queue_holds_no_argument(open_scheduler, device, watched):
    sched = await open_scheduler(max_in_flight=1, max_queued=1)
    await plug(sched, device)
    await sched.submit(mark, 1, grid=1)

    box, reference = watched()
    with pytest.raises(gpusched.QueueFull) as caught:
        sched.submit_nowait(add, box.pop(), 1, grid=1)
    assert is_gone(reference), caught

    box, reference = watched()
    error = await error_of(sched.submit(add, box.pop(), 1, grid=1, queue_timeout=0))
    assert is_gone(reference), error


async def test_a_kept_refusal_of_a_closed_scheduler_holds_no_argument(sched, watched):
    box, reference = watched()
    await sched.aclose()
    error = await error_of(sched.launch(add, box.pop(), 1, grid=1))
    assert is_gone(reference), error


async def test_a_kept_fault_holds_no_argument_once_the_scheduler_is_closed(sched, device, watched):
    box, reference = watched()
    device.hold()
    launch = await sched.submit(add, box.pop(), 1, grid=1)
    device.fault()
    error = await error_of(launch)
    assert not is_gone(reference)
    await sched.aclose()
    assert is_gone(reference), error


@pytest.mark.parametrize("size", [1, LARGE])
async def test_the_source_of_an_upload_is_dropped_when_it_returns(sched, size):
    box = [np.ones(size, "uint32")]
    reference = weakref.ref(box[0])
    x = await sched.to_device(box.pop())
    assert is_gone(reference), x


async def test_the_result_of_a_download_is_the_callers_alone(sched):
    reference = weakref.ref(await sched.to_host(await sched.zeros(LARGE, "uint32")))
    assert is_gone(reference)


async def test_a_failed_upload_holds_neither_end(sched, device):
    for method, refusal in ("copy", GpuSchedError("no")), ("allocate", GpuSchedError("no")):
        box = [np.ones(1000 * len(method), "uint32")]
        reference = weakref.ref(box[0])
        device.fail_next(method, refusal)
        error = await error_of(sched.to_device(box.pop()))
        await sched.drain()
        assert is_gone(reference), error
        assert sched.statistics().device_bytes == 0


async def test_a_launch_whose_staging_ran_out_of_memory_lets_go(sched, device):
    box = [host(1)]
    reference = weakref.ref(box[0])
    for _ in range(2):  # the pool tries again after emptying itself
        device.fail_next("allocate", OutOfMemory("no room"))
    error = await error_of(sched.launch(add, box.pop(), 1, grid=1))
    assert isinstance(error, OutOfMemory)
    await sched.drain()
    assert is_gone(reference)


async def test_a_chain_of_after_does_not_keep_its_past(sched):
    tenant = Owner()
    reference = weakref.ref(tenant)
    launch = await sched.submit(mark, 0, grid=1, tenant=tenant)
    del tenant
    for label in range(5):
        launch = await sched.submit(mark, label, grid=1, after=launch)
    await launch
    assert is_gone(reference)
