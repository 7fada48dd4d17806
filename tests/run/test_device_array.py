"""Device arrays: slices, release, export, the memory limit and the pool."""

import threading

import anyio
import numpy as np
import pytest

import gpusched
from gpusched import ArgumentError, OutOfMemory, ValidationError
from run.support import Device, add, error_of, host, look, values

pytestmark = pytest.mark.anyio


def used(sched):
    return sched.statistics().device_bytes


async def test_zeros_clears_memory_that_the_pool_reuses(sched):
    await sched.to_device(host(7, 7))
    x = await sched.zeros((1, 2), "uint32")
    assert (x.shape, x.dtype, x.ndim, x.size, x.nbytes, len(x)) == ((1, 2), "uint32", 2, 2, 8, 1)
    assert await values(sched, x) == [[0, 0]]


async def test_slices_are_numpys(sched):
    expected = np.arange(24, dtype="uint32").reshape(2, 3, 4)
    x = await sched.to_device(expected)
    for key in np.s_[1, -1, (0, 1, 2), (..., None, slice(1, 9, 2)), 5:, np.int8(1), ()]:
        assert np.from_dlpack(x[key]).tolist() == expected[key].tolist()
    assert np.from_dlpack(x[::-1][0]).tolist() == expected[-1].tolist()
    with pytest.raises(BufferError, match="reversed"):
        np.from_dlpack(x[::-1])
    with pytest.raises(IndexError):
        x[2]
    for key in [0, 1], True, 1.0, host(0):
        with pytest.raises(ArgumentError):
            x[key]


async def test_a_slice_keeps_the_whole_allocation(sched):
    tail = (await sched.to_device(host(1, 2, 3)))[2:]
    await sched.zeros(3, "uint32")
    assert (await values(sched, tail), used(sched)) == ([3], 12)
    del tail
    assert used(sched) == 0


async def test_release_ends_an_array_and_its_slices_but_follows_admitted_work(sched, device):
    x = await sched.to_device(host(1, 2))
    part = x[1:][:1]
    device.hold()
    launch = await sched.submit(look, x, grid=2)
    x.release()
    x.release()
    assert used(sched) == 8
    for array in x, part:
        assert "released" in str(await error_of(sched.launch(look, array, grid=1)))
    device.release()
    await launch
    assert (device.seen, used(sched)) == ([[1, 2]], 0)


async def test_an_array_of_another_scheduler_is_refused(sched, open_scheduler):
    other = await open_scheduler(Device())
    error = await error_of(sched.launch(look, await other.zeros(1, "uint32"), grid=1))
    assert "another scheduler" in str(error)


async def test_an_array_is_never_copied_to_the_host_in_silence(sched):
    with pytest.raises(TypeError, match="to_host"):
        np.asarray(await sched.zeros(1, "uint32"))


async def test_export_is_refused_while_a_writer_is_unfinished(sched, device):
    x = await sched.zeros(2, "uint32")
    device.hold()
    await sched.submit(look, x[:1], grid=1)
    await sched.submit(add, gpusched.accumulate(x[1:]), 1, grid=1)
    assert np.from_dlpack(x[:1]).tolist() == [0]
    with pytest.raises(BufferError):
        np.from_dlpack(x)
    device.release()
    await sched.drain()
    assert np.from_dlpack(x).tolist() == [0, 1]


async def test_exported_memory_outlives_release(sched, device):
    x = await sched.to_device(host(7))
    exported = np.from_dlpack(x)
    x.release()
    await sched.zeros(1, "uint32")
    assert (exported.tolist(), used(sched)) == ([7], 4)
    del exported
    await device.until(lambda: used(sched) == 0)


async def test_exported_memory_outlives_the_scheduler_and_is_then_freed(open_scheduler, device):
    others = set(threading.enumerate())
    sched = await open_scheduler()
    exported = np.from_dlpack(await sched.to_device(host(7)))
    unexported = await sched.zeros(1, "uint32")
    await sched.aclose()
    assert (exported.tolist(), device.resources()) == ([7], 1)
    with pytest.raises(ArgumentError, match="released"):
        np.from_dlpack(unexported)
    del exported
    await device.until(lambda: device.resources() == 0)
    await device.until(
        lambda: all(t in others or "gpusched" not in t.name for t in threading.enumerate())
    )


