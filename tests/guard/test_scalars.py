import ctypes
import enum
import math
import random
import struct

import ml_dtypes
import numpy as np
import pytest

from gpusched import ValidationCode as Code
from gpusched._describe.access import pointer, read
from gpusched._describe.parameters import Kind
from gpusched._guard.deferred import capture
from guard.array_fakes import GPU, Interface, bind, binder, refusal, sized


class Colour(enum.Enum):
    GREEN = 2


class Params(ctypes.Structure):
    _fields_ = (("tag", ctypes.c_uint8), ("scale", ctypes.c_double))


class Float3(ctypes.Structure):
    _fields_ = tuple((axis, ctypes.c_float) for axis in "xyz")


PARAMS = sized(Kind.STRUCT, 16, "Params")
RECORD = np.dtype([("tag", "u1"), ("scale", "f8")], align=True)
XYZ = struct.pack("<3f", 1, 2, 3)


@pytest.mark.parametrize(
    ("ctype", "value", "expected"),
    [
        ("float", 2.0, "00000040"),
        ("float", 2, "00000040"),
        ("float", np.float64(2), "00000040"),
        ("float", np.array(2.0), "00000040"),
        ("float", ml_dtypes.bfloat16(2), "00000040"),
        ("float", -math.inf, "000080ff"),
        ("float", np.uint32(0x7F800001).view("f4"), "0100807f"),
        ("double", np.float32(2), "0000000000000040"),
        ("half", 1.5, "003e"),
        ("half", np.uint16(0x7C01).view("f2"), "017c"),
        ("nv_bfloat16", 1.5, "c03f"),
        ("nv_bfloat16", -0.0, "0080"),
        ("nv_bfloat16", math.nan, "c07f"),
        ("nv_bfloat16", 1 + 2**-8 + 2**-40, "813f"),
        ("bool", True, "01"),
        ("bool", np.True_, "01"),
        ("bool", 0, "00"),
        ("char", b"A", "41"),
        ("char", -1, "ff"),
        ("char", 255, "ff"),
        ("int", True, "01000000"),
        ("int", np.uint64(7), "07000000"),
        ("int", ctypes.c_long(-2), "feffffff"),
        ("int", Colour.GREEN, "02000000"),
        ("__int128", -2, "fe" + "ff" * 15),
        ("cuComplex", 1 - 2j, "0000803f000000c0"),
        ("cuComplex", 1, "0000803f00000000"),
        ("float2", np.complex128(1 - 2j), "0000803f000000c0"),
        ("cuDoubleComplex", np.complex64(2j), "0" * 30 + "40"),
        ("half2", (1.5, 0), "003e0000"),
        ("uchar4", [1, 2, 3, 255], "010203ff"),
    ],
)
def test_a_value_becomes_the_declared_type_bit_for_bit(ctype, value, expected):
    assert bind(ctype, value).arguments.hex() == expected


@pytest.mark.parametrize("name", [f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)])
def test_integers_bind_to_their_limits_and_no_further(name):
    limits = np.iinfo(name)
    for value in (limits.min, limits.max):
        assert bind(f"{name}_t", value).arguments == np.array(value, name).tobytes()
    for value in (limits.min - 1, limits.max + 1):
        error = refusal(f"{name}_t", value)
        assert (error.code, error.requested) == (Code.ARGUMENT_RANGE, value)
        assert error.limit == (limits.min, limits.max)


@pytest.mark.parametrize(
    ("ctype", "value"),
    [
        ("int", np.int64(2**31)),
        ("unsigned", np.int8(-1)),
        ("bool", 2),
        ("half", 65520.0),
        ("float", 1e39),
        ("nv_bfloat16", 3.4e38),
        ("nv_bfloat16", 1.7976931348623157e308),
        ("cuComplex", 1e39j),
        ("uchar4", (0, 0, 0, 256)),
        pytest.param("double", 10**5000, id="huge float"),
        pytest.param("int", 10**5000, id="huge int"),
    ],
)
def test_a_value_that_would_wrap_or_overflow_is_refused(ctype, value):
    assert refusal(ctype, value).code is Code.ARGUMENT_RANGE


@pytest.mark.parametrize(
    ("ctype", "value"),
    [
        ("int", 2.0),
        ("int", np.float32(2)),
        ("int", None),
        ("int", "2"),
        ("int", np.timedelta64(2, "ns")),
        ("int", np.ones(1, "i4")),
        ("int", Interface((), "<i4")),
        ("int", read(2)),
        ("size_t", pointer(256)),
        ("bool", 1.0),
        ("float", 1j),
        ("float", None),
        ("float3", (1, 2)),
        ("float3", 1j),
        ("float3", 1.0),
        ("float", np.zeros(1, [("x", "f4")])[0]),
        ("float3", np.zeros(1, "i4,i4,i4")[0]),
        ("int2", (1, 2.0)),
        ("float*", 4096),
        ("float*", np.float32(1)),
        ("float*", [1.0, 2.0]),
    ],
)
def test_the_wrong_sort_of_value_is_refused(ctype, value):
    assert refusal(ctype, value).code is Code.ARGUMENT_TYPE


