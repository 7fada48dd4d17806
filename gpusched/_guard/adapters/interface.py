"""Anything with the CUDA array interface."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.lib.format import descr_to_dtype

from ..views import LEGACY_STREAM, ArrayView, Place, Producer, locate, masked, producer_of


def interface_view(
    array: object, interface: Mapping[str, Any], place: Place, what: str
) -> ArrayView:
    """Describe `array` from its `__cuda_array_interface__`, and check what that claims."""
    if interface.get("mask") is not None:
        raise masked(what)

    address, read_only = interface["data"]
    shape = tuple(map(operator.index, interface["shape"]))
    strides = interface.get("strides")
    if strides is not None:
        strides = tuple(map(operator.index, strides))
    if min(shape, default=0) < 0 or (strides is not None and len(strides) != len(shape)):
        raise ValueError(f"the shape {shape} and the strides {strides} describe no array")

    view = ArrayView(
        0 if address is None else operator.index(address),
        shape,
        _dtype(interface),
        array,
        strides=strides,
        writable=not read_only,
        producer=_producer(array, interface),
    )
    if view.start < 0 or view.end >= 1 << 64:
        raise ValueError("it lies outside the address space")
    return locate(view, place, what) if view.nbytes else view


def _dtype(interface: Mapping[str, Any]) -> np.dtype[Any]:
    dtype: np.dtype[Any] = np.dtype(str(interface["typestr"]))
    if dtype.kind == "V" and interface.get("descr"):
        record: np.dtype[Any] = descr_to_dtype(interface["descr"])
        if record.names and record.itemsize == dtype.itemsize:
            return record
    return dtype


def _producer(array: object, interface: Mapping[str, Any]) -> Producer:
    stream = interface.get("stream")
    if stream is None:
        # From version 3 this should mean that the data is ready, but Numba and PyCUDA also say
        # it while they have work pending on the default stream.
        return LEGACY_STREAM, None
    handle = operator.index(stream)
    if not 0 <= handle < 1 << 64:
        raise ValueError("its stream is not a CUDA stream's handle")
    return producer_of(handle, array)
