"""The driver backend under a real scheduler, with either pump."""

import struct
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import numpy as np
import pytest
from cuda.bindings import driver

import gpusched
from driver.faked.controls import A_WHILE, OUT_OF_MEMORY, OUT_OF_RESOURCES, PATIENCE, PTX
from gpusched import LaunchAttributes, Scheduler
from gpusched.testing import FaultyBackend
from gpusched_driver import create_backend

pytestmark = pytest.mark.anyio

MODULE = gpusched.Module.from_ptx(PTX)
note = MODULE.kernel("note", signature="unsigned* log, unsigned value").with_defaults(block=1)
trap = MODULE.kernel("trap").with_defaults(block=1)


@pytest.fixture
def open_scheduler(pump_name):
    return lambda **options: Scheduler(create_backend(pump=pump_name), **options)


@pytest.fixture
async def sched(open_scheduler):
    async with open_scheduler() as opened:
        yield opened


async def new_log(sched):
    await sched.load(note)
    return await sched.zeros(1000, "uint32")


async def read(sched, log):
    words = await sched.to_host(log)
    return words[1 : words[0] + 1].tolist()


async def until(condition):
    with anyio.fail_after(PATIENCE):
        while not condition():  # noqa: ASYNC110
            await anyio.sleep(0.001)


def entry(number, layout, *values):
    return struct.pack("=i4x64s", number, struct.pack(layout, *values))


@pytest.mark.parametrize("anyio_backend", ["asyncio", ("asyncio", {"use_uvloop": True}), "trio"])
async def test_many_tasks_launch_and_closing_leaves_nothing(open_scheduler, fake, anyio_backend):
    async def client(value):
        log = await new_log(sched)
        for _ in range(10):
            await sched.launch(note, log, value, grid=1)
        assert await read(sched, log) == [value] * 10

    before = fake.resources()
    async with open_scheduler() as sched, anyio.create_task_group() as tasks:
        for value in range(32):
            tasks.start_soon(client, value)
    assert fake.resources() == before


async def test_the_device_is_described(sched):
    info = sched.device_info
    assert (sched.backend_name, info.name, info.driver_version) == ("driver", "Fake GPU 0", 13000)
    assert (info.sm_count, info.stream_priority_range) == (132, (0, -5))
    assert info.clock_khz is None, "the fake does not know it, and that is not a zero"


async def test_a_second_device_has_its_own_context(open_scheduler):
    async with open_scheduler() as first, open_scheduler(device=1) as second:
        for index, sched in enumerate([first, second]):
            log = await new_log(sched)
            await sched.launch(note, log, 7, grid=1)
            assert await read(sched, log) == [7]
            assert sched.pointer_info(log).device == index


async def test_a_thread_with_no_context_is_told_an_arrays_device_address(sched):
    log = await new_log(sched)
    address = sched.pointer_info(log).device_address
    assert address is not None
    assert sched.pointer_info(address + 4).device_address == address + 4


async def test_a_device_without_memory_pools_uses_plain_allocations(open_scheduler, fake):
    fake["pools"] = 0
    async with open_scheduler() as sched:
        assert await read(sched, await new_log(sched)) == []
    assert fake["cuMemAlloc"] == fake["cuMemFree"] > 0


# Attributes


async def test_attributes_reach_the_driver(sched, fake):
    log = await new_log(sched)
    attrs = LaunchAttributes().cluster(2).cuda_priority(-3).shared_memory_carveout(25)
    await sched.launch(note, log, 1, grid=4, attrs=attrs.raw(16, b"\1"))
    seen = fake.attributes()
    assert {seen[start : start + 72] for start in range(0, len(seen), 72)} == {
        entry(4, "III", 2, 1, 1),
        entry(8, "i", -3),
        entry(14, "I", 25),
        entry(16, "i", 1),
    }
    await sched.launch(note, log, 2, grid=4)
    assert fake.attributes() == b""


