import gc
import random

import anyio
import anyio.lowlevel
import numpy as np
import pytest

import gpusched
from gpu.support import MS, add, make_backend, mix, spin, stamp

pytestmark = [pytest.mark.gpu, pytest.mark.anyio]

ADD_PTX = """
.visible .entry add(.param .u64 pa, .param .u64 pb, .param .u64 pc, .param .u32 pn) {
    .reg .pred %p; .reg .b32 %r<5>; .reg .b64 %d<5>; .reg .f32 %f<3>;
    ld.param.u64 %d0, [pa]; ld.param.u64 %d1, [pb]; ld.param.u64 %d2, [pc];
    ld.param.u32 %r0, [pn];
    mov.u32 %r1, %ctaid.x; mov.u32 %r2, %ntid.x; mov.u32 %r3, %tid.x;
    mad.lo.s32 %r4, %r1, %r2, %r3;
    setp.ge.s32 %p, %r4, %r0;
    @%p ret;
    mul.wide.s32 %d3, %r4, 4;
    add.s64 %d0, %d0, %d3; add.s64 %d1, %d1, %d3; add.s64 %d2, %d2, %d3;
    ld.f32 %f0, [%d0]; ld.f32 %f1, [%d1];
    add.f32 %f2, %f0, %f1;
    st.f32 [%d2], %f2;
    ret;
}
"""


def operands(n=1024):
    a, b = np.random.default_rng(0).random((2, n), "float32")
    return a, b, np.full(n, np.nan, "float32")


@pytest.mark.parametrize(
    "anyio_backend", ["asyncio", ("asyncio", {"use_uvloop": True}), "trio"], ids=str
)
async def test_vector_add_from_source(sched):
    a, b, c = operands()
    await sched.launch(add, a, b, c, c.size, total_threads=c.size)
    np.testing.assert_array_equal(c, a + b)


async def test_vector_add_from_ptx_on_cupy_arrays(sched):
    import cupy

    kernel = gpusched.Kernel.from_ptx(gpusched.ptx_header(sched.device_info) + ADD_PTX, "add")
    a, b, c = map(cupy.asarray, operands())
    await sched.launch(kernel, a, b, c, c.size, grid=4, block=256)
    np.testing.assert_array_equal(c.get(), a.get() + b.get())


@pytest.mark.parametrize("seed", range(6))
async def test_random_programs_equal_numpy(sched, seed):
    """Overlapping views, host and device arrays, priorities, and kernels of uneven length."""
    import cupy

    rng, length = random.Random(seed), 512
    expected = list(np.random.default_rng(seed).integers(0, 2**32, (6, length), "uint32"))
    arrays = [await sched.to_device(row) for row in expected[:3]]
    arrays += [cupy.asarray(row) for row in expected[3:5]] + [expected[5].copy()]

    for salt in range(600):
        i, j = rng.sample(range(6), 2)
        n = rng.choice([64, 128, length])
        source, target = (slice(k := rng.randrange(0, length - n + 1, 32), k + n) for _ in "st")
        pause = rng.choice([0, 0, 0, 0, 200_000])
        arguments = arrays[i][source], arrays[j][target], salt, n, pause
        await sched.submit(mix, *arguments, total_threads=n, priority=rng.choice([0, 0, 0, 2]))
        expected[j][target] = expected[j][target] * 31 + expected[i][source] + salt

    await sched.drain()
    results = [await sched.to_host(array) for array in arrays[:5]] + [arrays[5]]
    np.testing.assert_array_equal(results, expected)


@pytest.mark.parametrize("chains", [1, 8, 64])
async def test_bursts_of_short_launches_keep_their_order_and_arguments(sched, chains):
    """These are what the native pump folds into graphs."""
    ones = await sched.to_device(np.ones(64, "uint32"))
    targets = [await sched.zeros(64, "uint32") for _ in range(chains)]
    expected = [0] * chains
    await sched.load(mix)
    for salt in range(20_000):
        chain = salt % chains
        await sched.submit(mix, ones, targets[chain], salt, 64, 0, grid=1, block=64)
        expected[chain] = (expected[chain] * 31 + 1 + salt) % 2**32
    for target, value in zip(targets, expected, strict=True):
        assert (await sched.to_host(target) == value).all()


async def test_a_reused_batch_reads_its_arrays_anew_each_time(sched):
    source, result = np.zeros(64, "uint32"), np.zeros(64, "uint32")
    on_device, total = await sched.empty(64, "uint32"), await sched.zeros(64, "uint32")
    batch = gpusched.Batch().copy(on_device, source)
    for salt in range(40):
        batch.launch(mix, on_device, total, salt, 64, 0, grid=1, block=64)
    batch.copy(result, total)

    expected = np.zeros(64, "uint32")
    for run in range(40):
        source[:] = np.arange(64) + run
        await sched.launch(batch)
        for salt in range(40):
            expected = expected * 31 + source + salt
        np.testing.assert_array_equal(result, expected)


async def test_independent_launches_really_overlap(sched):
    times = await sched.zeros((8, 2), "uint64")
    await sched.load(stamp)
    for index in range(8):
        sched.submit_nowait(stamp, times[index], 100 * MS, grid=1)
    starts, ends = (await sched.to_host(times)).T
    assert starts.max() < ends.min()


async def test_an_urgent_launch_overtakes_a_backlog(sched):
    times = await sched.zeros((2, 2), "uint64")
    await sched.load(spin), await sched.load(stamp)
    for _ in range(400):
        await sched.submit(spin, 2 * MS, grid=1)
    await sched.submit(stamp, times[0], 0, grid=1)
    await sched.launch(stamp, times[1], 0, grid=1, priority=1)
    assert sched.statistics().queued > 100
    ordinary, urgent = await sched.to_host(times)
    assert urgent[1] < ordinary[0]


