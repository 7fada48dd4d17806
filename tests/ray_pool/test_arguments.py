"""Arguments go through a pickle to a scheduler and back, as in a pool, but with no Ray."""

import ctypes
import pickle

import anyio
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided

import gpusched
from gpusched import accumulate, read, readwrite, strided, write
from gpusched.ray import _actor
from gpusched.ray._arguments import CHUNK_BYTES, Arguments
from ray_pool import jobs

pytestmark = pytest.mark.anyio

ONCE = {"grid": 1, "block": 1}
STEP = np.dtype([("by", "int32"), ("unused", "float32")])


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
async def sched():
    async with gpusched.Scheduler("cpu") as opened:
        yield opened


def shipped(value):
    return pickle.loads(pickle.dumps(value, protocol=5))


async def send(sched, kernel, arguments):
    arguments.match(await _actor.parameters_of(sched, kernel))
    return shipped(await _actor.launch(sched, kernel, shipped(arguments.pack()), ONCE))


async def launch(sched, kernel, *args):
    """Return the arrays that travelled back."""
    arguments = Arguments(kernel.name, args)
    results = await send(sched, kernel, arguments)
    await arguments.copy_back(results)
    return results


def ints(n):
    return np.arange(n, dtype="int32")


views = st.tuples(st.integers(12, 27), st.integers(-3, 3).filter(bool))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(a=views, b=views, n=st.integers(1, 4), wrap=st.sampled_from([read, readwrite]))
async def test_any_two_views_end_as_they_would_on_a_scheduler(sched, a, b, n, wrap):
    def args(data):
        first, second = (strided(data[start::step][:n]) for start, step in (a, b))
        return first, a[1], wrap(second), b[1], n

    expected, actual = ints(40), ints(40)
    await sched.launch(jobs.mix, *args(expected), **ONCE)
    await launch(sched, jobs.mix, *args(actual))
    assert actual.tolist() == expected.tolist() != ints(40).tolist()


async def test_views_of_one_buffer_alias_whatever_their_types(sched):
    memory, seen = bytearray(16), ints(1)
    poked, peeked = memoryview(memory).cast("i")[1:], np.frombuffer(memory, "int32", offset=4)
    await launch(sched, jobs.poke_then_peek, poked, peeked, seen)
    assert seen[0] == memory[4] == 7


async def test_only_written_arrays_travel_back(sched):
    results = await launch(sched, jobs.poke_then_peek, ints(5), ints(1000), ints(7))
    assert [result.size for result in results] == [5, 7]


@pytest.mark.parametrize(
    ("wrap", "is_written"), [(read, False), (write, True), (readwrite, True), (accumulate, True)]
)
async def test_a_wrapper_overrides_the_parameter(sched, wrap, is_written):
    poked = ints(1)
    await launch(sched, jobs.poke_then_peek, wrap(poked), ints(1), ints(1))
    assert poked[0] == (7 if is_written else 0)


async def test_an_array_that_is_passed_twice_travels_once_each_way(sched):
    x = ints(100)
    arguments = Arguments("mix", (x, 1, x, 1, 100))
    assert len(await send(sched, jobs.mix, arguments)) == 1
    assert [buffer.nbytes for buffer, _ in arguments.pack().buffers] == [x.nbytes]


async def test_the_gaps_of_a_strided_view_are_neither_sent_nor_written(sched):
    data = np.array([1, 99, 1, 99, 1], "int32")
    arguments = Arguments("mix", (strided(data[::2]), 2, data[:1], 0, 3))
    results = await send(sched, jobs.mix, arguments)
    assert 99 not in arguments.pack().buffers[0][0]

    data[1::2] = 55
    await arguments.copy_back(results)
    assert data.tolist() == [4, 55, 7, 55, 7]


async def test_a_broadcast_array_travels_without_its_repeats(sched):
    row = np.zeros(4, "uint8")
    endless = as_strided(row, (1 << 40, 4), (0, 1))
    results = await launch(sched, jobs.set_byte, strided(endless), 3)
    assert [result.nbytes for result in results] == [4]
    assert row.tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize("shape", [(7,), (3, 5), (5, 1, 2), (2, 3, 4)])
@pytest.mark.parametrize("order", "CF")
async def test_a_copy_back_in_chunks_writes_every_element(sched, monkeypatch, shape, order):
    monkeypatch.setattr("gpusched.ray._arguments.CHUNK_BYTES", 12)
    data, result = np.zeros(shape, "int32", order)[::-1], 1 + ints(np.prod(shape)).reshape(shape)
    arguments = Arguments("set_byte", (strided(data), 0))
    arguments.match(await _actor.parameters_of(sched, jobs.set_byte))
    await arguments.copy_back([result.view("V4")])
    assert data.tolist() == result.tolist()


@pytest.mark.parametrize(
    "array",
    [
        np.zeros((), "int64"),
        np.zeros((2, 3), "float16", order="F"),
        np.zeros(2, "datetime64[s]"),
        np.zeros(2, np.dtype([("a", "u1"), ("b", "f8")], align=True)),
    ],
    ids=["no axes", "Fortran", "no buffer protocol", "padding"],
)
async def test_any_plain_array_comes_back_byte_for_byte(sched, array):
    await launch(sched, jobs.set_byte, strided(array), 3)
    assert ctypes.string_at(array.ctypes.data, array.nbytes) == b"\0\0\0\1".ljust(
        array.nbytes, b"\0"
    )


