"""When `submit_nowait` returns, it has read every host byte that no live launch will write."""

import numpy as np
import pytest

import gpusched
from gpusched import GpuSchedError, read, write
from run.support import LARGE, add, error_of, fill, host, look, mix, plug, values

pytestmark = pytest.mark.anyio


async def cancelled(sched, start, array):
    launch = await sched.submit(fill, array, 9, grid=array.size)
    assert launch.cancel()
    await error_of(launch)


async def timed_out(sched, start, array):
    await error_of(sched.launch(fill, array, 9, grid=array.size, queue_timeout=0.001))


async def left_by_its_caller(sched, start, array):
    call = await start(sched.launch(fill, array, 9, grid=array.size))
    call.cancel()
    await call.ended()


async def timed_out_download(sched, start, array):
    source = await sched.empty(array.size, "uint32")
    await error_of(sched.copy(array, source, queue_timeout=0.001))


DEATHS = [cancelled, timed_out, left_by_its_caller, timed_out_download]


@pytest.mark.parametrize("death", DEATHS)
@pytest.mark.parametrize("written", [slice(None), slice(1, 3)], ids=["all", "part"])
async def test_a_dead_writer_does_not_delay_the_read(narrow, device, start, death, written):
    array = host(1, 2, 3, 4)
    await plug(narrow, device)
    await death(narrow, start, array[written])
    launch = narrow.submit_nowait(look, array, grid=4)
    array[:] = 7
    device.release()
    await launch
    assert device.seen == [[1, 2, 3, 4]]


async def test_nor_does_one_whose_caller_left_while_it_ran(sched, device, start, how):
    array = host(1, 2)
    device.hold()
    call = await start(sched.launch(fill, array, 9, grid=2))
    await device.holding(1)
    call.cancel(how)
    await call.ended()
    launch = sched.submit_nowait(look, array, grid=2)
    array[:] = 7
    device.release()
    await launch
    assert device.seen == [[1, 2]]


@pytest.mark.parametrize("size", [6, LARGE])
@pytest.mark.parametrize(
    "parts", [[(0, 2)], [(2, 4)], [(4, 6)], [(0, 1), (3, 4)], [(1, 3), (2, 5)]], ids=str
)
async def test_bytes_beside_a_live_writers_are_read_at_once(sched, device, parts, size):
    array = np.ones(size, "uint32")
    expected, is_free = array.copy(), np.ones(size, bool)
    device.hold()
    for begin, end in parts:
        sched.submit_nowait(add, array[begin:end], 10, grid=end - begin)
        expected[begin:end] += 10
        is_free[begin:end] = False
    launch = sched.submit_nowait(look, array, grid=6)
    array[is_free] = 7
    device.release()
    await launch
    assert device.seen == [expected[:6].tolist()]


async def test_a_batch_reads_its_other_inputs_while_one_has_a_writer(sched, device):
    array, target = host(1, 2, 3, 4), await sched.zeros(2, "uint32")
    batch = gpusched.Batch().copy(target, array[2:]).launch(mix, array[1:3], target, grid=2)
    device.hold()
    sched.submit_nowait(fill, write(array[:2]), 9, grid=2)
    launch = sched.submit_nowait(batch)
    array[2:] = 7
    device.release()
    await launch
    assert await values(sched, target) == [39, 43]


async def test_the_gaps_of_a_strided_download_are_read_at_once(sched, device):
    array, source = host(1, 2, 3, 4), await sched.to_device(host(8, 9))
    device.hold()
    sched.submit_nowait(gpusched.Batch().copy(array[::2], source))
    launch = sched.submit_nowait(look, read(array), grid=4)
    array[1::2] = 7
    device.release()
    await launch
    assert device.seen == [[8, 2, 9, 4]]


async def test_a_writer_that_the_driver_refused_does_not_delay_the_read(sched, device):
    array = host(1, 2)
    await plug(sched, device)
    device.fail_next("launch", GpuSchedError("no"))
    refused = sched.submit_nowait(fill, array, 9, grid=2)
    await error_of(refused)
    launch = sched.submit_nowait(look, array, grid=2)
    array[:] = 7
    device.release()
    await launch
    assert device.seen == [[1, 2]]