async def test_a_dropped_temporary_survives_while_the_pool_is_reused(sched):
    import cupy

    target = cupy.zeros(1024, "uint32")
    await sched.load(mix)
    handle = await sched.submit(
        mix, cupy.full(1024, 7, "uint32"), target, 0, 1024, 200 * MS, total_threads=1024
    )
    gc.collect()
    squatters = [cupy.full(1024, 99, "uint32") for _ in range(50)]
    await handle
    assert (target.get() == 7).all()
    assert len({array.data.ptr for array in squatters}) == 50


async def test_a_dropped_pinned_source_survives_its_upload(sched):
    import cupyx

    target = await sched.zeros(1024, "uint32")
    await sched.submit(mix, target, target, 0, 1024, 100 * MS, total_threads=1024)
    source = cupyx.empty_pinned(1024, "uint32")
    source[:] = 7
    handle = await sched.submit(gpusched.Batch().copy(target, source))
    del source
    for squatter in [cupyx.empty_pinned(1024, "uint32") for _ in range(20)]:
        squatter[:] = 99
    await handle
    assert (await sched.to_host(target) == 7).all()


async def test_two_thousand_launches_behind_a_slow_kernel_wait_in_the_queue():
    """Were the pump blocked in the driver, the urgent launch could not pass them."""
    async with gpusched.Scheduler(make_backend(), max_queued=4096) as sched:
        x = await sched.zeros(64, "uint32")
        await sched.load(mix), await sched.load(spin)
        slow = await sched.submit(mix, x, x, 0, 64, 1500 * MS, grid=1, block=64)
        for _ in range(2000):
            await sched.submit(mix, x, x, 0, 64, 0, grid=1, block=64)
        await sched.launch(spin, 0, grid=1, priority=1)
        assert slow.state == "running"
        assert sched.statistics().queued > 1500


async def test_large_host_arrays_make_the_round_trip(sched):
    a, b, c = operands(8 << 20)
    await sched.launch(add, a, b, c, c.size, total_threads=c.size)
    np.testing.assert_array_equal(c, a + b)
    np.testing.assert_array_equal(await sched.to_host(await sched.to_device(a[::-2])), a[::-2])


async def test_cancelling_leaves_a_numpy_argument_unwritten(sched):
    source, target = np.ones(64, "uint32"), np.zeros(64, "uint32")
    await sched.launch(mix, source, target.copy(), 0, 64, 0, grid=1, block=64)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(
            lambda: sched.launch(mix, source, target, 0, 64, 400 * MS, grid=1, block=64)
        )
        while not sched.statistics().in_flight:
            await anyio.lowlevel.checkpoint()
        tasks.cancel_scope.cancel()
    assert sched.statistics().in_flight == 1
    await sched.drain()
    assert not target.any()


async def test_out_of_memory_fails_one_request_and_nothing_else(sched):
    with pytest.raises(gpusched.OutOfMemory):
        await sched.empty(sched.device_info.total_memory - 4096, "uint8")
    assert not (await sched.to_host(await sched.zeros(10, "int32"))).any()
    sched.check_health()


async def test_device_time_is_the_kernels_own():
    async with gpusched.Scheduler(make_backend(), timing=True) as sched:
        times = await sched.zeros(2, "uint64")
        launch = await sched.launch(stamp, times, 20 * MS, grid=1)
        start, end = await sched.to_host(times)
    assert (end - start) / 1e9 * 0.99 <= launch.device_time <= launch.total_time


@pytest.mark.parametrize("policy", ["auto", "spin", "yield", "blocking"])
async def test_sync_policy_reaches_the_streams(policy):
    from cuda.bindings import driver

    from gpusched_driver import create_backend

    backend = create_backend()
    async with gpusched.Scheduler(backend, sync_policy=policy) as sched:
        await sched.launch(spin, 0, grid=1)
        with backend.attached():
            stream = backend.create_stream(0, policy)
            attribute = driver.CUstreamAttrID.CU_LAUNCH_ATTRIBUTE_SYNCHRONIZATION_POLICY
            _, value = driver.cuStreamGetAttribute(stream, attribute)
            backend.destroy_stream(stream)
    assert policy.upper() in driver.CUsynchronizationPolicy(value.syncPolicy).name


async def test_device_info_agrees_with_cupy(sched):
    import cupy

    properties, info = cupy.cuda.runtime.getDeviceProperties(0), sched.device_info
    assert info.name == properties["name"].decode()
    assert info.compute_capability == (properties["major"], properties["minor"])
    assert info.total_memory == properties["totalGlobalMem"]
    assert info.sm_count == properties["multiProcessorCount"]
    assert info.l2_bytes == properties["l2CacheSize"]
    assert info.pci_bus == properties["pciBusID"]
    assert info.clock_khz > 0 and info.memory_clock_khz > 0
    assert gpusched.list_devices(make_backend())[0].name == info.name


async def test_pointer_info_tells_the_four_kinds_apart(sched):
    import cupy
    import cupyx

    on_device, pinned = cupy.zeros(4), cupyx.empty_pinned(4)
    managed = cupy.cuda.malloc_managed(256)
    address = pinned.ctypes.data
    assert sched.pointer_info(np.zeros(4)) == gpusched.PointerInfo("unregistered")
    assert sched.pointer_info(pinned) == gpusched.PointerInfo("host", 0, address, address)
    assert sched.pointer_info(on_device) == gpusched.PointerInfo("device", 0, on_device.data.ptr)
    assert sched.pointer_info(managed.ptr).kind == "managed"
    assert sched.pointer_info(await sched.empty(4, "int8")).kind == "device"
