"""Run CUDA kernels from an async service: checked, ordered and awaited."""

from ._blocking.scheduler import BlockingScheduler
from ._describe.access import accumulate, pointer, read, readwrite, strided, unordered, write
from ._describe.attributes import LaunchAttributes
from ._describe.errors import (
    ArgumentError,
    BackendUnavailable,
    CompileError,
    DependencyFailed,
    DeviceFault,
    DeviceStalled,
    Diagnostic,
    GpuSchedError,
    LaunchCancelled,
    OutOfMemory,
    Overloaded,
    QueueFull,
    QueueTimeout,
    SchedulerClosed,
    UnsupportedFeature,
    ValidationCode,
    ValidationError,
)
from ._describe.events import LaunchEvent
from ._describe.info import DeviceInfo, KernelInfo, MemoryKind, PointerInfo
from ._describe.kernel import Kernel, Module
from ._describe.ptx import ptx_header
from ._describe.states import LaunchState
from ._describe.tensor_map import tensor_map
from ._graphed.wrapper import graphed
from ._run.batching.batcher import Batcher
from ._run.calls.current_stream import current_stream
from ._run.handle import Launch
from ._run.memory.array import DeviceArray
from ._run.plugins.choice import list_devices
from ._run.scheduler import Scheduler
from ._run.share import Share
from ._run.statistics import Statistics
from ._run.submit.batch import Batch

__all__ = [
    "ArgumentError",
    "BackendUnavailable",
    "Batch",
    "Batcher",
    "BlockingScheduler",
    "CompileError",
    "DependencyFailed",
    "DeviceArray",
    "DeviceFault",
    "DeviceInfo",
    "DeviceStalled",
    "Diagnostic",
    "GpuSchedError",
    "Kernel",
    "KernelInfo",
    "Launch",
    "LaunchAttributes",
    "LaunchCancelled",
    "LaunchEvent",
    "LaunchState",
    "MemoryKind",
    "Module",
    "OutOfMemory",
    "Overloaded",
    "PointerInfo",
    "QueueFull",
    "QueueTimeout",
    "Scheduler",
    "SchedulerClosed",
    "Share",
    "Statistics",
    "UnsupportedFeature",
    "ValidationCode",
    "ValidationError",
    "accumulate",
    "current_stream",
    "graphed",
    "list_devices",
    "pointer",
    "ptx_header",
    "read",
    "readwrite",
    "strided",
    "tensor_map",
    "unordered",
    "write",
]
