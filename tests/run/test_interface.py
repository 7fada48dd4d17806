"""The public names, bad option values, and errors that travel."""

import inspect
import pickle

import numpy as np
import pytest

import gpusched
import gpusched.backend
import gpusched.testing
import gpusched.validation
from gpusched import Scheduler, ValidationError
from run.support import Device, add, crash, error_of, host, mark, plug

PUBLIC = {
    gpusched: """
        ArgumentError BackendUnavailable Batch CompileError DependencyFailed DeviceArray DeviceFault
        DeviceInfo DeviceStalled Diagnostic GpuSchedError Kernel KernelInfo Launch LaunchAttributes
        LaunchCancelled LaunchEvent LaunchState MemoryKind Module OutOfMemory Overloaded PointerInfo
        QueueFull QueueTimeout Scheduler SchedulerClosed Share Statistics UnsupportedFeature
        Batcher BlockingScheduler ValidationCode ValidationError accumulate current_stream
        graphed list_devices pointer ptx_header read readwrite
        strided tensor_map unordered write""",
    gpusched.backend: """
        API_VERSION LEGACY_STREAM Backend Capability Command Image JitOptions LaunchRecord
        LaunchSpec NoDriver Observer Offer Opcode Pump ResourceUsage hookimpl""",
    gpusched.testing: "BackendConformance FaultyBackend ScriptedBackend Work stub_kernel",
    gpusched.validation: """
        LaunchConfig max_cooperative_grid occupancy suggested_block_size validate_launch""",
}
MEMBERS = {
    gpusched.Scheduler: """
        aclose backend_name batched call
        check_health copy device_info drain empty launch load pinned
        pointer_info statistics submit submit_call
        submit_nowait symbol to_device to_host wait_broken wait_for zeros""",
    gpusched.Launch: "cancel device_time hand_off name queue_time result state total_time",
    gpusched.Batch: "copy launch parameter",
    gpusched.DeviceArray: "dtype nbytes ndim release reshape shape size view",
}


@pytest.mark.parametrize("module", PUBLIC, ids=lambda module: module.__name__)
def test_the_public_names_are_exactly_these(module):
    assert sorted(module.__all__) == sorted(PUBLIC[module].split())
    assert all(hasattr(module, name) for name in module.__all__)


@pytest.mark.parametrize("kind", MEMBERS, ids=lambda kind: kind.__name__)
def test_the_public_members_are_exactly_these(kind):
    assert [name for name in dir(kind) if not name.startswith("_")] == MEMBERS[kind].split()


BAD_SETTINGS = {
    "backend": [3, Device],
    "device": [-1, "0", None],
    "max_queued": [0, 1.0, True, None, 10**12],
    "max_queued_per_tenant": [0, "1"],
    "tenants": [["a"], "a", {"a": 2}],
    "max_in_flight": [0, 10**6],
    "streams": [0, 1000],
    "memory_limit": [-1, "1GB", 1e9],
    "max_staged_bytes": [-1, None],
    "sync_policy": ["fast", 1],
    "requires": [["warp drive"], 5],
    "plugins": [5, None],
}


@pytest.mark.parametrize("name", BAD_SETTINGS)
def test_a_bad_setting_is_refused_by_name(name):
    for value in BAD_SETTINGS[name]:
        with pytest.raises(ValidationError, match=name):
            Scheduler(**{name: value})


BAD_SECONDS = [-1, float("nan"), "1", True, 1j]
BAD_OPTIONS = {
    "priority": [1.5, "high", None, True, 10**30],
    "tenant": [[], {}, ([],)],
    "queue_timeout": BAD_SECONDS,
    "finish_within": BAD_SECONDS,
    "after": [1, "launch", [mark]],
}


@pytest.mark.anyio
async def test_a_bad_option_is_refused_by_name_and_changes_nothing(sched, device):
    before = sched.statistics()
    for name, values in BAD_OPTIONS.items():
        for value in values:
            for call in [
                sched.launch(mark, 1, grid=1, **{name: value}),
                sched.to_device(host(1), **{name: value}),
            ]:
                with pytest.raises(ValidationError, match=name):
                    await call
    for value in BAD_SECONDS:
        with pytest.raises(ValidationError, match="grace"):
            await sched.aclose(grace=value)
        with pytest.raises(ValidationError, match="stalled_after"):
            sched.check_health(stalled_after=value)
    assert (sched.statistics(), device.issued) == (before, [])
    sched.check_health()


@pytest.mark.anyio
async def test_numpy_numbers_and_extreme_values_serve_as_options(narrow, device):
    await plug(narrow, device)
    for label, priority, timeout in (2, np.int8(1), np.float32(60)), (1, 2**62, 10**400):
        await narrow.submit(mark, label, grid=np.int64(1), priority=priority, queue_timeout=timeout)
    await narrow.submit(mark, 3, grid=1, priority=-(2**62))
    device.release()
    await narrow.drain()
    assert device.marks == [1, 2, 3]


@pytest.mark.anyio
async def test_after_refuses_a_launch_of_another_scheduler(sched, open_scheduler):
    other = await (await open_scheduler(Device())).launch(mark, 1, grid=1)
    assert "another scheduler" in str(await error_of(sched.launch(mark, 1, grid=1, after=other)))


@pytest.mark.anyio
async def test_a_missing_device_is_named(open_scheduler):
    assert "no device 3" in str(await error_of(open_scheduler(device=3)))


@pytest.mark.anyio
async def test_the_errors_that_a_scheduler_raises_survive_pickling(narrow, device):
    await plug(narrow, device)
    cancelled = await narrow.submit(mark, 1, grid=1)
    dependent = await narrow.submit(mark, 1, grid=1, after=cancelled)
    cancelled.cancel()
    errors = [
        await error_of(call)
        for call in [
            cancelled,
            dependent,
            narrow.launch(mark, 1, grid=0),
            narrow.launch(add, np.ones(1), 1, grid=1),
            narrow.launch(mark, 1, grid=1, queue_timeout=0),
            narrow.launch(mark, 1, grid=1, queue_timeout=lambda: 1),
        ]
    ]
    device.release()
    errors.append(await error_of(narrow.launch(crash, grid=1)))
    for error in errors:
        copy = pickle.loads(pickle.dumps(error))
        assert (type(copy), str(copy)) == (type(error), str(error))
        assert (copy.__cause__ is None) == (error.__cause__ is None)


def test_coroutine_methods_can_be_told_from_the_others():
    """Mocks and task groups ask, and a compiled method need not be able to say."""
    for method in gpusched.Scheduler.launch, gpusched.Scheduler.submit, gpusched.Launch.hand_off:
        assert inspect.iscoroutinefunction(method)
    assert list(inspect.signature(gpusched.Launch.hand_off).parameters) == ["self", "stream"]
