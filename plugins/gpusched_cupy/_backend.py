"""The backend's methods.

Streams and events are made with `cupy.cuda.runtime` rather than its classes. Those destroy their
handles whenever they are collected, and `Event.done` hides a fault: it stays False for ever.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import cupy
from cuda.bindings import driver
from cupy.cuda import runtime

from gpusched import DeviceFault, DeviceInfo, PointerInfo, UnsupportedFeature
from gpusched.backend import Backend, Image, LaunchSpec
from gpusched_shared.partitions import Partitions
from gpusched_shared.tensor_maps import encode_tensor_map

from . import _CAPABILITIES, _kernels, _memory, _queries
from ._errors import CUDA_ERRORS, NOT_READY, ask, translate, translating
from ._kernels import LoadedKernel, Plan


@functools.cache
def _primary_context(device: int) -> Any:
    """The one that CuPy's runtime uses. It is kept for good, as exported memory lives in it."""
    return ask(driver.cuDevicePrimaryCtxRetain, ask(driver.cuDeviceGet, device))


class CupyBackend(Backend):
    name = "cupy"
    _may_print = False
    capabilities = _CAPABILITIES
    runs_calls = True
    runs_in_real_time = True

    @translating()
    def devices(self) -> Sequence[DeviceInfo]:
        return _queries.devices()

    @translating()
    def open(self, device: int) -> DeviceInfo:
        self.fault_domain = ("cuda", device)
        self._device = self.devices()[device]
        self._context = _primary_context(device)
        with self.attached():
            self._idle_event = self.create_event()
            priorities = tuple(ask(driver.cuCtxGetStreamPriorityRange))
        return replace(self._device, stream_priority_range=priorities)

    @contextmanager
    def attached(self) -> Iterator[None]:
        # CuPy follows the current context. Its own `with Device():` would leave one behind.
        with translating():
            ask(driver.cuCtxPushCurrent, self._context)
        # Only in the relaxed mode can we make calls while another thread captures a graph.
        relaxed = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        failed, former_mode = driver.cuThreadExchangeStreamCaptureMode(relaxed)
        try:
            yield
        finally:
            if not failed:
                driver.cuThreadExchangeStreamCaptureMode(former_mode)
            driver.cuCtxPopCurrent()

    def check_device(self) -> None:
        with self.attached():
            self.query(self._idle_event)  # never recorded, so it only tells of a fault

    @translating()
    def close(self) -> None:
        with self.attached():
            with suppress(DeviceFault):  # after one, nothing can be destroyed, or needs to be
                self.destroy_event(self._idle_event)
            _memory.trim(self._device.index)

    # Code

    @translating()
    def load_module(self, image: Image) -> tuple[int, str]:
        return _kernels.load(image)

    @translating()
    def unload_module(self, module: int) -> None:
        cupy.cuda.driver.moduleUnload(module)

    @translating()
    def find_function(self, module: int, symbol: str) -> tuple[LoadedKernel, Mapping[str, int]]:
        kernel = _kernels.find(module, symbol, self._device)
        return kernel, _queries.function_attributes(kernel.kernel.ptr)

    @translating()
    def find_variable(self, module: int, symbol: str) -> tuple[int, int]:
        # CuPy's own call drops the size.
        address, nbytes = ask(driver.cuModuleGetGlobal, module, symbol.encode())
        return int(address), nbytes

    def prepare(self, function: LoadedKernel, spec: LaunchSpec) -> Plan:
        self._may_print |= spec.prints
        return _kernels.plan(function, spec)

    def active_clusters(self, function: LoadedKernel, spec: LaunchSpec) -> int | None:
        return _queries.active_clusters(function.kernel.ptr, spec)

    # Memory

    @translating()
    def allocate(self, nbytes: int, *, host: bool = False) -> int:
        if host:  # CuPy's pinned pool would round each block up to a power of two
            return int(runtime.hostAlloc(nbytes, 0))
        return _memory.allocate(self._device.index, nbytes)

    @translating()
    def free(self, address: int, *, host: bool = False) -> None:
        if host:
            runtime.freeHost(address)
        else:
            _memory.free(address)

    @translating()
    def pointer_info(self, address: int) -> PointerInfo:
        info = _queries.pointer_info(address)
        if info.device is None or info.device_address is not None:
            return info
        with self.attached():  # a device address is a context's, and this thread may have none
            return _queries.pointer_info(address)

    def is_pinned(self, address: int, nbytes: int) -> bool:
        return _queries.is_pinned(address, nbytes)

    # Streams and events

    @translating()
    def create_stream(self, priority: int = 0, sync_policy: str | None = None) -> int:
        if sync_policy is not None:
            raise UnsupportedFeature(
                'CuPy cannot set a stream\'s sync_policy. Use Scheduler(backend="driver").'
            )
        return int(runtime.streamCreateWithPriority(runtime.streamNonBlocking, priority))

    @translating()
    def partition(self, multiprocessors: Sequence[int]) -> Sequence[int]:
        self._partitions = Partitions(self._device, multiprocessors, ask)
        return self._partitions.sizes

    @translating()
    def create_partition_stream(
        self, partition: int, priority: int = 0, sync_policy: str | None = None
    ) -> int:
        return self._partitions.create_stream(partition, priority)

    @translating()
    def destroy_stream(self, stream: int) -> None:
        runtime.streamDestroy(stream)

    @translating()
    def create_event(self, *, timing: bool = False) -> int:
        return int(runtime.eventCreateWithFlags(0 if timing else runtime.eventDisableTiming))

    @translating()
    def destroy_event(self, event: int) -> None:
        runtime.eventDestroy(event)

    def is_foreign(self, stream: int) -> bool:
        return _queries.is_foreign(stream, int(self._context), self._device.index)

    @translating()
    def encode_tensor_map(self, data_type: int, address: int, *tiling: Any) -> bytes:
        with self.attached():
            return encode_tensor_map(ask, data_type, address, *tiling)

    def is_capturing(self, stream: int) -> bool:
        return _queries.is_capturing(stream)

    # Work. `launch`, `record` and `wait` give up the GIL once each, and `query` not at all.

    def launch(self, stream: int, plan: Plan, arguments: bytes) -> None:
        kernel, grid, block, shared_bytes, offsets = plan
        pointers = _kernels.split(arguments, offsets)
        try:
            if kernel.enable_cooperative_groups:
                _kernels.check_resident(plan, self._device)
            # Of a stream, CuPy reads only the handle.
            kernel(
                grid, block, pointers, shared_mem=shared_bytes, stream=SimpleNamespace(ptr=stream)
            )
        except CUDA_ERRORS as error:
            raise translate(error) from error

    @translating()
    def copy(self, stream: int, destination: int, source: int, nbytes: int) -> None:
        runtime.memcpyAsync(destination, source, nbytes, runtime.memcpyDefault, stream)

    @translating()
    def copy_rows(self, stream: int, *rows: int) -> None:
        destination, source, width, height, to_pitch, from_pitch = rows
        runtime.memcpy2DAsync(
            destination, to_pitch, source, from_pitch, width, height, runtime.memcpyDefault, stream
        )

    @translating()
    def zero(self, stream: int, address: int, nbytes: int) -> None:
        runtime.memsetAsync(address, 0, nbytes, stream)

    def record(self, stream: int, event: int) -> None:
        try:
            runtime.eventRecord(event, stream)
        except CUDA_ERRORS as error:
            raise translate(error) from error

    def wait(self, stream: int, event: int) -> None:
        try:
            runtime.streamWaitEvent(stream, event)
        except CUDA_ERRORS as error:
            raise translate(error) from error

    def query(self, event: int) -> bool:
        code = runtime.eventQuery(event)
        if code and code != NOT_READY:
            cause = runtime.CUDARuntimeError(code)
            raise translate(cause, fatal=True) from cause
        if self._may_print and not code:
            driver.cuEventSynchronize(event)  # only a wait has the driver write out printf's text
            ctypes.CDLL(None).fflush(None)
        return not code

    @translating()
    def elapsed(self, start: int, end: int) -> float:
        return float(runtime.eventElapsedTime(start, end)) / 1000