def test_bfloat16_rounds_as_ml_dtypes_does():
    rng = random.Random(0)
    target = binder("nv_bfloat16")
    for _ in range(5000):
        low = rng.choice([0x8000, 0x7FFF, 0x8001, rng.getrandbits(16)])
        value = np.uint32(rng.getrandbits(1) << 31 | rng.randrange(0x7F7F) << 16 | low).view("f4")
        assert target.bind((float(value),)).arguments == value.astype(ml_dtypes.bfloat16).tobytes()


def test_arguments_lie_at_their_offsets_with_zeros_between():
    bound = bind("char, double, short, float4, bool", 1, 2.0, 3, (4, 5, 6, 7), True)
    assert bound.arguments == struct.pack("<b7xdh14x4f?", 1, 2, 3, 4, 5, 6, 7, True)
    assert (bound.spans, bound.producers, bound.staged) == ([], (), ())


@pytest.mark.parametrize(
    "value",
    [
        Float3(1, 2, 3),
        (ctypes.c_float * 3)(1, 2, 3),
        np.array([1.0, 2, 3]),
        np.array([(1, 2, 3)], "f4,f4,f4"),
        np.array([(1, 2, 3)], "f4,f4,f4")[0],
        XYZ,
    ],
)
def test_a_vector_is_given_in_any_of_its_forms(value):
    assert bind("float3", value).arguments == XYZ


def test_a_struct_is_given_as_a_record_a_structure_or_bytes():
    expected = struct.pack("<B7xd", 1, 2.5)
    records = np.frombuffer(expected, RECORD)
    for value in (Params(1, 2.5), records, records[0], expected):
        assert bind(PARAMS, value).arguments == expected


def test_a_struct_without_its_padding_is_refused():
    error = refusal(PARAMS, np.zeros(1, "u1,f8")[0])
    assert (error.requested, error.limit) == (9, 16)
    assert "align=True" in str(error)


@pytest.mark.parametrize("dtype", [">f8,>f8", "O,f8", [("v", ">f8", 2)]])
def test_a_record_that_the_device_would_misread_is_refused(dtype):
    assert refusal(PARAMS, np.zeros(1, dtype)[0]).code is Code.ARGUMENT_TYPE


def test_values_are_copied_at_the_call_even_if_binding_comes_later():
    records = np.array([(1, 2, 3)], "f4,f4,f4")
    structure, items, row = Float3(1, 2, 3), [1, 2, 3], np.array([1.0, 2, 3])
    captured = capture((records, records[0], structure, items, row), GPU)
    records[0] = (9, 9, 9)
    structure.x = items[0] = row[0] = 9
    assert bind(", ".join(["float3"] * 5), *captured).arguments == XYZ * 5


def test_ptx_integers_may_have_either_sign_but_are_not_floats():
    word = sized(Kind.INTEGER_BITS, 4)
    assert bind(word, -1).arguments == bind(word, 2**32 - 1).arguments == b"\xff" * 4
    assert refusal(word, 2**32).code is Code.ARGUMENT_RANGE
    assert refusal(word, 1.0).code is Code.ARGUMENT_TYPE
    assert refusal(word, Interface()).code is Code.ARGUMENT_TYPE


def test_where_only_the_size_is_known_the_value_gives_the_type():
    four, eight = sized(Kind.BITS, 4), sized(Kind.BITS, 8)
    assert bind(four, 2.0).arguments == struct.pack("<f", 2)
    assert bind(eight, 2.0).arguments == struct.pack("<d", 2)
    assert bind(eight, -2).arguments == struct.pack("<q", -2)
    assert bind(eight, np.int64(2)).arguments == struct.pack("<q", 2)
    assert bind(eight, b"12345678").arguments == b"12345678"
    assert bind(eight, None).arguments == bytes(8)
    assert refusal(four, np.float64(2)).limit == 4
    assert refusal(four, None).code is Code.ARGUMENT_TYPE


def test_a_missing_or_extra_argument_is_refused():
    few, many = refusal("float* x, int n", None), refusal("float* x, int n", None, 1, 2)
    assert (few.code, few.requested, few.limit) == (Code.ARGUMENT_COUNT, 1, 2)
    assert "(float* x, int n)" in str(few)
    assert "argument 2 (n)" in str(few)
    assert (many.code, many.requested) == (Code.ARGUMENT_COUNT, 3)


def test_a_swapped_pointer_and_integer_name_the_parameter():
    x = np.zeros(8, "f4")
    assert "argument 1 (x) is `float*` but was given the int 8" in str(
        refusal("float* x, int n", 8, x)
    )
    assert "argument 1 (n) is `int` but was given an array" in str(refusal("int n, float* x", x, 8))


@pytest.mark.parametrize(
    ("signature", "args"),
    [
        ("float* x, int n", ((None, 1),)),
        ("float* x", ((None,),)),
        ("float* x, int n", ((1,), (32,), (None, 1))),
        ("float* x, int m, int n", ((1,), (32,), (None, 1, 2))),
    ],
)
def test_arguments_in_one_tuple_are_refused_with_the_right_form(signature, args):
    assert "launch(kernel, *args" in str(refusal(signature, *args))
