"""The backend: gpusched's contract, met with host memory, threads and LLVM."""

from __future__ import annotations

import ctypes
import itertools
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from gpusched import (
    BackendUnavailable,
    CompileError,
    DeviceFault,
    DeviceInfo,
    GpuSchedError,
    MemoryKind,
    OutOfMemory,
    PointerInfo,
    ValidationError,
)
from gpusched.backend import Backend, Image, LaunchSpec

from . import _CAPABILITIES
from ._faults import explain
from ._limits import H100, function_attributes, present
from ._lower.records import Status
from ._memory import MEMORY
from ._module import CompiledKernel, LoadedModule
from ._run import POISON, Run, block_scheduler
from ._streams import Mark, Stream

_POISONED_BYTES = 16 << 20  # of each allocation. The rest takes no RAM until it is used
_MOST_DEVICES = 1024

Plan = tuple[CompiledKernel, LaunchSpec]


class CpuBackend(Backend):
    """Runs kernels on the CPU, within the limits of a real GPU.

    `devices` is how many to present, each with an H100's limits, or a `DeviceInfo` for each.
    """

    name = "cpu"
    capabilities = _CAPABILITIES
    exact_allocations = True
    runs_in_real_time = True

    def __init__(self, devices: int | Sequence[DeviceInfo] | None = None) -> None:
        self._devices = [present(model, index) for index, model in enumerate(_models(devices))]
        self._device = self._devices[0]
        self._was_opened = False
        self._handles = itertools.count(16)  # clear of CUDA's names for its default streams
        self._streams: dict[int, Stream] = {}
        self._events: dict[int, Mark | None] = {}
        self._modules: set[LoadedModule] = set()
        self._lock = threading.Lock()
        self._allocated = 0
        self._fault: DeviceFault | None = None
        self._stop = ctypes.c_uint32()  # running kernels watch this

    # Devices

    def devices(self) -> Sequence[DeviceInfo]:
        return tuple(self._devices)

    def open(self, device: int) -> DeviceInfo:
        with self._lock:
            was_opened, self._was_opened = self._was_opened, True
        if was_opened:
            raise BackendUnavailable("A CpuBackend serves one scheduler. Make one for each.")
        self._device = self._devices[device]
        block_scheduler()
        return self._device

    def abort(self) -> bool:
        self._halt(DeviceFault("The device was stopped before its work had finished."))
        for mark in [stream.mark() for stream in list(self._streams.values())]:
            mark.reached.wait()
        return True

    def close(self) -> None:
        self.abort()
        for handle in list(self._streams):
            self.destroy_stream(handle)
        for module in list(self._modules):
            module.drop_code()  # its variables are memory, which stays valid until freed

    def _halt(self, fault: DeviceFault) -> None:
        with self._lock:
            self._fault = self._fault or fault
        self._stop.value = 1

    def _check_fault(self) -> None:
        if self._fault:
            raise DeviceFault(*self._fault.args) from self._fault.__cause__

    # Code

    def load_module(self, image: Image) -> tuple[LoadedModule, str]:
        module = LoadedModule(image, self._device.index)
        self._modules.add(module)
        return module, ""

    def unload_module(self, module: LoadedModule) -> None:
        self._modules.discard(module)
        module.close()

    def find_function(
        self, module: LoadedModule, symbol: str
    ) -> tuple[CompiledKernel, Mapping[str, int]]:
        kernel = module.kernel(symbol)
        return kernel, function_attributes(kernel.program, module.image, self._device)

    def find_variable(self, module: LoadedModule, symbol: str) -> tuple[int, int]:
        if symbol not in module.variables:
            names = ", ".join(module.variables) or "none"
            raise CompileError(f"The module has no variable {symbol}. Its variables: {names}.")
        return module.variables[symbol].address, module.variables[symbol].size

    def prepare(self, function: CompiledKernel, spec: LaunchSpec) -> Plan:
        return function, spec

    # Memory

    def allocate(self, nbytes: int, *, host: bool = False) -> int:
        total = self._device.total_memory
        with self._lock:
            if not host and total is not None and self._allocated + nbytes > total:
                raise OutOfMemory(
                    f"{nbytes:,} bytes were asked for, but {total - self._allocated:,} of the "
                    f"device's {total:,} are free."
                )
            address = MEMORY.allocate(nbytes, self._device.index, host=host).address
            self._allocated += 0 if host else nbytes
        if not host:
            ctypes.memset(address, POISON, min(nbytes, _POISONED_BYTES))
        return address

    def free(self, address: int, *, host: bool = False) -> None:
        allocation = MEMORY.find(address)
        if allocation is None or (allocation.address, allocation.host) != (address, host):
            raise GpuSchedError(f"{address:#x} is not an allocation of the cpu backend.")
        MEMORY.free(allocation)
        with self._lock:
            self._allocated -= 0 if host else allocation.size

    def pointer_info(self, address: int) -> PointerInfo:
        found = MEMORY.find(address)
        if found is None or address >= found.address + max(found.size, 1):
            return PointerInfo(MemoryKind.UNREGISTERED)
        if found.host:
            return PointerInfo(MemoryKind.HOST, found.device, address, address)
        return PointerInfo(MemoryKind.DEVICE, found.device, address)

    def is_pinned(self, address: int, nbytes: int) -> bool:
        found = MEMORY.find(address)
        return found is not None and found.host and found.address <= address <= found.end - nbytes

    # Streams and events

    def create_stream(self, priority: int = 0, sync_policy: str | None = None) -> int:
        handle = next(self._handles)
        self._streams[handle] = Stream()
        return handle

    def destroy_stream(self, stream: int) -> None:
        if found := self._streams.pop(stream, None):
            found.close()

    def create_event(self, *, timing: bool = False) -> int:
        handle = next(self._handles)
        self._events[handle] = None
        return handle

    def destroy_event(self, event: int) -> None:
        self._events.pop(event, None)

    def record(self, stream: int, event: int) -> None:
        # A stream that is not ours is a framework's, and has no work on this device.
        self._events[event] = (self._streams.get(stream) or Stream()).mark()

    def wait(self, stream: int, event: int) -> None:
        mark = self._events[event]
        if mark and not mark.reached.is_set() and stream in self._streams:
            self._streams[stream].put(mark.reached.wait)

    def query(self, event: int) -> bool:
        mark = self._events[event]
        reached = mark is None or mark.reached.is_set()
        self._check_fault()  # second, since a fault lets a stream reach its marks
        return reached

    def elapsed(self, start: int, end: int) -> float:
        first, last = self._events[start], self._events[end]
        if not (first and last and first.reached.is_set() and last.reached.is_set()):
            raise GpuSchedError("Only two events that have finished can be timed.")
        return last.time - first.time

    # Work

    def launch(self, stream: int, plan: Plan, arguments: bytes) -> None:
        self._queue(stream, partial(self._run, *plan, bytes(arguments)))

    def copy(self, stream: int, destination: int, source: int, nbytes: int) -> None:
        _check_range(destination, nbytes)
        _check_range(source, nbytes)
        self._queue(stream, partial(ctypes.memmove, destination, source, nbytes))

    def copy_rows(self, stream: int, *rows: int) -> None:
        destination, source, width, height, *pitches = rows
        ends = []
        for address, pitch in zip((destination, source), pitches, strict=True):
            _check_range(address, reach := (height - 1) * pitch + width)
            data = memoryview((ctypes.c_char * reach).from_address(address))
            ends.append(np.ndarray(height, f"V{width}", data, strides=pitch))
        self._queue(stream, partial(np.copyto, ends[0], ends[1]))

    def zero(self, stream: int, address: int, nbytes: int) -> None:
        _check_range(address, nbytes)
        self._queue(stream, partial(ctypes.memset, address, 0, nbytes))

    def _queue(self, stream: int, work: Callable[[], object]) -> None:
        def attempt() -> None:
            try:
                if not self._fault:
                    work()
            except Exception as error:  # nobody else could report it, and waiters would hang
                fault = DeviceFault(f"The cpu backend failed: {error!r}")
                fault.__cause__ = error
                self._halt(fault)

        self._check_fault()
        self._streams[stream].put(attempt)

    def _run(self, kernel: CompiledKernel, spec: LaunchSpec, arguments: bytes) -> None:
        run = Run(kernel, spec, arguments, self._stop)
        status = run.execute()
        if status is not Status.RETURNED and not self._stop.value:
            self._halt(explain(run, status))


def _models(devices: int | Sequence[DeviceInfo] | None) -> Sequence[DeviceInfo]:
    match devices:
        case None:
            return [H100]
        case int(count) if 1 <= count <= _MOST_DEVICES:
            return [H100] * count
        case [_, *_] if all(isinstance(device, DeviceInfo) for device in devices):
            return devices
    raise ValidationError(
        f"devices must be a count from 1 to {_MOST_DEVICES}, or a list of DeviceInfo, "
        f"not {devices!r}.",
        requested=devices,
    )


def _check_range(address: int, nbytes: int) -> None:
    allocation = MEMORY.find(address)
    if nbytes and (allocation is None or address + nbytes > allocation.end):
        raise GpuSchedError(
            f"The {nbytes:,} bytes at {address:#x} are not all device or pinned memory."
        )
