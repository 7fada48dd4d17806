"""The code that runs is right for the arguments of that launch, whatever came before it."""

import enum
import random
import threading

import ml_dtypes
import numpy as np
import pytest
import triton
import triton.language as tl

import gpusched
from gpusched import Batch, Kernel
from gpusched._triton.launching import MAX_SPECIALIZATIONS, Specializer
from triton_kernels import functions

pytestmark = pytest.mark.anyio

twice = Kernel.from_triton(functions.twice, BLOCK=1024)


async def test_a_short_launch_after_a_round_one_stays_within_its_length(sched):
    x = await sched.to_device(np.ones(1024, "float32"))
    await sched.launch(twice, x, await sched.empty(1024, "float32"), 1024, grid=1)
    y = await sched.zeros(1024, "float32")
    await sched.launch(twice, x[:5], y[:5], 5, grid=1)
    assert (await sched.to_host(y)).tolist() == [2] * 5 + [0] * 1019


async def test_any_lengths_and_offsets_in_any_order(sched):
    choose = random.Random(1).choice
    values = np.arange(200, dtype="float32")
    x = await sched.to_device(values)
    for _ in range(40):
        start, n = choose([0, 1, 4, 7]), choose([1, 5, 16, 64, 65])
        y, expected = await sched.zeros(200, "float32"), np.zeros(200, "float32")
        await sched.launch(twice, x[start:], y[start:], n, grid=1)
        expected[start : start + n] = 2 * values[start : start + n]
        np.testing.assert_array_equal(await sched.to_host(y), expected)


async def test_a_stride_of_one_is_not_assumed_of_the_next(sched):
    gather = Kernel.from_triton(functions.gather, BLOCK=8)
    x, y = np.arange(200, dtype="int32"), np.zeros(8, "int32")
    for stride in 1, 3, 16, 1:
        await sched.launch(gather, gpusched.strided(x[::stride]), y, stride, 8, grid=1)
        assert y.tolist() == x[::stride][:8].tolist()


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64", "float16", "float64"])
async def test_the_arrays_choose_the_types(sched, dtype):
    x, y = np.arange(20).astype(dtype), np.zeros(20, dtype)
    await sched.launch(twice, x, y, 20, grid=1)
    np.testing.assert_array_equal(y, 2 * x)


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, bool])
async def test_less_common_types_pass_through(sched, dtype):
    x, y = (np.arange(8) % 3).astype(dtype), np.zeros(8, dtype)
    await sched.launch(Kernel.from_triton(functions.gather, BLOCK=8), x, y, 1, 8, grid=1)
    assert y.tobytes() == x.tobytes()


class Level(enum.IntEnum):
    HIGH = 7


async def test_integers_of_every_width_arrive_whole(sched):
    put, out = Kernel.from_triton(functions.put), np.zeros(1, "int64")
    for value in 1, 0, -3, 2**31 - 1, 2**31, -(2**31) - 1, True, np.int16(-5), Level.HIGH:
        await sched.launch(put, out, value, grid=1)
        assert out[0] == value
    await sched.launch(put, out.view("uint64"), 2**64 - 1, grid=1)
    assert out[0] == -1
    with pytest.raises(gpusched.ArgumentError, match="value"):
        await sched.launch(put, out, 2**64, grid=1)


async def test_none_floats_bools_and_defaults(sched):
    affine = Kernel.from_triton(functions.affine)
    x, y = np.arange(3, dtype="float32"), np.zeros(3, "float32")
    for args, expected in [
        ((None, y, 3), x),
        ((x, y, 3, 0.5), 1.5 * x),
        ((None, y, 3, np.float64(0.5), True), -0.5 * x),
    ]:
        await sched.launch(affine, x, *args, grid=1)
        np.testing.assert_array_equal(y, expected)


async def test_constexprs_may_come_with_the_launch(sched):
    kernel, x = Kernel.from_triton(functions.twice), np.ones(64, "float32")
    for block in 16, 32:
        y = np.zeros_like(x)
        await sched.launch(kernel, x, y, 64, block, grid=1)
        assert np.count_nonzero(y) == block


async def test_equal_constants_of_different_types_are_different_code(cpu):
    @triton.jit
    def is_bool(out, VALUE: tl.constexpr):
        tl.store(out, VALUE is True)

    kernel, out = Kernel.from_triton(is_bool), np.zeros(1, "int32")
    for value in 1, True, 1.0:
        await cpu.launch(kernel, out, value, grid=1)
        assert out[0] == (value is True)


async def test_functions_of_one_source_keep_their_own_closures(cpu):
    def make(number):
        constant = tl.constexpr(number)

        @triton.jit
        def answer(out):
            tl.store(out, constant)

        return Kernel.from_triton(answer)

    out = np.zeros(1, "int32")
    for number in range(3):
        await cpu.launch(make(number), out, grid=1)
        assert out[0] == number


