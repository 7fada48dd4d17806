"""What the backend cannot run is refused when it is loaded, by name."""

import contextlib
import re

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import corpus
import gpusched
from cpu.direct import load, ptx
from gpusched import CompileError, Kernel, UnsupportedFeature
from gpusched.backend import Image

TENSOR_CORES = r"""
__global__ void k(float* p, unsigned a) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%4}, {%4}, "
        "{%0,%1,%2,%3};" : "+f"(p[0]), "+f"(p[1]), "+f"(p[2]), "+f"(p[3]) : "r"(a));
}"""
SOURCES = {
    "mma.sync.aligned.m16n8k8": TENSOR_CORES,
    "tex.1d": "__global__ void k(cudaTextureObject_t t, float* p) {*p = tex1Dfetch<float>(t, 0);}",
    "clusters": "__global__ void __cluster_dims__(2, 1, 1) k() {}",
    "malloc": "__global__ void k(void** p) { *p = malloc(8); }",
    "grid sync": """#include <cooperative_groups.h>
        __global__ void k() { cooperative_groups::this_grid().sync(); }""",
}


@pytest.mark.anyio
@pytest.mark.parametrize("named", SOURCES)
async def test_feature_is_refused_at_load(sched, named):
    with pytest.raises(UnsupportedFeature, match=f"cpu backend cannot run .*{re.escape(named)}"):
        await sched.load(Kernel(SOURCES[named], "k"))
    sched.check_health()


@pytest.mark.anyio
async def test_refused_kernel_does_not_bar_the_rest_of_its_module(sched):
    module = gpusched.Module(TENSOR_CORES + "__global__ void plain(int* p) { *p = 5; }")
    result = np.zeros(1, "int32")
    with pytest.raises(UnsupportedFeature):
        await sched.load(module.kernel("k"))
    await sched.launch(module.kernel("plain"), result, grid=1, block=1)
    assert result[0] == 5


@pytest.mark.anyio
async def test_cooperative_launch_is_refused(sched):
    attrs = gpusched.LaunchAttributes().cooperative()
    with pytest.raises(UnsupportedFeature):
        await sched.launch(Kernel("__global__ void k() {}", "k"), grid=1, block=1, attrs=attrs)


@pytest.mark.parametrize(
    "instruction",
    [
        "prmt.b32.f4e %r0, %r1, %r2, %r3",
        "cvt.rna.tf32.f32 %r0, %r1",
        "cvt.rn.satfinite.e4m3x2.f32 %h0, %r0, %r1",
        "min.xorsign.abs.f32 %r0, %r1, %r2",
        "mad.hi.sat.s32 %r0, %r1, %r2, %r3",
        "ld.shared::cluster.u32 %r0, [%r1]",
        "barrier.cluster.arrive",
        "mbarrier.init.shared.b64 [%r0], 1",
        "shfl.idx.b32 %r0, %r1, 0, 31",
        "vadd4.u32.u32.u32 %r0, %r1, %r2, %r3",
    ],
)
def test_unlisted_opcode_or_modifier_is_not_approximated(backend, instruction):
    name = re.escape(instruction.split()[0])
    with pytest.raises(UnsupportedFeature, match=rf"`{name}`.* \(PTX line 9\)"):
        load(backend, ptx(f"{instruction};"))


def test_cubin_is_refused(backend):
    with pytest.raises(UnsupportedFeature, match="cubin"):
        backend.load_module(Image("cubin", b"\x7fELF"))


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("add.s32 %r0, %r1, %r99;", "line 9: .*%r99 is not declared"),
        ("add.s32 %r0, %r1;", "line 9: `add.s32` is malformed"),
        ("add.s32 %r0, %r1 %r2;", "line 9: expected ','"),
        ("mov.u32 5, %r0;", "destination is not a declared register"),
        ("bra nowhere;", "not a label"),
        ("ld.param.u64 %p, [pointer+8];", "reaches outside pointer"),
        ("mov.u32 %r0, 0x;", "line 9"),
        (".global .f32 x = 1e99;", "cannot initialize"),
        (".local .b8 x[1e999];", "too large"),
        ("{" * 5000, "nested too deeply"),
        ("{", "ends too soon"),
    ],
    ids=lambda text: text[:30],
)
def test_malformed_ptx_is_a_compile_error_even_with_no_ptxas(backend, body, expected):
    with pytest.raises(CompileError, match=expected):
        load(backend, ptx(body))


def test_missing_kernel_or_variable_lists_those_there_are(backend):
    text = ptx("ret;", before=".global .u32 count;")
    module, _ = backend.load_module(Image("ptx", text.encode()))
    with pytest.raises(CompileError, match="Its kernels: k"):
        backend.find_function(module, "kk")
    with pytest.raises(CompileError, match="Its variables: count"):
        backend.find_variable(module, "cont")


WORDS = re.findall(
    r"\.?[%\w]+|\s+|.", corpus.ptx.CALLS_AND_TABLES.replace("ptx_calls_and_tables", "k")
)
PLACES = st.sampled_from([index for index, word in enumerate(WORDS) if word.strip()])


@settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(place=PLACES, replacement=st.sampled_from(sorted({*WORDS, "", "0", "-1", "1e99", "é"})))
def test_damaged_ptx_loads_or_gets_an_error_of_ours(backend, place, replacement):
    with contextlib.suppress(CompileError, UnsupportedFeature):
        _, attributes = load(backend, "".join([*WORDS[:place], replacement, *WORDS[place + 1 :]]))
        assert attributes["MAX_THREADS_PER_BLOCK"] == 1024
