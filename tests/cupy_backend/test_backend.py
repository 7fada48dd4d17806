"""The backend, on the real CuPy but with a stand-in for the calls that need a device."""

import ctypes
import gc

import anyio
import numpy as np
import pytest

import gpusched
from gpusched import (
    BackendUnavailable,
    CompileError,
    DeviceFault,
    GpuSchedError,
    LaunchAttributes,
    OutOfMemory,
    UnsupportedFeature,
)
from gpusched._describe.attributes import encode
from gpusched._run import process
from gpusched.backend import LEGACY_STREAM, Image, JitOptions, LaunchSpec, NoDriver
from gpusched.testing import stub_kernel

cupy = pytest.importorskip("cupy")

from cupy_backend import stand_in  # noqa: E402
from gpusched_cupy import _backend, _errors, _kernels, _memory  # noqa: E402

ONE = (1, 1, 1)
NONE = LaunchAttributes()
PTX = Image("ptx", b".version 8.0")
KERNEL = stub_kernel("k", "char a, float* x, short b, double c")


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def cuda(monkeypatch):
    def forget():
        _backend._primary_context.cache_clear()
        _memory._arena.cache_clear()

    monkeypatch.setattr(process, "_faults", {})  # a pretended fault must not outlive its test
    forget()
    yield stand_in.StandIn(monkeypatch)
    forget()


@pytest.fixture
def backend(cuda):
    backend = _backend.CupyBackend()
    backend.open(0)
    with backend.attached():
        yield backend


@pytest.fixture
def function(backend):
    return backend.find_function(backend.load_module(PTX)[0], "k")[0]


@pytest.fixture
async def sched(cuda):
    async with gpusched.Scheduler(_backend.CupyBackend()) as sched:
        yield sched


# Devices and threads


def test_a_device_is_described_without_what_the_driver_cannot_answer(cuda):
    backend = _backend.CupyBackend()
    device = backend.open(1)
    assert (device.name, device.index, device.stream_priority_range) == ("Stand-in", 1, (0, -5))
    assert device.attributes.items() <= stand_in.DEVICE["attributes"].items()
    assert backend.fault_domain == ("cuda", 1)


def test_a_driver_that_sees_no_device_is_a_broken_gpu_and_not_a_missing_driver(cuda):
    cuda.failing["cuInit"] = 100
    with pytest.raises(BackendUnavailable, match="CUDA_ERROR_NO_DEVICE") as caught:
        _backend.CupyBackend().devices()
    assert not isinstance(caught.value, NoDriver)


def test_a_cupy_newer_than_the_driver_names_the_extra_that_fits(cuda, monkeypatch):
    cuda.driver_version = 12040
    monkeypatch.setattr(cupy.cuda.driver, "get_build_version", lambda: 13020)
    with pytest.raises(BackendUnavailable, match=r"CuPy is for CUDA 13.*\[cupy-cu12\]"):
        _backend.CupyBackend().devices()


def test_attaching_relaxes_capture_and_leaves_the_thread_as_it_was(cuda):
    backend = _backend.CupyBackend()
    backend.open(1)
    with pytest.raises(ZeroDivisionError), backend.attached():
        assert cuda.thread.contexts == [stand_in.CONTEXT + 1]
        assert cuda.thread.capture_mode.name.endswith("RELAXED")
        raise ZeroDivisionError
    assert (cuda.thread.contexts, cuda.thread.capture_mode) == ([], "global")


# Modules


def test_each_load_is_a_module_of_its_own_that_only_unloading_removes(cuda, backend):
    (first, log), (second, _) = backend.load_module(PTX), backend.load_module(PTX)
    assert backend.find_function(first, "k")[0].kernel.module.ptr == 0  # so CuPy will not unload it
    assert (list(cuda.modules), log) == ([first, second], "ptxas: yes.")
    backend.unload_module(first)
    assert list(cuda.modules) == [second]


def test_jit_options_reach_the_driver_only_if_set(cuda, backend):
    module, _ = backend.load_module(Image("ptx", PTX.code, JitOptions(0, None, 90)))
    settings = cuda.modules[module]
    assert (settings["OPTIMIZATION_LEVEL"], int(settings["TARGET"])) == (0, 90)
    assert "MAX_REGISTERS" not in settings


