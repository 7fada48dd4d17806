"""The binder's short path must take the usual arguments, and nothing that the long one refuses."""

import contextvars
import math
import random
import struct

import numpy as np
import pytest

from gpusched import ArgumentError
from gpusched._describe.access import accumulate, read, strided, unordered, write
from gpusched._describe.parameters import Kind, Parameter
from gpusched._guard.binding import Binder
from gpusched._guard.caller import ACTING_FOR, Caller
from gpusched._guard.rules import Rules
from guard.array_fakes import (
    CAPTURING,
    CPU,
    DEVICE,
    GPU,
    CudaParameter,
    CudaTensor,
    CupyArray,
    OwnArray,
    binder,
    install_frameworks,
    sized,
    summary,
)

NUMBERS = [
    *(0, 1, 2, 8, 9, -1, 255, 2**31, 2**32, 2**63, -(2**63), 2**64, True, None, 1j, (1, 2)),
    *(0.5, -0.0, 1e5, 1e39, math.inf, math.nan, b"A"),
    *(np.int64(4), np.float32(2), np.float64(2), np.uint32(0x7F800001).view("f4"), np.True_),
]


@pytest.fixture
def current(monkeypatch):
    return install_frameworks(monkeypatch)


@pytest.mark.parametrize(("make", "stream_reads"), [(CupyArray, 1), (CudaTensor, 1), (OwnArray, 0)])
def test_usual_arguments_take_the_short_path(current, monkeypatch, make, stream_reads):
    target = binder("const float a[n], const float4* b, float* c, int n, float2 v, float s")
    args = (make(), make(), write(make()), np.int32(8), (1, 2), 0.5)
    expected = summary(target.bind(args))

    monkeypatch.delattr(Rules, "bind")
    current.reads = 0
    assert summary(target.bind(args)) == expected
    assert current.reads == stream_reads


def test_touches_and_exported_arrays_take_the_short_path(current, monkeypatch):
    target, exported = binder("float* pool"), OwnArray()
    exported._view.owner.producer = (1, None)
    args, touches = (unordered(exported),), [read(CupyArray()), OwnArray(dtype="i8"), CudaTensor()]
    expected = summary(target.bind(args, touches))
    assert (len(expected[1]), expected[2]) == (4, [1])

    monkeypatch.delattr(Rules, "bind")
    assert summary(target.bind(args, touches)) == expected


@pytest.mark.parametrize(("make", "stream"), [(CupyArray, 0x60), (CudaTensor, 0x70)])
def test_both_paths_take_the_streams_of_the_thread_that_they_act_for(current, make, stream):
    target = binder("float*")
    current.cupy, current.torch = 0x60, 0x70
    caller = Caller(0, is_foreign=False, for_call=False)
    current.cupy = current.torch = 0x50
    context = contextvars.Context()
    context.run(ACTING_FOR.set, caller)
    for _ in range(2):
        assert context.run(target.bind, (make(),)).producers[0][0] == stream


def test_both_paths_announce_the_tensors_that_an_accepted_launch_writes(current):
    target, (x, y, z) = binder("const float*, float y[8]"), (CudaTensor() for _ in range(3))
    for _ in range(2):
        target.bind((x, y), [z, read(x)])
        with pytest.raises(ArgumentError):
            target.bind((x, CudaTensor(np.empty(7, "f4"))))
    assert current.written == [y, z, y, z]


def outcome(call, *args):
    try:
        return summary(call(*args))
    except ArgumentError as error:
        return str(error)


def random_array(rng, place):
    def rarely(usual, *others):
        return usual if rng.random() < 0.9 else rng.choice(others)

    shape = rarely((8,), (), (0,), (6,), (2, 4), (4, 2), (3, 3))
    like = np.empty(shape, rarely("f4", "f8", "i4", "c8", "u1"))
    like = rarely(like, like.T, like[..., ::2] if shape else like)
    address = DEVICE + rarely(0, 1, 4, 16)

    make = rng.choice([CupyArray, CudaTensor, rarely(CudaTensor, CudaParameter), OwnArray])
    if make is OwnArray:
        array = OwnArray(shape, like.dtype, address, rarely(place, CPU, GPU))
        array._view.owner.released = rarely(False, True)
        array._view.owner.producer = rarely(None, (1, None), (0x60, None))
    elif make is CupyArray:
        array = CupyArray(like, address, rarely(0, 1))
    else:
        flaws = [{flaw: True} for flaw in ("conj", "neg", "is_nested", "requires_grad")]
        flaws += [{"room": 4}, *({"room": like.nbytes + 64, "offset": n} for n in (8, 16, 17))]
        array = make(like, rarely(address, 0), rarely(0, 1), **rarely({}, *flaws))
    wrappers = (read, write, accumulate, strided, unordered, lambda x: read(unordered(x)))
    return rarely(array, None, 7, -7, *(wrap(array) for wrap in wrappers))


