"""What a batched function returns, and each request's row of it."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..._describe.errors import GpuSchedError
from ..._graphed.trees import Structure, flatten, unflatten
from ..._guard.imported import is_a
from ..memory.array import DeviceArray


def arrays_in(value: Any, size: int, name: str) -> tuple[Structure, list[Any]]:
    """The form of a function's result and its arrays, each of which has `size` rows."""
    arrays: list[Any] = []
    # A subclass, such as a Hugging Face model's output, could not be built around one row.
    structure = flatten(dict(value) if isinstance(value, Mapping) else value, arrays)
    if _has_list(structure):
        raise _refusal(name, "a list", size)
    if not arrays:
        raise _refusal(name, f"an empty {type(value).__name__}", size)
    for array in arrays:
        if not _is_array(array):
            raise _refusal(name, "None" if array is None else f"a {type(array).__name__}", size)
        if not array.shape or array.shape[0] != size:
            found = f"{array.shape[0]} rows" if array.shape else "no rows"
            raise _refusal(name, f"an array with {found}, of shape {tuple(array.shape)}", size)
    return structure, arrays


def _has_list(structure: Structure) -> bool:
    """It may have one entry for each request, and cutting those would mix the requests up."""
    return structure is not None and (structure[0] is list or any(map(_has_list, structure[2])))


def _is_array(value: object) -> bool:
    return (
        isinstance(value, np.ndarray | DeviceArray)
        or is_a(value, "torch", "Tensor")
        or is_a(value, "cupy", "ndarray")
        or is_a(value, "jax", "Array")
    )


def _refusal(name: str, found: str, size: int) -> GpuSchedError:
    return GpuSchedError(
        f"{name} is batched, and was given {size} row{'s' * (size != 1)}, but returned {found}. "
        "Return a NumPy, PyTorch, CuPy, JAX or device array, or a tuple or dict of them, with one "
        "row for each on the first axis."
    )


class Results:
    """A batch's arrays, whose first `count` rows are its requests'. Any others are padding."""

    __slots__ = ("_arrays", "_columns", "_count", "_structure")

    def __init__(self, structure: Structure, arrays: list[Any], count: int) -> None:
        self._structure = structure
        self._arrays = arrays
        self._count = count
        self._columns: list[Any] = [None] * len(arrays)

    def cut_early(self) -> None:
        """Make the rows that are views, which need not wait for the device."""
        for index, array in enumerate(self._arrays):
            if not is_on_host(array):
                self._columns[index] = self._views(array)

    def cut(self) -> Any:
        """Each request's result, in order. The batch's work must have finished."""
        columns = self._columns
        for index, array in enumerate(self._arrays):
            if columns[index] is None:
                columns[index] = self._copies(array) if is_on_host(array) else self._views(array)
        if self._structure is None:
            return columns[0]
        return [unflatten(self._structure, iter(row)) for row in zip(*columns, strict=True)]

    def _copies(self, array: Any) -> list[Any]:
        if isinstance(array, np.ndarray):
            return [array[row, ...].copy() for row in range(self._count)]
        return [array[row].clone() for row in range(self._count)]

    def _views(self, array: Any) -> Any:
        if hasattr(array, "unbind"):
            return (array if array.shape[0] == self._count else array[: self._count]).unbind()
        rows = [array[row] for row in range(self._count)]
        if isinstance(array, DeviceArray):
            return [row._as_part() for row in rows]
        return rows


def is_on_host(array: Any) -> bool:
    return isinstance(array, np.ndarray) or bool(getattr(array, "is_cpu", False))


def packed(array: Any) -> Any:
    """The same values with no gaps between them, wherever a framework can make that."""
    if is_a(array, "torch", "Tensor"):
        return array.detach().resolve_conj().resolve_neg().contiguous()
    if is_a(array, "cupy", "ndarray"):
        return sys.modules["cupy"].ascontiguousarray(array)
    return array if isinstance(array, DeviceArray) else np.asarray(array)
