import array
import struct

import ml_dtypes
import numpy as np
import pytest

from gpusched import ValidationCode as Code
from gpusched._describe.access import (
    ACCUMULATE,
    READ,
    READWRITE,
    WRITE,
    accumulate,
    pointer,
    read,
    readwrite,
    strided,
    write,
)
from gpusched._describe.parameters import CType, Kind
from guard.array_fakes import (
    DEVICE,
    OTHER_DEVICE,
    Interface,
    OwnArray,
    as_tuples,
    bind,
    refusal,
    sized,
)

MATRIX = CType("Mat3*", Kind.POINTER, 8, 8, pointee=sized(Kind.STRUCT, 36, "Mat3"))
UNTYPED = sized(Kind.INTEGER_BITS, 8, ".u64")
GRID = np.zeros((4, 6), "f4")


@pytest.mark.parametrize(
    ("ctype", "shape", "dtype"),
    [
        ("bool*", 3, "?"),
        ("char*", 3, "u1"),
        ("char*", 3, "i1"),
        ("char*", 3, "S5"),
        ("long long*", 3, "i8"),
        ("half*", 3, "f2"),
        ("nv_bfloat16*", 3, ml_dtypes.bfloat16),
        ("nv_bfloat162*", 4, ml_dtypes.bfloat16),
        ("cuComplex*", 3, "c8"),
        ("cuComplex*", (3, 2), "f4"),
        ("double2*", 3, "c16"),
        ("uchar4*", (5, 3, 4), "u1"),
        ("float4*", 1024, "f4"),
        ("float3*", 2, "f4,f4,f4"),
        ("float**", 3, "u8"),
        ("void*", 3, ">f8"),
        ("Unknown*", 3, "M8[s]"),
        (MATRIX, (2, 3, 3), "f4"),
        (MATRIX, 72, "u1"),
        (MATRIX, 2, [("m", "f4", (3, 3))]),
        (UNTYPED, 3, "f8"),
    ],
)
def test_an_array_binds_to_a_pointer_to_its_elements(ctype, shape, dtype):
    host = np.zeros(shape, dtype)
    assert bind(ctype, host).staged[0].view.host.__array_interface__ == host.__array_interface__
    own = OwnArray(host.shape, dtype)
    (span,) = as_tuples(bind(ctype, own).spans)
    assert span == (DEVICE, DEVICE + host.nbytes, READWRITE, own._view.owner)


@pytest.mark.parametrize(
    ("ctype", "shape", "dtype"),
    [
        ("float*", 4, "i4"),
        ("float*", 4, ">f4"),
        ("float*", 4, "c8"),
        ("int*", 4, "u4"),
        ("int*", 4, "i8"),
        ("bool*", 4, "u1"),
        ("char*", 4, "i4"),
        ("half*", 4, ml_dtypes.bfloat16),
        ("nv_bfloat16*", 4, "f2"),
        ("nv_bfloat16*", 4, "u2"),
        ("uchar4*", (4, 4, 3), "u1"),
        ("uchar4*", (), "u1"),
        ("float4*", 6, "f4"),
        ("float3*", 2, "i4,i4,i4"),
        ("float**", 4, "f8"),
        ("void*", 4, "O"),
        (MATRIX, (9, 4), "f4"),
        (MATRIX, 9, [("x", "f4")]),
        (MATRIX, 2, [("m", ">f4", (3, 3))]),
        (UNTYPED, 4, ">f4"),
    ],
)
def test_elements_that_would_be_misread_are_refused(ctype, shape, dtype):
    assert refusal(ctype, np.zeros(shape, dtype)).code is Code.ARRAY_DTYPE


def test_a_wrong_dtype_names_both_types_and_the_way_out():
    error = refusal("float a, const float*", 1.0, np.zeros(4))
    assert str(error) == (
        "k: argument 2 is `const float*` but the array holds float64. "
        'Convert it with .astype("float32").'
    )
    assert (error.requested, error.limit) == ("float64", "float32")


def test_none_is_null():
    bound = bind("float*, const float*", None, read(None))
    assert (bound.arguments, bound.spans, bound.staged) == (bytes(16), [], ())


def test_an_empty_array_is_neither_ordered_nor_staged():
    bound = bind("float*, float*", np.zeros((0, 3), "f4"), OwnArray((0,)))
    assert (bound.arguments, bound.spans, bound.staged) == (struct.pack("<2Q", 0, DEVICE), [], ())


@pytest.mark.parametrize(
    ("ctype", "wrap", "access"),
    [
        ("const float*", strided, READ),
        ("float*", strided, READWRITE),
        ("float*", read, READ),
        ("float*", write, WRITE),
        ("float*", accumulate, ACCUMULATE),
        ("const float*", readwrite, READWRITE),
    ],
)
def test_access_comes_from_const_unless_a_wrapper_says_otherwise(ctype, wrap, access):
    assert bind(ctype, wrap(OwnArray())).spans[0].access == access
    assert bind(ctype, wrap(GRID)).staged[0].access == access


@pytest.mark.parametrize(
    ("view", "start", "end"),
    [
        pytest.param(GRID.T, 0, 96, id="transposed"),
        pytest.param(GRID[1:, :2], 24, 80, id="sliced"),
        pytest.param(GRID[0, ::-1], 0, 24, id="reversed"),
        pytest.param(np.broadcast_to(GRID[1], (3, 6)), 24, 48, id="broadcast"),
    ],
)
def test_a_view_is_refused_unless_strided_and_is_never_copied(view, start, end):
    error = refusal("const float*", view)
    assert error.code is Code.ARRAY_LAYOUT
    assert "strided(x)" in str(error)

    seen = bind("const float*", strided(view)).staged[0].view
    assert seen.host.__array_interface__ == view.__array_interface__
    assert (seen.start - GRID.ctypes.data, seen.end - GRID.ctypes.data) == (start, end)


