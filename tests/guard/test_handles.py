"""Tensor maps, textures, surfaces and function pointers, with no GPU behind them."""

import enum
import struct
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from gpusched import ArgumentError, UnsupportedFeature, pointer, read
from gpusched import ValidationCode as Code
from gpusched._describe.access import READ, READWRITE
from gpusched._describe.parameters import Kind
from gpusched._describe.reconcile import reconcile
from gpusched._describe.signature import parse_signature
from gpusched._describe.tensor_map import tensor_map
from gpusched._guard.arrays import Place, inspect
from gpusched._guard.deferred import capture
from guard.array_fakes import (
    CPU,
    DEVICE,
    GPU,
    CudaTensor,
    CupyArray,
    Interface,
    OwnArray,
    as_tuples,
    bind,
    binder,
    install_frameworks,
    is_capturing,
    pointer_info,
    refusal,
    sized,
    touched,
)

MAP = sized(Kind.STRUCT, 128, "CUtensorMap")


def encode(*arguments):
    return repr(arguments).encode().ljust(128)


HOPPER = Place(0, True, "fake", pointer_info, is_capturing, encode_tensor_map=encode)


def array(shape=(8, 16), typestr="<f4", **rest):
    return Interface(shape, typestr, **rest)


def test_a_tensor_map_is_encoded_innermost_first_and_orders_its_array():
    x = array((3, 8, 16), strides=(1024, 128, 4), stream=0x50)
    swizzle = enum.IntEnum("Swizzle", {"CU_TENSOR_MAP_SWIZZLE_64B": 2})(2)
    described = tensor_map(
        read(x), box=(1, 2, 4), swizzle=swizzle, l2_promotion=256, oob_fill="nan"
    )
    for argument in described, *capture([described], HOPPER):
        bound = bind(MAP, argument, place=HOPPER)
        tiling = (16, 8, 3), (128, 1024), (4, 2, 1), (1, 1, 1)
        assert bound.arguments == encode(7, DEVICE, *tiling, 0, 2, 3, 1)
        assert as_tuples(bound.spans) == [(DEVICE, DEVICE + 2048 + 896 + 64, READ, x)]
        assert bound.producers == ((0x50, x),)


def test_a_tensor_map_leaves_its_device_array_an_array():
    x = OwnArray(place=HOPPER)
    assert bind(MAP, tensor_map(x, box=4), place=HOPPER).spans[0].access == READWRITE
    assert bind("float*", x, place=HOPPER).arguments == struct.pack("<Q", DEVICE)


@pytest.mark.parametrize(
    ("x", "options", "code"),
    [
        (np.zeros((8, 16), "f4"), {}, Code.ARRAY_MEMORY),
        (3, {}, Code.ARRAY_MEMORY),
        (array(read_only=True), {}, Code.ARRAY_READ_ONLY),
        (array((16,)), {}, Code.ARRAY_EXTENT),
        (array((0, 16)), {}, Code.ARRAY_EXTENT),
        (array(address=DEVICE + 4), {}, Code.ARRAY_ALIGNMENT),
        (array((8, 6)), {}, Code.ARRAY_LAYOUT),
        (array(strides=(4, 32)), {}, Code.ARRAY_LAYOUT),
        (array(strides=(-64, 4), address=DEVICE + 1024), {}, Code.ARRAY_LAYOUT),
        (array(typestr="<c16"), {}, Code.ARRAY_DTYPE),
        (array(typestr="<i4"), {"oob_fill": "nan"}, Code.ARRAY_DTYPE),
        (array(), {"data_type": "float16"}, Code.ARRAY_DTYPE),
        (array(), {"box": (4, 3)}, Code.ARGUMENT_RANGE),
        (array(), {"box": (4, 16), "swizzle": 32}, Code.ARGUMENT_RANGE),
        (array(), {"interleave": 16}, Code.ARGUMENT_RANGE),
    ],
)
def test_what_the_hardware_cannot_tile_is_refused(x, options, code):
    assert refusal(MAP, tensor_map(x, **{"box": (4, 4)} | options), place=HOPPER).code is code


