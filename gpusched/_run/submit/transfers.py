"""Checks on the arrays that a caller asks to have made."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._describe.errors import ArgumentError, ValidationCode, ValidationError
from ..._describe.kernel import Module
from ..._guard.arrays import Place, inspect
from ..._guard.variables import check_variable
from ..device.loader import Loader
from ..memory.array import DeviceArray
from ..memory.layouts import as_dtype, as_shape
from ..memory.memory import Memory
from .request import NewArrayRequest


class NeedsDestination(Exception):
    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any], staged_bytes: int) -> None:
        self.shape = shape
        self.dtype = dtype
        self.staged_bytes = staged_bytes


def destination_of(request: NewArrayRequest, place: Place, memory: Memory) -> NeedsDestination:
    if request.layout is not None:
        memory.check_fits(*request.layout)
        return NeedsDestination(*request.layout, 0)

    source = inspect(request.sources[0], place, f"{request.name}: the source")
    if not request.on_host:
        memory.check_fits(as_shape(source.shape), as_dtype(source.dtype))
    elif source.host is not None:
        raise ArgumentError(
            "to_host: the source is on the host already.", code=ValidationCode.ARRAY_MEMORY
        )
    is_staged = request.on_host or source.host is not None
    return NeedsDestination(source.shape, source.dtype, source.nbytes if is_staged else 0)


async def symbol(
    loader: Loader, memory: Memory, module: Module, name: str, dtype: Any
) -> DeviceArray:
    element = as_dtype(dtype)
    if not isinstance(module, Module) or not isinstance(name, str):
        raise ValidationError(
            f"symbol takes a Module and a name, not {type(module).__name__} and "
            f"{type(name).__name__}. For a Kernel, pass kernel.module."
        )
    address, nbytes, declared, image = await loader.variable(module, name)
    check_variable(name, declared, nbytes, element)
    return memory.variable(address, nbytes // element.itemsize, element, image)
