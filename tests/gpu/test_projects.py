"""Files as people have them, and code that comes from CuPy with its state."""

import pickle

import numpy as np
import pytest

from compile.projects import LIBRARY, Projects, arch_option, result
from compile.samples import made_by_nvcc, require_nvcc, write
from gpu.support import run_program
from gpusched import Kernel, Module

pytestmark = [pytest.mark.gpu, pytest.mark.anyio]


class TestOnTheGpu(Projects):
    pass


async def test_source_is_linked_with_a_cubin(sched, tmp_path):
    source = "__device__ int transform(int);\n__global__ void k(int* x) { *x = transform(*x); }"
    caller, library = write(tmp_path, {"k.cu": source, "library.cu": LIBRARY})
    cubin = made_by_nvcc(library, "cubin", arch_option(sched), "-rdc=true")
    assert await result(sched, Module.from_files([caller, cubin]).kernel("k"), 1) == 102


async def test_curand_is_found(sched):
    source = """
    #include <curand_kernel.h>
    __global__ void k(float* x) {
        curandStatePhilox4_32_10_t state;
        curand_init(1, 0, 0, &state);
        *x = curand_uniform(&state);
    }"""
    assert 0 < await result(sched, Kernel(source, "k"), 0, "float32") <= 1


async def test_a_template_instance_is_taken_over_from_cupy(sched):
    cupy = pytest.importorskip("cupy")
    code = "#include <cupy/complex.cuh>\ntemplate <class T> __global__ void k(T* x) { *x = 3; }"
    raw = cupy.RawModule(code=code, name_expressions=["k<int>", "k<complex<float>>"])
    kernel = Kernel.from_cupy(raw.get_function("k<complex<float>>"))
    assert await result(sched, kernel, 0, np.complex64) == 3
    assert (await sched.load(kernel)).parameters[0].type.pointee.kind == "complex"


async def test_a_kernel_for_cupys_nvcc_backend_is_taken_over(sched):
    cupy = pytest.importorskip("cupy")
    require_nvcc()
    code = '#include <vector>\nextern "C" __global__ void k(int* x) { *x = 3; }'
    assert await result(sched, Kernel.from_cupy(cupy.RawKernel(code, "k", backend="nvcc")), 0) == 3


async def test_variables_come_from_cupy_as_they_are_then(sched):
    cupy = pytest.importorskip("cupy")
    raw = cupy.RawModule(
        code="""
        __constant__ int step = 1;
        __device__ int table[2];
        __device__ int twice(int x) { return 2 * x; }
        __device__ int (*apply)(int) = twice;
        extern "C" __global__ void k(int* x) { *x = apply(step + table[1]); }"""
    )
    for step in 5, 6:
        cupy.ndarray(1, "int32", raw.get_global("step"))[...] = step
        cupy.ndarray(2, "int32", raw.get_global("table"))[...] = 10
        kernel = pickle.loads(pickle.dumps(Kernel.from_cupy(raw.get_function("k"))))
        assert await result(sched, kernel, 0) == 2 * (step + 10)


def test_printf_has_appeared_once_its_launch_is_awaited():
    done = run_program(r"""
        async def main():
            kernel = gpusched.Kernel('__global__ void k(int n) { printf("<%d>", n); }', "k")
            async with gpusched.Scheduler(make_backend()) as sched:
                for n in range(20):
                    await sched.launch(kernel, n, grid=1, block=1)
                    print(".", end="", flush=True)
        anyio.run(main)
    """)
    assert done.stdout == "".join(f"<{n}>." for n in range(20)), done.stderr


def test_a_grid_barrier_needs_no_attribute():
    done = run_program("""
        source = '''#include <cooperative_groups.h>
        __global__ void k(int* x) {
            atomicAdd(x, 1);
            cooperative_groups::this_grid().sync();
            atomicMin(x + 1, x[0]);
        }'''
        async def main():
            x = np.array([0, 9999], "int32")
            async with gpusched.Scheduler(make_backend()) as sched:
                await sched.launch(gpusched.Kernel(source, "k"), x, grid=50, block=32)
            print(x.tolist())
        anyio.run(main)
    """)
    assert done.stdout.strip() == "[1600, 1600]", done.stderr
