"""A backend that does what a test tells it, when the test says so."""

from __future__ import annotations

import ctypes
import itertools
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._describe.errors import DeviceFault, UnsupportedFeature
from .._describe.image import Image
from .._describe.info import DeviceInfo, MemoryKind, PointerInfo
from .._describe.kernel import Kernel
from .._describe.signature import parse_signature
from ..backend import Backend, Capability, LaunchSpec
from ._injection import Injection

ALIGNMENT = 256

DEVICE_ATTRIBUTES = {
    "COMPUTE_CAPABILITY_MAJOR": 9,
    "COMPUTE_CAPABILITY_MINOR": 0,
    "MULTIPROCESSOR_COUNT": 4,
    "WARP_SIZE": 32,
    "MAX_BLOCK_DIM_X": 1024,
    "MAX_BLOCK_DIM_Y": 1024,
    "MAX_BLOCK_DIM_Z": 64,
    "MAX_GRID_DIM_X": 2**31 - 1,
    "MAX_GRID_DIM_Y": 65535,
    "MAX_GRID_DIM_Z": 65535,
    "MAX_THREADS_PER_BLOCK": 1024,
    "MAX_THREADS_PER_MULTIPROCESSOR": 2048,
    "MAX_BLOCKS_PER_MULTIPROCESSOR": 32,
    "MAX_REGISTERS_PER_BLOCK": 65536,
    "MAX_REGISTERS_PER_MULTIPROCESSOR": 65536,
    "MAX_SHARED_MEMORY_PER_BLOCK": 49152,
    "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": 232448,
    "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR": 233472,
    "RESERVED_SHARED_MEMORY_PER_BLOCK": 1024,
}


def stub_kernel(name: str, signature: str = "") -> Kernel:
    """A kernel that has these parameters and does nothing. It needs no compiler."""
    parameters = ", ".join(
        f".param .align {p.type.alignment} .b8 p{index}[{p.type.size}]"
        for index, p in enumerate(parse_signature(signature))
    )
    header = ".version 7.0\n.target sm_75\n.address_size 64\n"
    ptx = f"{header}.visible .entry {name}({parameters}) {{ ret; }}\n"
    return Kernel.from_ptx(ptx, name, signature=signature)


@dataclass(eq=False)
class Work:
    """A launch, copy or zeroing that was issued. `name` is a kernel's symbol, "copy" or "zero"."""

    name: str
    stream: int
    spec: LaunchSpec | None = field(default=None, repr=False)
    arguments: bytes = field(default=b"", repr=False)
    has_run: bool = False

    def scalar(self, index: int, dtype: DTypeLike) -> Any:
        """A launch's argument, counted from 0."""
        assert self.spec is not None
        return np.frombuffer(self.arguments, dtype, 1, self.spec.layout[index][0])[0]

    def array(self, index: int, dtype: DTypeLike, length: int) -> NDArray[Any]:
        """The memory that a pointer argument points to. Use it only while the launch runs."""
        memory = ctypes.c_char * (length * np.dtype(dtype).itemsize)
        address = int(self.scalar(index, np.uint64))
        return np.frombuffer(memoryview(memory.from_address(address)), dtype)


@dataclass(eq=False)
class _Mark:
    """One recording of an event."""

    is_reached: bool = False
    time: float = 0.0

    def reach(self) -> None:
        self.is_reached, self.time = True, time.perf_counter()


@dataclass
class _Entry:
    effect: Callable[[], object]
    work: Work | None = None
    waits_for: _Mark | None = None


