"""Triton's names for types, beside NumPy's and C's."""

from __future__ import annotations

from .parameters import CType, Kind
from .type_names import find_type

_TYPES = (
    ("u1", "bool", "bool"),
    ("i8", "int8", "int8_t"),
    ("i16", "int16", "short"),
    ("i32", "int32", "int"),
    ("i64", "int64", "int64_t"),
    ("u8", "uint8", "uint8_t"),
    ("u16", "uint16", "uint16_t"),
    ("u32", "uint32", "uint32_t"),
    ("u64", "uint64", "uint64_t"),
    ("fp8e4nv", "float8_e4m3fn", "__nv_fp8_e4m3"),
    ("fp8e5", "float8_e5m2", "__nv_fp8_e5m2"),
    ("fp16", "float16", "half"),
    ("bf16", "bfloat16", "nv_bfloat16"),
    ("fp32", "float32", "float"),
    ("fp64", "float64", "double"),
)

BY_DTYPE_NAME = {dtype: triton for triton, dtype, _ in _TYPES}
_IN_C = {triton: c for triton, _, c in _TYPES}


def is_pointer(triton_type: str) -> bool:
    return triton_type.startswith("*")


def is_integer(triton_type: str) -> bool:
    return triton_type[0] in "iu" and triton_type != "u1"


def as_const(pointer_type: str) -> str:
    return "*k" + pointer_type.lstrip("*k")


def agree(a: str, b: str) -> bool:
    """Whether they differ at most in `const`."""
    return a.replace("*k", "*") == b.replace("*k", "*")


def to_c(triton_type: str) -> str:
    """The C spelling: "const float*" for "*kfp32"."""
    name = _IN_C.get(triton_type.lstrip("*k"), "void")
    if not is_pointer(triton_type):
        return name
    return f"const {name}*" if triton_type.startswith("*k") else f"{name}*"


def from_c(ctype: CType) -> str | None:
    """The Triton spelling, or None for a type that Triton lacks."""
    element = ctype.pointee or ctype
    prefix = "" if ctype.pointee is None else "*k" if element.const else "*"
    for triton_type, name in _IN_C.items():
        if element.name == name or _is_same_number(element, find_type(name)):
            return prefix + triton_type
    return None


def _is_same_number(a: CType, b: CType | None) -> bool:
    if b is None or b.kind is Kind.STRUCT or (b.kind is Kind.FLOAT and b.size == 1):
        return False  # the 8-bit floats are told apart only by name
    return (a.kind, a.size, a.lanes) == (b.kind, b.size, b.lanes)
