"""A batch's parameters: each run is as its steps would be, made one by one with those values."""

import copy
import gc
import pickle
import random
import sys
import weakref

import numpy as np
import pytest

import gpusched
from gpusched import ArgumentError, Batch, DependencyFailed, ValidationCode, read, write
from run.support import (
    Device,
    add,
    error_of,
    fill,
    host,
    is_gone,
    kernel,
    look,
    mark,
    mix,
    plug,
    values,
)

pytestmark = pytest.mark.anyio

RUNS = 300
bounded = kernel("add", "unsigned x[n], unsigned n")


def batch_of(*names):
    batch = Batch("steps")
    return batch, *map(batch.parameter, names)


async def test_values_come_in_the_order_of_declaration(sched, device):
    batch, first, second = batch_of("first", "second")
    batch.launch(mark, second, grid=1).launch(mark, 0, grid=1).launch(mark, first, grid=1)
    for pair in (1, 2), (1, 3), (np.int32(4), 3), (4, 3), (np.array(5), True):
        await sched.launch(batch, *pair)
    assert device.marks == [2, 0, 1, 3, 0, 1, 3, 0, 4, 3, 0, 4, 1, 0, 5]


async def test_runs_in_flight_keep_their_own_values(sched, device):
    batch, x, number, size = batch_of("x", "number", "size")
    batch.launch(mark, number, grid=size).launch(fill, x, number, grid=size)
    arrays = [await sched.zeros(3, "uint32") for _ in range(3)]
    device.hold()
    for number, x in enumerate(arrays, 1):
        sched.submit_nowait(batch, x, number, number)
    await device.run_newest_first(sched)
    device.release()
    assert sorted(device.marks) == [1, 2, 3]
    assert [await values(sched, x) for x in arrays] == [[1, 0, 0], [2, 2, 0], [3, 3, 3]]


async def test_a_float_keeps_its_sign_and_a_vector_takes_parameters_as_lanes(sched, device):
    batch, lane = batch_of("lane")
    batch.launch(kernel("real", "float x"), lane, grid=1)
    batch.launch(kernel("pair", "float2 v"), (1.0, lane), grid=1)
    for number in 2.0, 0.0, -0.0, 0.0:
        await sched.launch(batch, number)
        lone, pair = device.issued[-2:]
        assert lone.scalar(0, "float32").tobytes() == np.float32(number).tobytes()
        assert pair.scalar(0, "uint64").tobytes() == np.float32([1, number]).tobytes()


@pytest.mark.parametrize(
    ("option", "given", "field", "expected"),
    [
        ("grid", [1, 7, (2, 3)], "grid", [(1, 1, 1), (7, 1, 1), (2, 3, 1)]),
        ("block", [1, 32, [2, 2]], "block", [(1, 1, 1), (32, 1, 1), (2, 2, 1)]),
        ("shared_bytes", [0, 64, 8], "shared_bytes", [0, 64, 8]),
    ],
)
async def test_a_size_is_a_parameter(sched, device, option, given, field, expected):
    batch, size = batch_of("size")
    batch.launch(mark, 1, **{"grid": 1, option: size})
    await sched.launch(batch, given[0])
    for value in given:
        await sched.launch(batch, value)
    assert [getattr(work.spec, field) for work in device.issued[1:]] == expected


async def test_one_axis_is_a_parameter(sched, device):
    batch, rows = batch_of("rows")
    batch.launch(mark, 1, grid=(4, rows))
    for number in 1, 2, 3:
        await sched.launch(batch, number)
    assert [work.spec.grid for work in device.issued] == [(4, 1, 1), (4, 2, 1), (4, 3, 1)]


@pytest.mark.parametrize("sizes", [(0, 2, 0, 1), (2, 0, 1, 0)])
async def test_a_step_with_no_threads_is_left_out_of_that_run_alone(sched, sizes):
    x = await sched.zeros(2, "uint32")
    batch, size = batch_of("size")
    batch.launch(add, x, 1, total_threads=size).launch(add, x, 10, grid=1)
    for size in sizes:
        await sched.launch(batch, size)
    assert await values(sched, x) == [42, 1]


async def test_host_arrays_are_values_for_copies_and_launches(sched):
    x = await sched.empty(2, "uint32")
    batch, request, answer = batch_of("request", "answer")
    batch.copy(x, request).launch(add, x, 1, grid=2).launch(mix, x, answer, grid=2)
    answers = [host(number, number) for number in range(3)]
    for number, answer in enumerate(answers):
        request = host(number, 5)
        sched.submit_nowait(batch, request, answer)
        request.fill(99)
    await sched.drain()
    assert [answer.tolist() for answer in answers] == [[1, 6], [12, 16], [23, 26]]


async def test_a_value_may_alias_an_array_that_the_batch_holds(sched):
    held = host(1)
    batch, x = batch_of("x")
    batch.launch(add, held, 1, grid=1).launch(add, x, 10, grid=1).launch(add, held, 1, grid=1)
    await sched.launch(batch, other := host(0))
    await sched.launch(batch, held)
    assert (held.tolist(), other.tolist()) == ([15], [10])


