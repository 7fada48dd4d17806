"""Arrays from `sched.pinned`, which the device uses in place."""

import ctypes
import gc

import anyio
import numpy as np
import pytest

import gpusched
from gpusched import ArgumentError, Batch, DependencyFailed
from run.support import LARGE, Device, add, error_of, fill, host, look, mix, plug, values

pytestmark = pytest.mark.anyio


async def pinned(sched, *elements):
    array = await sched.pinned(len(elements), "uint32")
    array[:] = elements
    return array


async def until_no_pinned_memory_is_used(sched):
    with anyio.fail_after(10):
        while sched.statistics().pinned_bytes:  # noqa: ASYNC110
            await anyio.sleep(0.001)


@pytest.mark.parametrize("shape", [(), 0, 5, (2, 3), (0, 4), 1 << 20])
async def test_it_is_a_numpy_array_of_zeros(sched, shape):
    array = await sched.pinned(shape, "float32")
    assert type(array) is np.ndarray
    assert array.flags.c_contiguous
    assert array.flags.writeable
    np.testing.assert_array_equal(array, np.zeros(shape, "float32"), strict=True)


async def test_it_holds_nothing_of_the_last_user_of_its_memory(sched):
    first = await pinned(sched, 1, 2, 3)
    address = first.ctypes.data
    assert sched.pointer_info(first).kind == "host"
    del first
    await until_no_pinned_memory_is_used(sched)
    second = await sched.pinned(3, "uint32")
    assert (second.ctypes.data, second.tolist()) == (address, [0, 0, 0])


@pytest.mark.parametrize(("shape", "dtype"), [(-1, "int32"), ("a", "int32"), (1, object)])
async def test_a_bad_shape_or_dtype_is_refused(sched, shape, dtype):
    with pytest.raises(gpusched.ValidationError):
        await sched.pinned(shape, dtype)


async def test_an_impossible_size_is_out_of_memory(sched):
    with pytest.raises(gpusched.OutOfMemory):
        await sched.pinned((1 << 40, 1 << 40), "uint8")


@pytest.mark.parametrize("wrap", [np.asarray, lambda array: array[1:], memoryview, np.frombuffer])
async def test_a_kernel_works_on_it_in_place_however_it_is_wrapped(sched, device, wrap):
    array = await pinned(sched, 1, 1)
    for _ in range(3):  # a kernel's later launches are bound another way
        argument = wrap(array)
        await sched.launch(add, np.frombuffer(argument, "uint32"), 1, grid=1)
    assert sorted(array) == [1, 4]
    assert [work.name for work in device.issued] == ["add"] * 3


async def test_it_is_not_mistaken_for_an_ordinary_array_or_the_reverse(sched, device):
    ordinary, array = host(1), await pinned(sched, 1)
    for argument in ordinary, array, ordinary, array:
        await sched.launch(add, argument, 1, grid=1)
    assert (ordinary[0], array[0], device.launched("copy")) == (3, 3, 4)


async def test_a_transfer_is_one_copy_and_takes_no_staging_room(open_scheduler, device):
    sched = await open_scheduler(max_staged_bytes=1)
    source, target = await pinned(sched, 1, 2), await pinned(sched, 0, 0)
    x, before = await sched.to_device(source), sched.statistics().pinned_bytes
    device.hold()
    for _ in range(2):
        sched.submit_nowait(Batch().copy(x, source).copy(target, x))
    assert sched.statistics().pinned_bytes == before
    device.release()
    await sched.drain()
    assert (target.tolist(), device.launched("copy")) == ([1, 2], 5)


async def test_its_launches_are_ordered_with_no_wait_on_the_host(sched, device):
    source, target = await pinned(sched, 0), await pinned(sched, 0)
    device.hold()
    for digit in 1, 2, 3:
        await sched.submit(fill, source, digit, grid=1)
        await sched.submit(mix, source, target, grid=1)
    await device.run_newest_first(sched)
    assert target[0] == 123


async def test_a_copy_between_it_and_the_host_is_refused(sched):
    array = await pinned(sched, 1)
    for transfer in (
        sched.copy(array, host(2)),
        sched.copy(host(2), array),
        sched.copy(array, await pinned(sched, 2)),
        sched.to_host(array),
    ):
        with pytest.raises(ArgumentError, match="on the host"):
            await transfer


