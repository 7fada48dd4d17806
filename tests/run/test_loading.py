"""Loading belongs to the scheduler: it is shared, survives its callers, and is bounded."""

import gc
import threading

import numpy as np
import pytest

import gpusched
from gpusched import CompileError, GpuSchedError
from run.support import error_of, kernel, mark, values

pytestmark = pytest.mark.anyio


async def test_tasks_that_ask_at_once_share_one_load(sched, device, start, how):
    before = device.calls["load_module"]
    with device.stall("load_module"):
        first, *others = [await start(sched.launch(kernel("cold"), grid=1)) for _ in range(4)]
        await sched.launch(mark, 1, grid=1)
        first.cancel(how)
    assert [(await call.ended()).error for call in others] == [None] * 3
    assert (device.calls["load_module"] - before, device.launched("cold")) == (1, 3)


async def test_a_failed_load_reaches_every_waiter_and_can_be_tried_again(sched, device, start):
    device.fail_next("load_module", CompileError("bad PTX", log="line 1"))
    with device.stall("load_module"):
        calls = [await start(sched.load(kernel("cold"))) for _ in range(2)]
    for call in calls:
        assert (await call.ended()).error.log == "line 1"
    assert (await sched.load(kernel("cold"))).name == "cold"


async def test_nowait_needs_a_loaded_kernel(sched):
    with pytest.raises(GpuSchedError, match="load"):
        sched.submit_nowait(kernel("cold"), grid=1)
    await sched.load(kernel("cold"))
    await sched.submit_nowait(kernel("cold"), grid=1)


async def test_by_value_data_is_fixed_at_the_call_even_if_loading_comes_first(sched, device, start):
    record = np.array([(1,)], [("value", "int32")])
    source = ".version 7.0\n.target sm_75\n.address_size 64\n"
    source += ".visible .entry take(.param .align 4 .b8 p[4]) { ret; }\n"
    with device.stall("load_module"):
        take = gpusched.Kernel.from_ptx(source, "take")
        call = await start(sched.launch(take, record[0], grid=1, block=1))
        record["value"] = 2
    await call.ended()
    assert device.issued[0].scalar(0, "int32") == 1


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_forgotten_modules_are_unloaded_once_the_work_ahead_has_finished(sched, device):
    device.hold()
    await sched.submit(kernel("running"), grid=1)
    for number in range(80):
        await sched.load(kernel(f"passing{number}"))
    gc.collect()
    assert device.calls["unload_module"] == 0
    device.release()
    await device.until(lambda: device.calls["unload_module"] >= 10)
    await sched.submit_nowait(mark, 1, grid=1)
    await sched.launch(kernel("passing0"), grid=1)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_module_in_use_stays_loaded_even_if_an_equal_one_loaded_it(sched, device):
    """Loading it again would reset its __device__ variables."""
    await sched.launch(kernel("counter"), grid=1)
    kept = kernel("counter")
    await sched.launch(kept, grid=1)
    for number in range(80):
        await sched.load(kernel(f"passing{number}"))
    loads = device.calls["load_module"]
    await sched.launch(kept, grid=1)
    assert device.calls["load_module"] == loads


STATEFUL = """
__device__ int total[2];
__constant__ int step;
template <int N> __global__ void bump() { total[0] += N * step; }
__global__ void publish(int* out) { *out = total[0]; }
"""


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
class TestOnTheCpuBackend:
    @pytest.fixture
    async def sched(self, anyio_backend):
        pytest.importorskip("llvmlite")
        async with gpusched.Scheduler("cpu") as scheduler:
            yield scheduler

    async def test_a_modules_kernels_share_its_variables_with_symbol(self, sched):
        module = gpusched.Module(STATEFUL)
        once, twice, publish = map(module.kernel, ["bump<1>", "bump<2>", "publish"])
        step, total = [await sched.symbol(module, name, "int32") for name in ("step", "total")]
        await sched.copy(step, np.array([5], "int32"))
        for bump in once, twice:
            await sched.submit(bump, grid=1, block=1, touches=[total])
        assert await values(sched, total) == [15, 0]
        out = np.zeros(1, "int32")
        await sched.launch(publish, out, grid=1, block=1)
        assert out[0] == 15

        late = await error_of(sched.load(module.kernel("bump<3>")))
        assert "separate __device__ variables" in str(late)
        for name, dtype in ("missing", "int32"), ("step", "float64"):
            assert name in str(await error_of(sched.symbol(module, name, dtype)))

    async def test_a_late_instance_is_loaded_if_its_module_has_no_variables(self, sched):
        module = gpusched.Module("template <int N> __global__ void put(int* x) { *x = N; }")
        x = np.zeros(1, "int32")
        for number in 1, 2, 1:
            await sched.launch(module.kernel(f"put<{number}>"), x, grid=1, block=1)
            assert x[0] == number

    async def test_a_misspelt_name_fails_only_its_own_users(self, sched):
        module = gpusched.Module("__global__ void right() {}")
        wrong, right = module.kernel("wrong"), module.kernel("right")
        await sched.launch(right, grid=1, block=1)
        assert isinstance(await error_of(sched.load(wrong)), CompileError)


@pytest.mark.parametrize("allowed", [0, 3])
async def test_a_scheduler_that_cannot_start_its_threads_says_so(device, monkeypatch, allowed):
    start, started = threading.Thread.start, []

    def start_a_few(thread):
        if len(started) == allowed:
            raise RuntimeError("can't start new thread")
        started.append(thread)
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", start_a_few)
    with pytest.raises(GpuSchedError, match="can't start new thread"):
        await gpusched.Scheduler(device).__aenter__()
    for thread in started:
        thread.join(10)
        assert not thread.is_alive()
