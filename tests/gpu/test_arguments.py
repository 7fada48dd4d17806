"""What a kernel receives is, bit for bit, what was passed."""

import ctypes
import enum
import struct

import numpy as np
import pytest

import gpusched
from gpusched import ArgumentError, Kernel, Module, ValidationCode

pytestmark = [pytest.mark.gpu, pytest.mark.anyio]

# The bytes before and after the value make it depend on the right padding.
ECHO = Module(r"""
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda/std/complex>

enum class Mode : short { fast = -3 };
struct Params { int count; float scale; double bias; };

template <class T>
__global__ void echo(unsigned char* out, unsigned char before, T value, unsigned char after) {
    out[0] = before;
    memcpy(out + 1, &value, sizeof(T));
    out[1 + sizeof(T)] = after;
}""")

STORE_PTX = """
.version 8.0
.target sm_75
.address_size 64
.visible .entry store(.param .u64 out, .param .u32 index, .param .f32 value) {
    .reg .u64 %base, %offset;
    .reg .u32 %i;
    .reg .f32 %v;
    ld.param.u64 %base, [out];
    ld.param.u32 %i, [index];
    ld.param.f32 %v, [value];
    mul.wide.u32 %offset, %i, 4;
    add.u64 %base, %base, %offset;
    st.f32 [%base], %v;
    ret;
}"""


class Mode(enum.IntEnum):
    FAST = -3


class Params(ctypes.Structure):
    _fields_ = (("count", ctypes.c_int), ("scale", ctypes.c_float), ("bias", ctypes.c_double))


PARAMS = struct.pack("<ifd", 1, 2, 3)
VALUES = [
    ("bool", True, b"\1"),
    ("signed char", -128, b"\x80"),
    ("unsigned short", 65535, b"\xff\xff"),
    ("int", np.int64(-2), struct.pack("<i", -2)),
    ("unsigned long long", 2**64 - 1, b"\xff" * 8),
    ("Mode", Mode.FAST, struct.pack("<h", -3)),
    ("float", 2.0, struct.pack("<f", 2)),
    ("float", np.uint32(0x7F800001).view("f4"), struct.pack("<I", 0x7F800001)),
    ("double", 0.1, struct.pack("<d", 0.1)),
    ("__half", 1.5, b"\x00\x3e"),
    ("__nv_bfloat16", 1.5, b"\xc0\x3f"),
    ("cuda::std::complex<float>", 1 - 2j, struct.pack("<2f", 1, -2)),
    ("cuda::std::complex<double>", 1 - 2j, struct.pack("<2d", 1, -2)),
    ("float3", (1, 2, 3), struct.pack("<3f", 1, 2, 3)),
    ("float4", (1, 2, 3, 4), struct.pack("<4f", 1, 2, 3, 4)),
    ("uchar4", (1, 2, 3, 4), b"\1\2\3\4"),
    ("Params", Params(1, 2, 3), PARAMS),
    ("Params", np.array([(1, 2, 3)], "i4,f4,f8")[0], PARAMS),
    ("float*", None, bytes(8)),
]


@pytest.mark.parametrize(("ctype", "value", "expected"), VALUES, ids=[row[0] for row in VALUES])
async def test_a_value_arrives_bit_for_bit(sched, ctype, value, expected):
    kernel = ECHO.kernel(f"echo<{ctype}>")
    out = np.zeros(len(expected) + 2, "u1")
    await sched.launch(kernel, out, 0xAA, value, 0xBB, grid=1, block=1)
    assert out.tobytes() == b"\xaa" + expected + b"\xbb"


async def test_a_struct_is_copied_at_the_call(sched):
    params, out = Params(1, 2, 3), await sched.zeros(18, "u1")
    launch = await sched.submit(ECHO.kernel("echo<Params>"), out, 0, params, 0, grid=1, block=1)
    params.count = 9
    await launch
    assert (await sched.to_host(out))[1:17].tobytes() == PARAMS


async def test_an_rgba_image_is_a_uchar4_pointer(sched):
    kernel = Kernel(
        """__global__ void swap(uchar4* pixels) {
            uchar4 p = pixels[threadIdx.x];
            pixels[threadIdx.x] = make_uchar4(p.z, p.y, p.x, p.w);
        }""",
        "swap",
    )
    image = np.arange(24, dtype="u1").reshape(2, 3, 4)
    expected = image[..., [2, 1, 0, 3]]
    await sched.launch(kernel, image, grid=1, block=6)
    np.testing.assert_array_equal(image, expected)


async def test_a_strided_write_leaves_the_gaps_alone(sched):
    kernel = Kernel(
        "__global__ void mark(int* x, int step) { x[step * int(threadIdx.x)] = threadIdx.x; }",
        "mark",
    )
    x = np.full(6, -1, "i4")
    await sched.launch(kernel, gpusched.write(gpusched.strided(x[::-2])), -2, grid=1, block=3)
    assert x.tolist() == [-1, 2, -1, 1, -1, 0]


async def test_ptx_without_a_signature_is_checked_as_far_as_it_tells(sched):
    kernel, out = Kernel.from_ptx(STORE_PTX, "store"), np.zeros(4, "f4")
    assert len((await sched.load(kernel)).unchecked) == 2
    with pytest.raises(ArgumentError):
        await sched.launch(kernel, out, 1.0, 2, grid=1, block=1)
    await sched.launch(kernel, out, 1, 2, grid=1, block=1)
    assert out.tolist() == [0, 2, 0, 0]


async def test_a_wrong_length_is_refused_and_the_device_lives_on(sched):
    kernel = Kernel.from_ptx(STORE_PTX, "store", signature="float out[i + 1], unsigned i, float v")
    out = await sched.zeros(4, "f4")
    with pytest.raises(ArgumentError) as caught:
        await sched.launch(kernel, out, 2**32 - 1, 2, grid=1, block=1)
    assert caught.value.code is ValidationCode.ARRAY_EXTENT
    await sched.launch(kernel, out, 3, 2, grid=1, block=1)
    assert (await sched.to_host(out)).tolist() == [0, 0, 0, 2]


async def test_a_raw_address_must_be_on_the_device(sched):
    cupy = pytest.importorskip("cupy")
    kernel = Kernel.from_ptx(STORE_PTX, "store")
    host, device = np.zeros(4, "f4"), cupy.zeros(4, "f4")
    cupy.cuda.Device().synchronize()
    with pytest.raises(ArgumentError) as caught:
        await sched.launch(kernel, gpusched.pointer(host.ctypes.data), 0, 2, grid=1, block=1)
    assert caught.value.code is ValidationCode.ARRAY_MEMORY

    raw = gpusched.pointer(device.data.ptr, device.nbytes, owner=device)
    await sched.launch(kernel, raw, 0, 2, grid=1, block=1)
    assert device.tolist() == [2, 0, 0, 0]
