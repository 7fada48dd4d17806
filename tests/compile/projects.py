"""Projects as people have them, run to their results. The cpu backend and the GPU share these."""

import re

import numpy as np
import pytest

from compile.samples import made_by_nvcc, require_nvcc, write
from gpusched import ArgumentError, CompileError, Kernel, Module, ptx_header

ONE = {"grid": 1, "block": 1}

PLAIN = r"""
#include <assert.h>
#include <cuda.h>
#include <float.h>
#include <stdio.h>
#include <cmath>
#include <cstdint>
__global__ void plain(double* out, uint32_t n) {
    assert(n > 0);
    uint i = 0;
    out[i++] = M_PI;
    out[i++] = -INFINITY;
    out[i++] = FLT_MAX;
    out[i++] = std::sqrt(double(n));
    out[i++] = INT64_MAX >> 40;
    out[i++] = sizeof(CUtensorMap);
}
"""

PROGRAM = r"""
#include <vector>
#include "../include/factor.h"
namespace { __device__ int calls; }
template <class T> __global__ void scale(T* x, T by) { x[threadIdx.x] *= by * FACTOR; }
static __global__ void count(int* out) { *out = ++calls; }
namespace { __global__ void count_down(int* out) { *out = --calls; } }
void count(std::vector<int>& out) { count<<<1, 1>>>(out.data()); }
int main() { scale<<<1, 1>>>((float*)0, 2.f); }
"""

LIBRARY = r"""
__device__ int offset = 100;
static __device__ __noinline__ int helper(int x) { return 2 * x; }
template <class T> __device__ __noinline__ T same(T x) { return x; }
__device__ int transform(int x) { return same(helper(x)) + offset; }
"""

CALLER = r"""
extern __device__ int offset;
__device__ int transform(int x);
static __device__ __noinline__ int helper(int x) { return x + 1; }
template <class T> __device__ __noinline__ T same(T x) { return x; }
__global__ void __launch_bounds__(64) apply(int* x) { *x = transform(same(helper(*x))) + offset; }
template <class T> __global__ void twice(T* x) { *x = transform(transform(*x)); }
"""

VARIABLES = """
#include <cuda_fp16.h>
struct Particle { float mass; int id; };
__constant__ float weights[2][3];
__device__ Particle particles[4];
__device__ float4 corner;
__device__ __half level;
__device__ int* cursor;
namespace ns { __device__ unsigned long long total; }
"""
VIEWS = {  # a dtype that suits each, and one that only its size would let pass
    "weights": ("float32", "float64"),
    "particles": (np.dtype([("mass", "f4"), ("id", "i4")]), np.dtype([("a", "i4"), ("b", "f4")])),
    "corner": ("float32", "int32"),
    "level": ("float16", "int16"),
    "cursor": ("uint64", "float64"),
    "ns::total": ("uint64", "uint32"),
}


async def result(sched, kernel, start, dtype="int32"):
    out = np.array([start], dtype)
    await sched.launch(kernel, out, **ONE)
    return out[0]


def arch_option(sched):
    return "-arch=sm_{}{}".format(*sched.device_info.compute_capability)