def test_a_bad_image_is_a_compile_error_with_the_log(backend):
    with pytest.raises(CompileError, match="could not load the ptx: CUDA_ERROR_INVALID_PTX") as bad:
        backend.load_module(Image("ptx", b"nonsense"))
    assert bad.value.log == "ptxas: no."
    with pytest.raises(CompileError, match="no target sm_1"):
        backend.load_module(Image("ptx", PTX.code, JitOptions(target=1)))


@pytest.mark.parametrize(("code", "kind"), [(2, OutOfMemory), (700, DeviceFault)])
def test_a_load_that_fails_for_another_reason_does_not_blame_the_image(cuda, backend, code, kind):
    cuda.failing["cuModuleLoadDataEx"] = code
    with pytest.raises(kind):
        backend.load_module(PTX)


def test_a_function_is_opted_in_to_all_that_the_device_allows(cuda, function):
    most = stand_in.DEVICE["attributes"]["MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"]
    assert cuda.opt_ins == {"shared": most - stand_in.STATIC_SHARED, 14: 1}


# Launching


@pytest.mark.parametrize(
    "layout",
    [(), ((0, 1),), ((0, 1), (8, 8), (16, 2), (32, 48)), ((0, 32764),)],
    ids=["none", "one byte", "padded", "largest"],
)
def test_cupy_is_given_each_arguments_own_bytes(layout):
    packed = np.random.default_rng(0).bytes(max((sum(span) for span in layout), default=0))
    pointers = _kernels.split(packed, tuple(offset for offset, _ in layout))
    for pointer, (offset, size) in zip(pointers, layout, strict=True):
        assert isinstance(pointer, cupy.cuda.function.CPointer)
        assert ctypes.string_at(pointer.ptr, size) == packed[offset : offset + size]


@pytest.mark.anyio
async def test_a_launch_goes_through_rawkernel_on_one_of_our_streams(cuda, sched):
    x = np.arange(4, dtype="float32")
    await sched.launch(KERNEL, 65, x, 66, 0.0, grid=(3, 2), block=32, shared_bytes=64)
    [launch] = cuda.launches
    assert (launch.grid, launch.block, launch.shared_mem) == ((3, 2, 1), (32, 1, 1), 64)
    assert launch.first_bytes[::2] == [b"A", b"B"]
    assert not launch.enable_cooperative_groups
    assert launch.stream.ptr in {stream for _, stream in cuda.called("eventRecord")}
    assert {flags for flags, _ in cuda.called("streamCreateWithPriority")} == {1}  # non-blocking
    assert x.tolist() == [0, 1, 2, 3]


def test_the_largest_cooperative_grid_runs_and_a_larger_one_is_never_shrunk(
    cuda, backend, function
):
    most = stand_in.BLOCKS_PER_SM * stand_in.DEVICE["attributes"]["MULTIPROCESSOR_COUNT"]

    def launch(blocks, attrs):
        spec = LaunchSpec((blocks, 1, 1), ONE, attributes=encode(attrs))
        backend.launch(7, backend.prepare(function, spec), b"")

    launch(most, NONE.cooperative())
    with pytest.raises(GpuSchedError, match="COOPERATIVE_LAUNCH_TOO_LARGE"):
        launch(most + 1, NONE.cooperative())
    launch(most + 1, NONE)
    made = [(launch.grid[0], launch.enable_cooperative_groups) for launch in cuda.launches]
    assert made == [(most, True), (most + 1, False)]


def test_a_frameworks_stream_is_used_by_its_handle(cuda, backend):
    event = backend.create_event()
    backend.record(LEGACY_STREAM, event)
    backend.wait(0xABC, event)
    assert cuda.calls[-2:] == [("eventRecord", event, 1), ("streamWaitEvent", 0xABC, event)]


def test_elapsed_time_is_in_seconds(backend):
    assert backend.elapsed(1, 2) == 0.25


# Capabilities


@pytest.mark.anyio
@pytest.mark.parametrize(
    "attrs",
    [
        NONE.cluster(2),
        NONE.cooperative().cuda_priority(-1),
        NONE.programmatic_stream_serialization(),
        NONE.launch_completion_event(gpusched.LaunchEvent()),
        NONE.memory_sync_domain("remote"),
        NONE.shared_memory_carveout(50),
        NONE.raw(0, b"1"),
    ],
    ids=repr,
)
async def test_an_attribute_that_cupy_lacks_names_the_driver_backend(cuda, sched, attrs):
    with pytest.raises(UnsupportedFeature, match=r'cupy backend lacks.*backend="driver"'):
        await sched.launch(stub_kernel("k"), grid=2, block=1, attrs=attrs)
    assert not cuda.launches


