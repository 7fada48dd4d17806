"""The backend's methods, each a driver call or two."""

from __future__ import annotations

import ctypes
import functools
import itertools
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from typing import Any, NamedTuple

from cuda.bindings import driver

from gpusched import BackendUnavailable, DeviceInfo, PointerInfo, ValidationError
from gpusched.backend import LEGACY_STREAM, Backend, Capability, Image, LaunchSpec, Pump
from gpusched_shared.partitions import Partitions
from gpusched_shared.tensor_maps import encode_tensor_map

from . import _devices, _modules
from ._calls import CAPTURE_CODES, NOT_READY, ask, check, translate

ATTRIBUTE_BYTES = 72
LAUNCH_CONFIG = struct.Struct("@7I2PI0P")  # CUlaunchConfig
RELAXED = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
NON_BLOCKING = int(driver.CUstream_flags.CU_STREAM_NON_BLOCKING)
DISABLE_TIMING = int(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING)


class Plan(NamedTuple):
    native: object  # first, where the native pump looks for it
    function: Any
    spec: LaunchSpec


class DriverBackend(Backend):
    name = "driver"
    capabilities = frozenset(Capability)
    runs_calls = True
    runs_in_real_time = True

    def __init__(self, pump: str | None, folding: bool) -> None:
        if pump not in (None, "native", "threaded"):
            raise ValidationError(f'pump={pump!r} is unknown. Use "native" or "threaded".')
        is_built = find_spec("gpusched_driver._native") is not None
        if pump == "native" and not is_built:
            raise BackendUnavailable(
                "the native pump was not built. Install gpusched again with a C++17 compiler."
            )
        self._is_native = is_built and pump != "threaded"
        self._folding = folding
        self._may_print = False
        self._serials = itertools.count()
        self._kernels: dict[int, int] = {}  # a serial for each function, since handles are reused
        self._current_context: Callable[[], int] | None = None
        self._capture_status: Callable[[int], tuple[Any, Any]] = driver.cuStreamIsCapturing

    def devices(self) -> Sequence[DeviceInfo]:
        return _devices.list_devices()

    def open(self, device: int) -> DeviceInfo:
        self._device = self.devices()[device]
        self._context = _devices.primary_context(device)
        self._has_pools = bool(self._device.attributes.get("MEMORY_POOLS_SUPPORTED"))
        self.fault_domain = ("cuda", device)
        self._usual_contexts = (int(self._context), 0)
        if self._is_native:
            from ._native_pump import capture_reader, context_reader

            self._current_context = context_reader()
            self._capture_status = capture_reader()
        with self.attached():
            self._memory_stream = _memory_stream(device)
            self._idle_event = _idle_event(device)
            least, greatest = check(driver.cuCtxGetStreamPriorityRange())
        return replace(self._device, stream_priority_range=(least, greatest))

    @contextmanager
    def attached(self) -> Iterator[None]:
        check(driver.cuCtxPushCurrent(self._context))
        # In any other mode, our calls would destroy another thread's graph capture.
        _, mode = driver.cuThreadExchangeStreamCaptureMode(RELAXED)
        try:
            yield
        finally:
            if mode is not None:
                driver.cuThreadExchangeStreamCaptureMode(mode)
            driver.cuCtxPopCurrent()

    def check_device(self) -> None:
        with self.attached():
            self.query(self._idle_event)

    def close(self) -> None:
        """Nothing to do: the primary context and the memory stream are the process's."""

    def load_module(self, image: Image) -> tuple[Any, str]:
        return _modules.load(image)

    def unload_module(self, module: Any) -> None:
        check(driver.cuModuleUnload(module))

    def find_function(self, module: Any, symbol: str) -> tuple[Any, Mapping[str, int]]:
        function, attributes = _modules.find_function(module, symbol, self._device)
        self._kernels[int(function)] = next(self._serials)
        return function, attributes

    def find_variable(self, module: Any, symbol: str) -> tuple[int, int]:
        address, nbytes = check(driver.cuModuleGetGlobal(module, symbol.encode()))
        return int(address), nbytes

    def prepare(self, function: Any, spec: LaunchSpec) -> Plan:
        self._may_print |= spec.prints
        if not self._is_native:
            return Plan(None, function, spec)
        from ._native import make_plan

        offsets = [offset for offset, _ in spec.layout]
        native = make_plan(
            int(function),
            self._kernels[int(function)],
            spec.grid,
            spec.block,
            spec.shared_bytes,
            offsets,
            spec.attributes,
            spec.prints,
            spec.launches_kernels,
        )
        return Plan(native, function, spec)

    def active_clusters(self, function: Any, spec: LaunchSpec) -> int | None:
        with _launch_config(spec, 0) as config:
            code, count = driver.cuOccupancyMaxActiveClusters(function, config)
        return None if code else int(count)

    def allocate(self, nbytes: int, *, host: bool = False) -> int:
        if host:
            return int(check(driver.cuMemHostAlloc(nbytes, 0)))
        if not self._has_pools:
            return int(check(driver.cuMemAlloc(nbytes)))
        # From the pool, since cuMemFree would wait for every running kernel and stall launches.
        address = int(check(driver.cuMemAllocAsync(nbytes, self._memory_stream)))
        check(driver.cuStreamSynchronize(self._memory_stream))
        return address

    def free(self, address: int, *, host: bool = False) -> None:
        if host:
            check(driver.cuMemFreeHost(address))
        elif not self._has_pools:
            check(driver.cuMemFree(address))
        else:
            check(driver.cuMemFreeAsync(address, self._memory_stream))
            check(driver.cuStreamSynchronize(self._memory_stream))  # lets the pool give it back

    def pointer_info(self, address: int) -> PointerInfo:
        info = _devices.classify(address)
        if info.device is None or info.device_address is not None:
            return info
        with self.attached():  # a device address is a context's, and this thread may have none
            return _devices.classify(address)

    def is_pinned(self, address: int, nbytes: int) -> bool:
        return _devices.is_pinned(address, nbytes)

    def create_stream(self, priority: int = 0, sync_policy: str | None = None) -> int:
        # The driver clamps a priority to the device's range.
        stream = int(check(driver.cuStreamCreateWithPriority(NON_BLOCKING, priority)))
        return _with_policy(stream, sync_policy)

    def partition(self, multiprocessors: Sequence[int]) -> Sequence[int]:
        self._partitions = Partitions(self._device, multiprocessors, ask)
        return self._partitions.sizes

    def create_partition_stream(
        self, partition: int, priority: int = 0, sync_policy: str | None = None
    ) -> int:
        return _with_policy(self._partitions.create_stream(partition, priority), sync_policy)

    def destroy_stream(self, stream: int) -> None:
        check(driver.cuStreamDestroy(stream))

    def create_event(self, *, timing: bool = False) -> int:
        return int(check(driver.cuEventCreate(0 if timing else DISABLE_TIMING)))

    def destroy_event(self, event: int) -> None:
        check(driver.cuEventDestroy(event))

    def is_foreign(self, stream: int) -> bool:
        current = self._current_context
        if stream == LEGACY_STREAM and current is not None and current() in self._usual_contexts:
            return False
        return _devices.is_foreign(stream, int(self._context), self._device.index)

    def encode_tensor_map(self, data_type: int, address: int, *tiling: Any) -> bytes:
        with self.attached():
            return encode_tensor_map(ask, data_type, address, *tiling)

    def is_capturing(self, stream: int) -> bool:
        code, status = self._capture_status(stream)
        return code in CAPTURE_CODES if code else bool(status)

    def launch(self, stream: int, plan: Plan, arguments: bytes) -> None:
        base, layout = _address_of(arguments), plan.spec.layout
        pointers = (ctypes.c_void_p * len(layout))(*(base + offset for offset, _ in layout))
        with _launch_config(plan.spec, stream) as config:
            check(driver.cuLaunchKernelEx(config, plan.function, ctypes.addressof(pointers), 0))

    def copy(self, stream: int, destination: int, source: int, nbytes: int) -> None:
        check(driver.cuMemcpyAsync(destination, source, nbytes, stream))

    def copy_rows(self, stream: int, *rows: int) -> None:
        copy = driver.CUDA_MEMCPY2D()
        copy.dstMemoryType = copy.srcMemoryType = driver.CUmemorytype.CU_MEMORYTYPE_UNIFIED
        copy.dstDevice, copy.srcDevice, copy.WidthInBytes, copy.Height = rows[:4]
        copy.dstPitch, copy.srcPitch = rows[4:]
        check(driver.cuMemcpy2DAsync(copy, stream))

    def zero(self, stream: int, address: int, nbytes: int) -> None:
        check(driver.cuMemsetD8Async(address, 0, nbytes, stream))

    def record(self, stream: int, event: int) -> None:
        check(driver.cuEventRecord(event, stream))

    def wait(self, stream: int, event: int) -> None:
        check(driver.cuStreamWaitEvent(stream, event, 0))

    def query(self, event: int) -> bool:
        (code,) = driver.cuEventQuery(event)
        if code and code != NOT_READY:
            raise translate(int(code), fatal=True)
        if self._may_print and not code:
            driver.cuEventSynchronize(event)  # only a wait has the driver write out printf's text
            ctypes.CDLL(None).fflush(None)
        return not code

    def elapsed(self, start: int, end: int) -> float:
        return float(check(driver.cuEventElapsedTime(start, end))) / 1000

    def create_pump(self, *, timing: bool) -> Pump | None:
        if not self._is_native:
            return None
        from ._native_pump import NativePump

        return NativePump(int(self._context), timing=timing, folding=self._folding)