async def test_an_access_window_reaches_the_driver_with_its_arrays_address(sched, fake):
    log = await new_log(sched)
    attrs = LaunchAttributes().access_policy_window(log, hit_ratio=0.5)
    await sched.launch(note, log, 1, grid=1, attrs=attrs)
    address = sched.pointer_info(log).device_address
    assert fake.attributes() == entry(1, "QQfii", address, 4000, 0.5, 2, 1)


async def test_the_driver_is_asked_how_many_cooperative_clusters_fit(sched):
    log, attrs = await new_log(sched), LaunchAttributes().cluster(2).cooperative()
    await sched.launch(note, log, 1, grid=12, attrs=attrs)
    with pytest.raises(gpusched.ValidationError) as refusal:
        await sched.launch(note, log, 1, grid=14, attrs=attrs)
    assert refusal.value.code == "cooperative_grid"


@pytest.mark.parametrize(
    ("policy", "value"), [("auto", 1), ("spin", 2), ("yield", 3), ("blocking", 4)]
)
async def test_streams_get_their_policy_and_priority(open_scheduler, fake, policy, value):
    async with open_scheduler(sync_policy=policy):
        assert fake["sync policy"] == value
        assert fake["most urgent stream"] < 0


# Failures


async def test_a_refused_launch_fails_with_its_dependents_and_nothing_else(sched, fake):
    spoiled, healthy = await new_log(sched), await new_log(sched)
    fake.fail("cuLaunchKernelEx", OUT_OF_RESOURCES)
    with fake.stalling("cuLaunchKernelEx"):
        refused = await sched.submit(note, spoiled, 1, grid=1)
        dependent = await sched.submit(note, spoiled, 2, grid=1)
        bystander = await sched.submit(note, healthy, 3, grid=1)

    await bystander
    with pytest.raises(gpusched.DependencyFailed):
        await dependent
    with pytest.raises(gpusched.GpuSchedError, match=r"note was refused.*OUT_OF_RESOURCES"):
        await refused
    assert (await read(sched, spoiled), await read(sched, healthy)) == ([], [3])
    sched.check_health()


async def test_a_module_that_does_not_load_gives_the_drivers_log(sched):
    broken = gpusched.Kernel.from_ptx(PTX + "// {\n", "trap")
    with pytest.raises(gpusched.CompileError, match="CUDA_ERROR_INVALID_PTX") as refusal:
        await sched.load(broken)
    assert "unbalanced braces" in refusal.value.log


async def test_no_memory_for_a_module_is_not_the_codes_fault(sched, fake):
    fake.fail("cuModuleLoadDataEx", OUT_OF_MEMORY)
    with pytest.raises(gpusched.OutOfMemory):
        await sched.load(note)
    assert (await sched.load(note)).registers == 16


async def test_a_fault_breaks_every_scheduler_of_the_device(open_scheduler, fake):
    async with open_scheduler() as guilty, open_scheduler() as busy, open_scheduler() as idle:
        log = await new_log(busy)
        await guilty.load(trap)
        with fake.holding():
            launches = [await busy.submit(note, log, 1, grid=1), await guilty.submit(trap, grid=1)]
            await until(lambda: fake["cuLaunchKernelEx"] == 2)
            fake.fault()
        for launch in launches:
            with pytest.raises(gpusched.DeviceFault, match=r"(?=.*note)(?=.*trap).*be replaced"):
                await launch
        assert "ILLEGAL_ADDRESS" in str(await idle.wait_broken())
        for sched in guilty, busy, idle:
            with pytest.raises(gpusched.DeviceFault):
                sched.check_health()

    with pytest.raises(gpusched.DeviceFault, match="process must be replaced"):
        await open_scheduler().__aenter__()


async def test_a_health_check_finds_a_fault_in_someone_elses_kernel(sched, fake):
    sched.check_health()
    fake.fault()
    with pytest.raises(gpusched.DeviceFault, match="process must be replaced"):
        await anyio.to_thread.run_sync(sched.check_health)
    assert "ILLEGAL_ADDRESS" in str(await sched.wait_broken())