class ScriptedBackend(Injection, Backend):
    """Streams, events and memory are real enough to show a wrong order. Kernels are Python."""

    name = "scripted"

    def __init__(
        self, *, capabilities: Iterable[Capability] = (), device: DeviceInfo | None = None
    ) -> None:
        super().__init__()
        self.capabilities = frozenset(capabilities)
        self.issued: list[Work] = []
        self._device = device or DeviceInfo.from_attributes(DEVICE_ATTRIBUTES, name="scripted")
        self._lock = threading.RLock()
        self._handles = itertools.count(0x100)
        self._streams: dict[int, deque[_Entry]] = {}
        self._events: dict[int, _Mark] = {}
        self._modules: dict[int, Image] = {}
        self._memory: dict[int, tuple[NDArray[np.uint8], MemoryKind]] = {}
        self._bodies: dict[str, Callable[[Work], object]] = {}
        self._released: set[Work] = set()
        self._is_held = False
        self._is_aborted = False

    # The script

    def implement(self, name: str, body: Callable[[Work], object]) -> None:
        """Run `body` for each launch of this kernel. If it raises, the device faults."""
        self._bodies[name] = body

    def hold(self) -> None:
        """From now on, issued work runs only when it is released."""
        self._is_held = True

    def release(self, work: Work | None = None) -> None:
        """Let `work` run once its stream gets to it. With no argument, stop holding anything."""
        with self._lock:
            if work is None:
                self._is_held = False
            else:
                self._released.add(work)
            self._run()

    def ready(self) -> list[Work]:
        """The work that a device could be running now: it is held, and waits for nothing else."""
        with self._lock:
            heads = [entries[0].work for entries in self._streams.values() if entries]
            return sorted(filter(None, heads), key=self.issued.index)

    def resources(self) -> int:
        """How many streams, events, modules and allocations exist."""
        return len(self._streams) + len(self._events) + len(self._modules) + len(self._memory)

    @contextmanager
    def _call(self, method: str) -> Iterator[None]:
        self._enter(method)
        with self._lock:
            yield

    def _queue(self, stream: int, entry: _Entry) -> None:
        if self._is_aborted:  # from a call that was stalled meanwhile: its memory may have gone
            return
        if entry.work is not None:
            self.issued.append(entry.work)
        if stream in self._streams:
            self._streams[stream].append(entry)
        else:  # a framework's stream, which has nothing to do here
            entry.effect()
        self._run()

    def _run(self) -> None:
        while runnable := [s for s in self._streams.values() if s and self._may_run(s[0])]:
            if self._fault is not None:
                return
            entry = runnable[0].popleft()
            try:
                entry.effect()
            except Exception as error:
                self._fault = DeviceFault(f"{type(error).__name__}: {error}")
                self._fault.__cause__ = error
            if entry.work is not None:
                entry.work.has_run = True
                self._released.discard(entry.work)

    def _may_run(self, entry: _Entry) -> bool:
        if entry.waits_for is not None:
            return entry.waits_for.is_reached
        return entry.work is None or not self._is_held or entry.work in self._released

    # The backend

    def devices(self) -> Sequence[DeviceInfo]:
        self._enter("devices")
        return [self._device]

    def open(self, device: int) -> DeviceInfo:
        with self._call("open"):
            return self._device

    def abort(self) -> bool:
        with self._call("abort"):
            self._is_aborted = True
            for entries in self._streams.values():
                entries.clear()
            return True

    def close(self) -> None:
        with self._call("close"):
            pass

    def load_module(self, image: Image) -> tuple[Any, str]:
        with self._call("load_module"):
            self._modules[handle := next(self._handles)] = image
            return handle, ""

    def unload_module(self, module: Any) -> None:
        with self._call("unload_module"):
            del self._modules[module]

    def find_function(self, module: Any, symbol: str) -> tuple[Any, Mapping[str, int]]:
        with self._call("find_function"):
            usage = self._modules[module].usage.get(symbol)
            return symbol, {
                "MAX_THREADS_PER_BLOCK": self._device.max_threads_per_block,
                "NUM_REGS": usage.registers if usage else 16,
                "SHARED_SIZE_BYTES": usage.shared_bytes if usage else 0,
            }

    def find_variable(self, module: Any, symbol: str) -> tuple[int, int]:
        self._enter("find_variable")
        raise UnsupportedFeature('The scripted backend has no variables. Use backend="cpu".')

    def prepare(self, function: Any, spec: LaunchSpec) -> Any:
        self._enter("prepare")
        return function, spec

    def active_clusters(self, function: Any, spec: LaunchSpec) -> int | None:
        self._enter("active_clusters")
        return None

    def allocate(self, nbytes: int, *, host: bool = False) -> int:
        with self._call("allocate"):
            padded = np.full(nbytes + ALIGNMENT, 0xCD, np.uint8)
            memory = padded[-padded.ctypes.data % ALIGNMENT :][:nbytes]
            self._memory[memory.ctypes.data] = (
                memory,
                MemoryKind.HOST if host else MemoryKind.DEVICE,
            )
            return int(memory.ctypes.data)

    def free(self, address: int, *, host: bool = False) -> None:
        with self._call("free"):
            del self._memory[address]

    def pointer_info(self, address: int) -> PointerInfo:
        self._enter("pointer_info")
        for start, (memory, kind) in self._memory.copy().items():
            if start <= address < start + memory.size:
                return PointerInfo(kind, 0, address, address if kind is MemoryKind.HOST else None)
        return PointerInfo(MemoryKind.UNREGISTERED)

    def is_pinned(self, address: int, nbytes: int) -> bool:
        return any(
            kind is MemoryKind.HOST and start <= address <= start + memory.size - nbytes
            for start, (memory, kind) in self._memory.copy().items()
        )

    def create_stream(self, priority: int = 0, sync_policy: str | None = None) -> int:
        with self._call("create_stream"):
            self._streams[stream := next(self._handles)] = deque()
            return stream

    def destroy_stream(self, stream: int) -> None:
        with self._call("destroy_stream"):
            del self._streams[stream]

    def create_event(self, *, timing: bool = False) -> int:
        with self._call("create_event"):
            self._events[event := next(self._handles)] = _Mark(is_reached=True)
            return event

    def destroy_event(self, event: int) -> None:
        with self._call("destroy_event"):
            del self._events[event]

    def is_capturing(self, stream: int) -> bool:
        self._enter("is_capturing")
        return False

    def launch(self, stream: int, plan: Any, arguments: bytes) -> None:
        with self._call("launch"):
            work = Work(plan[0], stream, plan[1], arguments)
            body = self._bodies.get(work.name, lambda work: None)
            self._queue(stream, _Entry(lambda: body(work), work))

    def copy(self, stream: int, destination: int, source: int, nbytes: int) -> None:
        with self._call("copy"):
            work = Work("copy", stream)
            self._queue(stream, _Entry(lambda: ctypes.memmove(destination, source, nbytes), work))

    def zero(self, stream: int, address: int, nbytes: int) -> None:
        with self._call("zero"):
            work = Work("zero", stream)
            self._queue(stream, _Entry(lambda: ctypes.memset(address, 0, nbytes), work))

    def record(self, stream: int, event: int) -> None:
        with self._call("record"):
            mark = self._events[event] = _Mark()
            self._queue(stream, _Entry(mark.reach))

    def wait(self, stream: int, event: int) -> None:
        with self._call("wait"):
            self._queue(stream, _Entry(lambda: None, waits_for=self._events[event]))

    def query(self, event: int) -> bool:
        with self._call("query"):
            self._check_fault()
            return self._events[event].is_reached

    def elapsed(self, start: int, end: int) -> float:
        with self._call("elapsed"):
            return self._events[end].time - self._events[start].time
