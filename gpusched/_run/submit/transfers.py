"""The scheduler's transfers, and the arrays that a caller asks to have made."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from ..._describe.errors import ArgumentError, ValidationCode, ValidationError
from ..._describe.kernel import Module
from ..._guard.arrays import Place, inspect
from ..._guard.variables import check_variable
from ..._guard.views import ArrayView, use_in_place
from ..device.loader import Loader
from ..memory.array import DeviceArray
from ..memory.host_bytes import INLINE_BYTES
from ..memory.layouts import as_dtype, check_axes
from ..memory.memory import Memory
from ..work.base import Work
from ..work.copies import checked_copy, views_of
from ..work.single import new_copy
from .request import CopyRequest, NewArrayRequest


class NeedsDestination(Exception):
    """A transfer's array is made only once the transfer has its place in the queue."""

    def __init__(self, request: NewArrayRequest, place: Place, memory: Memory) -> None:
        self._name = request.name
        self._on_host = request.on_host
        self._memory = memory
        self._sources: tuple[ArrayView, ...] = ()
        self.staged_bytes = 0
        if request.layout is not None:
            self._shape, self._dtype = request.layout
            memory.check_fits(*request.layout)
            return

        source = inspect(request.sources[0], place, f"{request.name}: the source")
        self._shape, self._dtype = source.shape, source.dtype
        if not request.on_host:
            check_axes(source.shape)
            memory.check_fits(source.shape, as_dtype(source.dtype))
            source = unstaged_if_pinned(source, memory)
        elif source.is_on_host():
            raise ArgumentError(
                "to_host: the source is on the host already.", code=ValidationCode.ARRAY_MEMORY
            )
        self._sources = (source,)
        if request.on_host or source.host is not None:
            self.staged_bytes = source.nbytes

    def copy_at_hand(self) -> CopyRequest | None:
        """None if the array cannot be made without waiting."""
        if self._on_host:
            return self._copy_to(np.empty(self._shape, self._dtype))
        array = self._memory.empty_nowait(self._shape, self._dtype)
        return None if array is None else self._copy_to(array)

    async def copy(self) -> CopyRequest:
        return self.copy_at_hand() or self._copy_to(
            await self._memory.empty(self._shape, self._dtype)
        )

    def _copy_to(self, array: object) -> CopyRequest:
        return CopyRequest(self._name, (array, *self._sources), array)


def unstaged_if_pinned(source: ArrayView, memory: Memory) -> ArrayView:
    """For a transfer, whose caller leaves the source alone until it is over.

    A small one is staged all the same, which takes less time than asking the backend.
    """
    is_large = source.host is not None and source.nbytes > INLINE_BYTES and source.contiguous
    if is_large and memory.is_pinned(source.start, source.nbytes):
        use_in_place(source := copy.copy(source))
    return source


def transfer(request: CopyRequest, place: Place, memory: Memory) -> Work:
    name = request.name
    destination, source = views_of(name, request.ends, place)
    if source is not None:
        source = unstaged_if_pinned(source, memory)
    work = new_copy(name, checked_copy(name, destination, source, place), memory)
    work.result = request.result
    return work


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
