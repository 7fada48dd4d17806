"""Structs and narrow floats are checked by what they hold, and not by their size alone."""

import ctypes

import ml_dtypes
import numpy as np
import pytest

from compile.samples import entry_of
from gpusched import BackendUnavailable, ValidationError
from gpusched._compile import toolkit
from gpusched._describe.reconcile import reconcile
from gpusched._describe.signature import parse_signature
from guard.array_fakes import bind, refusal

SOURCE = """
#include <cuda_fp16.h>
#include <cuda_bf16.h>
#include <cuda_fp8.h>
#include <cuda/std/complex>
enum Color { red };
struct Point { float x, y; };
struct Mixed { float mass; int id; };
struct Tagged { double value; bool flag; };
struct Nested { char tag; Point corners[2]; Mixed inner; };
struct Pixel { unsigned char r, g, b, a; };
struct Padded { float3 position; char padding[4]; };
struct Halves { __half a; __nv_bfloat16 b; __half2 c; };
struct Scaled { __nv_fp8_e4m3 q[4]; float scale; };
struct Linked { const float* data; Color color; const int n = 3; };
struct OwnHalf { unsigned short bits; };
struct Wave { cuda::std::complex<float> z; };
struct Matrix { float m[16][16]; };
struct __align__(16) Wide { float x, y, z; };
struct Derived : Point { int extra; };
union Word { int i; float f; };
struct HasUnion { float first; Word word; };
struct Bits { unsigned a : 4, b : 28; float f; };
struct Built { float x, y; __device__ Built() {} };
struct Empty {};
struct OnEmpty : Empty { char c; double d; };
#pragma pack(1)
struct Packed { char c; float f; char d[3]; };
"""


def record(*fields):
    return np.dtype([(f"f{n}", field) for n, field in enumerate(fields)], align=True)


E4M3, E5M2, BF16 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.bfloat16

# Each type: the dtypes that it reads as they were meant, and those that it would misread
CASES = {
    "Point": (["f4", "c8", record("f4", "f4"), "u1", "V8"], ["i4", "f8", "f2", record("f4", "i4")]),
    "Mixed": ([record("f4", "i4"), record("f4", "u4")], ["f4", "i4", record("i4", "f4")]),
    "Tagged": ([record("f8", "?"), record("f8", "i4"), record("f8", "u1", "V7")], ["f8"]),
    "Nested": (
        [record("S1", ("f4", (2, 2)), record("f4", "i4"))],
        [record("S1", ("f4", (2, 2)), "f4", "f4"), record("S1", ("i4", 4), "f4", "i4")],
    ),
    "Pixel": (["u1", "u4"], ["f4", "i4"]),
    "Padded": (["f4"], ["i4"]),
    "Halves": ([record("f2", BF16, ("f2", 2)), "u2"], ["f2", "f4", record(BF16, "f2", "u4")]),
    "Scaled": ([record((E4M3, 4), "f4"), record("u4", "f4")], [record((E5M2, 4), "f4")]),
    "Linked": ([record("u8", "i4", "i4")], [record("u8", "i8"), record("f8", "i4", "i4")]),
    "OwnHalf": (["f2", BF16, "u2"], []),
    "__int128": (["u8", "V16"], ["f8"]),
    "Wave": (["c8", "f4"], ["f8"]),
    "Matrix": (["f4"], ["i4"]),
    "Wide": (["f4", record("f4", "f4", "f4", "i4")], ["i4"]),
    "Derived": ([record("f4", "f4", "i4")], ["f4"]),
    "HasUnion": (["f4", record("f4", "i4")], ["i4"]),
    "__nv_fp8_e4m3": ([E4M3, "u1"], [E5M2, ml_dtypes.float8_e4m3fnuz, "i1", "?"]),
    "__nv_fp8_e5m2": ([E5M2], [E4M3]),
    "__nv_fp8x4_e5m2": ([E5M2, "u1", "u4"], [E4M3, "f4", "f2"]),
    # Nothing is known of these but their size.
    "Word": (["i4", "f4"], []),
    "Bits": ([record("u4", "f4")], []),
    "Built": (["f4", "i4"], []),
    "OnEmpty": ([record("S1", "f8")], []),
    "Packed": ([np.dtype("S1,f4,S3")], []),
}


@pytest.fixture(scope="module")
def parameters():
    try:
        toolkit.find_nvrtc()
    except BackendUnavailable as error:
        pytest.skip(str(error))
    listed = ", ".join(f"{name}, const {name}*" for name in CASES)
    source = f"{SOURCE}\n__global__ void k({listed}) {{}}"
    found = entry_of(source, options=["--device-int128"]).parameters
    return {name: found[2 * at : 2 * at + 2] for at, name in enumerate(CASES)}


