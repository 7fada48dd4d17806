"""Run CUDA kernels from an async service: checked, ordered and awaited."""

from ._describe.errors import (
    ArgumentError,
    BackendUnavailable,
    CompileError,
    DependencyFailed,
    DeviceFault,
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
from ._describe.info import DeviceInfo, KernelInfo, MemoryKind, PointerInfo

__all__ = [
    "ArgumentError",
    "BackendUnavailable",
    "CompileError",
    "DependencyFailed",
    "DeviceFault",
    "DeviceInfo",
    "Diagnostic",
    "GpuSchedError",
    "KernelInfo",
    "LaunchCancelled",
    "MemoryKind",
    "OutOfMemory",
    "Overloaded",
    "PointerInfo",
    "QueueFull",
    "QueueTimeout",
    "SchedulerClosed",
    "UnsupportedFeature",
    "ValidationCode",
    "ValidationError",
]
