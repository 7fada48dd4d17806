import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from gpusched import ArgumentError
from gpusched import ValidationCode as Code
from gpusched._describe.access import READ, READWRITE, pointer, read
from gpusched._guard.arrays import address_of, inspect, named_stream
from gpusched._guard.deferred import capture
from guard.array_fakes import (
    CAPTURING,
    CPU,
    DEVICE,
    GPU,
    MANAGED,
    OTHER_DEVICE,
    PINNED,
    PINNED_ON_DEVICE,
    UNMAPPED,
    CudaParameter,
    CudaTensor,
    CupyArray,
    Interface,
    OwnArray,
    as_tuples,
    bind,
    install_frameworks,
    refusal,
    touched,
)


@pytest.fixture
def current(monkeypatch):
    return install_frameworks(monkeypatch)


def handles(producers):
    return [handle for handle, _ in producers]


def test_the_guard_imports_no_framework():
    script = (
        # A .pth file of cuda-bindings 12 imports the empty `cuda` namespace as Python starts.
        "import sys; sys.modules.pop('cuda', None); import gpusched._guard.binding;"
        "assert not {'cuda', 'cupy', 'torch', 'jax', 'ml_dtypes'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, [1]),
        ({"stream": None}, [1]),
        ({"stream": 1}, [1]),
        ({"stream": 2}, [1]),
        ({"stream": 0x50}, [0x50]),
        ({"version": 2}, [1]),
    ],
)
def test_the_interface_names_its_producer(fields, expected):
    assert handles(bind("float*", Interface(**fields), place=CPU).producers) == expected


def test_an_interface_keeps_its_own_stream_alive():
    source = Interface(stream=0x50)
    assert bind("float*, float*", source, Interface(stream=0x50)).producers == ((0x50, source),)


def test_an_interface_may_describe_records():
    source = Interface(typestr="|V8", descr=[("x", "<f4"), ("y", "<f4")])
    assert inspect(source, GPU, "x").dtype.names == ("x", "y")


def test_managed_and_pinned_memory_are_used_in_place():
    assert inspect(Interface(address=MANAGED), GPU, "x").address == MANAGED
    pinned = inspect(Interface(address=PINNED + 8), GPU, "x")
    assert (pinned.address, pinned.end) == (PINNED_ON_DEVICE + 8, PINNED_ON_DEVICE + 40)


@pytest.mark.parametrize("address", [0, 4096, OTHER_DEVICE, UNMAPPED, OTHER_DEVICE - 4])
def test_an_interface_is_not_believed_about_its_memory(address):
    assert refusal("float*", Interface(address=address)).code is Code.ARRAY_MEMORY


@pytest.mark.parametrize(
    "fields",
    [
        {"shape": (-1,)},
        {"shape": None},
        {"shape": (2**70,)},
        {"strides": (4, 4)},
        {"typestr": "nonsense"},
        {"address": "here"},
        {"address": -8},
        {"stream": -1},
        {"data": None},
    ],
)
def test_a_malformed_interface_gets_an_error_of_ours(fields):
    error = refusal("float* x", Interface(**fields))
    assert str(error).startswith("k: argument 1 (x) is a Interface that could not be read")


def test_a_released_array_is_refused():
    gone, parent_gone = OwnArray(), OwnArray()
    captured = capture((gone, parent_gone), GPU)
    gone._view.owner.released = gone._view.owner.was_closed = True
    parent_gone._view.owner.released = True
    for array in captured:
        assert "released" in str(refusal("float*", array))


def test_another_schedulers_array_is_refused_with_the_way_across():
    assert "cupy.asarray" in str(refusal("float*", OwnArray(place=CPU)))


@pytest.mark.parametrize("make", [CupyArray, CudaTensor])
def test_a_framework_array_must_be_on_this_gpu(current, make):
    elsewhere = refusal("float*", make(address=OTHER_DEVICE, device=1))
    assert (elsewhere.code, elsewhere.requested, elsewhere.limit) == (Code.ARRAY_MEMORY, 1, 0)
    assert "the cpu backend cannot reach" in str(refusal("float*", make(), place=CPU))


def test_managed_cupy_memory_belongs_to_no_one_device(current):
    assert bind("float*", CupyArray(address=MANAGED, device=1)).spans[0].start == MANAGED


@pytest.mark.parametrize(
    ("cupy", "torch", "expected"),
    [(0, 0, [1]), (2, 0, [1]), (0x50, 0x50, [0x50]), (0x50, 0, [0x50, 1]), (0, 0x60, [1, 0x60])],
)
def test_each_framework_gives_its_current_stream_once(current, cupy, torch, expected):
    current.cupy, current.torch = cupy, torch
    bound = bind("float*, float*, float*", CupyArray(), CudaTensor(), CupyArray())
    assert handles(bound.producers) == expected


