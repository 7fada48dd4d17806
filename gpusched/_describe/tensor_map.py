"""A tiled descriptor for the tensor memory accelerator (TMA), as a kernel's argument."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from .access import Marked
from .errors import ArgumentError, ValidationCode

TENSOR_MAP_BYTES = 128
MOST_AXES = 5

# In the order of the driver's enums, and named as they are less their prefixes.
INTERLEAVES = ("none", "16B", "32B")
SWIZZLES = ("none", "32B", "64B", "128B", "128B_atom_32B", "128B_atom_32B_flip_8B", "128B_atom_64B")
L2_PROMOTIONS = ("none", "64B", "128B", "256B")
OOB_FILLS = ("none", "nan_request_zero_fma")
DATA_TYPES = (
    *("uint8", "uint16", "uint32", "int32", "uint64", "int64", "float16", "float32", "float64"),
    *("bfloat16", "float32_ftz", "tfloat32", "tfloat32_ftz"),
)
_OTHER_NAMES = {"0b": "none", "zero": "none", "nan": "nan_request_zero_fma"}

Option = str | int | enum.Enum | None


@dataclass(frozen=True, slots=True, eq=False)
class TensorMap:
    """What `tensor_map` returns. Its axes are in the array's order, and each option is named."""

    array: object = field(repr=False)  # whose repr would wait for the device
    box: tuple[int, ...]
    element_strides: tuple[int, ...]
    interleave: str
    swizzle: str
    l2_promotion: str
    oob_fill: str
    data_type: str | None


def tensor_map(
    array: object,
    *,
    box: int | Sequence[int],
    element_strides: Sequence[int] | None = None,
    interleave: Option = None,
    swizzle: Option = None,
    l2_promotion: Option = None,
    oob_fill: Option = None,
    data_type: str | enum.Enum | None = None,
) -> TensorMap | Marked:
    """Pass `array` as a `CUtensorMap`, which moves tiles of the shape `box`.

    The keywords are the options of `cuTensorMapEncodeTiled`, but axes are in the order of
    `array.shape`. The array is kept alive and ordered, as read and written unless it is wrapped.
    """
    sizes = _lengths(box, "box", 256)
    steps = (1,) * len(sizes) if element_strides is None else element_strides
    described = TensorMap(
        array.target if isinstance(array, Marked) else array,
        sizes,
        _lengths(steps, "element_strides", 8),
        _choice(interleave, "interleave", INTERLEAVES),
        _choice(swizzle, "swizzle", SWIZZLES),
        _choice(l2_promotion, "l2_promotion", L2_PROMOTIONS),
        _choice(oob_fill, "oob_fill", OOB_FILLS),
        None if data_type is None else _choice(data_type, "data_type", DATA_TYPES),
    )
    if len(described.element_strides) != len(sizes):
        raise _error(f"element_strides must have {len(sizes)} numbers, one for each axis of box.")
    return array.around(described) if isinstance(array, Marked) else described


def _lengths(given: object, name: str, most: int) -> tuple[int, ...]:
    lengths = given if isinstance(given, (tuple, list)) else (given,)
    if not 1 <= len(lengths) <= MOST_AXES or not all(
        isinstance(n, (int, np.integer)) and not isinstance(n, bool) and 1 <= int(n) <= most
        for n in lengths
    ):
        raise _error(
            f"{name} must have one integer from 1 to {most} for each axis of the array, which "
            f"has at most {MOST_AXES}."
        )
    return tuple(map(int, lengths))


def _choice(given: object, name: str, choices: tuple[str, ...]) -> str:
    """An option may be a name, a number of bytes, or a member of the driver's own enum."""
    if isinstance(given, enum.Enum):
        text = given.name.lower()
        named = [choice for choice in choices if f"_{text}".endswith(f"_{choice.lower()}")]
        if named:
            return max(named, key=len)
    elif given is None or isinstance(given, str) or (type(given) is int and abs(given) < 1024):
        text = f"{given}b" if isinstance(given, int) else str(given).lower()
        for choice in choices:
            if choice.lower() == _OTHER_NAMES.get(text, text):
                return choice
    raise _error(f"{name} must be one of {', '.join(map(repr, choices))}.")


def _error(problem: str) -> ArgumentError:
    return ArgumentError(f"tensor_map: {problem}", code=ValidationCode.ARGUMENT_RANGE)
