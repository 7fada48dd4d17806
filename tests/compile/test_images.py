"""Building from PTX and from cubins, and what works with no toolkit."""

import subprocess
import sys

import pytest

from compile.samples import CPU, FILL_PTX, H100, MIXED, layout
from gpusched import CompileError, UnsupportedFeature
from gpusched._compile import Target, build, toolkit
from gpusched._describe.image import JitOptions
from gpusched._describe.kernel import Module
from gpusched._describe.parameters import Kind


@pytest.fixture
def cubin(nvrtc):
    return build(Module(MIXED), H100, ["ns::scale<float>"]).image.code


def test_ptx_passes_to_the_driver_with_its_options():
    built = build(Module.from_ptx(FILL_PTX, optimization_level=1, max_registers=32), H100, ["fill"])
    assert built.image.code == FILL_PTX.encode()
    assert built.image.jit == JitOptions(optimization_level=1, max_registers=32)
    assert built.entries["fill"].required_block == (32, 2, 1)
    assert built.entries["fill"].usage is None
    assert built.variable("counter") == "counter"


def test_ptx_with_accents_a_bom_and_crlf_assembles(nvjitlink):
    text = "\ufeff// Größe → 2\n" + FILL_PTX
    built = build(Module.from_ptx(text.replace("\n", "\r\n")), CPU, ["fill"])
    assert built.image.code.isascii()
    assert built.entries["fill"].usage.registers > 0
    assert "Compiling entry function 'fill'" in built.log


def test_jit_options_reach_ptxas(nvjitlink, nvrtc):
    source = """
    __global__ void k(volatile float* x) {
        float a[64];
        #pragma unroll
        for (int i = 0; i < 64; i++) a[i] = x[i];
        #pragma unroll
        for (int i = 0; i < 64; i++) x[i] = a[63 - i];
    }"""
    ptx = build(Module(source), CPU, []).image.code
    assert build(Module.from_ptx(ptx), CPU, ["k"]).entries["k"].usage.registers > 64
    capped = Module.from_ptx(ptx, max_registers=32, optimization_level=2, target=90)
    assert build(capped, CPU, ["k"]).entries["k"].usage.registers <= 32


def test_bad_ptx_has_diagnostics(nvjitlink):
    with pytest.raises(CompileError, match="frobnicate") as caught:
        build(Module.from_ptx(FILL_PTX.replace("ret;", "frobnicate;")), CPU, ["fill"])
    assert (caught.value.diagnostics[0].severity, caught.value.diagnostics[0].line) == ("error", 13)


def test_ptx_that_calls_an_undefined_function_is_refused(nvjitlink):
    text = FILL_PTX.replace(".global", ".extern .func gone();\n.global").replace("ret", "call gone")
    names_the_function = nvjitlink.version >= (12, 9)
    with pytest.raises(CompileError, match="gone" if names_the_function else "does not compile"):
        build(Module.from_ptx(text), CPU, ["fill"])


def test_without_nvjitlink_ptx_has_no_usage(monkeypatch):
    monkeypatch.setattr(toolkit, "find_nvjitlink", lambda: None)
    built = build(Module.from_ptx(FILL_PTX), CPU, ["fill"])
    assert (built.image.usage, built.log, built.entries["fill"].usage) == ({}, "", None)


def test_ptx_newer_than_the_driver_gives_both_versions():
    module = Module.from_ptx(FILL_PTX.replace("8.0", "8.7"))
    assert build(module, Target((9, 0), 12080, cubin=True), []).symbols == ("fill",)
    with pytest.raises(CompileError, match=r"PTX 8\.7 needs .* CUDA 12\.8, .* for CUDA 12\.4"):
        build(module, Target((9, 0), 12040, cubin=True), [])


def test_ptx_for_a_later_device_is_refused():
    with pytest.raises(CompileError, match="sm_75, but the device is only sm_70"):
        build(Module.from_ptx(FILL_PTX), Target((7, 0), None, cubin=True), [])


def test_a_missing_entry_lists_those_that_exist():
    with pytest.raises(CompileError, match=r"no kernel named 'add'\. The module has: fill\."):
        build(Module.from_ptx(FILL_PTX), H100, ["add"])


def test_a_cubin_tells_its_kernels_and_variables(cubin):
    built = build(Module.from_cubin(cubin), H100, ["bounded", "ns::scale< float >"])
    bounded = built.entries["bounded"]
    assert layout(bounded) == [(0, 1), (8, 8), (16, 8)]
    assert {parameter.type.kind for parameter in bounded.parameters} == {Kind.BITS}
    assert (bounded.max_cluster_rank, bounded.required_block) == (4, None)
    assert built.entries["ns::scale< float >"].symbol == "_ZN2ns5scaleIfEEvPT_S1_"
    assert built.variable("ns::table") == "_ZN2ns5tableE"
    assert built.variable("weights") == "weights"


@pytest.mark.parametrize("options", [["-G"], ["-lineinfo"], ["-rdc=true"]])
@pytest.mark.parametrize("capability", [(9, 0), (12, 0)])
def test_cubins_of_other_builds_are_read(nvrtc, options, capability):
    target = Target(capability, None, cubin=True)
    source = MIXED + "__device__ char zeros[1 << 24];"
    cubin = build(Module(source, options=options), target, []).image.code
    built = build(Module.from_cubin(cubin), target, ["bounded"])
    assert layout(built.entries["bounded"]) == [(0, 1), (8, 8), (16, 8)]
    assert built.variable("zeros") == "zeros"


@pytest.mark.parametrize(("capability", "device"), [((8, 9), "sm_89"), ((10, 0), "sm_100")])
def test_a_cubin_for_another_architecture_is_refused(cubin, capability, device):
    with pytest.raises(CompileError, match=f"is for sm_90, but the device is {device}"):
        build(Module.from_cubin(cubin), Target(capability, None, cubin=True), [])


def test_a_real_cubin_cut_anywhere_is_truncated(cubin):
    for length in [*range(0, len(cubin), 37), len(cubin) - 1]:
        with pytest.raises(CompileError, match="truncated"):
            build(Module.from_cubin(cubin[:length]), H100, [])


def test_a_backend_that_runs_ptx_refuses_a_cubin(cubin):
    with pytest.raises(UnsupportedFeature, match="cubin"):
        build(Module.from_cubin(cubin), CPU, [])


@pytest.mark.parametrize(
    ("sabotage", "expected"),
    [
        ("sys.modules['cuda'] = None", "needs the cuda-bindings"),
        (
            "api = Mock(); api.nvrtcVersion.side_effect = RuntimeError('dlopen failed')\n"
            "sys.modules['cuda'] = Mock(); sys.modules['cuda.bindings'] = Mock(nvrtc=api)",
            "needs the NVRTC library",
        ),
    ],
)
def test_a_missing_toolkit_is_named_and_ptx_does_without(sabotage, expected):
    script = f"""
import sys
from unittest.mock import Mock
{sabotage}
from gpusched import BackendUnavailable
from gpusched._compile import Target, build
from gpusched._describe.kernel import Module
target = Target((9, 0), None, True)
print(build(Module.from_ptx({FILL_PTX!r}), target, ["fill"]).symbols)
try:
    build(Module(""), target, [])
except BackendUnavailable as error:
    print(error)
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "('fill',)" in output
    assert expected in output
    assert 'pip install ".[cu13]"' in output
