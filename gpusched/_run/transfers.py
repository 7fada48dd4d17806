"""Making arrays, and moving them between the host and the device."""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from .._describe.errors import ArgumentError, OutOfMemory, ValidationCode, ValidationError
from .._describe.kernel import Module
from .._guard.arrays import BFLOAT16, ArrayView, NeedsExport, device_view, dtype_name, inspect
from .._guard.deferred import export
from . import awaiting, options
from .calls import CopyCall
from .device_array import DeviceArray
from .op import Op
from .session import Session

T = TypeVar("T")

MOST_AXES = 32


async def empty(session: Session, shape: Any, dtype: Any) -> DeviceArray:
    session.intake.check_open()
    sizes, element = _as_shape(shape), _as_dtype(dtype)
    nbytes = math.prod(sizes) * element.itemsize
    if nbytes > (session.device_info.total_memory or 1 << 62):
        raise OutOfMemory(
            f"An array of shape {sizes} takes {nbytes} bytes, and the device has "
            f"{session.device_info.total_memory}."
        )
    lease = await session.memory.allocate(nbytes)
    return DeviceArray(device_view(lease.address, sizes, element, lease), session)


async def zeros(session: Session, op: Op, shape: Any, dtype: Any) -> DeviceArray:
    async def make() -> DeviceArray:
        return await empty(session, shape, dtype)

    return await _fill(session, op, "zeros", make)


async def to_device(session: Session, op: Op) -> DeviceArray:
    """The source comes as `op.request`, where no traceback can hold it."""

    async def make() -> DeviceArray:
        source = await _describe_source(session, op)
        return await empty(session, source.shape, source.dtype)

    return await _fill(session, op, "to_device", make)


async def to_host(session: Session, op: Op) -> NDArray[Any]:
    async def make() -> NDArray[Any]:
        source = await _describe_source(session, op)
        if source.host is not None:
            raise ArgumentError(
                "to_host: the source is on the host already.", code=ValidationCode.ARRAY_MEMORY
            )
        return np.empty(source.shape, source.dtype)

    return await _fill(session, op, "to_host", make)


async def _fill(session: Session, op: Op, name: str, make: Callable[[], Awaitable[T]]) -> T:
    """Make a new array, and fill it from `op.request` or, if there is none, with zeros."""
    op.name = name
    try:
        array = await session.intake.lobby.by_deadline(op, make())
        session.intake.check_open()
    except BaseException as error:
        op.drop(error)
        raise

    op.request = CopyCall(name, array, *([] if op.request is None else [op.request]))
    try:
        await awaiting.launch(session.intake, op)
    except BaseException:
        del array
        raise
    return array


async def _describe_source(session: Session, op: Op) -> ArrayView:
    place, what = session.place, f"{op.name}: the source"
    with suppress(NeedsExport):
        op.request = inspect(op.request, place, what)
    if not isinstance(op.request, ArrayView):
        job = session.workers.start(partial(export, [op.request], place, session.import_stream))
        op.request = inspect((await job.result())[0], place, what)
    view: ArrayView = op.request
    return view


async def symbol(session: Session, module: Module, name: str, dtype: Any) -> DeviceArray:
    session.intake.check_open()
    element = _as_dtype(dtype)
    if not isinstance(module, Module) or not isinstance(name, str):
        raise ValidationError(
            f"symbol takes a Module and a name, not {type(module).__name__} and "
            f"{type(name).__name__}. For a Kernel, pass kernel.module."
        )
    address, nbytes, image = await session.loader.variable(module, name)
    if nbytes % element.itemsize:
        raise ArgumentError(
            f"{name} has {nbytes} bytes, which is no whole number of {dtype_name(element)}. Give "
            "the dtype that it was declared with.",
            code=ValidationCode.ARRAY_DTYPE,
            requested=element.itemsize,
            limit=nbytes,
        )
    return DeviceArray(device_view(address, (nbytes // element.itemsize,), element, image), session)


def _as_shape(shape: Any) -> tuple[int, ...]:
    sizes = shape if isinstance(shape, tuple | list) else (shape,)
    options.integer(len(sizes), "The number of axes", 0, MOST_AXES)
    return tuple(options.integer(size, "Each size in shape", 0) for size in sizes)


def _as_dtype(dtype: Any) -> np.dtype[Any]:
    problem = (
        f"{dtype!r} is not an element type that a device can hold. Give a numeric or record "
        'NumPy dtype, such as "float32", or "bfloat16".'
    )
    try:
        element: np.dtype[Any] = np.dtype(dtype)
    except (TypeError, ValueError) as error:
        if isinstance(dtype, str) and dtype == "bfloat16":  # NumPy knows it only with ml_dtypes
            return BFLOAT16
        raise ArgumentError(problem, code=ValidationCode.ARRAY_DTYPE) from error
    is_numeric = element.kind in "biufcV" and not element.hasobject
    if dtype is None or not is_numeric or not element.itemsize or element.shape:
        raise ArgumentError(problem, code=ValidationCode.ARRAY_DTYPE)
    return element
