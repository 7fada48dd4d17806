"""What each parameter accepts, worked out once for a kernel, and the words for a refusal."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._describe.access import READ, READWRITE, Marked, Pointer
from .._describe.errors import ArgumentError, ValidationCode
from .._describe.extents import Extent, names_in, parse_extent
from .._describe.parameters import UNTYPED, CType, Kind, Parameter
from .._describe.tensor_map import TENSOR_MAP_BYTES
from .accepted import AcceptedDtypes
from .adapters.registry import adapter_of, is_handle
from .arrays import access_to, find_view
from .dtypes import lane_dtype
from .elements import check_elements
from .scalars import FLOAT_CODES, shown, wrong_type
from .views import ArrayView, Place, SchedulerArray

_SIGNED_CODES = {1: "b", 2: "h", 4: "i", 8: "q"}
_USUAL: dict[str, tuple[Any, float, float]] = {
    **{code: (int, np.iinfo(code).min, min(np.iinfo(code).max, 2**63 - 1)) for code in "bBhHiIqQ"},
    **{code: (float, float(np.finfo(code).min), float(np.finfo(code).max)) for code in "fd"},
    "?": (bool, 0, 1),
}


class ValueSlot:
    """A parameter that is passed by value.

    `code` is its `struct` format. A value of the type `usual`, from `least` to `most`, needs no
    other check. One of `numpy_type` can be made `usual` with nothing lost.
    """

    __slots__ = (
        "code",
        "ctype",
        "index",
        "least",
        "most",
        "numpy_type",
        "offset",
        "size",
        "usual",
        "what",
    )

    def __init__(self, index: int, parameter: Parameter, what: str) -> None:
        self.index = index
        self.offset = parameter.offset
        self.ctype = parameter.type
        self.what = what
        self.size = parameter.type.size
        self.code = _code(parameter.type)
        self.usual, self.least, self.most = _USUAL.get(self.code, (None, 0, 0))
        lane = lane_dtype(parameter.type)
        self.numpy_type = lane.type if self.usual and lane is not None else None


def handle_view(argument: object, ctype: CType, place: Place, what: str) -> ArrayView | None:
    """The memory behind a texture, a surface or a tensor map. None for any other argument."""
    target = argument.target if isinstance(argument, Marked) else argument
    if isinstance(target, (int, float, np.ndarray, SchedulerArray)) or not is_handle(target):
        return None
    view = find_view(target, place, what)
    assert view is not None and view.handle is not None
    is_map = len(view.handle.data) == TENSOR_MAP_BYTES
    kinds = (Kind.STRUCT, Kind.BITS) if is_map else (Kind.INT, Kind.UINT, *UNTYPED)
    if ctype.kind not in kinds or ctype.lanes > 1 or ctype.size != len(view.handle.data):
        wanted = "__grid_constant__ CUtensorMap" if is_map else "cuda{Texture,Surface}Object_t"
        raise ArgumentError(
            f"{what} is `{ctype}` but was given {view.handle.name}, which is passed as "
            f"`{wanted}`. Check the order of the arguments.",
            code=ValidationCode.ARGUMENT_TYPE,
            limit=ctype.name,
        )
    return view


def _code(ctype: CType) -> str:
    if ctype.lanes == 1 and ctype.size in _SIGNED_CODES:
        if ctype.kind is Kind.FLOAT:
            return FLOAT_CODES[ctype.size]
        if ctype.kind is Kind.BOOL:
            return "?"
        if ctype.kind is Kind.UINT:
            return _SIGNED_CODES[ctype.size].upper()
        if ctype.kind in (Kind.INT, Kind.CHAR, *UNTYPED):
            return _SIGNED_CODES[ctype.size]
    return f"{ctype.size}s"


class PointerSlot:
    """A parameter that takes arrays. If it is `untyped`, it takes 8-byte values too."""

    __slots__ = (
        "access",
        "alignment",
        "code",
        "ctype",
        "dtypes",
        "extent",
        "extent_text",
        "index",
        "offset",
        "pointee_size",
        "untyped",
        "what",
    )

    def __init__(
        self, index: int, parameter: Parameter, what: str, integers: Mapping[str, int]
    ) -> None:
        pointee = parameter.type.pointee
        sized = pointee if pointee is not None and pointee.kind is not Kind.VOID else None
        self.index = index
        self.offset = parameter.offset
        self.ctype = parameter.type
        self.what = what
        self.code = "Q"
        self.untyped = parameter.type.kind in UNTYPED
        self.access = READ if parameter.is_const else READWRITE
        self.alignment = sized.alignment if sized else 1
        self.pointee_size = sized.size if sized else 1
        self.dtypes = AcceptedDtypes()
        self.extent_text = parameter.extent or ""
        self.extent: Extent | None = None
        if parameter.extent is not None:
            self.extent = parse_extent(parameter.extent, integers)

    def check(self, argument: object, place: Place) -> tuple[ArrayView, int] | None:
        """Return the argument's view and access, or None if it is a value for an untyped slot."""
        if self.untyped and isinstance(argument, bytes):
            return None  # an 8-byte struct, and not a buffer to point to

        marked = argument if isinstance(argument, Marked) else None
        target = marked.target if marked else argument
        view = find_view(Pointer(0, 0, None) if target is None else target, place, self.what)
        if view is None:
            if self.untyped and not marked:
                return None
            raise wrong_type(target, self.ctype, self.what)

        if type(view.owner) is not Pointer:
            group = check_elements(view, self.ctype, self.what)
            self.dtypes.add(adapter_of(view).dtype_key(view), view.dtype.itemsize, group)
        if not (view.contiguous or (marked and marked.strided)):
            raise self._not_contiguous(view)
        self._check_alignment(view)
        return view, access_to(argument, view, self.access, self.what)

    def _not_contiguous(self, view: ArrayView) -> ArgumentError:
        return ArgumentError(
            f"{self.what} is not C-contiguous (shape {view.shape}, strides {view.strides} in "
            "bytes), and the kernel receives only an address. Copy it with "
            f"{adapter_of(view).how_to_make_contiguous()}, or pass strided(x) if the kernel knows "
            "the strides.",
            code=ValidationCode.ARRAY_LAYOUT,
            requested=view.strides,
        )

    def _check_alignment(self, view: ArrayView) -> None:
        is_placed = view.host is None and (view.nbytes or type(view.owner) is Pointer)
        if is_placed and view.address % self.alignment:
            raise self.misaligned(f"starts at the address {view.address:#x}")
        if view.strides is not None:
            # Steps along a last axis that is split into pointees stay inside those pointees.
            axes = len(view.shape) - (view.dtype.itemsize < self.pointee_size)
            steps = zip(view.shape[:axes], view.strides[:axes], strict=True)
            if any(length > 1 and step % self.alignment for length, step in steps):
                raise self.misaligned(f"has the strides {view.strides}")

    def misaligned(self, how: str) -> ArgumentError:
        return ArgumentError(
            f"{self.what} is `{self.ctype}`, which must be aligned to {self.alignment} bytes, but "
            f"the array {how}. Pass a copy, or slice it at a multiple of {self.alignment} bytes.",
            code=ValidationCode.ARRAY_ALIGNMENT,
            limit=self.alignment,
        )

    def check_extent(
        self, view: ArrayView, values: Sequence[Any], integers: Mapping[str, int]
    ) -> None:
        """Refuse an array that ends before the extent that the signature states."""
        is_unsized = type(view.owner) is Pointer and view.address and not view.nbytes
        if self.extent is None or is_unsized:
            return

        held = (view.end - view.address) // self.pointee_size
        needed: int | None = None
        try:
            needed = self.extent(values)
        except ZeroDivisionError:
            problem = "divides by zero. Correct those arguments."
        else:
            if 0 <= needed <= held:
                return
            problem = f"is {shown(needed)}" + _shortfall(needed, held, view)

        names = names_in(self.extent_text)
        given = ", ".join(f"{name}={values[integers[name]]}" for name in names)
        raise ArgumentError(
            f"{self.what} has the extent [{self.extent_text}], which "
            + (f"with {given} {problem}" if given else problem),
            code=ValidationCode.ARRAY_EXTENT,
            requested=needed,
            limit=held,
        )


def _shortfall(needed: int, held: int, view: ArrayView) -> str:
    if needed < 0:
        return ". A length cannot be negative: correct those arguments."
    if type(view.owner) is Pointer and not view.address:
        return ", but it is null. Pass an array, or state no extent for an optional pointer."
    return f", but the array holds only {held}. Pass a larger array, or a smaller length."