async def test_values_are_copied_at_the_call(sched):
    out, step, pair = ints(1), np.array([(5, 0)], STEP), np.array([2, 3], "int32")
    arguments = Arguments("by_value", (out, step[0], pair))
    step["by"], pair[:] = 0, 0
    await arguments.copy_back(await send(sched, jobs.by_value, arguments))
    assert out[0] == 11


async def test_ctypes_values_need_no_class_on_the_worker(sched):
    class Step(ctypes.Structure):
        _fields_ = (("by", ctypes.c_int), ("unused", ctypes.c_float))

    out = ints(1)
    await launch(sched, jobs.by_value, out, Step(5), (ctypes.c_int * 2)(2, 3))
    assert out[0] == 11


async def test_a_ctypes_struct_that_numpy_cannot_describe_travels_as_its_bytes(sched):
    class Step(ctypes.Structure):
        _fields_ = (("by", ctypes.c_int, 8), ("rest", ctypes.c_int, 24), ("x", ctypes.c_float))

    out = ints(1)
    await launch(sched, jobs.by_value, out, Step(5), (2, 3))
    assert out[0] == 11


def struct(*members, base=ctypes.Structure):
    fields = [(f"{base.__name__}{n}", member) for n, member in enumerate(members)]
    return type("Step", (base,), {"_fields_": fields})


async def test_a_ctypes_structs_padding_widens_a_bool(sched):
    out = ints(1)
    await launch(sched, jobs.by_value, out, struct(ctypes.c_bool, ctypes.c_float)(True), (2, 3))
    assert out[0] == 7


async def test_a_ctypes_struct_travels_with_the_members_that_it_inherits(sched):
    out, step = ints(1), struct(ctypes.c_float, base=struct(ctypes.c_int))(5)
    await launch(sched, jobs.by_value, out, step, (2, 3))
    assert out[0] == 11


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (struct(ctypes.c_float, ctypes.c_int), "Match the struct's members"),
        (struct(ctypes.c_char * 4, ctypes.c_int), "Match the struct's members"),
        (struct(ctypes.c_char * 4, ctypes.c_float, base=ctypes.BigEndianStructure), "byte order"),
        (struct(ctypes.py_object), "Use only numbers"),
    ],
)
async def test_a_ctypes_struct_that_would_be_misread_is_refused(sched, step, message):
    with pytest.raises(gpusched.ArgumentError, match=message):
        await launch(sched, jobs.by_value, ints(1), step(), (2, 3))


@pytest.mark.parametrize(
    "kind", [ctypes.c_char * 8, ctypes.c_char_p * 2, struct(ctypes.POINTER(ctypes.c_int))]
)
async def test_a_ctypes_value_is_never_taken_for_a_buffer(sched, kind):
    with pytest.raises(gpusched.ArgumentError, match="argument 1"):
        await launch(sched, jobs.set_byte, read(kind()), 0)


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "args",
    [
        (read_only(ints(8)), 1, ints(8), 1, 1),
        (ints(8)[::2], 1, ints(8), 1, 1),
        (np.zeros(8), 1, ints(8), 1, 1),
        (np.zeros(8, ">i4"), 1, ints(8), 1, 1),
        (np.zeros(8, object), 1, ints(8), 1, 1),
        (np.ma.array(ints(8)), 1, ints(8), 1, 1),
        (ints(8), ints(8), ints(8), 1, 1),
        (ints(8), read(1), ints(8), 1, 1),
        (gpusched.unordered(ints(8)), 1, ints(8), 1, 1),
        (ints(8), 1, [1, 2], 1, 1),
        (ints(8), 1, (ctypes.c_int * 2)(), 1, 1),
        (ints(8), 1, (ctypes.c_int * 2 * 2)(), 1, 1),
        (ints(8), (ctypes.c_char * 4)(), ints(8), 1, 1),
        (ints(8), 1, read((ctypes.c_int * 2)()), 1, 1),
        (ints(8), 1, ints(8), 1),
        ((ints(8), 1, ints(8), 1, 1),),
    ],
)
async def test_bad_arguments_are_refused_in_the_schedulers_own_words(sched, args):
    with pytest.raises(gpusched.ArgumentError) as expected:
        await sched.launch(jobs.mix, *args, **ONCE)
    with pytest.raises(gpusched.ArgumentError) as actual:
        await launch(sched, jobs.mix, *args)
    assert (actual.value.code, str(actual.value)) == (expected.value.code, str(expected.value))


async def test_memory_that_could_not_be_written_back_is_refused(sched):
    class Tensor:
        def __dlpack__(self): ...

    for arg in (Tensor(), write(Tensor()), gpusched.pointer(4096), await sched.zeros(1, "int32")):
        with pytest.raises(gpusched.ArgumentError, match=r"mix: argument 2 .* only NumPy arrays"):
            Arguments("mix", (0, arg))


async def test_a_large_copy_back_lets_others_run_and_stops_when_cancelled(sched):
    data = np.zeros((1, 4 * CHUNK_BYTES), "uint8")
    arguments = Arguments("set_byte", (data, 0))
    arguments.match(await _actor.parameters_of(sched, jobs.set_byte))

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(arguments.copy_back, [np.ones_like(data).view("V1")])
        while not data[0, 0]:
            await anyio.lowlevel.checkpoint()
        tasks.cancel_scope.cancel()
        written = np.count_nonzero(data)
    assert np.count_nonzero(data) == written < data.size
