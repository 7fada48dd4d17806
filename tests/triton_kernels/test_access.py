"""A pointer counts as only read when the compiled code proves it."""

import numpy as np
import pytest
import triton
import triton.language as tl

import gpusched
from gpusched import Kernel
from triton_kernels import functions

pytestmark = pytest.mark.anyio


@triton.jit
def plain(a, b, c, n):
    tl.store(c, tl.load(a) + tl.load(b))


@triton.jit
def atomic(a, b, c, n):
    tl.atomic_max(a, tl.load(b))
    tl.atomic_cas(c, 0, 1)


@triton.jit
def selected(a, b, c, n):
    tl.store(tl.where(n > 2, a, b), tl.load(c))


@triton.jit
def branched(a, b, c, n):
    target = a
    if n > 2:
        target = b + tl.load(c)
    tl.store(target, 1)


@triton.jit
def swapped_in_a_loop(a, b, c, n):
    for _ in range(n):
        tl.store(a, tl.load(b) + tl.load(c))
        a, b = b, a
        c += 1


@triton.jit
def left_by_a_loop(a, b, c, n):
    for _ in range(n):
        a = b + tl.load(c)
    tl.store(a, 1)


@triton.jit
def swapped_in_a_while(a, b, c, n):
    while tl.load(c) < n:
        tl.store(a, 1)
        a, b = b, a


@triton.jit
def through_an_integer(a, b, c, n):
    tl.store((a.to(tl.int64) + 4).to(tl.pointer_type(tl.int32)), tl.load(b))


@triton.jit(noinline=True)
def _store_one(target):
    tl.store(target, 1)


@triton.jit
def through_a_call(a, b, c, n):
    _store_one(b + tl.load(a))


@triton.jit
def through_assembly(a, b, c, n):
    tl.inline_asm_elementwise(
        "st.global.u32 [$1], 1; mov.u32 $0, 0;", "=r,l", [c], tl.int32, is_pure=False, pack=1
    )


@triton.jit
def block_pointers(a, b, c, n):
    source = tl.make_block_ptr(a, (n,), (1,), (0,), (4,), (0,))
    target = tl.make_block_ptr(b, (n,), (1,), (0,), (4,), (0,))
    tl.store(tl.advance(target, (4,)), tl.load(source))


@pytest.mark.parametrize(
    ("function", "written"),
    [
        (plain, "c"),
        (atomic, "ac"),
        (selected, "ab"),
        (branched, "ab"),
        (swapped_in_a_loop, "ab"),
        (left_by_a_loop, "ab"),
        (swapped_in_a_while, "ab"),
        (through_an_integer, "a"),
        (through_a_call, "b"),
        (through_assembly, "c"),
        (block_pointers, "b"),
    ],
    ids=lambda value: getattr(value, "__name__", value),
)
async def test_what_is_written(cpu, function, written):
    x = np.zeros(8, "int32")
    info = await cpu.load(Kernel.from_triton(function), x, x, x, 5)
    assert "".join(p.name for p in info.parameters[:3] if not p.type.pointee.const) == written


async def test_a_read_only_array_may_be_an_input_and_not_an_output(sched):
    twice = Kernel.from_triton(functions.twice, BLOCK=16)
    frozen, y = np.ones(4, "float32"), np.zeros(4, "float32")
    frozen.flags.writeable = False
    await sched.launch(twice, frozen, y, 4, grid=1)
    assert (y == 2).all()
    with pytest.raises(gpusched.ArgumentError, match=r"\(y\) may be written"):
        await sched.launch(twice, y, frozen, 4, grid=1)


async def test_descriptors_are_followed(sched):
    x = await sched.empty((32, 32), "float32")
    info = await sched.load(Kernel.from_triton(functions.increment_tiles, TILE=32), x, x, 32, 32)
    assert [p.type.name for p in info.parameters[:2]] == ["const float*", "float*"]