async def test_a_function_and_a_dtype_as_constants(sched):
    @triton.jit
    def negate(value):
        return -value

    @triton.jit
    def halve(value):
        return value / 2

    @triton.jit
    def apply(x, OPERATION: tl.constexpr, VIA: tl.constexpr):
        tl.store(x, OPERATION(tl.load(x)).to(VIA))

    x = np.array([5], "float32")
    await sched.launch(Kernel.from_triton(apply, OPERATION=negate, VIA=tl.int32), x, grid=1)
    await sched.launch(Kernel.from_triton(apply, OPERATION=halve, VIA=tl.int32), x, grid=1)
    assert x[0] == -2


async def test_each_kind_of_arguments_is_compiled_once_and_off_the_loop(sched, compiles):
    x = await sched.zeros(64, "float32")
    for n in 16, 32, 5, 7, 48:
        await sched.launch(twice, x, x, n, grid=1)
    assert [sorted(source.attrs) for source, _ in compiles] == [[(0,), (1,), (2,)], [(0,), (1,)]]
    assert threading.current_thread() not in [thread for _, thread in compiles]


async def test_host_arrays_are_never_taken_to_be_aligned(cpu, compiles):
    x = np.zeros(64, "float32")
    await cpu.launch(twice, x, x, 5, grid=1)
    assert [source.attrs for source, _ in compiles] == [{}]


async def test_specializing_can_be_turned_off(cpu, compiles):
    @triton.jit(do_not_specialize=["value"], do_not_specialize_on_alignment=["out"])
    def put(out, value):
        tl.store(out, value)

    kernel, out = Kernel.from_triton(put), await cpu.zeros(4, "int32")
    for at, value in enumerate([1, 16, 3]):
        await cpu.launch(kernel, out[at:], value, grid=1)
    assert (await cpu.to_host(out)).tolist() == [1, 16, 3, 0]
    assert len(compiles) == 1


async def test_submit_nowait_takes_only_what_is_loaded(sched):
    x, y = await sched.to_device(np.ones(16, "float32")), await sched.zeros(16, "float32")
    with pytest.raises(gpusched.GpuSchedError, match=r"not loaded.*sched.load\(kernel, \*args\)"):
        sched.submit_nowait(twice, x, y, 16, grid=1)

    info = await sched.load(twice, x, y, 32)
    assert (info.name, info.required_block) == ("twice", (128, 1, 1))
    await sched.submit_nowait(twice, x, y, 16, grid=1)
    assert (await sched.to_host(y) == 2).all()
    with pytest.raises(gpusched.GpuSchedError, match="not loaded"):
        sched.submit_nowait(twice, x, y, 5, grid=1)


async def test_each_step_of_a_batch_has_its_own_code(sched):
    x, y = await sched.to_device(np.ones(64, "float32")), await sched.zeros(64, "float32")
    batch = Batch().launch(twice, x, x, 64, grid=1).launch(twice, x[1:], y[3:], 2, grid=lambda _: 1)
    for expected in 4, 8:
        await sched.launch(batch)
        assert (await sched.to_host(y))[:6].tolist() == [0, 0, 0, expected, expected, 0]


async def test_a_batch_follows_a_tensor_that_has_moved_off_its_alignment(sched):
    torch = pytest.importorskip("torch")
    whole = torch.ones(40, device="cpu" if sched.backend_name == "cpu" else "cuda")
    x = whole[:16]
    batch = Batch().launch(twice, x, x, 16, grid=1)
    await sched.launch(batch)
    x.set_(whole[17:33])
    await sched.launch(batch)
    assert whole.tolist() == [2] * 16 + [1] + [2] * 16 + [1] * 7


def test_ever_new_constants_are_not_all_remembered():
    specializer = Specializer(Kernel.from_triton(functions.twice)._triton)
    for block in range(MAX_SPECIALIZATIONS + 10):
        specializer.choose((None, None, 5, block), None)
    assert len(specializer.known) == MAX_SPECIALIZATIONS


async def test_a_batchs_parameters_choose_its_code_anew_on_each_run(sched):
    batch = Batch()
    y, n = batch.parameter("y"), batch.parameter("n")
    x = await sched.to_device(np.ones(64, "float32"))
    batch.launch(twice, x, y, n, grid=lambda meta: triton.cdiv(meta["n"], meta["BLOCK"]))
    for start, length in (0, 16), (0, 5), (1, 16), (0, 1), (0, 16):
        out = await sched.zeros(64, "float32")
        await sched.launch(batch, out[start:], length)
        assert np.flatnonzero(await sched.to_host(out)).tolist() == [*range(start, start + length)]