async def test_a_run_is_ordered_by_the_arrays_that_it_is_given(sched, device):
    x, y = await sched.zeros(1, "uint32"), await sched.zeros(1, "uint32")
    batch, touched = batch_of("touched")
    batch.launch(mark, 1, grid=1, touches=[read(touched)])
    await sched.launch(batch, x)
    device.hold()
    writer = await sched.submit(fill, y, 1, grid=1)
    waits, overtakes = await sched.submit(batch, y), await sched.submit(batch, x)
    await device.holding(3)
    assert [work.name for work in device.ready()] == ["fill", "mark"]
    device.release(device.ready()[1])
    await overtakes
    assert (writer.state, waits.state) == ("running", "running")


async def test_a_wrapper_around_a_parameter_holds_for_its_value(narrow, device):
    x = await narrow.zeros(1, "uint32")
    batch, target = batch_of("target")
    batch.launch(fill, write(target), 2, grid=1).launch(look, x, grid=1)
    other = await narrow.zeros(1, "uint32")
    await plug(narrow, device)
    (await narrow.submit(add, x, 1, grid=1)).cancel()
    reads_the_spoil, mends_it = await narrow.submit(batch, other), await narrow.submit(batch, x)
    device.release()
    await mends_it
    assert isinstance(await error_of(reads_the_spoil), DependencyFailed)
    assert device.seen == [[2]]


async def test_a_value_may_bring_wrappers_of_its_own(sched):
    x = await sched.zeros(4, "uint32")
    batch, target = batch_of("target")
    batch.launch(fill, write(target), 2, grid=1)
    await sched.launch(batch, gpusched.strided(x[1::2]))
    assert await values(sched, x) == [0, 2, 0, 0]
    assert "two kinds of access" in str(await error_of(sched.launch(batch, read(x))))


@pytest.mark.parametrize("is_held", [True, False])
async def test_an_extent_is_checked_against_each_runs_values(sched, is_held):
    x = await sched.zeros(4, "uint32")
    batch, array, n = batch_of("array", "n")
    batch.launch(bounded, x if is_held else array, n, grid=1)
    for n in 1, 4:
        await sched.launch(batch, x, n)
    error = await error_of(sched.launch(batch, x, 5))
    assert (error.code, error.requested, error.limit) == (ValidationCode.ARRAY_EXTENT, 5, 4)
    await sched.launch(batch, x, 2)
    assert await values(sched, x) == [7, 0, 0, 0]


@pytest.mark.parametrize("given", [(), (1,), (1, 2, 3)])
async def test_a_wrong_count_of_values_names_the_parameters(sched, given):
    batch, *_ = batch_of("rows", "columns")
    error = await error_of(sched.launch(batch, *given))
    assert (error.code, error.requested, error.limit) == ("argument_count", len(given), 2)
    assert "'steps' takes 2 values ('rows', 'columns')" in str(error)


@pytest.mark.parametrize("runs_before", [None, 0, 2], ids=["unloaded", "first", "later"])
@pytest.mark.parametrize(
    ("name", "bad", "code"),
    [
        ("number", "one", "argument_type"),
        ("number", 1.0, "argument_type"),
        ("number", 1 << 40, "argument_range"),
        ("number", host(1, 2), "argument_type"),
        ("size", 1.0, "geometry"),
        ("size", 1 << 40, "grid_dimension"),
        ("target", 1, "argument_type"),
        ("target", np.zeros(1, "float32"), "array_dtype"),
        ("answer", None, "argument_type"),
        ("answer", host(1, 2), "array_extent"),
    ],
)
async def test_a_bad_value_is_named_and_fails_its_own_run(
    sched, device, runs_before, name, bad, code
):
    x = await sched.zeros(1, "uint32")
    good = {"number": 1, "size": 1, "target": x, "answer": host(0)}
    batch, number, size, target, answer = batch_of(*good)
    if runs_before is None:
        batch.launch(kernel("unloaded"), grid=1)
    batch.launch(mark, number, grid=1).launch(add, x, 1, grid=size)
    batch.launch(add, target, 1, grid=1).copy(answer, x)
    for _ in range(runs_before or 0):
        await sched.launch(batch, *good.values())

    error = await error_of(sched.launch(batch, *{**good, "number": 7, name: bad}.values()))
    assert error.code == code
    assert f"comes from {name!r}" in str(error)
    await sched.launch(batch, *good.values())
    assert device.marks == [1] * (1 + (runs_before or 0))
    assert good["answer"].tolist() == [2 * len(device.marks)]


async def test_a_copy_between_values_that_overlap_is_refused(sched):
    x = await sched.zeros(4, "uint32")
    batch, destination, source = batch_of("destination", "source")
    await sched.launch(batch.copy(destination, source), x[:2], x[2:])
    assert (await error_of(sched.launch(batch, x[:2], x[1:3]))).code == "array_layout"


