"""Following a refusal's advice, word for word, gives an argument that holds what was meant."""

import array
import re

import ml_dtypes
import numpy as np
import pytest

import gpusched
from gpusched import ArgumentError, pointer, read, strided, unordered
from gpusched.testing import ScriptedBackend, stub_kernel
from guard.array_fakes import DEVICE, Interface, bind, refusal
from guard.test_dlpack import OldDlpack, OnlyDlpack

pytestmark = pytest.mark.anyio

CONVERT = r"Convert it with (.+?)(?:, and keep.*)?\.(?: If|$)"
REINTERPRET = r"(?:bytes with|raw bits, pass) (.+?)(?: instead)?\.$"
COPY = r"Copy it with (.+?), or"
VALUES = np.arange(8)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def sched():
    backend = ScriptedBackend()
    async with gpusched.Scheduler(backend) as scheduler:
        yield scheduler, backend


async def follow(sched, parameter, x, pattern, expected, **names):
    """Launch with `x`, do as the refusal says, and check the bytes that the kernel then gets."""
    (sched, backend), seen = sched, []
    kernel = stub_kernel("k", parameter)
    backend.implement("k", lambda work: seen.append(work.array(0, "u1", len(expected)).tobytes()))
    with pytest.raises(ArgumentError) as caught:
        await sched.launch(kernel, x, total_threads=1)

    advice = re.search(pattern, str(caught.value))[1]
    source = f"x{advice}" if advice.startswith(".") else advice
    mended = eval(source, {"x": x, "np": np, "ml_dtypes": ml_dtypes, **names})
    await sched.launch(kernel, mended, total_threads=1)
    assert seen == [expected]
    return str(caught.value)


@pytest.mark.parametrize(
    ("parameter", "x", "dtype"),
    [
        ("const float*", VALUES.astype("f8"), "f4"),
        ("float*", VALUES, "f4"),
        ("const int*", VALUES, "i4"),
        ("const float*", VALUES.astype(">f4"), "f4"),
        ("const nv_bfloat16*", VALUES.astype("f4"), ml_dtypes.bfloat16),
        ("const __nv_fp8_e4m3*", VALUES.astype(ml_dtypes.float8_e5m2), ml_dtypes.float8_e4m3fn),
        ("const __nv_fp8_e5m2*", VALUES.astype("f4"), ml_dtypes.float8_e5m2),
        ("const float*", array.array("d", VALUES), "f4"),
        ("const float*", OnlyDlpack(VALUES), "f4"),
    ],
)
async def test_values_are_converted(sched, parameter, x, dtype):
    await follow(sched, parameter, x, CONVERT, VALUES.astype(dtype).tobytes())


async def test_complex_values_keep_their_imaginary_parts(sched):
    x = VALUES * (1 + 2j)
    await follow(sched, "const float2*", x, CONVERT, x.astype("c8").tobytes())


async def test_a_device_array_is_converted_by_way_of_the_host(sched):
    x = await sched[0].to_device(VALUES)
    kernel, sched = stub_kernel("k", "const float*"), sched[0]
    with pytest.raises(ArgumentError, match=r'to_host, then astype\("float32"\), then to_device'):
        await sched.launch(kernel, x, total_threads=1)
    x = await sched.to_device((await sched.to_host(x)).astype("float32"))
    await sched.launch(kernel, x, total_threads=1)


@pytest.mark.parametrize(
    ("parameter", "x"),
    [
        ("const uchar4*", VALUES.astype("u4") * 0x01020304),
        ("const half2*", VALUES.astype("f2").view("u4")),
        ("const float*", (VALUES * 1j).astype("c8")),
        ("const unsigned char*", VALUES.astype(ml_dtypes.float8_e4m3fn)),
        ("const float*", VALUES.astype("i4").view("i4,i4")),
        ("const char*", VALUES),
    ],
)
async def test_packed_data_is_never_cast(sched, parameter, x):
    assert "astype" not in await follow(sched, parameter, x, REINTERPRET, x.tobytes())


@pytest.mark.parametrize(
    ("parameter", "x"),
    [
        ("const unsigned*", VALUES.astype("u1").reshape(2, 4)),
        ("const unsigned char*", VALUES.astype("f4")),
        ("const nv_bfloat16*", VALUES.astype("u2")),
        ("const int4*", VALUES.astype("f2")),
        ("const float*", bytearray(range(8))),
    ],
)
async def test_what_may_be_packed_is_offered_both_ways(sched, parameter, x):
    assert "astype" in await follow(sched, parameter, x, REINTERPRET, bytes(x))