class Projects:
    async def test_c_headers_and_names_have_their_values(self, sched):
        out = np.zeros(6)
        await sched.launch(Kernel(PLAIN, "plain", compiler="nvrtc"), out, 9, **ONE)
        assert out.tolist() == [np.pi, -np.inf, np.finfo("float32").max, 3, 2**23 - 1, 128]

    async def test_the_kernels_of_a_whole_program_run_and_are_checked(self, sched, tmp_path):
        require_nvcc()
        main, _ = write(tmp_path, {"src/main.cu": PROGRAM, "include/factor.h": "#define FACTOR 2"})
        module = Module.from_file(main)
        scale, count = module.kernel("scale<double>"), module.kernel("count")

        x = np.ones(4)
        await sched.launch(scale, x, 1.5, grid=1, block=4)
        assert x.tolist() == [3] * 4
        assert [await result(sched, count, 0) for _ in range(2)] == [1, 2]
        with pytest.raises(ArgumentError, match="float32"):
            await result(sched, count, 0, "float32")
        # Named after the module was loaded, it still has the same variables.
        assert await result(sched, module.kernel("count_down"), 0) == 1

    @pytest.mark.parametrize("library", ["cu", "host code", "ptx"])
    async def test_files_are_linked(self, sched, tmp_path, library):
        host_code = "int main() {}" if library == "host code" else ""
        files = write(tmp_path, {"caller.cu": CALLER, "library.cu": LIBRARY + host_code})
        if library != "cu":
            require_nvcc()
        if library == "ptx":
            files[1] = made_by_nvcc(files[1], "ptx", "-rdc=true")
        module = Module.from_files(files)
        apply, twice = module.kernel("apply"), module.kernel("twice<int>")

        assert await result(sched, apply, 3) == 208
        offset = await sched.symbol(module, "offset", "int32")
        await sched.copy(offset, await sched.to_device(np.array([1], "int32")))
        assert await result(sched, twice, 3) == 15
        with pytest.raises(ArgumentError, match="float32"):
            await result(sched, apply, 0, "float32")

    async def test_an_undefined_function_is_named_and_its_file_cures_it(self, sched, tmp_path):
        source = "__device__ int transform(int);\n__global__ void k(int* x) { *x = transform(*x); }"
        files = write(tmp_path, {"k.cu": source, "library.cu": LIBRARY})
        for options in [], ["-rdc=true"]:
            with pytest.raises(CompileError, match=r"Nothing defines transform\. .*from_files"):
                await sched.load(Kernel.from_file(files[0], "k", options=options))
        assert await result(sched, Module.from_files(files).kernel("k"), 1) == 102

    async def test_relocatable_code_that_stands_alone_runs(self, sched):
        source = """
        __device__ int five = 5, unused = 7;
        __global__ void k(int* out) {
            __shared__ volatile int tile[64];
            tile[threadIdx.x] = five;
            *out = tile[0];
        }"""
        kernel = Kernel(source, "k", options=["-rdc=true"])
        assert await result(sched, kernel, 0) == 5
        assert (await sched.load(kernel)).static_shared_bytes == 256
        assert (await sched.to_host(await sched.symbol(kernel.module, "unused", "int32")))[0] == 7

    async def test_a_fatbin_runs(self, sched, tmp_path):
        pytest.importorskip("cramjam")
        (file,) = write(tmp_path, {"k.cu": "__global__ void k(int* x) { *x += 5; }"})
        fatbin = made_by_nvcc(file, "fatbin", arch_option(sched))
        assert await result(sched, Kernel.from_file(fatbin, "k"), 1) == 6
        assert await result(sched, Kernel.from_cubin(fatbin.read_bytes(), "k"), 1) == 6

    async def test_code_for_an_earlier_architecture_runs(self, sched):
        source = "__global__ void k(int* x) { *x = __CUDA_ARCH__; }"
        assert await result(sched, Kernel(source, "k", options=["-arch=sm_75"]), 0) == 750

    @pytest.mark.parametrize("include", ['"outer.h"', "OUTER"])
    async def test_a_source_described_again_has_its_edited_headers(self, sched, tmp_path, include):
        source = (
            f'#define OUTER "outer.h"\n#include {include}\n__global__ void k(int* x) {{ *x = V; }}'
        )
        file, _ = write(tmp_path, {"k.cu": source, "outer.h": '#include "inner.h"'})
        for value in 1, 2, 1:
            write(tmp_path, {"inner.h": f"#define V {value}"})
            assert await result(sched, Kernel.from_file(file, "k"), 0) == value
            assert await result(sched, Kernel(source, "k", options=[f"-I{tmp_path}"]), 0) == value
        assert Kernel.from_file(file, "k") == Kernel.from_file(file, "k")

    @pytest.mark.parametrize("compiler", ["nvrtc", "nvcc"])
    async def test_a_variable_is_viewed_as_its_own_type_or_as_bytes(self, sched, compiler):
        if compiler == "nvcc":
            require_nvcc()
        module = Module(VARIABLES, compiler=compiler)
        for name, (right, wrong) in VIEWS.items():
            with pytest.raises(ArgumentError, match=f"{name} is `.*misread") as caught:
                await sched.symbol(module, name, wrong)
            advised = re.findall(r'"(\w+)"', str(caught.value))
            views = [await sched.symbol(module, name, dtype) for dtype in [right, *advised]]
            assert len({view.nbytes for view in views}) == 1

    async def test_a_variable_of_ptx_has_its_type_where_that_is_a_float(self, sched):
        declared = ".global .f32 level;\n.global .align 8 .b8 anything[8];\n"
        module = Module.from_ptx(ptx_header(sched.device_info) + declared)
        with pytest.raises(ArgumentError, match="float32"):
            await sched.symbol(module, "level", "int32")
        assert (await sched.symbol(module, "anything", "float64")).shape == (1,)

    async def test_modules_of_one_source_share_variables_unless_their_options_differ(self, sched):
        source = "__device__ int calls;\n__global__ void k(int* x) { *x = ++calls; }"
        kernels = [Kernel(source, "k", options=options) for options in ([], [], ["-DCOPY=2"])]
        assert [await result(sched, kernel, 0) for kernel in kernels] == [1, 2, 1]
