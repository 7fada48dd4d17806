"""Questions for which CuPy has no call, or only one that would bind a context to the thread."""

from __future__ import annotations

import ctypes
import functools
from contextlib import suppress
from importlib.metadata import version
from typing import Any

import cupy
from cuda.bindings import driver

from gpusched import BackendUnavailable, DeviceInfo, MemoryKind, PointerInfo
from gpusched.backend import LEGACY_STREAM, LaunchSpec

from ._errors import CAPTURING, CUDA_ERRORS, ask, describe

OLDEST_MAJOR = 12

_Pointer = driver.CUpointer_attribute
_POINTER_FACTS = [
    _Pointer.CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
    _Pointer.CU_POINTER_ATTRIBUTE_IS_MANAGED,
    _Pointer.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
    _Pointer.CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
    _Pointer.CU_POINTER_ATTRIBUTE_HOST_POINTER,
]
_RANGE = [
    getattr(driver.CUpointer_attribute, f"CU_POINTER_ATTRIBUTE_{name}")
    for name in ("MEMORY_TYPE", "IS_MANAGED", "RANGE_START_ADDR", "RANGE_SIZE")
]


def devices() -> list[DeviceInfo]:
    try:
        ask(driver.cuInit, 0)  # CuPy would do this on first use, holding the GIL throughout
    except CUDA_ERRORS as error:
        raise BackendUnavailable(
            f"the NVIDIA driver did not start: {describe(error)}. Check `nvidia-smi` and "
            'CUDA_VISIBLE_DEVICES, and start worker processes with "spawn" rather than "fork".'
        ) from error
    driver_version = ask(driver.cuDriverGetVersion)
    _check_versions(driver_version // 1000)

    found = []
    for index in range(ask(driver.cuDeviceGetCount)):
        device = ask(driver.cuDeviceGet, index)
        found.append(
            DeviceInfo.from_attributes(
                _attributes(driver.CUdevice_attribute, driver.cuDeviceGetAttribute, device),
                name=ask(driver.cuDeviceGetName, 256, device).split(b"\0")[0].decode(),
                index=index,
                driver_version=driver_version,
                total_memory=int(ask(driver.cuDeviceTotalMem, device)),
            )
        )
    return found


def _check_versions(supported: int) -> None:
    if supported < OLDEST_MAJOR:
        raise BackendUnavailable(
            f"the NVIDIA driver is for CUDA {supported}, and gpusched needs {OLDEST_MAJOR}. "
            "Upgrade the driver."
        )
    built_for = {
        "CuPy": cupy.cuda.driver.get_build_version() // 1000,
        "cuda-bindings": int(version("cuda-bindings").split(".")[0]),
    }
    for package, major in built_for.items():
        if major > supported:
            raise BackendUnavailable(
                f"{package} is for CUDA {major}, but the NVIDIA driver is for CUDA {supported}. "
                "Upgrade the driver, or uninstall CuPy and, in a gpusched checkout, run "
                f'`pip install ".[cupy-cu{supported}]"`.'
            )


def function_attributes(function: int) -> dict[str, int]:
    """CuPy knows ten of them, and answers -1 for one that the driver lacks."""
    return _attributes(driver.CUfunction_attribute, driver.cuFuncGetAttribute, function)


def _attributes(names: Any, get: Any, subject: Any) -> dict[str, int]:
    found = {}
    for full_name, attribute in names.__members__.items():
        name = full_name.partition("_ATTRIBUTE_")[2]
        code, value = get(attribute, subject)
        if not code and name != "MAX":
            found[name] = int(value)
    return found


def active_clusters(function: int, spec: LaunchSpec) -> int | None:
    """`spec` has one attribute, the cluster's dimensions."""
    cluster = driver.CUlaunchAttribute()
    ctypes.memmove(cluster.getPtr(), spec.attributes[:72], len(spec.attributes[:72]))
    config = driver.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = spec.grid
    config.blockDimX, config.blockDimY, config.blockDimZ = spec.block
    config.sharedMemBytes = spec.shared_bytes
    config.attrs, config.numAttrs = [cluster], 1
    code, count = driver.cuOccupancyMaxActiveClusters(function, config)
    return None if code else int(count)


def pointer_info(address: int) -> PointerInfo:
    memory_type, is_managed, device, on_device, on_host = ask(
        driver.cuPointerGetAttributes, len(_POINTER_FACTS), _POINTER_FACTS, address
    )
    if not memory_type:
        return PointerInfo(MemoryKind.UNREGISTERED)
    is_pinned = memory_type == driver.CUmemorytype.CU_MEMORYTYPE_HOST
    kind = MemoryKind.MANAGED if is_managed else MemoryKind.HOST if is_pinned else MemoryKind.DEVICE
    return PointerInfo(kind, int(device), int(on_device) or None, int(on_host) or None)


def is_pinned(address: int, nbytes: int) -> bool:
    code, found = driver.cuPointerGetAttributes(len(_RANGE), _RANGE, address)
    if code or found[0] != driver.CUmemorytype.CU_MEMORYTYPE_HOST or found[1]:
        return False
    return int(found[2]) <= address <= int(found[2]) + int(found[3]) - nbytes


def is_capturing(stream: int) -> bool:
    code, status = driver.cuStreamIsCapturing(stream)
    return int(code) in CAPTURING or (not code and bool(status))


@functools.cache
def _context_getter() -> Any:
    """Every launch of a CuPy array asks. The bindings would hand the GIL to another thread."""
    address, _ = ask(driver.cuGetProcAddress, b"cuCtxGetCurrent", 12000, 0)
    return ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_void_p))(int(address))


def is_foreign(stream: int, context: int, device: int) -> bool:
    if stream == LEGACY_STREAM:
        _context_getter()(found := ctypes.c_void_p())
        current = found.value or 0
        # Another device's context says nothing of this device's default stream.
        return current not in (0, context) and int(driver.cuCtxGetDevice()[1]) == device
    code, owner = driver.cuStreamGetCtx(stream)
    if code or int(owner) == context:
        return False
    with suppress(AttributeError, RuntimeError):  # before CUDA 12.4 there are no green contexts
        return not int(driver.cuStreamGetGreenCtx(stream)[1] or 0)  # they share our events
    return True