def filling(dtype, ctype):
    return np.zeros(ctype.size // np.dtype(dtype).itemsize, dtype)


@pytest.mark.parametrize("name", CASES)
def test_an_array_is_refused_only_if_a_member_would_misread_it(parameters, name):
    (value, pointer), (right, wrong) = (p.type for p in parameters[name]), CASES[name]
    for dtype in right:
        assert bind(pointer, filling(dtype, value)).staged, dtype
    for dtype in wrong:
        assert '.view("uint8")' in str(refusal(pointer, filling(dtype, value))), dtype
        assert bind(pointer, filling(dtype, value).view("uint8")).staged


def test_a_value_is_checked_in_the_same_way(parameters):
    class Swapped(ctypes.Structure):
        _fields_ = (("id", ctypes.c_int), ("mass", ctypes.c_float))

    mixed, narrow = parameters["Mixed"][0].type, parameters["__nv_fp8_e4m3"][0].type
    assert bind(mixed, np.zeros(1, record("f4", "i4"))).arguments == bytes(8)
    assert "has `float32` at byte 0, where it was given int32" in str(refusal(mixed, Swapped()))
    assert bind(mixed, bytes(Swapped())).arguments == bytes(8)
    either = np.dtype({"names": ["i", "f"], "formats": ["i8", "f8"], "offsets": [0, 0]})
    assert bind(mixed, np.zeros(1, either)).arguments == bytes(8)
    assert bind(narrow, E4M3(1)).arguments == b"\x38"
    assert "float8_e5m2" in str(refusal(narrow, E5M2(1)))


def test_a_ctypes_struct_may_inherit_its_first_members(parameters):
    class Base(ctypes.Structure):
        _fields_ = (("mass", ctypes.c_float),)

    class Derived(Base):
        _fields_ = (("id", ctypes.c_int),)

    value = Derived(1.5, 2)
    assert bind(parameters["Mixed"][0].type, value).arguments == bytes(value)


@pytest.mark.parametrize(
    ("narrow", "is_read_as_meant"),
    [(ctypes.c_bool, True), (ctypes.c_uint16, True), (ctypes.c_int16, False)],
)
def test_a_values_zero_padding_widens_a_field_with_no_sign(parameters, narrow, is_read_as_meant):
    class Narrow(ctypes.Structure):
        _fields_ = (("mass", ctypes.c_float), ("id", narrow))

    mixed, value = parameters["Mixed"][0].type, Narrow(1.5, 1)
    if is_read_as_meant:
        assert np.frombuffer(bind(mixed, value).arguments, "f4, i4").item() == (1.5, 1)
    else:
        assert "has `int32` at byte 4, where it was given int16" in str(refusal(mixed, value))


def test_other_padding_widens_nothing(parameters):
    (value, pointer), dtype = (p.type for p in parameters["Mixed"]), record("f4", "?")
    assert "given bool" in str(refusal(value, np.frombuffer(bytes(7) + b"\1", dtype)))
    assert "given bool" in str(refusal(pointer, np.zeros(4, dtype)))
    for next_door in record("f4", "?", "?"), record("f4", "u2", "u2"):
        assert "at byte 4" in str(refusal(value, np.zeros(1, next_door)))


def test_only_the_structs_with_unknown_members_are_listed_as_unchecked(parameters):
    unknown = {name for name in CASES if reconcile("k", None, parameters[name])[1]}
    assert unknown == {"Matrix", "HasUnion", "Word", "Bits", "Built", "OnEmpty", "Packed"}


def test_a_signature_can_name_an_8_bit_float(parameters):
    assert "float8_e5m2" in str(refusal("const __nv_fp8_e4m3*", np.zeros(2, E5M2)))
    found = parameters["__nv_fp8_e4m3"]
    reconcile("k", parse_signature("__nv_fp8_e4m3, const __nv_fp8_e4m3*"), found)
    with pytest.raises(ValidationError, match="Correct the signature"):
        reconcile("k", parse_signature("__nv_fp8_e4m3, const __nv_fp8_e5m2*"), found)


ODD_BODIES = [
    "struct N { N() = delete; __device__ N(int) {} } n; float f;",
    "struct G { template <class T> __device__ G(T) {} int v; } g; float f;",
    "float& reference; int i;",
    "const float& reference; int i;",
    "union { int i; float f; }; double d;",
    "struct { int i; float f; }; double d;",
    "volatile int flag; float (*function)(float); int S::*member;",
    "S* next; struct Unknown* other;",
    "__device__ virtual void f() {} int i;",
    "private: int hidden; public: float shown;",
    "int : 8; char c; alignas(16) float f;",
    "template <class T> struct Box { T t[2]; }; Box<Box<char>> boxes;",
    "struct A { struct B { struct C { struct D { int i; } d[3]; } c[3]; } b[3]; } a[3];",
    "struct M { M(const M&) = delete; M() = default; int i; } m; float f;",
    "struct X { __device__ explicit X(float) {} X() = default; float x; } x; enum { e } kind;",
    "[[deprecated]] int old; static constexpr int k = 1; struct {} empty;",
]


@pytest.mark.usefixtures("parameters")
def test_no_struct_is_too_odd_to_be_described():
    source = "".join(f"namespace n{n} {{ struct S {{ {b} }}; }}" for n, b in enumerate(ODD_BODIES))
    names = [f"n{n}::S*" for n in range(len(ODD_BODIES))]
    found = entry_of(f"{source} __global__ void k({', '.join(names)}) {{}}").parameters
    assert [parameter.type.name for parameter in found] == names
