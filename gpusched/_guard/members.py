"""Whether a struct's members would misread the data that they are laid over."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from .._describe.parameters import CType, Kind
from .dtypes import canonical, dtype_name, is_record, lane_dtype

_MOST_COMPARED = 1024
_INTEGER = "an integer"
_RAW = "raw bytes"


class _Number(NamedTuple):
    """`form` is a float's dtype. Signs are not told apart, nor are integers from pointers."""

    offset: int
    size: int
    form: str
    name: str


def misread_value(data: bytes, dtype: np.dtype[Any], struct: CType) -> str | None:
    """As `misread_member`, for one record whose padding can be looked at."""
    if (problem := misread_member(dtype, struct)) is None:
        return None
    padding = bytearray(data)
    for field in _fields(dtype, 0):
        padding[field.offset : field.offset + field.size] = bytes(field.size)
    return problem if any(padding) else misread_member(dtype, struct, is_zero_padded=True)


@lru_cache(maxsize=256)
def misread_member(dtype: np.dtype[Any], struct: CType, is_zero_padded: bool = False) -> str | None:
    """The first difference, in words, between a struct and as many of `dtype` as fill it."""
    members = list(islice(_members(struct, 0), _MOST_COMPARED))
    if not members or not dtype.itemsize:
        return None
    ends = [member.offset + member.size for member in members]
    elements = range(0, struct.size, dtype.itemsize)
    fields = (field for offset in elements for field in _fields(dtype, offset))

    for field in islice(fields, _MOST_COMPARED):
        first = bisect_right(ends, field.offset)
        nearby = members[first : first + field.size]
        under = [member for member in nearby if member.offset < field.offset + field.size]
        if under and not _reads_as_meant(field, under, is_zero_padded):
            member = under[0]
            return f"has `{member.name}` at byte {member.offset}, where it was given {field.name}"
    return None


def _reads_as_meant(field: _Number, under: list[_Number], is_zero_padded: bool) -> bool:
    member, is_filled = under[0], sum(each.size for each in under) == field.size
    if field.form == _RAW:
        return not (field.name == "int8" and member.size == 1 and "float" in member.form)
    if is_filled and all(each.form == _RAW for each in under):
        return True  # a buffer, or padding that is written out
    if is_filled and field.name.startswith("uint") and all(each.size <= 2 for each in under):
        return True  # narrow members packed into a word, or the bits of a float that NumPy lacks
    if len(under) > 1 or member.offset != field.offset:
        return False
    if field.form == _INTEGER:  # the upper bytes may be the struct's padding
        is_widened = is_zero_padded and field.name.startswith(("bool", "uint"))
        return member.form in (_INTEGER, _RAW) and (member.size <= field.size or is_widened)
    holds_bits = member.name == f"uint{8 * field.size}" and field.size <= 2  # a home-made half
    return holds_bits or member.form == field.form


def _members(ctype: CType, offset: int) -> Iterator[_Number]:
    if ctype.kind is Kind.STRUCT:
        for member in ctype.members:
            for index in range(member.length):
                yield from _members(member.type, offset + member.offset + index * member.type.size)
        return

    lane = lane_dtype(ctype)
    size = ctype.size // ctype.lanes // (2 if ctype.kind is Kind.COMPLEX else 1)
    if ctype.kind is Kind.NARROW_FLOAT:
        form = ctype.name
    elif ctype.kind is Kind.COMPLEX:
        form = f"float{8 * size}"
    elif ctype.kind in (Kind.FLOAT, Kind.BFLOAT) and lane is not None:
        form = dtype_name(lane)
    else:
        form = _RAW if ctype.kind is Kind.CHAR else _INTEGER
    for start in range(offset, offset + ctype.size, size):
        yield _Number(start, size, form, ctype.name)


def _fields(dtype: np.dtype[Any], offset: int) -> Iterator[_Number]:
    if dtype.subdtype is not None and dtype.base.itemsize:
        for start in range(offset, offset + dtype.itemsize, dtype.base.itemsize):
            yield from _fields(dtype.base, start)
    elif is_record(dtype) and dtype.fields is not None:
        fields = [dtype.fields[name][:2] for name in dtype.names or ()]
        if len({start for _, start in fields}) == len(fields):  # a union may hold any of them
            for field, start in fields:
                yield from _fields(field, offset + start)
    elif dtype.kind == "c":
        half = np.dtype(f"f{dtype.itemsize // 2}")
        yield from _fields(np.dtype((half, 2)), offset)
    else:
        dtype = canonical(dtype)
        name = form = dtype_name(dtype)
        if name in ("uint8", "int8") or (dtype.kind in "SV" and dtype.names is None):
            form = _RAW
        elif "float" not in name:
            form = _INTEGER
        # PyTorch and CUDA pack two of these in a byte, and ml_dtypes only one.
        yield _Number(offset, dtype.itemsize, form.removesuffix("_x2"), name)