@functools.cache
def _memory_stream(device: int) -> Any:
    """A stream for allocations alone. It outlives every scheduler, as exported memory may."""
    return check(driver.cuStreamCreate(NON_BLOCKING))


def _with_policy(stream: int, sync_policy: str | None) -> int:
    if sync_policy is not None:
        name = {"blocking": "BLOCKING_SYNC"}.get(sync_policy, sync_policy.upper())
        value = driver.CUstreamAttrValue()
        value.syncPolicy = getattr(driver.CUsynchronizationPolicy, f"CU_SYNC_POLICY_{name}")
        attribute = driver.CUstreamAttrID.CU_LAUNCH_ATTRIBUTE_SYNCHRONIZATION_POLICY
        check(driver.cuStreamSetAttribute(stream, attribute, value))
    return stream


@functools.cache
def _idle_event(device: int) -> int:
    """It is never recorded, so a query of it only tells whether the context has faulted."""
    return int(check(driver.cuEventCreate(DISABLE_TIMING)))


def _address_of(data: bytes) -> int:
    return ctypes.cast(ctypes.c_char_p(data), ctypes.c_void_p).value or 0


@contextmanager
def _launch_config(spec: LaunchSpec, stream: int) -> Iterator[Any]:
    """A CUlaunchConfig that borrows the encoded attributes, valid inside the block."""
    attributes = _address_of(spec.attributes), len(spec.attributes) // ATTRIBUTE_BYTES
    packed = LAUNCH_CONFIG.pack(*spec.grid, *spec.block, spec.shared_bytes, stream, *attributes)
    yield driver.CUlaunchConfig(_address_of(packed))