def test_pytorchs_public_stream_serves_if_the_private_one_goes(current, monkeypatch):
    public = SimpleNamespace(
        is_initialized=lambda: True, current_stream=lambda device: SimpleNamespace(cuda_stream=0x70)
    )
    monkeypatch.setitem(sys.modules, "torch._C", SimpleNamespace())
    monkeypatch.setitem(sys.modules, "torch.cuda", public)
    assert handles(bind("float*", CudaTensor()).producers) == [0x70]


def test_capture_fixes_the_streams_that_were_current_at_the_call(current):
    current.cupy, current.torch = 0x50, 0x60
    captured = capture((read(CupyArray()), CudaTensor(), 3), GPU)
    current.cupy = current.torch = 0x70
    bound = bind("float*, float*, int", *captured)
    assert handles(bound.producers) == [0x50, 0x60]
    assert [span.access for span in bound.spans] == [READ, READWRITE]
    assert handles(touched(captured[:2], GPU, "touches")[1]) == [0x50, 0x60]
    assert inspect(captured[1], GPU, "x") is captured[1]


def test_capture_leaves_a_refusal_to_bind(current):
    args = (CupyArray(address=OTHER_DEVICE, device=1), "text", None, np.float32(1))
    assert all(a is b for a, b in zip(capture(args, GPU), args, strict=True))


def test_a_capturing_stream_is_refused(current):
    current.cupy = current.torch = CAPTURING
    for array in (CupyArray(), CudaTensor(), Interface(stream=CAPTURING)):
        assert refusal("float*", array).code is Code.STREAM
        with pytest.raises(ArgumentError, match="being captured"):
            capture((array,), GPU)


def test_a_cuda_parameter_may_be_read_but_not_written(current):
    assert bind("const float*", CudaParameter()).spans[0].access == READ
    assert ".detach()" in str(refusal("float*", CudaParameter()))


def test_touches_default_to_reading_and_writing():
    table, state = Interface(stream=0x50), OwnArray(address=DEVICE + 256)
    spans, producers = touched([read(table), state], GPU, "touches")
    assert [span[:3] for span in as_tuples(spans)] == [
        (DEVICE, DEVICE + 32, READ),
        (DEVICE + 256, DEVICE + 288, READWRITE),
    ]
    assert producers == ((0x50, table),)


@pytest.mark.parametrize(
    ("objs", "code"),
    [
        ([np.zeros(3)], Code.ARRAY_MEMORY),
        ([Interface(read_only=True)], Code.ARRAY_READ_ONLY),
        ([pointer(DEVICE)], Code.ARRAY_EXTENT),
        ([3], Code.ARGUMENT_TYPE),
        (Interface(), Code.ARGUMENT_TYPE),
    ],
)
def test_touches_take_only_device_memory_of_a_known_size(objs, code):
    with pytest.raises(ArgumentError, match=r"^k: touches") as caught:
        touched(objs, GPU, "k: touches")
    assert caught.value.code is code


def instance(name, **members):
    return type(name, (), members)()


@pytest.mark.parametrize(
    "stream",
    [
        0x50,
        np.uint64(0x50),
        instance("Anything", __cuda_stream__=lambda self: (0, 0x50)),
        instance("Anything", __cuda_stream__=(0, 0x50)),
        instance("Stream", cuda_stream=0x50),
        instance("ExternalStream", ptr=0x50),
    ],
)
def test_a_stream_is_named_in_any_frameworks_way(stream):
    assert named_stream(stream) == (0x50, stream)


def test_every_default_stream_is_the_legacy_one():
    assert [named_stream(handle)[0] for handle in (0, 1, 2)] == [1, 1, 1]


@pytest.mark.parametrize(
    "stream",
    [
        *(-1, 2**64, True, "0", 1.0, None),
        instance("Event", ptr=0x50),
        instance("Future", __cuda_stream__=lambda self: (1, 0x50)),
    ],
)
def test_what_is_not_a_stream_is_refused(stream):
    with pytest.raises(ArgumentError) as caught:
        named_stream(stream)
    assert caught.value.code is Code.STREAM


def test_an_address_is_given_for_classifying_even_if_a_launch_would_refuse_it(current):
    current.cupy = CAPTURING
    host = np.zeros(2)
    for target, address in [
        (np.uint64(4096), 4096),
        (pointer(4096), 4096),
        (host, host.ctypes.data),
        (OwnArray(), DEVICE),
        (Interface(address=PINNED), PINNED),
        (CupyArray(address=OTHER_DEVICE, device=1), OTHER_DEVICE),
        (CudaTensor(address=OTHER_DEVICE, device=1), OTHER_DEVICE),
    ]:
        assert address_of(target, GPU) == address


@pytest.mark.parametrize("target", [-1, True, "0", instance("Slow", __dlpack__=None)])
def test_what_has_no_address_at_hand_is_refused(target):
    with pytest.raises(ArgumentError):
        address_of(target, GPU)
