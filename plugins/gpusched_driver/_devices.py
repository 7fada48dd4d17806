"""Starting the driver, and asking it about devices and addresses."""

from __future__ import annotations

import functools
from contextlib import suppress
from importlib.metadata import version
from typing import Any

from cuda.bindings import driver

from gpusched import BackendUnavailable, DeviceInfo, MemoryKind, PointerInfo
from gpusched.backend import LEGACY_STREAM

from ._calls import CudaError, check, query_all

OLDEST_DRIVER = 12000

_POINTER_ATTRIBUTES = [
    getattr(driver.CUpointer_attribute, f"CU_POINTER_ATTRIBUTE_{name}")
    for name in ("MEMORY_TYPE", "IS_MANAGED", "DEVICE_ORDINAL", "DEVICE_POINTER", "HOST_POINTER")
]
_RANGE_ATTRIBUTES = [
    getattr(driver.CUpointer_attribute, f"CU_POINTER_ATTRIBUTE_{name}")
    for name in ("MEMORY_TYPE", "IS_MANAGED", "RANGE_START_ADDR", "RANGE_SIZE")
]


def start_driver() -> int:
    """Initialise CUDA and return the driver's version."""
    (code,) = driver.cuInit(0)
    if code == driver.CUresult.CUDA_ERROR_NO_DEVICE:
        raise BackendUnavailable(
            "the NVIDIA driver sees no device. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES or, in "
            "a container, run with `--gpus all`."
        ) from CudaError(int(code))
    if code:
        cause = CudaError(int(code))
        raise BackendUnavailable(
            f"the NVIDIA driver did not start: {cause}. Check `nvidia-smi`. A process forked "
            'after its parent used CUDA cannot use it: start workers with "spawn".'
        ) from cause

    found: int = check(driver.cuDriverGetVersion())
    described = f"the NVIDIA driver supports CUDA {found // 1000}.{found % 1000 // 10}"
    if found < OLDEST_DRIVER:
        raise BackendUnavailable(f"{described}, and gpusched needs 12.0. Upgrade the driver.")
    if (major := int(version("cuda-bindings").partition(".")[0])) > found // 1000:
        raise BackendUnavailable(
            f"{described}, but cuda-bindings is for CUDA {major}. Upgrade the driver or, in a "
            f'gpusched checkout, run `pip install ".[cu{found // 1000}]"`.'
        )
    return found


def list_devices() -> list[DeviceInfo]:
    driver_version = start_driver()
    return [_describe(index, driver_version) for index in range(check(driver.cuDeviceGetCount()))]


def _describe(index: int, driver_version: int) -> DeviceInfo:
    device = check(driver.cuDeviceGet(index))
    return DeviceInfo.from_attributes(
        query_all(
            driver.CUdevice_attribute, "CU_DEVICE_ATTRIBUTE_", driver.cuDeviceGetAttribute, device
        ),
        name=check(driver.cuDeviceGetName(256, device)).partition(b"\0")[0].decode(),
        index=index,
        driver_version=driver_version,
        total_memory=int(check(driver.cuDeviceTotalMem(device))),
    )


@functools.cache
def primary_context(index: int) -> Any:
    """The context that CuPy, PyTorch and JAX use. Never released: exported memory lives in it."""
    return check(driver.cuDevicePrimaryCtxRetain(check(driver.cuDeviceGet(index))))


def classify(address: int) -> PointerInfo:
    memory_type, managed, device, device_address, host_address = check(
        driver.cuPointerGetAttributes(len(_POINTER_ATTRIBUTES), _POINTER_ATTRIBUTES, address)
    )
    if not memory_type:
        return PointerInfo(MemoryKind.UNREGISTERED)
    if managed:
        kind = MemoryKind.MANAGED
    elif memory_type == driver.CUmemorytype.CU_MEMORYTYPE_HOST:
        kind = MemoryKind.HOST
    else:
        kind = MemoryKind.DEVICE
    return PointerInfo(kind, int(device), int(device_address) or None, int(host_address) or None)


def is_pinned(address: int, nbytes: int) -> bool:
    """The driver refuses a copy that crosses from one pinned range into another."""
    code, found = driver.cuPointerGetAttributes(len(_RANGE_ATTRIBUTES), _RANGE_ATTRIBUTES, address)
    if code or found[0] != driver.CUmemorytype.CU_MEMORYTYPE_HOST or found[1]:
        return False
    return int(found[2]) <= address <= int(found[2]) + int(found[3]) - nbytes


def is_foreign(stream: int, context: int, device: int) -> bool:
    if stream == LEGACY_STREAM:
        current = int(driver.cuCtxGetCurrent()[1] or 0)
        # Another device's context says nothing of this device's default stream.
        return current not in (0, context) and int(driver.cuCtxGetDevice()[1]) == device
    code, owner = driver.cuStreamGetCtx(stream)
    if code or int(owner) == context:
        return False
    with suppress(AttributeError, RuntimeError):  # before CUDA 12.4 there are no green contexts
        return not int(driver.cuStreamGetGreenCtx(stream)[1] or 0)  # they share our events
    return True