async def test_an_array_may_be_dropped_on_any_thread(sched):
    box = [await sched.empty(1, "uint32")]
    await anyio.to_thread.run_sync(box.clear)
    assert used(sched) == 0


async def test_the_memory_limit_fails_one_request_and_nothing_else(open_scheduler):
    sched = await open_scheduler(memory_limit=4096)
    x = await sched.zeros(1000, "uint32")
    error = await error_of(sched.empty(97, "uint8"))
    assert isinstance(error, OutOfMemory)
    assert "4096" in str(error)
    await sched.empty(96, "uint8")
    await sched.launch(add, x, 1, grid=1)
    x.release()
    await sched.empty(4096, "uint8")


async def test_spare_memory_counts_towards_the_limit(open_scheduler):
    sched = await open_scheduler(memory_limit=1 << 16)
    for size in range(1, 17):
        x = await sched.empty(size << 12, "uint8")
        now = sched.statistics()
        assert now.device_bytes + now.spare_device_bytes <= 1 << 16
        x.release()


async def test_requests_that_race_cannot_pass_the_limit_together(open_scheduler, device, start):
    sched = await open_scheduler(memory_limit=1024)
    with device.stall("allocate"):
        calls = [await start(sched.empty(1024, "uint8")) for _ in range(4)]
        await device.until(lambda: sum(call.has_ended for call in calls) == 3)
    assert [(await call.ended()).error for call in calls].count(None) == 1


async def test_the_pool_serves_similar_sizes_without_the_driver(sched, device):
    for size in range(4000, 4096):
        await sched.empty(size, "uint8")
    assert (device.calls["allocate"], device.calls["free"]) == (1, 0)


async def test_the_pool_empties_itself_before_it_gives_up(sched, device):
    await sched.empty(1024, "uint8")
    device.fail_next("allocate", OutOfMemory("no room"))
    await sched.empty(4096, "uint8")
    assert device.calls["free"] == 1

    for _ in range(2):
        device.fail_next("allocate", OutOfMemory("no room"))
    assert isinstance(await error_of(sched.empty(8192, "uint8")), OutOfMemory)
    assert used(sched) == 0
    sched.check_health()


async def test_a_backend_that_checks_bounds_gets_exact_unpooled_allocations(open_scheduler, device):
    device.exact_allocations = True
    sched = await open_scheduler()
    x = await sched.empty(3, "uint8")
    address = sched.pointer_info(x).device_address
    assert [sched.pointer_info(address + n).kind for n in (2, 3)] == ["device", "unregistered"]
    del x
    await device.until(lambda: device.calls["free"] == 1)


async def test_bad_shapes_and_types_are_refused(sched, device):
    for shape in -1, 1.5, (2, -2), None, "3", (1,) * 100, True:
        assert isinstance(await error_of(sched.zeros(shape, "uint8")), ValidationError)
    for dtype in object, None, "float33", "U", ("f4", 2):
        assert isinstance(await error_of(sched.empty(1, dtype)), ArgumentError)
    assert isinstance(await error_of(sched.empty((1 << 40, 1 << 40), "uint8")), OutOfMemory)
    assert not device.calls["allocate"]


@pytest.mark.parametrize("name", ["float8_e5m2", "float8_e4m3fn"])
async def test_a_type_that_numpy_lacks_is_exported_as_bytes_or_by_dlpack(
    open_scheduler, device, name
):
    dtype = getattr(pytest.importorskip("ml_dtypes"), name)
    device.capabilities = frozenset({"gpu"})
    array = await (await open_scheduler()).zeros(4, dtype)
    interface = array.__cuda_array_interface__
    assert np.dtype(interface["typestr"]) == np.dtype(interface["descr"][0][1]) == "V1"
    assert "dltensor" in repr(array.__dlpack__())
