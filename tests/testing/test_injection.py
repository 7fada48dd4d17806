"""Faults on demand behave alike on the scripted backend and around a real one."""

import numpy as np
import pytest

import gpusched
from gpusched import DeviceFault, GpuSchedError, OutOfMemory, Scheduler, ValidationError
from gpusched.backend import Capability
from gpusched.testing import FaultyBackend, ScriptedBackend, stub_kernel

pytestmark = pytest.mark.anyio

KERNEL = stub_kernel("kernel", "float* x").with_defaults(block=1)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=["scripted", "cpu"])
def backend(request):
    if request.param == "scripted":
        return ScriptedBackend(capabilities=[Capability.TIMING])
    pytest.importorskip("llvmlite")
    return FaultyBackend("cpu")


async def test_only_the_next_call_fails(backend):
    async with Scheduler(backend) as sched:
        backend.fail_next("launch", GpuSchedError("not today"))
        with pytest.raises(GpuSchedError, match=r"kernel was refused.*not today"):
            await sched.launch(KERNEL, None, grid=1)
        await sched.launch(KERNEL, None, grid=1)
    assert backend.calls["launch"] == 2


async def test_running_out_of_memory_takes_two_failures_as_the_scheduler_retries(backend):
    async with Scheduler(backend) as sched:
        backend.fail_next("allocate", OutOfMemory("full"))
        kept = await sched.empty(10, "uint8")
        for _ in range(2):
            backend.fail_next("allocate", OutOfMemory("full"))
        with pytest.raises(OutOfMemory, match="full"):
            await sched.empty(1 << 24, "uint8")
        assert kept.shape == (10,)


@pytest.mark.parametrize("method", ["load_module", "find_function", "prepare"])
async def test_loading_can_be_failed_at_any_step(backend, method):
    async with Scheduler(backend) as sched:
        backend.fail_next(method, gpusched.CompileError("on purpose"))
        with pytest.raises(gpusched.CompileError, match="on purpose"):
            await sched.launch(KERNEL, None, grid=1)
        await sched.launch(KERNEL, None, grid=1)


@pytest.mark.parametrize("how", ["fault", "fail_next"])
async def test_a_fault_breaks_the_scheduler_for_good(backend, how):
    async with Scheduler(backend) as sched:
        if how == "fault":
            backend.fault("cosmic rays")
        else:
            backend.fail_next("launch", DeviceFault("cosmic rays"))
        with pytest.raises(DeviceFault, match=r"cosmic rays.*Open a new scheduler"):
            await sched.launch(KERNEL, None, grid=1)
        with pytest.raises(DeviceFault):
            sched.check_health()


async def test_a_stall_lasts_as_long_as_its_block(backend):
    async with Scheduler(backend) as sched:
        with backend.stall("launch"):
            launch = await sched.submit(KERNEL, None, grid=1)
            await backend.until(lambda: backend.calls["launch"])
            with pytest.raises(gpusched.DeviceStalled):
                sched.check_health(stalled_after=0)
        await launch


async def test_launches_can_be_timed(backend):
    async with Scheduler(backend, timing=True) as sched:
        launch = await sched.launch(KERNEL, None, grid=1)
    assert 0 < launch.device_time <= launch.total_time


def test_a_mistaken_injection_is_refused_rather_than_never_firing(backend):
    with pytest.raises(ValidationError, match=r"no method 'lunch'.*launch"):
        backend.fail_next("lunch", GpuSchedError())
    with pytest.raises(ValidationError, match="takes an error such as"):
        backend.fail_next("launch", OutOfMemory)
    with pytest.raises(ValidationError, match="event loop's thread"), backend.stall("prepare"):
        pass


def test_an_unknown_backend_cannot_be_wrapped():
    with pytest.raises(gpusched.BackendUnavailable, match="no backend named 'tpu'"):
        FaultyBackend("tpu")


def test_a_scripted_backend_runs_nothing_once_aborted():
    backend = ScriptedBackend()
    stream, victim = backend.create_stream(), np.ones(4, "uint8")
    assert backend.abort()
    backend.zero(stream, victim.ctypes.data, 4)
    assert victim.all()
