"""The C and CUDA types that a signature can name."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator

from .parameters import CType, Kind, Member

_LONG = struct.calcsize("l")  # device code follows the host: 4 bytes on Windows, otherwise 8

# Each row is a kind, a size, and the names of that type.
_SCALARS = (
    (Kind.BOOL, 1, "bool, _Bool"),
    (Kind.CHAR, 1, "char, byte"),
    (Kind.INT, 1, "signed char, int8_t"),
    (Kind.INT, 2, "short, int16_t"),
    (Kind.INT, 4, "int, int32_t"),
    (Kind.INT, _LONG, "long"),
    (Kind.INT, 8, "long long, int64_t, intptr_t, ptrdiff_t, ssize_t"),
    (Kind.INT, 16, "__int128, __int128_t"),
    (Kind.UINT, 1, "unsigned char, uchar, uint8_t"),
    (Kind.UINT, 2, "unsigned short, ushort, uint16_t, char16_t"),
    (Kind.UINT, 4, "unsigned int, uint, uint32_t, char32_t"),
    (Kind.UINT, _LONG, "unsigned long, ulong"),
    (Kind.UINT, 8, "unsigned long long, uint64_t, uintptr_t, size_t"),
    (Kind.UINT, 8, "cudaTextureObject_t, cudaSurfaceObject_t"),
    (Kind.UINT, 16, "unsigned __int128, __uint128_t"),
    (Kind.FLOAT, 2, "half, __half"),
    (Kind.FLOAT, 4, "float"),
    (Kind.FLOAT, 8, "double"),
    (Kind.BFLOAT, 2, "nv_bfloat16, __nv_bfloat16"),
    (Kind.COMPLEX, 8, "complex<float>, cuComplex, cuFloatComplex"),
    (Kind.COMPLEX, 16, "complex<double>, cuDoubleComplex"),
)

_VECTOR_STEMS = (
    (Kind.INT, {"char": 1, "short": 2, "int": 4, "long": _LONG, "longlong": 8}),
    (Kind.UINT, {"uchar": 1, "ushort": 2, "uint": 4, "ulong": _LONG, "ulonglong": 8}),
    (Kind.FLOAT, {"float": 4, "double": 8}),
)

# Structs that hold nothing but floats of one dtype. Their raw bits are accepted too.
_WRAPPED_FLOATS = {
    "float16": r"c10::Half|cutlass::half_t|float16",
    "bfloat16": r"c10::BFloat16|cutlass::bfloat16_t|bfloat16",
    "float8_e4m3fn": r"__nv_fp8(x[24])?_e4m3|c10::Float8_e4m3fn|cutlass::float_e4m3_t",
    "float8_e5m2": r"__nv_fp8(x[24])?_e5m2|c10::Float8_e5m2|cutlass::float_e5m2_t",
    "float8_e8m0fnu": r"__nv_fp8(x[24])?_e8m0|c10::Float8_e8m0fnu|cutlass::float_ue8m0_t",
    "float6_e2m3fn": r"__nv_fp6(x[24])?_e2m3",
    "float6_e3m2fn": r"__nv_fp6(x[24])?_e3m2",
    "float4_e2m1fn": r"__nv_fp4(x[24])?_e2m1",
}

_NAMESPACE = re.compile(r"^(::)?(cuda::std::|std::|thrust::)?")


def wrapped_floats(name: str, size: int) -> tuple[Member, ...]:
    """The members of a library's struct that stands for a narrow float, or for several."""
    for dtype, pattern in _WRAPPED_FLOATS.items():
        if re.fullmatch(pattern, name):
            width = 2 if dtype.endswith("16") else 1
            return (Member(0, CType(dtype, Kind.NARROW_FLOAT, width, width), size // width),)
    return ()


def _all_types() -> Iterator[CType]:
    yield CType("void", Kind.VOID, 0, 1)
    for kind, size, names in _SCALARS:
        for name in names.split(", "):
            yield CType(name, kind, size, size)

    for kind, stems in _VECTOR_STEMS:
        for stem, size in stems.items():
            for lanes in (1, 2, 3, 4):
                alignment = size if lanes == 3 else min(size * lanes, 16)
                yield CType(f"{stem}{lanes}", kind, size * lanes, alignment, lanes)
            if size == 8:
                yield CType(f"{stem}4_16a", kind, 32, 16, 4)
                yield CType(f"{stem}4_32a", kind, 32, 32, 4)

    for form in "e4m3", "e5m2", "e8m0":
        name = f"__nv_fp8_{form}"
        yield CType(name, Kind.STRUCT, 1, 1, members=wrapped_floats(name, 1))

    yield CType("dim3", Kind.UINT, 12, 4, 3)
    for prefix in ("", "__"):
        yield CType(f"{prefix}half2", Kind.FLOAT, 4, 4, 2)
        yield CType(f"{prefix}nv_bfloat162", Kind.BFLOAT, 4, 4, 2)


NAMED_TYPES = {ctype.name: ctype for ctype in _all_types()}


def find_type(name: str) -> CType | None:
    """The type with this name, which may be in one of the standard namespaces."""
    return NAMED_TYPES.get(_NAMESPACE.sub("", name))
