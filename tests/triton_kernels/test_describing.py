"""Descriptions, signatures and refusals."""

import copy
import inspect
import pickle
import subprocess
import sys

import numpy as np
import pytest
import triton
import triton.language as tl

import gpusched
from gpusched import ArgumentError, Kernel, ValidationError
from triton_kernels import functions

pytestmark = pytest.mark.anyio

twice = Kernel.from_triton(functions.twice, BLOCK=16)
X = np.ones(4, "float32")


def test_importing_gpusched_does_not_import_triton():
    code = "import sys, gpusched; assert 'triton' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_describing_compiles_nothing(compiles):
    kernel = Kernel.from_triton(functions.twice, BLOCK=16)
    assert (kernel.name, compiles) == ("twice", [])
    assert kernel == twice == copy.deepcopy(twice)
    assert kernel != Kernel.from_triton(functions.twice, BLOCK=16, num_warps=1)


async def test_a_kernel_is_pickled_by_its_functions_name(cpu):
    y = np.zeros_like(X)
    await cpu.launch(pickle.loads(pickle.dumps(twice)), X, y, 4, grid=1)
    assert (y == 2).all()

    @triton.jit
    def local():
        pass

    with pytest.raises(pickle.PicklingError, match="top level of a module"):
        pickle.dumps(Kernel.from_triton(local))


@pytest.mark.parametrize(
    ("function", "keywords", "words"),
    [
        (print, {}, "takes a @triton.jit function"),
        (functions.twice, {"BLOCKS": 4}, "Did you mean 'BLOCK'"),
        (functions.twice, {"num_warp": 4}, "Did you mean 'num_warps'"),
        (functions.twice, {"n": 4}, "'n' is not a tl.constexpr"),
        (functions.softmax, {"BLOCK": 4}, "computed by @triton.heuristics"),
        (functions.twice, {"signature": "float* y, float* x, int n"}, "in order: x, y, n"),
        (functions.put, {"signature": "float4* out, int value"}, "Triton has no such type"),
    ],
)
def test_a_bad_description_is_refused_where_it_is_made(function, keywords, words):
    with pytest.raises(ValidationError, match=words):
        Kernel.from_triton(function, **keywords)


async def test_an_autotuned_function_is_refused_with_advice_that_works(cpu):
    configs = [triton.Config({"BLOCK": size}, num_warps=1) for size in (16, 32)]
    tuned = triton.autotune(configs, key=["n"], do_bench=print)(functions.twice)
    with pytest.raises(gpusched.UnsupportedFeature, match=r"sched\.call"):
        Kernel.from_triton(tuned)

    y = np.zeros_like(X)
    await cpu.launch(Kernel.from_triton(tuned.fn, **configs[0].all_kwargs()), X, y, 4, grid=1)
    assert (y == 2).all()


@pytest.mark.parametrize(
    ("args", "sizes", "words"),
    [
        ((X, X), {"grid": 1}, r"\(x, y, n\), but was given 2. Add n"),
        ((X, X, 4, 16), {"grid": 1}, "Leave out the constants"),
        ((X, X, "4"), {"grid": 1}, r"argument 3 \(n\) must be an array, a number or None"),
        (((X, X), X, 4), {"grid": 1}, r"sched\.call"),
        ((X.astype("complex64"), X, 4), {"grid": 1}, "holds complex64"),
        ((X.astype(">f4"), X, 4), {"grid": 1}, "holds >f4"),
        ((gpusched.pointer(0), X, 4), {"grid": 1}, "no element type"),
        ((X[::2], X, 2), {"grid": 1}, r"strided\(x\)"),
        ((X, X, gpusched.read(1)), {"grid": 1}, "must be an array"),
        ((X, X, 4), {}, "Give grid"),
        ((X, X, 4), {"total_threads": 4}, "Give grid"),
        ((X, X, 4), {"grid": 1, "block": 128}, "Leave out block"),
        ((X, X, 4), {"grid": 1, "shared_bytes": 0}, "Leave out shared_bytes"),
        ((X, X, 4), {"grid": (1.0,)}, "grid.* must be an integer"),
        ((X, X, 4), {"grid": (1, 1 << 16)}, "grid y"),
        ((X, X, 4), {"grid": lambda meta: meta["SIZE"]}, "KeyError: 'SIZE'.*BLOCK, x, y, n"),
    ],
)
async def test_a_bad_launch_is_refused(cpu, args, sizes, words):
    with pytest.raises(ValidationError, match=words):
        await cpu.launch(twice, *args, **sizes)