async def test_a_run_that_waits_for_its_kernel_keeps_the_values_of_its_call(sched, device, start):
    batch, label = batch_of("label")
    batch.launch(kernel("unloaded"), grid=1).launch(mark, label, grid=1)
    label = np.array(1, "int32")
    with device.stall("load_module"):
        call = await start(sched.launch(batch, label))
        label[...] = 2
    await call.ended()
    assert device.marks == [1]


def test_a_parameter_has_one_name_and_one_batch():
    batch, n = batch_of("n")
    for name in "n", 1:
        with pytest.raises(gpusched.ValidationError, match="name"):
            batch.parameter(name)
    other, _ = batch_of("n")
    for args, options in ((n,), {}), ((write(n),), {}), ((), {"grid": (1, n)}):
        with pytest.raises(ArgumentError, match="'n', which is a parameter of another batch"):
            other.launch(mark, *args, **options)
    assert not len(other)


async def test_a_parameter_declared_later_is_in_later_runs_only(sched, device):
    batch = Batch().launch(mark, 1, grid=1)
    await sched.launch(batch)
    label = batch.parameter("label")
    await sched.launch(batch, 2)
    await sched.launch(batch.launch(mark, label, grid=1), 3)
    assert device.marks == [1, 1, 1, 3]


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
async def test_a_copy_of_a_used_batch_runs_on_another_scheduler(sched, open_scheduler, clone):
    batch, x, amount = batch_of("x", "amount")
    batch.launch(add, gpusched.readwrite(x), amount, grid=1)
    await sched.launch(batch, x := host(0), 1)
    other = await open_scheduler(Device())
    for each in batch, clone(batch):
        await other.launch(each, x, 10)
    assert x.tolist() == [21]


async def test_a_batch_holds_no_value_once_its_run_is_over(sched):
    batch, x, y = batch_of("x", "y")
    batch.launch(mix, x, y, grid=1)
    for _ in range(2):
        x, y = host(1), await sched.zeros(1, "uint32")
        await sched.launch(batch, x, y)
        reference = weakref.ref(x)
        del x, y
        assert is_gone(reference)
        assert sched.statistics().device_bytes == 0


async def test_only_the_steps_with_changed_values_are_checked_again(sched):
    class Counted:
        """A size that counts how often it is looked at."""

        looks = 0

        def __index__(self):
            self.looks += 1
            return 1

    size = Counted()
    batch, x, number = batch_of("x", "number")
    batch.launch(mark, 1, grid=size).launch(mark, number, grid=size).launch(look, x, grid=1)
    await sched.launch(batch, host(0), 0)
    size.looks = 0
    for number in range(3):
        await sched.launch(batch, host(number), number)
    assert size.looks == 0


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_ever_new_values_take_no_more_memory(sched, device, monkeypatch):
    monkeypatch.setattr("gpusched._run.device.kernels.MAX_PLANS", RUNS)
    batch, x, number = batch_of("x", "number")
    batch.launch(mark, number, grid=number).launch(add, x, 1, grid=1)
    x = await sched.zeros(RUNS, "uint32")

    async def blocks_after(numbers):
        for number in numbers:
            await sched.launch(batch, x[number % RUNS :], number)
        device.issued.clear()
        device.marks.clear()
        gc.collect()
        return sys.getallocatedblocks()

    settled = await blocks_after(range(1, 2 * RUNS))  # which fills the caches
    assert await blocks_after(range(2 * RUNS, 3 * RUNS)) < settled + RUNS / 2


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("seed", range(20))
async def test_random_runs_equal_their_steps_made_one_by_one(sched, seed):
    choose = random.Random(seed).choice
    worlds = [[host(1, 2, 3), host(4, 5, 6), await sched.zeros(3, "uint32")] for _ in range(2)]
    kinds = {"array": range(3), "number": range(5), "size": range(4)}
    names = [f"{kind} {number}" for kind in kinds for number in range(2)]
    batch, *placeholders = batch_of(*names)

    def operand(kind):
        """A parameter's name, or a constant, after its kind."""
        return kind, choose([choose(kinds[kind])] * 2 + [f"{kind} 0", f"{kind} 1"])

    def concrete(world, kind, value):
        return world[value] if kind == "array" else value

    steps = [
        (which, operand("array"), operand("array" if which is mix else "number"), operand("size"))
        for which in (choose([add, fill, mix]) for _ in range(6))
    ]
    named = dict(zip(names, placeholders, strict=True))
    for which, *operands in steps:
        *args, size = (named.get(v) or concrete(worlds[0], kind, v) for kind, v in operands)
        batch.launch(which, *args, total_threads=size)

    given = {name: choose(kinds[name.split()[0]]) for name in names}
    for _ in range(8):
        given |= {name: choose(kinds[name.split()[0]]) for name in (choose(names), choose(names))}
        await sched.launch(batch, *(concrete(worlds[0], n.split()[0], given[n]) for n in names))
        for which, *operands in steps:
            *args, size = (concrete(worlds[1], kind, given.get(v, v)) for kind, v in operands)
            await sched.launch(which, *args, total_threads=size)
        batched, plain = [[a.tolist(), b.tolist(), await values(sched, c)] for a, b, c in worlds]
        assert batched == plain
