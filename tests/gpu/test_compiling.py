"""Every kind of source, compiled, loaded and run on the device."""

import secrets

import numpy as np
import pytest

from gpusched import ArgumentError, CompileError, Kernel, Module, ValidationError, ptx_header
from gpusched._compile import Target, build

pytestmark = [pytest.mark.gpu, pytest.mark.anyio]

SCALE = """
namespace ns {
template <class T> __global__ void scale(T* x, T by) { x[threadIdx.x] *= by; }
}
"""

FILL = """
.visible .entry fill(.param .u64 out)
{
    .reg .b64 %address;
    .reg .b32 %value;
    ld.param.u64 %address, [out];
    mov.u32 %value, VALUE;  // la réponse
    st.u32 [%address], %value;
    ret;
}
"""

REVERSE = """
extern "C" __global__ void reverse(volatile float* x) {
    float held[64];
    #pragma unroll
    for (int i = 0; i < 64; i++) held[i] = x[i];
    #pragma unroll
    for (int i = 0; i < 64; i++) x[i] = held[63 - i];
}
"""


def fill_ptx(sched, value):
    return ptx_header(sched.device_info) + FILL.replace("VALUE", str(value))


def compiled(sched, source, *names, cubin):
    target = Target(sched.device_info.compute_capability, None, cubin)
    return build(Module(source), target, names).image.code


def loadable_ptx(sched, source):
    """NVRTC's PTX, under a header that even a driver older than NVRTC reads."""
    _, body = compiled(sched, source, cubin=False).decode().split(".address_size 64")
    return ptx_header(sched.device_info) + body


async def test_instances_of_a_template_in_a_namespace_run(sched):
    module = Module(SCALE)
    for ctype, dtype in ("float", "float32"), ("long long", "int64"):
        x = np.arange(8, dtype=dtype)
        await sched.launch(module.kernel(f"ns::scale<{ctype}>"), x, 3, grid=1, block=8)
        assert x.tolist() == list(range(0, 24, 3))


async def test_a_misspelt_name_lists_the_kernels_and_spoils_no_other(sched):
    module = Module("__global__ void mark(int* x) { *x = 7; }")
    misspelt, right = module.kernel("marc"), module.kernel("mark")
    with pytest.raises(CompileError, match="The module has: mark"):
        await sched.load(misspelt)
    x = np.zeros(1, "int32")
    await sched.launch(right, x, grid=1, block=1)
    assert x[0] == 7


async def test_ptx_runs_and_keeps_the_drivers_log(sched):
    value = secrets.randbelow(2**31)  # a hit in the driver's own cache has no log
    kernel = Kernel.from_ptx(fill_ptx(sched, value), "fill", signature="int out[1]")
    out = np.zeros(1, "int32")
    await sched.launch(kernel, out, grid=1, block=1)
    assert out[0] == value
    assert "registers" in (await sched.load(kernel)).log


async def test_jit_options_reach_the_driver(sched):
    ptx = loadable_ptx(sched, REVERSE)
    major, minor = sched.device_info.compute_capability
    free = Kernel.from_ptx(ptx, "reverse")
    capped = Kernel.from_ptx(
        ptx, "reverse", max_registers=32, optimization_level=3, target=major * 10 + minor
    )
    assert (await sched.load(capped)).registers <= 32 < (await sched.load(free)).registers

    x = np.arange(64, dtype="float32")
    await sched.launch(capped, x, grid=1, block=1)
    assert x.tolist() == list(range(63, -1, -1))


async def test_bad_ptx_has_the_drivers_diagnostics(sched):
    text = fill_ptx(sched, 1).replace("ret;", "frobnicate;")
    with pytest.raises(CompileError) as caught:
        await sched.load(Kernel.from_ptx(text, "fill"))
    error = next(found for found in caught.value.diagnostics if found.severity == "error")
    assert "frobnicate" in error.message
    assert "frobnicate" in text.splitlines()[error.line - 1]
    sched.check_health()


