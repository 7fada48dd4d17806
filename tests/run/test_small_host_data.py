"""Small host arrays cost no thread, few commands, and little for the garbage collector."""

import gc

import numpy as np
import pytest

from gpusched import ArgumentError, Batch, read, unordered, write
from gpusched._run.aio.workers import Workers
from run.support import IS_COMPILED, Device, add, host, kernel, look, mix, plug, values

pytestmark = pytest.mark.anyio

four = kernel("four", "unsigned* a, const unsigned* b, unsigned* c, const unsigned* d")


def sum_into_the_written(work):
    a, b, c, d = (work.array(index, "uint32", 1) for index in range(4))
    a += b
    c += d
    assert not any(array.ctypes.data % 256 for array in (a, b, c, d))


def names(device):
    return [work.name for work in device.issued]


async def test_once_the_pools_are_warm_no_worker_is_needed(sched, monkeypatch):
    x, array = await sched.zeros(1, "uint32"), host(1)
    batch = Batch().copy(x, array).launch(add, x, 1, grid=1).copy(array, x)

    async def everything():
        await sched.launch(add, array, 1, grid=1)
        await sched.submit_nowait(add, array, 1, grid=1)
        await sched.launch(batch)
        await sched.copy(array, await sched.to_device(await sched.to_host(x)))

    await everything()
    with monkeypatch.context() as patch:
        patch.setattr(Workers, "start", None)
        await everything()
    assert array[0] == 7


async def test_all_of_a_launchs_arrays_share_one_upload_and_one_download(sched, device):
    device.implement("four", sum_into_the_written)
    a, b, c, d = host(1), host(10), host(2), host(20)
    for _ in range(2):  # a kernel's later launches are bound another way
        await sched.launch(four, a, b, c, d, grid=1)
    assert [array[0] for array in (a, b, c, d)] == [21, 10, 42, 20]
    assert names(device) == ["copy", "four", "copy"] * 2


async def test_a_backend_that_checks_bounds_gets_a_block_for_each_array(open_scheduler):
    device = Device()
    device.exact_allocations = True
    device.implement("four", sum_into_the_written)
    a, c = host(1), host(2)
    await (await open_scheduler(device)).launch(four, a, host(10), c, host(20), grid=1)
    assert (a[0], c[0]) == (11, 22)
    assert names(device) == ["copy"] * 4 + ["four"] + ["copy"] * 2


async def test_a_transfer_is_one_command(sched, device):
    assert await values(sched, await sched.to_device(host(1, 2))) == [1, 2]
    assert names(device) == ["copy", "copy"]


async def test_a_kernel_works_on_device_memory_however_small_its_argument(sched, device):
    kinds = []
    device.implement(
        "look", lambda work: kinds.append(device.pointer_info(int(work.scalar(0, "uint64"))).kind)
    )
    await sched.launch(look, host(1), grid=1)
    assert kinds == ["device"]


async def test_what_the_first_launch_refuses_is_refused_after_many_good_ones(sched):
    frozen, x = host(1), host(1, 2, 3, 4)
    frozen.flags.writeable = False
    await sched.launch(mix, frozen, host(1), grid=1)
    for source, target in [
        (x, frozen),
        (x, write(frozen)),
        (x, x[::2]),
        (x, x.astype("float32")),
        (x, np.ma.array(x)),
        (unordered(x), host(1)),
        (x.view("uint8")[1:5].view("uint32"), x),
    ]:
        with pytest.raises(ArgumentError):
            await sched.launch(mix, source, target, grid=1)
    await sched.launch(mix, x, read(frozen), grid=1)
    assert (frozen[0], x.tolist()) == (1, [1, 2, 3, 4])


@pytest.mark.skipif(not IS_COMPILED, reason="the core is not compiled")
async def test_queued_launches_on_host_arrays_give_the_collector_nothing(open_scheduler, device):
    async def objects_while_queued():
        await plug(sched, device)
        gc.collect()
        before = len(gc.get_objects())
        for array in arrays:
            await sched.submit(add, array, 1, grid=1)
        gc.collect()
        count = len(gc.get_objects()) - before
        device.release()
        await sched.drain()
        return count

    sched, arrays = await open_scheduler(max_in_flight=1), [host(0) for _ in range(500)]
    await objects_while_queued()  # so that the pools have a buffer for each
    assert await objects_while_queued() < 100
    assert all(array[0] == 2 for array in arrays)
