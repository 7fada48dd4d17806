"""Tensor maps."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

from cuda.bindings import driver


def encode_tensor_map(ask: Callable[..., Any], data_type: int, address: int, *tiling: Any) -> bytes:
    """`ask(function, *arguments)` makes a driver call, and raises the backend's error."""
    sizes, strides, box, steps, interleave, swizzle, promotion, fill = tiling
    tensor_map = ask(
        driver.cuTensorMapEncodeTiled,
        driver.CUtensorMapDataType(data_type),
        len(sizes),
        address,
        [driver.cuuint64_t(size) for size in sizes],
        [driver.cuuint64_t(stride) for stride in strides or (0,)],
        [driver.cuuint32_t(size) for size in box],
        [driver.cuuint32_t(step) for step in steps],
        driver.CUtensorMapInterleave(interleave),
        driver.CUtensorMapSwizzle(swizzle),
        driver.CUtensorMapL2promotion(promotion),
        driver.CUtensorMapFloatOOBfill(fill),
    )
    return ctypes.string_at(tensor_map.getPtr(), 128)