async def test_a_cubin_runs_and_a_truncated_one_is_refused(sched):
    cubin = compiled(sched, SCALE, "ns::scale<float>", cubin=True)
    kernel = Kernel.from_cubin(cubin, "ns::scale<float>", signature="float* x, float by")
    x = np.ones(4, "float32")
    await sched.launch(kernel, x, 2.5, grid=1, block=4)
    assert x.tolist() == [2.5] * 4

    with pytest.raises(CompileError, match="truncated"):
        await sched.load(Kernel.from_cubin(cubin[: len(cubin) // 2], "ns::scale<float>"))


@pytest.mark.parametrize("suffix", [".cu", ".ptx", ".cubin"])
async def test_each_kind_of_file_runs(sched, tmp_path, suffix):
    (tmp_path / "reverse.h").write_text(REVERSE)
    contents = {
        ".cu": b'#include "reverse.h"\n',
        ".ptx": loadable_ptx(sched, REVERSE).encode(),
        ".cubin": compiled(sched, REVERSE, cubin=True),
    }
    path = tmp_path / f"kernel{suffix}"
    path.write_bytes(contents[suffix])

    x = np.arange(64, dtype="float32")
    await sched.launch(
        Kernel.from_file(path, "reverse", signature="float x[64]"), x, grid=1, block=1
    )
    assert x.tolist() == list(range(63, -1, -1))


@pytest.mark.parametrize("from_ptx", [False, True])
async def test_an_overaligned_struct_arrives_whole(sched, from_ptx):
    source = """
    struct alignas(64) Wide { int words[16]; };
    extern "C" __global__ void unpack(int* out, Wide wide, int last) {
        out[0] = wide.words[0]; out[1] = wide.words[15]; out[2] = last;
    }"""
    kernel = Kernel(source, "unpack")
    if from_ptx:
        signature = "int* out, Wide wide, int last"
        kernel = Kernel.from_ptx(loadable_ptx(sched, source), "unpack", signature=signature)
    wide = np.array([(np.arange(1, 17),)], [("words", "int32", 16)])[0]
    out = np.zeros(3, "int32")
    await sched.launch(kernel, out, wide, 99, grid=1, block=1)
    assert out.tolist() == [1, 16, 99]


async def test_the_toolkits_headers_work_with_no_options(sched):
    source = """
    #include <cuda_fp16.h>
    #include <cuda_bf16.h>
    #include <cooperative_groups.h>
    #include <cub/block/block_reduce.cuh>
    __global__ void total(const half* x, half by, float* out) {
        using Reduce = cub::BlockReduce<float, 64>;
        __shared__ Reduce::TempStorage scratch;
        unsigned rank = cooperative_groups::this_thread_block().thread_rank();
        float term = __bfloat162float(__float2bfloat16(__half2float(x[rank] * by)));
        float sum = Reduce(scratch).Sum(term);
        if (rank == 0) *out = sum;
    }"""
    x, out = np.arange(64, dtype="float16"), np.zeros(1, "float32")
    await sched.launch(Kernel(source, "total"), x, 1.5, out, grid=1, block=64)
    assert out[0] == 1.5 * 2016  # every term is exact in both 16-bit types


async def test_a_modules_kernels_share_its_variables(sched):
    module = Module("""
    namespace ns { __device__ int totals[4]; }
    __constant__ int steps[4];
    __global__ void advance() { ns::totals[threadIdx.x] += steps[threadIdx.x]; }
    __global__ void negate(int* out) { out[threadIdx.x] = -ns::totals[threadIdx.x]; }
    """)
    advance, negate = module.kernel("advance"), module.kernel("negate")
    totals = await sched.symbol(module, "ns::totals", "int32")
    steps = await sched.symbol(module, "steps", "int32")
    await sched.copy(steps, await sched.to_device(np.array([1, 2, 3, 4], "int32")))

    for _ in range(50):
        await sched.submit(advance, grid=1, block=4, touches=[totals, steps])
    out = np.zeros(4, "int32")
    await sched.launch(negate, out, grid=1, block=4, touches=[totals])

    assert out.tolist() == [-50, -100, -150, -200]
    assert (await sched.to_host(totals)).tolist() == [50, 100, 150, 200]
    with pytest.raises(CompileError, match="ns::totals, steps"):
        await sched.symbol(module, "missing", "int32")


async def test_a_cupy_kernel_gives_cupys_bits_and_gains_the_guard(sched):
    cupy = pytest.importorskip("cupy")
    source = 'extern "C" __global__ void k(float* x, float by) { x[threadIdx.x] *= by; }'
    raw = cupy.RawKernel(source, "k")
    start = np.array([1.1, 3e-38, 1e-40, -7], "float32")  # two products are denormal
    theirs, ours = cupy.asarray(start), cupy.asarray(start)

    raw((1,), (4,), (theirs, np.float32(0.25)))
    await sched.launch(Kernel.from_cupy(raw), ours, 0.25, grid=1, block=4)

    assert ours.get().tobytes() == theirs.get().tobytes() != (start / 4).tobytes()
    with pytest.raises(ArgumentError, match="float64"):
        await sched.launch(Kernel.from_cupy(raw), cupy.ones(4), 0.25, grid=1, block=4)


@pytest.mark.parametrize("form", ["cubin", "ptx"])
async def test_a_kernel_compiled_by_triton_runs(sched, form):
    triton = pytest.importorskip("triton", minversion="3.6")
    tl = triton.language

    @triton.jit
    def add(x, y, out, n, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(out + at, tl.load(x + at, at < n) + tl.load(y + at, at < n), at < n)

    major, minor = sched.device_info.compute_capability
    types = {"x": "*fp32", "y": "*fp32", "out": "*fp32", "n": "i32", "BLOCK": "constexpr"}
    made = triton.compile(
        triton.compiler.ASTSource(add, types, {"BLOCK": 1024}),
        target=triton.backends.compiler.GPUTarget("cuda", major * 10 + minor, 32),
    )
    describe = Kernel.from_cubin if form == "cubin" else Kernel.from_ptx
    kernel = describe(
        made.asm[form],
        made.metadata.name,
        signature="const float x[n], const float y[n], float out[n], int n, void*, void*",
    ).with_defaults(block=32 * made.metadata.num_warps, shared_bytes=made.metadata.shared)

    x = np.arange(3000, dtype="float32")
    out = np.zeros_like(x)
    await sched.launch(kernel, x, 2 * x, out, x.size, None, None, grid=3)
    np.testing.assert_array_equal(out, 3 * x)
    with pytest.raises(ValidationError) as caught:
        await sched.launch(kernel, x, x, out, x.size, None, None, grid=3, block=64)
    assert caught.value.code == "required_block"