@pytest.mark.parametrize(
    "options",
    [
        *({"box": box} for box in ((), 0, 257, (4, 2.0), (1,) * 6, "4", True)),
        *({"swizzle": swizzle} for swizzle in (16, "big", 1.5, True, 10**5000)),
        {"element_strides": (9,)},
        {"element_strides": (1, 1)},
    ],
    ids=lambda options: next(iter(options)),
)
def test_a_bad_option_is_refused_by_name(options):
    with pytest.raises(ArgumentError, match=f"tensor_map: {next(iter(options))} must"):
        tensor_map(array(), **{"box": 4} | options)


def test_a_tensor_map_is_neither_an_address_nor_an_array():
    described = tensor_map(array(), box=(4, 4))
    for parameter in "void*", "unsigned long long", sized(Kind.STRUCT, 64):
        assert "__grid_constant__" in str(refusal(parameter, described, place=HOPPER))
    with pytest.raises(ArgumentError, match="must be an array"):
        inspect(described, HOPPER, "the source")
    with pytest.raises(UnsupportedFeature, match="cpu backend"):
        binder(MAP, place=CPU).bind((described,))


class Texture(SimpleNamespace):
    pass


class Surface(SimpleNamespace):
    pass


@pytest.fixture
def current(monkeypatch):
    module = SimpleNamespace(TextureObject=Texture, SurfaceObject=Surface)
    monkeypatch.setitem(sys.modules, "cupy.cuda.texture", module)
    return install_frameworks(monkeypatch)


@pytest.mark.parametrize("parameter", ["cudaTextureObject_t", sized(Kind.INTEGER_BITS, 8)])
def test_a_texture_is_passed_as_its_handle_and_reads_its_array(current, parameter):
    current.cupy = 0x50
    texture = Texture(ptr=5, ResDesc=SimpleNamespace(arr=CupyArray(), cuArr=None))
    bound = bind(parameter, texture)
    assert bound.arguments == struct.pack("<Q", 5)
    ((start, end, access, owner),) = as_tuples(bound.spans)
    assert (start, end, access, owner.owner) == (DEVICE, DEVICE + 32, READ, texture)
    assert bound.producers[0][0] == 0x50
    assert refusal("int", texture).code is Code.ARGUMENT_TYPE


def test_a_surface_writes_what_a_texture_of_the_same_cuda_array_reads(current):
    resource = SimpleNamespace(arr=None, cuArr=SimpleNamespace(ptr=0x7000))
    (written,) = bind("cudaSurfaceObject_t", Surface(ptr=6, ResDesc=resource)).spans
    (sampled,), _ = touched([Texture(ptr=5, ResDesc=resource)], GPU, "touches")
    assert (written.start, written.end) == (sampled.start, sampled.end)
    assert written.start < written.end
    assert (written.access, sampled.access) == (READWRITE, READ)


def test_a_function_pointer_takes_an_address_that_is_in_no_memory():
    for value in pointer(0x18), 0x18, np.uint64(0x18):
        assert bind("float (*op)(float, int)", value).arguments == struct.pack("<Q", 0x18)
    assert bind("void (*)()", None).arguments == bytes(8)
    assert "sched.symbol" in str(refusal("void (*)()", OwnArray()))


def test_a_signature_may_spell_a_function_pointer_as_void_and_the_reverse():
    function, void = parse_signature("void (*f)()"), parse_signature("void* f")
    for declared, found in (function, void), (void, function):
        assert reconcile("k", declared, found)[0][0].type.is_function_pointer


@pytest.mark.parametrize("make", [CupyArray, CudaTensor])
@pytest.mark.parametrize(
    ("stream", "words"), [(0, "green context"), (0x60, "another CUDA context")]
)
def test_a_stream_of_another_context_is_refused_on_both_paths(current, make, stream, words):
    place = Place(0, True, "fake", pointer_info, is_capturing, lambda handle: handle != 0x50)
    target = binder("float*", place=place)
    current.cupy = current.torch = 0x50
    for _ in range(2):
        target.bind((make(),))
    current.cupy = current.torch = stream
    with pytest.raises(ArgumentError, match=words):
        target.bind((make(),))