def test_what_it_cannot_honour_is_refused_even_without_the_scheduler(backend, function):
    with pytest.raises(UnsupportedFeature, match="driver"):
        backend.prepare(function, LaunchSpec(ONE, ONE, attributes=encode(NONE.cluster(1))))
    with pytest.raises(UnsupportedFeature, match="driver"):
        backend.create_stream(0, "spin")


# Errors


@pytest.mark.parametrize(
    ("code", "kind"),
    [(700, DeviceFault), (710, DeviceFault), (2, OutOfMemory), (701, GpuSchedError)],
)
@pytest.mark.parametrize(
    "call", ["launchKernel", "eventRecord", "streamWaitEvent", "memsetAsync", "hostAlloc"]
)
def test_an_error_is_ours_in_the_drivers_words_and_caused_by_cupys(
    cuda, backend, function, call, code, kind
):
    cuda.failing[call] = code
    with pytest.raises(
        GpuSchedError, match=r"^CUDA_ERROR_\w+ \(in the driver's words\)$"
    ) as caught:
        backend.launch(7, backend.prepare(function, LaunchSpec(ONE, ONE)), b"")
        backend.record(7, 8)
        backend.wait(7, 8)
        backend.zero(7, 0, 0)
        backend.allocate(1, host=True)
    assert type(caught.value) is kind
    assert isinstance(caught.value.__cause__, _errors.CUDA_ERRORS)


def test_an_error_that_only_the_runtime_knows_keeps_its_words(cuda, backend):
    cuda.failing["eventRecord"] = 35
    with pytest.raises(GpuSchedError, match="cudaErrorInsufficientDriver"):
        backend.record(7, 8)


def test_both_gpu_backends_agree_on_which_errors_are_sticky():
    from gpusched_driver._calls import STICKY_CODES

    assert set(STICKY_CODES) == _errors.STICKY


def test_a_query_tells_unfinished_from_failed(cuda, backend):
    assert backend.query(8) is True
    cuda.event_code = 600
    assert backend.query(8) is False
    cuda.event_code = 999  # whatever it is, this event will never finish
    with pytest.raises(DeviceFault):
        backend.query(8)


@pytest.mark.parametrize(("code", "expected"), [(906, True), (201, False)])
def test_a_stream_that_would_join_a_capture_counts_as_capturing(cuda, backend, code, expected):
    assert backend.is_capturing(LEGACY_STREAM) is False
    cuda.failing["cuStreamIsCapturing"] = code
    assert backend.is_capturing(LEGACY_STREAM) is expected


@pytest.mark.anyio
async def test_a_fault_fails_the_waiter_rather_than_hang_it(cuda, sched):
    await sched.load(kernel := stub_kernel("crash"))
    cuda.event_code = 700
    with anyio.fail_after(10), pytest.raises(DeviceFault, match=r"ILLEGAL_ADDRESS.*crash"):
        await sched.launch(kernel, grid=1, block=1)
    with pytest.raises(DeviceFault, match="process must be replaced"):
        sched.check_health()


# Memory


def test_blocks_come_from_under_a_stream_of_our_own_and_the_users_is_restored(cuda, backend):
    (users := cupy.cuda.Stream()).use()
    addresses = [backend.allocate(64), backend.allocate(64)]
    with pytest.raises(OutOfMemory, match="Out of memory allocating"):
        backend.allocate(1 << 40)
    [ours] = set(cuda.blocks_under)
    assert ours is not users is cupy.cuda.get_current_stream()
    for address in addresses:
        backend.free(address)


def test_a_block_outlives_its_backend_until_it_is_freed(cuda):
    backend = _backend.CupyBackend()
    backend.open(0)
    with backend.attached():
        kept, freed_late = backend.allocate(64), backend.allocate(64)
    backend.close()
    backend.free(freed_late)
    del backend
    gc.collect()
    assert cuda.called("returned") == [(freed_late,)]
    _memory.free(kept)


@pytest.mark.parametrize("has_faulted", [False, True])
def test_closing_releases_only_our_spare_blocks_and_none_after_a_fault(cuda, backend, has_faulted):
    backend.free(backend.allocate(64))
    if has_faulted:
        cuda.event_code = cuda.failing["eventDestroy"] = 700
    backend.close()
    assert cuda.called("free_all_blocks") == ([] if has_faulted else [(cuda.blocks_under[0],)])
