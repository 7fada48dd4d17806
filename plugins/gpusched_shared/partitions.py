"""Green contexts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from cuda.bindings import driver

from gpusched import DeviceInfo, UnsupportedFeature, ValidationError

OLDEST_DRIVER = 12050
NON_BLOCKING = int(driver.CUstream_flags.CU_STREAM_NON_BLOCKING)

# Kept for good, as the primary context is: libraries cache graphs and memory that refer to them.
_made: dict[tuple[int, tuple[int, ...]], list[tuple[Any, int]]] = {}


class Partitions:
    """A green context for each count, and a last one with the rest of the device.

    `ask(function, *arguments)` makes a driver call, and raises the backend's error if it fails.
    """

    def __init__(self, device: DeviceInfo, counts: Sequence[int], ask: Callable[..., Any]) -> None:
        if (device.driver_version or 0) < OLDEST_DRIVER:
            raise UnsupportedFeature(
                "multiprocessors= needs green contexts, and so a driver for CUDA 12.5 or later. "
                "Upgrade the driver, or give the tenant a weight instead."
            )
        self._device = device
        self._ask = ask
        key = device.index, tuple(counts)
        if key not in _made:
            _made[key] = self._split(counts)
        self._contexts = [context for context, _ in _made[key]]
        self.sizes = [size for _, size in _made[key]]

    def create_stream(self, partition: int, priority: int) -> int:
        context = self._contexts[partition]
        return int(self._ask(driver.cuGreenCtxStreamCreate, context, NON_BLOCKING, priority))

    def _split(self, counts: Sequence[int]) -> list[tuple[Any, int]]:
        ask, kind = self._ask, driver.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM
        device = ask(driver.cuDeviceGet, self._device.index)

        def context_of(resource: Any) -> tuple[Any, int]:
            description = ask(driver.cuDevResourceGenerateDesc, [resource], 1)
            flags = driver.CUgreenCtxCreate_flags.CU_GREEN_CTX_DEFAULT_STREAM
            return ask(driver.cuGreenCtxCreate, description, device, flags), resource.sm.smCount

        parts: list[tuple[Any, int]] = []
        left = ask(driver.cuDeviceGetDevResource, device, kind)
        try:
            for count in counts:
                code, groups, made, rest = driver.cuDevSmResourceSplitByCount(1, left, 0, count)
                if code == driver.CUresult.CUDA_ERROR_NOT_SUPPORTED:
                    raise UnsupportedFeature(
                        f"{self._device.name} cannot be split for multiprocessors=. Give the "
                        "tenant a weight instead."
                    )
                if code or not made or not rest.sm.smCount:
                    raise self._too_many(counts)
                if parts:  # what was the rest has been split again
                    ask(driver.cuGreenCtxDestroy, parts.pop()[0])
                parts.append(context_of(groups[0]))
                parts.append(context_of(rest))
                # A remainder can be split only once it is a context's.
                left = ask(driver.cuGreenCtxGetDevResource, parts[-1][0], kind)
        except BaseException:
            for context, _ in parts:
                driver.cuGreenCtxDestroy(context)
            raise
        return parts

    def _too_many(self, counts: Sequence[int]) -> ValidationError:
        device = self._device
        return ValidationError(
            f"The tenants ask for {' + '.join(map(str, counts))} multiprocessors. Rounded up to "
            f"what {device.name} can split, that leaves none of its {device.sm_count} for other "
            "work. Ask for fewer.",
            requested=sum(counts),
            limit=device.sm_count,
        )