async def test_a_launch_keeps_it_alive_and_no_longer(narrow, device):
    await plug(narrow, device)
    launch = await narrow.submit(look, await pinned(narrow, 7), grid=1)
    assert narrow.statistics().pinned_bytes == 4
    device.release()
    await launch
    assert device.seen == [[7]]
    await until_no_pinned_memory_is_used(narrow)


async def test_what_a_cancelled_launch_left_unwritten_is_spoiled_until_it_is_freed(narrow, device):
    array = await pinned(narrow, 0)
    address = array.ctypes.data
    await plug(narrow, device)
    launch = await narrow.submit(fill, array[:], 1, grid=1)
    launch.cancel()
    device.release()
    assert isinstance(await error_of(narrow.to_device(array)), DependencyFailed)

    del array
    gc.collect()
    await until_no_pinned_memory_is_used(narrow)
    again = await pinned(narrow, 5)
    assert again.ctypes.data == address
    assert await values(narrow, await narrow.to_device(again)) == [5]


async def test_it_outlives_its_scheduler_and_is_an_ordinary_array_to_the_next(open_scheduler):
    first = Device()
    async with gpusched.Scheduler(first) as sched:
        array = await pinned(sched, 1)
    address = array.ctypes.data
    await (await open_scheduler()).launch(add, array, 1, grid=1)
    assert (array[0], first.pointer_info(address).kind) == (2, "host")
    del array
    with anyio.fail_after(10):
        while first.pointer_info(address).kind == "host":  # noqa: ASYNC110
            await anyio.sleep(0.001)


def pinned_elsewhere(device, length):
    """As another library would give it."""
    memory = (ctypes.c_uint32 * length).from_address(device.allocate(4 * length, host=True))
    return np.ctypeslib.as_array(memory)


async def test_a_transfer_from_another_librarys_pinned_memory_is_not_staged(sched, device):
    source = pinned_elsewhere(device, LARGE)
    source[:] = np.arange(LARGE)
    x = await sched.to_device(source)
    await sched.copy(x[:-1], source[1:])
    assert (device.launched("copy"), sched.statistics().spare_pinned_bytes) == (2, 0)
    assert await values(sched, x[-3:]) == [LARGE - 2, LARGE - 1, LARGE - 1]


async def test_a_submitted_copy_from_it_is_still_read_before_submit_returns(sched, device):
    source, x = pinned_elsewhere(device, LARGE), await sched.empty(LARGE, "uint32")
    source[:] = 1
    device.hold()
    await sched.submit(Batch().copy(x, source))
    source[:] = 2
    device.release()
    assert await values(sched, x[:1]) == [1]


async def test_an_upload_from_it_keeps_its_place_among_copies_back_to_it(sched, device, start):
    source, x = pinned_elsewhere(device, LARGE), await sched.empty(LARGE, "uint32")
    device.hold()
    await sched.submit(fill, source, 1, grid=1)
    upload = await start(sched.copy(x, source))
    await device.until(lambda: sched.statistics().queued)
    sched.submit_nowait(fill, source, 2, grid=1)
    await device.run_newest_first(sched)
    device.release()
    await upload.ended()
    assert (await values(sched, x[:1]), source[0]) == ([1], 2)


async def test_a_call_gets_a_pinned_array_only_when_earlier_work_has_finished(open_scheduler):
    device = Device(capabilities=[gpusched.backend.Capability.GPU])
    sched = await open_scheduler(device)
    array = await pinned(sched, 0)
    device.hold()
    await sched.submit(fill, array, 5, grid=1)
    call = await sched.submit_call(np.ndarray.tolist, array)
    await device.holding(1)
    assert call.state == "queued"
    device.release()
    assert (await call).result == [5]


async def test_it_is_freed_with_a_closed_scheduler_that_holds_it(device):
    class Service(gpusched.Scheduler):
        pass

    async with Service(device) as service:
        service.frame = await service.pinned(1, "uint32")
    del service
    with anyio.fail_after(10):
        while device.resources():
            gc.collect()
            await anyio.sleep(0.01)