async def test_an_array_is_no_constant(cpu):
    with pytest.raises(ArgumentError, match=r"BLOCK is a tl\.constexpr, but was given an array"):
        await cpu.launch(Kernel.from_triton(functions.twice), X, X, 4, X, grid=1)


async def test_loading_needs_arguments(cpu):
    with pytest.raises(ArgumentError, match=r"sched.load\(kernel, \*args\)"):
        await cpu.load(twice)
    with pytest.raises(ArgumentError, match="only for a Triton kernel"):
        await cpu.load(Kernel("__global__ void k(float* x) {}", "k"), X)


async def test_its_module_has_no_variables(cpu):
    with pytest.raises(gpusched.UnsupportedFeature, match="has no variables"):
        await cpu.symbol(twice.module, "x", "int32")


async def test_a_signature_fixes_types_and_checks_lengths(sched):
    signature = "const float x[n], float y[n], size_t n"
    kernel = Kernel.from_triton(functions.twice, BLOCK=16, signature=signature)
    x, y = await sched.to_device(X), np.zeros_like(X)
    address = gpusched.pointer(x._view.address, x.nbytes, owner=x)
    await sched.launch(kernel, address, y, 1, grid=1)
    assert y.tolist() == [2, 0, 0, 0]

    for args, code in [
        ((x, y, 5), "array_extent"),
        ((x, y[:0], 1), "array_extent"),
        ((None, y, 1), "array_extent"),
        ((X.astype("float64"), y, 1), "array_dtype"),
        ((x, y, -1), "argument_range"),
        ((16, y, 1), "argument_type"),
    ]:
        with pytest.raises(ArgumentError) as caught:
            await sched.launch(kernel, *args, grid=1)
        assert caught.value.code == code


async def test_annotations_fix_types(cpu):
    @triton.jit
    def put(out: tl.pointer_type(tl.float64), value: tl.float64):
        tl.store(out, value)

    kernel, out = Kernel.from_triton(put), np.zeros(1)
    for value in 0.1, 1, 16:
        await cpu.launch(kernel, out, value, grid=1)
        assert out[0] == value
    with pytest.raises(ArgumentError, match="holds float32"):
        await cpu.launch(kernel, X, 0.1, grid=1)
    with pytest.raises(ValidationError, match="annotation differs"):
        Kernel.from_triton(put, signature="float* out, double value")


async def test_a_compile_error_gives_the_arguments_and_the_line(cpu):
    @triton.jit
    def broken(out, SIZE: tl.constexpr):
        tl.store(out + tl.arange(0, SIZE), 0)

    line = inspect.currentframe().f_lineno - 2
    with pytest.raises(gpusched.CompileError, match=r"broken\(out: \*fp32, SIZE=3\)") as caught:
        await cpu.launch(Kernel.from_triton(broken, SIZE=3), X, grid=1)
    (first,) = caught.value.diagnostics
    assert (first.file, first.line) == (__file__, line)
    assert "power of 2" in first.message


async def test_a_bad_option_is_a_compile_error(cpu):
    with pytest.raises(gpusched.CompileError, match="num_warps must be a power of 2"):
        await cpu.launch(Kernel.from_triton(functions.put, num_warps=3), X, 2.0, grid=1)


async def test_what_the_cpu_backend_cannot_run_is_refused(cpu):
    with pytest.raises(gpusched.UnsupportedFeature, match="num_ctas needs clusters"):
        await cpu.launch(Kernel.from_triton(functions.put, num_ctas=2), X, 2.0, grid=1)
