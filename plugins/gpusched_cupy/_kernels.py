"""RawKernels over the core's images, and their plans.

`cupy.RawModule` is no use here. It loads only from a path, keeps one module for that path until
the process ends, and takes no JIT options. So we load each module, and lend it to CuPy.
"""

from __future__ import annotations

import ctypes
import math
import struct
from typing import Any, NamedTuple

import cupy
from cuda.bindings import driver
from cupy.cuda.function import CPointer

from gpusched import CompileError, DeviceInfo, UnsupportedFeature
from gpusched.backend import Image, LaunchSpec

from ._errors import COOPERATIVE_GRID_TOO_LARGE, CUDA_ERRORS, NO_MEMORY, STICKY, ask, describe

LOG_CAPACITY = 65536
NON_PORTABLE_CLUSTER_SIZE_ALLOWED = 14

ATTRIBUTE = struct.Struct("=i4xi60x")  # a CUlaunchAttribute's id, and its value as an int
COOPERATIVE = 2

_address_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(
    ("PyBytes_AsString", ctypes.pythonapi)
)


class LoadedKernel(cupy.RawKernel):  # type: ignore[misc]
    """A RawKernel that is handed its function, rather than compile or look one up."""

    kernel: Any = None  # in place of the property that would

    def __init__(self, function: Any, symbol: str, *, cooperative: bool = False) -> None:
        super().__init__("", symbol, enable_cooperative_groups=cooperative)
        self.kernel = function


class Plan(NamedTuple):
    kernel: LoadedKernel
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    shared_bytes: int
    offsets: tuple[int, ...]


def load(image: Image) -> tuple[int, str]:
    logs = {"ERROR": bytearray(LOG_CAPACITY), "INFO": bytearray(LOG_CAPACITY)}
    settings: dict[str, Any] = {
        "LOG_VERBOSE": 1,
        "OPTIMIZATION_LEVEL": image.jit.optimization_level,
        "MAX_REGISTERS": image.jit.max_registers,
        "TARGET": _target(image.jit.target),
    }
    for kind, buffer in logs.items():
        settings |= {f"{kind}_LOG_BUFFER": buffer, f"{kind}_LOG_BUFFER_SIZE_BYTES": LOG_CAPACITY}
    options = {
        getattr(driver.CUjit_option, f"CU_JIT_{name}"): value
        for name, value in settings.items()
        if value is not None
    }

    def log() -> str:
        texts = [buffer.split(b"\0", 1)[0].decode(errors="replace") for buffer in logs.values()]
        return "\n".join(text for text in texts if text)

    try:
        code = image.code + b"\0"
        module = ask(driver.cuModuleLoadDataEx, code, len(options), [*options], [*options.values()])
    except CUDA_ERRORS as error:
        if error.status == NO_MEMORY or error.status in STICKY:
            raise
        message = f"The driver could not load the {image.format}: {describe(error)}\n{log()}"
        raise CompileError(message.rstrip(), log=log()) from error
    return int(module), log()


def _target(number: int | None) -> Any:
    try:
        return None if number is None else driver.CUjit_target(number)
    except ValueError as error:
        raise CompileError(f"CUDA knows no target sm_{number}. Leave `target` out.") from error


def find(module: int, symbol: str, device: DeviceInfo) -> LoadedKernel:
    borrower = cupy.cuda.Module()
    borrower.ptr = module
    try:
        kernel = LoadedKernel(borrower.get_function(symbol), symbol)
    finally:
        borrower.ptr = 0  # or collecting it would unload the module, on any thread at any time

    room = device.max_shared_bytes_per_block_optin - kernel.shared_size_bytes
    kernel.max_dynamic_shared_size_bytes = room
    if device.attributes.get("CLUSTER_LAUNCH"):  # for dimensions that are compiled in
        cupy.cuda.driver.funcSetAttribute(kernel.kernel.ptr, NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1)
    return kernel


def plan(kernel: LoadedKernel, spec: LaunchSpec) -> Plan:
    attributes = dict(ATTRIBUTE.iter_unpack(spec.attributes))
    if attributes.pop(COOPERATIVE, False):
        kernel = LoadedKernel(kernel.kernel, kernel.name, cooperative=True)
    if attributes:
        raise UnsupportedFeature(
            f'CuPy cannot set launch attribute {min(attributes)}. Use Scheduler(backend="driver").'
        )
    offsets = tuple(offset for offset, _ in spec.layout)
    return Plan(kernel, spec.grid, spec.block, spec.shared_bytes, offsets)


def split(arguments: bytes, offsets: tuple[int, ...]) -> list[Any]:
    """Each argument, as CuPy passes it on unread. Valid for as long as `arguments` lives.

    One-element NumPy arrays would do the same, at four times the cost.
    """
    base: int = _address_of(arguments)
    return [CPointer(base + offset) for offset in offsets]


def check_resident(plan: Plan, device: DeviceInfo) -> None:
    """Refuse, as the driver would, a cooperative grid that CuPy would shrink and then run."""
    per_sm = cupy.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor(
        plan.kernel.kernel.ptr, math.prod(plan.block), plan.shared_bytes
    )
    if math.prod(plan.grid) > per_sm * device.sm_count:
        raise cupy.cuda.driver.CUDADriverError(COOPERATIVE_GRID_TOO_LARGE)