def test_a_strided_write_keeps_what_is_in_its_gaps():
    backwards = Interface((4,), address=DEVICE + 24, strides=(-8,))
    bound = bind("float*", write(strided(backwards)))
    assert as_tuples(bound.spans) == [(DEVICE, DEVICE + 28, READWRITE, backwards)]
    assert bound.arguments == struct.pack("<Q", DEVICE + 24)


def test_the_stride_of_an_axis_of_one_does_not_matter():
    assert bind("float*", Interface((1, 4, 1), strides=(7, 4, 0))).spans[0].end == DEVICE + 16


def test_a_read_only_array_binds_only_for_reading():
    frozen = Interface(read_only=True)
    for ctype, argument in [("float*", frozen), ("const float*", write(frozen)), (UNTYPED, frozen)]:
        assert refusal(ctype, argument).code is Code.ARRAY_READ_ONLY
    for ctype, argument in [("const float*", frozen), (UNTYPED, read(frozen))]:
        assert bind(ctype, argument).spans[0].access == READ


def test_misaligned_device_memory_is_refused():
    assert refusal("float4*", OwnArray(address=DEVICE + 4)).code is Code.ARRAY_ALIGNMENT
    assert refusal("float*", pointer(DEVICE + 2)).code is Code.ARRAY_ALIGNMENT
    assert refusal("float4*", strided(Interface((2, 4), strides=(20, 4)))).limit == 16
    assert bind("float4*", strided(Interface((2, 4), strides=(32, 4)))).spans[0].end == DEVICE + 48


def test_a_host_array_is_misaligned_only_if_an_overlap_forces_it():
    x = np.zeros(16, "f4")
    signature = "int, float*, float4*"
    staged = bind(signature, 0, x[:1], x[1:9]).staged
    assert [(host.offset, host.alignment) for host in staged] == [(8, 4), (16, 16)]
    assert len(bind(signature, 0, x[1:], x[5:9]).staged) == 2
    assert refusal(signature, 0, x, x[1:9]).code is Code.ARRAY_ALIGNMENT


def test_buffers_are_host_arrays():
    floats = array.array("f", [1, 2])
    bound = bind("const char*, float*, unsigned char*", b"abc", floats, bytearray(2))
    bound.staged[1].view.host[0] = 5
    assert (bound.staged[0].view.host.tobytes(), floats[0]) == (b"abc", 5)
    assert refusal("char*", b"abc").code is Code.ARRAY_READ_ONLY


def test_a_masked_array_is_refused():
    assert "mask" in str(refusal("float*", np.ma.masked_array(GRID)))
    assert "mask" in str(refusal("float*", Interface(mask=Interface())))


def test_a_raw_pointer_is_ordered_if_it_has_a_size():
    raw = pointer(DEVICE, 64)
    assert as_tuples(bind("const double*", raw).spans) == [(DEVICE, DEVICE + 64, READ, raw)]
    bare = bind("double*", pointer(DEVICE))
    assert (bare.arguments, bare.spans) == (struct.pack("<Q", DEVICE), [])


def test_a_raw_pointer_with_no_size_still_keeps_its_owner():
    owner = object()
    ((_, _, access, held),) = as_tuples(bind("float*", pointer(DEVICE, owner=owner)).spans)
    assert (access, held.owner) == (READ, owner)


@pytest.mark.parametrize("raw", [pointer(4096), pointer(OTHER_DEVICE), pointer(DEVICE, 1 << 40)])
def test_a_raw_pointer_that_the_device_cannot_reach_is_refused(raw):
    assert refusal("float*", raw).code is Code.ARRAY_MEMORY


@pytest.mark.parametrize(
    "make", [lambda: GRID, lambda: OwnArray((4, 6)), lambda: pointer(DEVICE, 96)]
)
def test_an_array_must_hold_its_stated_extent(make):
    signature = "float a[m*k], int m, size_t k"
    assert bind(signature, make(), 4, np.int64(6)).arguments[8:12] == b"\4\0\0\0"
    assert bind(signature, make(), 0, 6).arguments[8:12] == bytes(4)
    error = refusal(signature, make(), 5, 5)
    assert (error.code, error.requested, error.limit) == (Code.ARRAY_EXTENT, 25, 24)
    assert "[m*k], which with m=5, k=5 is 25, but the array holds only 24" in str(error)


def test_an_extent_counts_pointees_and_for_void_counts_bytes():
    assert refusal("float4 a[n], int n", np.zeros(8, "f4"), 3).limit == 2
    assert refusal("void a[n], int n", np.zeros(8, "f4"), 33).limit == 32


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ((GRID, -4, 1), "cannot be negative"),
        ((GRID, 4, 0), "divides by zero"),
        ((None, 4, 1), "it is null"),
        ((GRID, 2**31 - 1, 1), "holds only 24"),
    ],
)
def test_an_extent_that_makes_no_sense_is_refused(args, words):
    error = refusal("float a[m/k], int m, int k", *args)
    assert error.code is Code.ARRAY_EXTENT
    assert words in str(error)
