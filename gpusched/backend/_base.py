"""The backend base class: a small, synchronous face over one device."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from .._describe.capabilities import Capability
from .._describe.errors import UnsupportedFeature
from .._describe.image import Image
from .._describe.info import DeviceInfo, Dim3, PointerInfo
from ._pump import Pump

API_VERSION = 1

LEGACY_STREAM = 1
"""The handle of CUDA's default stream."""


@dataclass(frozen=True, slots=True)
class LaunchSpec:
    """A launch that has passed the validator, less its arguments.

    `layout` is each parameter's offset and size in the packed arguments. `attributes` is an array
    of 72-byte `CUlaunchAttribute`, and holds only what the backend's capabilities cover. If the
    kernel `prints`, its text should be out by the time that its work is reported finished.
    """

    grid: Dim3
    block: Dim3
    shared_bytes: int = 0
    layout: tuple[tuple[int, int], ...] = ()
    attributes: bytes = b""
    prints: bool = False
    launches_kernels: bool = False


class Backend(ABC):
    """One device, as one scheduler uses it.

    Methods are called from several threads at once, inside `attached()`, and may block. The
    exceptions are those that say that they never wait: they run on the event loop's thread,
    outside `attached()`.

    Streams, events and addresses are ints. Modules, functions and plans are whatever suits the
    backend. Raise `DeviceFault` when the device can run nothing more, `OutOfMemory` or
    `CompileError` where they fit, and `GpuSchedError` for any other refusal, each from the
    vendor's error.
    """

    name: str
    capabilities: frozenset[Capability] = frozenset()

    exact_allocations = False
    """Set by a backend that checks bounds: each array then has its own, unpooled allocation."""

    runs_calls = False
    """Set by a backend whose streams are CUDA's own, so that a call's function can queue work on
    them behind unfinished work. Otherwise it runs once its predecessors have finished."""

    runs_in_real_time = False
    """Set by a backend whose work ends by itself, as a device's does. The scheduler then measures
    it and shares the device by time. Otherwise it counts launches."""

    fault_domain: Hashable = None
    """Set by `open` if a fault outlives the backend. Equal domains break together, for good."""

    # Devices

    @abstractmethod
    def devices(self) -> Sequence[DeviceInfo]:
        """List the devices, without opening one. Raise `BackendUnavailable` to say why not."""

    @abstractmethod
    def open(self, device: int) -> DeviceInfo:
        """Take and describe the device at this index. Called once, outside `attached()`."""

    def attached(self) -> AbstractContextManager[object]:
        """Make the device current on this thread, and restore the thread afterwards."""
        return nullcontext()

    def check_device(self) -> None:  # noqa: B027
        """Raise `DeviceFault` if anyone's work has faulted it. For any thread, and never waits."""

    def abort(self) -> bool:
        """Stop all unfinished work, if that is possible. True means that none is running now."""
        return False

    @abstractmethod
    def close(self) -> None:
        """Let go of the device. Memory not yet freed stays valid, and `free` keeps working."""

    # Code

    @abstractmethod
    def load_module(self, image: Image) -> tuple[Any, str]:
        """Load an image. Return the module and the log of any compiling that this took."""

    @abstractmethod
    def unload_module(self, module: Any) -> None:
        """Unload a module that no unfinished work uses."""

    @abstractmethod
    def find_function(self, module: Any, symbol: str) -> tuple[Any, Mapping[str, int]]:
        """Return a kernel and its `CU_FUNC_ATTRIBUTE_` values, named without that prefix.

        Opt it in to all the dynamic shared memory and cluster sizes that the device allows: the
        validator enforces the limits.
        """

    @abstractmethod
    def find_variable(self, module: Any, symbol: str) -> tuple[int, int]:
        """Return the address and size of a `__device__` or `__constant__` variable."""

    @abstractmethod
    def prepare(self, function: Any, spec: LaunchSpec) -> Any:
        """Return a plan, which `launch` will be given any number of times. Never waits."""

    def active_clusters(self, function: Any, spec: LaunchSpec) -> int | None:
        """How many clusters of this launch fit on the device at once, if that is known."""
        return None

    # Memory

    @abstractmethod
    def allocate(self, nbytes: int, *, host: bool = False) -> int:
        """Allocate device memory, or pinned memory for `host`: 256-aligned, and usable at once."""

    @abstractmethod
    def free(self, address: int, *, host: bool = False) -> None:
        """Free an allocation that no unfinished work uses."""

    @abstractmethod
    def pointer_info(self, address: int) -> PointerInfo:
        """Classify any address. Never waits."""

    def is_pinned(self, address: int, nbytes: int) -> bool:
        """Whether this host memory, which may be another library's, can be a `copy`'s source.

        Otherwise it is staged. Never waits.
        """
        return False

    def encode_tensor_map(self, data_type: int, address: int, *tiling: Any) -> bytes:
        """A `CUtensorMap`, from the arguments of `cuTensorMapEncodeTiled` less the rank.

        They have been checked, and are ints and tuples of ints. Never waits.
        """
        raise UnsupportedFeature(f"The {self.name} backend cannot make tensor maps.")

    # Streams and events

    @abstractmethod
    def create_stream(self, priority: int = 0, sync_policy: str | None = None) -> int:
        """Create a stream that is not ordered against any other.

        `priority` is CUDA's: 0 or, for more urgent work, below. Clamp it to the device's range.
        """

    def partition(self, multiprocessors: Sequence[int]) -> Sequence[int]:
        """Split the device into a part of at least each size, and a last one with the rest.

        Return their sizes, or raise `ValidationError` if none would be left. Called at most once.
        """
        raise UnsupportedFeature(
            f"The {self.name} backend cannot give a tenant multiprocessors of its own. Give it a "
            "weight instead."
        )

    def create_partition_stream(
        self, partition: int, priority: int = 0, sync_policy: str | None = None
    ) -> int:
        """As `create_stream`, for kernels that keep to the part with this index."""
        raise NotImplementedError

    @abstractmethod
    def destroy_stream(self, stream: int) -> None:
        """Destroy a stream that has no unfinished work."""

    @abstractmethod
    def create_event(self, *, timing: bool = False) -> int:
        """Create an event. It is recorded many times, and counts as complete before the first."""

    @abstractmethod
    def destroy_event(self, event: int) -> None:
        """Destroy an event. Waits already queued on it are unaffected."""

    def is_capturing(self, stream: int) -> bool:
        """Whether a framework's stream is being captured into a graph. Never waits."""
        return False

    def is_foreign(self, stream: int) -> bool:
        """Whether a stream is of a context whose work our events cannot follow. Never waits.

        `LEGACY_STREAM` here means the default stream of the calling thread's current context.
        """
        return False

    # Work. Each call queues it on a stream, in order, and returns without waiting for it.

    @abstractmethod
    def launch(self, stream: int, plan: Any, arguments: bytes) -> None:
        """Queue a kernel with its packed arguments."""

    @abstractmethod
    def copy(self, stream: int, destination: int, source: int, nbytes: int) -> None:
        """Queue a copy. Each side is device or pinned memory, and they do not overlap."""

    def copy_rows(
        self,
        stream: int,
        destination: int,
        source: int,
        width: int,
        height: int,
        destination_pitch: int,
        source_pitch: int,
    ) -> None:
        """Queue a copy of `height` rows of `width` bytes. No pitch is less than the width."""
        for row in range(height):
            self.copy(
                stream, destination + row * destination_pitch, source + row * source_pitch, width
            )

    @abstractmethod
    def zero(self, stream: int, address: int, nbytes: int) -> None:
        """Queue the zeroing of device memory."""

    @abstractmethod
    def record(self, stream: int, event: int) -> None:
        """Make `event` stand for all that is now queued on `stream`, which may be a framework's."""

    @abstractmethod
    def wait(self, stream: int, event: int) -> None:
        """Hold later work on `stream` for what `event` stands for now, even if it is reused."""

    @abstractmethod
    def query(self, event: int) -> bool:
        """Whether the event's work has finished. After a fault, raise `DeviceFault`."""

    def elapsed(self, start: int, end: int) -> float:
        """The seconds between two finished timing events. Needs `Capability.TIMING`."""
        raise UnsupportedFeature(f"The {self.name} backend cannot time launches.")

    def create_pump(self, *, timing: bool) -> Pump | None:
        """Return a pump of the backend's own, or `None` for the core's threaded one."""
        return None