def edges(dtype):
    if dtype.kind == "f":
        info = np.finfo(dtype)
        values = [0.1, -0.0, float(info.smallest_subnormal), float(info.max), float(info.min)]
        beyond = [float(info.max) * (1 + 1e-9), float(info.max) * 1.1, 1e-320]
    else:
        info = np.iinfo(dtype)
        values = [0, 1, info.max // 2, info.max // 2 + 1, info.max, info.min]
        beyond = [info.max + 1, info.min - 1]
    return [*values, *map(dtype.type, values), *beyond]


EDGES = [value for code in "bBhHiIlLefd" for value in edges(np.dtype(code))]
INTEGERS = [sign + t for t in ("char", "short", "int", "long") for sign in ("", "unsigned ")]


@pytest.mark.parametrize("ctype", [*INTEGERS, "signed char", "bool", "half", "float", "double"])
def test_both_paths_pack_a_number_alike_and_spare_its_neighbours(ctype):
    target = binder(f"char a, {ctype} b, char c")
    for value in [*EDGES, *NUMBERS]:
        args = (-1, value, -1)
        assert outcome(target.bind, args) == outcome(target.rules.bind, args), value


@pytest.mark.parametrize("offset", [1, 2, 4, 8])
@pytest.mark.parametrize("kind", [Kind.BITS, Kind.FLOAT, Kind.INT, Kind.POINTER])
@pytest.mark.parametrize("size", [4, 8])
def test_both_paths_pack_a_parameter_wherever_it_lies(current, kind, size, offset):
    first, odd = sized(Kind.INT, 1), sized(kind, 8 if kind is Kind.POINTER else size)
    target = Binder("k", (Parameter(first, 0), Parameter(odd, offset)), GPU)
    for value in 2 * [0x11111111, 1.5, None, CupyArray(), CudaTensor(), OwnArray()]:
        assert outcome(target.bind, (7, value)) == outcome(target.rules.bind, (7, value)), value


def test_a_launch_made_in_the_middle_of_binding_another_leaves_it_whole():
    target, inner = binder("int a, int b"), []

    class Interrupts(int):
        def to_bytes(self, *args, **kwargs):  # as a finalizer might, at any moment
            inner.append(target.bind((3, 4)).arguments)
            return super().to_bytes(*args, **kwargs)

    assert target.bind((1, Interrupts(2))).arguments == struct.pack("<2i", 1, 2)
    assert inner == [struct.pack("<2i", 3, 4)]


@pytest.mark.parametrize(
    "parameters",
    [
        ["const float* a, float* b, int n"],
        ["float a[n], const float4 b[n / 4], unsigned n"],
        ["void* a, float2* b, float s"],
        ["const void a[n - 1], float* b, long long n"],
        *(
            [f"float* a, const float* b, {t}"]
            for t in ("half", "bool", "char", "double", "cuComplex")
        ),
        [sized(Kind.INTEGER_BITS, 8), sized(Kind.BITS, 8), sized(Kind.INTEGER_BITS, 4)],
        [sized(Kind.BITS, 8), sized(Kind.BITS, 8), sized(Kind.BITS, 4)],
    ],
    ids=lambda parameters: ", ".join(map(str, parameters)),
)
def test_both_paths_give_the_same_answer(current, monkeypatch, parameters):
    long_way = Rules.bind
    detours = []
    monkeypatch.setattr(Rules, "bind", lambda *args: detours.append(1) or long_way(*args))

    rng = random.Random(0)
    targets = {place: binder(*parameters, place=place) for place in (GPU, CPU)}
    rounds = 1500
    for _ in range(rounds):
        place = GPU if rng.random() < 0.9 else CPU
        current.cupy, current.torch = rng.choices([0, 0, 0, 2, 0x50, 0x50, 0x60, CAPTURING], k=2)
        number = rng.choice([1, rng.choice(NUMBERS)])
        args = (random_array(rng, place), random_array(rng, place), number)
        target = targets[place]
        touches = [random_array(rng, place)] if rng.random() < 0.2 else ()
        assert outcome(target.bind, args, touches) == outcome(long_way, target.rules, args, touches)
    assert len(detours) < rounds * 0.97, "the short path was hardly tried"