async def test_a_health_check_tells_of_a_fault_on_another_device(open_scheduler):
    async with open_scheduler() as guilty, open_scheduler(device=1) as other:
        with pytest.raises(gpusched.DeviceFault):
            await guilty.launch(trap, grid=1)
        with pytest.raises(gpusched.DeviceFault, match="trap"):
            other.check_health()


async def test_a_fault_reaches_an_idle_scheduler_on_another_loop(sched):
    async def bystander():
        async with Scheduler("driver") as other:
            is_open.set()
            with anyio.fail_after(PATIENCE):
                return await other.wait_broken()

    is_open = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        news = pool.submit(anyio.run, bystander)
        await until(is_open.is_set)
        with pytest.raises(gpusched.DeviceFault):
            await sched.launch(trap, grid=1)
        assert "trap" in str(news.result())


async def test_a_fault_met_while_allocating_breaks_the_scheduler(sched, fake):
    fake.fault()
    with pytest.raises(gpusched.DeviceFault):
        await sched.empty(1 << 20, "uint8")
    with pytest.raises(gpusched.DeviceFault):
        sched.check_health()


async def test_an_injected_fault_leaves_the_real_device_usable():
    async with Scheduler(backend := FaultyBackend("driver")) as sched:
        log = await new_log(sched)
        backend.fault()
        with pytest.raises(gpusched.DeviceFault):
            await sched.launch(note, log, 1, grid=1)
    async with Scheduler("driver") as sched:
        assert await read(sched, await new_log(sched)) == []


# The caller's thread


@pytest.mark.parametrize("device", [None, 1], ids=["no context", "another device's"])
async def test_the_callers_context_is_unchanged(open_scheduler, device):
    def state():
        _, mode = driver.cuThreadExchangeStreamCaptureMode(driver.CUstreamCaptureMode(0))
        return int(driver.cuCtxGetCurrent()[1]), int(mode)

    if device is not None:
        driver.cuCtxPushCurrent(driver.cuDevicePrimaryCtxRetain(device)[1])
    before = state()
    async with open_scheduler() as sched:
        await sched.launch(note, np.zeros(2, "uint32"), 1, grid=1)
        assert state() == before
        # The scheduler's threads are anyio's, which the application uses too.
        assert await anyio.to_thread.run_sync(state) == (0, 0)
    assert state() == before
    if device is not None:
        driver.cuCtxPopCurrent()


async def test_a_stalled_driver_does_not_stall_the_loop(sched, fake):
    """Any of these calls on the loop's thread would never return."""
    log, host_log = await new_log(sched), np.zeros(2, "uint32")
    await sched.launch(note, np.zeros(2, "uint32"), 0, grid=1)
    with (
        fake.stalling("cuLaunchKernelEx"),
        fake.stalling("cuEventRecord"),
        fake.stalling("cuEventCreate"),
        fake.stalling("cuMemcpyAsync"),
        fake.stalling("cuMemAllocAsync"),
        fake.stalling("cuModuleLoadDataEx"),
        fake.stalling("cuFuncSetAttribute"),
    ):
        launches = [await sched.submit(note, log, n, grid=1 + n % 3) for n in range(300)]
        launches.append(await sched.submit(note, host_log, 5, grid=1))
        for blocked in sched.load(trap), sched.empty(1 << 26, "uint8"):
            with anyio.move_on_after(A_WHILE) as waiting:
                await blocked
            assert waiting.cancelled_caught
        await until(lambda: fake["stalled"] >= 3)
        with pytest.raises(gpusched.DeviceStalled):
            sched.check_health(stalled_after=A_WHILE)

    for launch in launches:
        await launch
    assert (await read(sched, log), host_log.tolist()) == (list(range(300)), [1, 5])


async def test_a_frameworks_capture_survives_a_busy_scheduler(sched, fake):
    backend = create_backend()
    backend.open(0)
    with backend.attached():
        theirs = backend.create_stream()
    with fake.capturing(theirs):
        log = await new_log(sched)
        await sched.launch(note, log, 1, grid=1)
        with pytest.raises(gpusched.GpuSchedError, match="captur"):
            await sched.launch(note, log, 2, grid=1, stream=theirs)
        assert await read(sched, log) == [1]