async def test_a_device_array_is_reinterpreted_in_place(sched):
    x = await sched[0].to_device(VALUES.astype("u4"))
    await follow(sched, "const uchar4*", x, REINTERPRET, VALUES.astype("u4").tobytes())


async def test_a_strided_device_array_is_copied_by_the_scheduler(sched):
    kernel, sched = stub_kernel("k", "const long*"), sched[0]
    x = (await sched.to_device(VALUES))[::2]
    with pytest.raises(ArgumentError, match="Copy it with the scheduler's to_device"):
        await sched.launch(kernel, x, total_threads=1)
    await sched.launch(kernel, await sched.to_device(x), total_threads=1)


async def test_a_view_is_made_contiguous(sched):
    x = VALUES.astype("f4")[::2]
    for wrapped in x, memoryview(x), OnlyDlpack(x):
        await follow(sched, "const float*", wrapped, COPY, x.tobytes())


async def test_a_tensor_gets_advice_in_its_own_words(sched):
    torch = pytest.importorskip("torch")
    x = torch.arange(8, dtype=torch.int32)
    floats, bits = VALUES.astype("f4").tobytes(), x.numpy().tobytes()
    await follow(sched, "const float*", x, CONVERT, floats, torch=torch)
    await follow(sched, "const uchar4*", x, REINTERPRET, bits, torch=torch)
    await follow(sched, "const int*", x[::2], COPY, x.numpy()[::2].tobytes())
    await follow(sched, "int*", OldDlpack(x), r"Otherwise pass (\S+)", bits, torch=torch)
    weights = x.float().requires_grad_()
    await follow(sched, "float*", weights, r"Otherwise pass (\S+)", floats)


ONES = np.ones(4, "f4")
FROZEN = np.broadcast_to(ONES, 4)


@pytest.mark.parametrize(
    ("parameter", "given", "words", "mended"),
    [
        ("float*", FROZEN, "read(x)", read(FROZEN)),
        ("float*", FROZEN, "a writable copy", FROZEN.copy()),
        ("float*", ONES[::2], "strided(x)", strided(ONES[::2])),
        ("float*", np.ma.array(ONES), "Fill the masked", np.ma.array(ONES).filled()),
        ("float*", ONES.astype(object), "numeric type", ONES.astype(object).astype("f4")),
        ("float*", unordered(ONES), "Leave out unordered()", ONES),
        ("float*", DEVICE, "pointer(address)", pointer(DEVICE)),
        ("float**", ONES, "addresses as uint64", np.array([DEVICE], "u8")),
        ("float4*", ONES.reshape(2, 2), "multiple of 4", ONES),
        (
            "float4*",
            Interface(address=DEVICE + 4),
            "multiple of 16",
            Interface(address=DEVICE + 16),
        ),
        ("float x[5]", ONES, "a larger array", np.ones(5, "f4")),
        ("float", ONES[:1], "x.item()", ONES[:1].item()),
        ("float", read(1.0), "the value alone", 1.0),
        ("float2", (1, 2, 3), "a tuple of 2", (1, 2)),
        ("int", 1.0, "an integer", 1),
        ("short", 1 << 15, "-32768 to 32767", 32767),
    ],
)
def test_advice_in_words_leads_to_an_argument_that_is_accepted(parameter, given, words, mended):
    assert words in str(refusal(parameter, given))
    assert bind(parameter, mended).arguments


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "make",
    [
        lambda torch: torch.ones(2, dtype=torch.cfloat).conj(),
        lambda torch: torch.ones(1, dtype=torch.cfloat).conj().imag,
        lambda torch: torch.eye(2).to_sparse(),
        lambda torch: torch.nested.nested_tensor([torch.ones(2)]),
        lambda torch: torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.qint8),
    ],
)
def test_each_method_that_is_advised_for_an_unusual_tensor_gives_a_usual_one(make):
    x = make(pytest.importorskip("torch"))
    methods = re.findall(r" (\.\w+\(\d?\))", str(refusal("const void*", x)))
    assert methods
    for method in methods:
        assert bind("const void*", eval(f"x{method}")).staged
