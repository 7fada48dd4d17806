import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from compile.samples import CPU, FILL_PTX, H100, MIXED, SAXPY, entry_of, layout
from gpusched import BackendUnavailable, CompileError, UnsupportedFeature
from gpusched._compile import Target, build, toolkit
from gpusched._describe.cubin import parse_cubin
from gpusched._describe.kernel import Kernel, Module
from gpusched._describe.parameters import Kind

pytestmark = pytest.mark.usefixtures("nvrtc")


def refusal(source, *names, target=H100, **keywords):
    with pytest.raises(CompileError) as caught:
        build(Module(source, **keywords), target, names)
    return caught.value


@pytest.mark.parametrize(("target", "format"), [(H100, "cubin"), (CPU, "ptx")])
def test_templates_namespaces_and_c_linkage_are_found(target, format):
    built = build(Module(MIXED), target, ["ns::scale<double>", "ns::plain", "bounded"])

    assert built.image.format == format
    assert {entry.symbol for entry in built.entries.values()} == set(built.symbols)
    assert built.kernel_names == ("bounded", "ns::plain")
    assert layout(built.entries["ns::scale<double>"]) == [(0, 8), (8, 8)]
    bounded = built.entries["bounded"]
    assert (bounded.symbol, bounded.max_cluster_rank) == ("bounded", 4)
    assert bounded.usage == built.image.usage["bounded"]
    assert bounded.usage.shared_bytes == 64
    assert bounded.usage.registers > 0


def test_static_and_anonymous_kernels_have_the_same_symbols_whatever_is_asked_for():
    module = Module("""
    static __global__ void local() {}
    namespace { __global__ void hidden() {} }
    template <class T> __global__ void generic() {}""")
    bare = build(module, H100, [])
    assert bare.kernel_names == ("hidden", "local")
    assert set(bare.symbols) < set(
        build(module, H100, ["generic<int>", *bare.kernel_names]).symbols
    )


def test_spills_are_told_apart_from_local_arrays():
    source = """
    __global__ void array(int* x) { volatile int a[64]; a[x[0]] = 1; *x = a[x[1]]; }
    __global__ void spiller(volatile float* x) {
        float a[64];
        #pragma unroll
        for (int i = 0; i < 64; i++) a[i] = x[i];
        #pragma unroll
        for (int i = 0; i < 64; i++) x[i] = a[63 - i];
    }"""
    assert entry_of(source, "array").usage.local_bytes == 256
    assert entry_of(source, "array").usage.spill_store_bytes == 0
    assert entry_of(source, "spiller", options=["--maxrregcount=32"]).usage.spill_store_bytes > 0


def test_variables_are_found_by_their_source_names():
    built = build(Module(MIXED), H100, [])
    assert built.has_variables
    assert (built.variable("weights"), built.variable("ns::table")) == ("weights", "_ZN2ns5tableE")
    with pytest.raises(CompileError, match=r"Did you mean 'ns::table'\? .* ns::table, weights\.$"):
        built.variable("table")


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ('printf("%f", sinf(*x));', False),
        ("__shared__ float s[4]; s[threadIdx.x] = 1; *x = s[1];", False),
        ("const float t[] = {1, 5, 2, 8, 3, 9, 4, 7, 6}; *x = t[threadIdx.x];", False),
        ("assert(*x);", False),
        ("static int calls; *x = calls++;", True),
    ],
)
def test_only_the_users_own_state_counts_as_variables(body, expected):
    built = build(Module(f"__global__ void k(float* x) {{ {body} }}"), H100, ["k"])
    assert built.has_variables == expected


def test_toolkit_headers_need_no_options():
    source = """
    #include <cuda_fp16.h>
    #include <cuda_bf16.h>
    #include <mma.h>
    #include <cooperative_groups.h>
    #include <cub/block/block_reduce.cuh>
    __global__ void k(const half* x, float* sum) {
        using Reduce = cub::BlockReduce<float, 64>;
        __shared__ Reduce::TempStorage scratch;
        *sum = Reduce(scratch).Sum(float(x[cooperative_groups::this_thread_block().thread_rank()]));
    }"""
    built = build(Module(source), H100, ["k"])
    assert built.entries["k"].parameters[0].type.name == "const __half*"
    assert built.kernel_names == ("k",)
    assert not built.has_variables


def test_an_error_gives_the_users_own_line_and_nothing_of_ours():
    error = refusal("\n__global__ void k(int* x) {\n    *x = nothing;\n}", "k")
    (found,) = error.diagnostics
    assert (found.severity, found.file, found.line) == ("error", "kernel.cu", 3)
    assert '"nothing" is undefined' in str(error)
    assert "gpusched" not in error.log


def test_an_error_that_hides_the_kernel_is_not_blamed_on_its_name():
    error = refusal("__global__ void (k {", "k")
    assert str(error).startswith("kernel.cu does not compile")
    assert "name_map" not in error.log


def test_an_error_in_a_template_instance_is_reported_in_the_source():
    error = refusal("template <class T> __global__ void k(T x) {\n x.y; }", "k<int>")
    assert [found.line for found in error.diagnostics] == [2]


def test_a_warning_survives_a_successful_build():
    built = build(Module("__global__ void k() {\n int unused; }"), H100, ["k"])
    (warning,) = [found for found in built.diagnostics if found.severity == "warning"]
    assert warning.line == 2


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("bounde", r"no kernel named 'bounde'. Did you mean 'bounded'\?.*ns::plain, scale<\.\.\.>"),
        ("plain", "Did you mean 'ns::plain'"),
        ("ns::scale", r'template.*"ns::scale<float>"'),
        ("ns::scale<Nothing>", '"Nothing" is undefined'),
        ("&weights", "is a variable"),
        ("weights", "no kernel named 'weights'"),
        ("a b (", "no kernel named"),
    ],
)
def test_a_wrong_name_is_explained(name, expected):
    with pytest.raises(CompileError, match=expected):
        build(Module(MIXED), H100, ["bounded", name])


def test_an_overload_is_chosen_as_the_error_says():
    source = "__global__ void k(float*, int) {} __global__ void k(double*, int) {}"
    spelling = "static_cast<void (*)(float*, int)>(k)"
    assert spelling in str(refusal(source, "k"))
    assert entry_of(source, spelling).parameters[0].type.name == "float*"


@pytest.mark.parametrize(
    ("source", "options", "expected"),
    [
        (FILL_PTX, [], "use from_ptx"),
        ("kernels/blur.cu", [], "use from_file"),
        ("", [], "The module has no kernels"),
        (SAXPY, ["-Dfloat=double"], "#define it in the source"),
        (SAXPY.replace(" ", "\N{NO-BREAK SPACE}"), [], "no-break spaces"),
        (SAXPY, ["--bogus"], "unrecognized option --bogus"),
        (SAXPY, ["-arch=sm_100"], "does not suit the device, which is sm_90"),
        (SAXPY, ["-arch", "native"], "-arch=native does not suit"),
        ('__global__ void saxpy() { asm("frobnicate;"); }', [], "frobnicate"),
    ],
)
def test_other_mistakes_are_explained(source, options, expected):
    assert expected in str(refusal(source, "saxpy", options=options))


def test_options_that_give_no_machine_code_are_refused():
    with pytest.raises(UnsupportedFeature, match="-dlto"):
        build(Module(SAXPY, options=["-dlto"]), H100, ["saxpy"])


def test_the_users_architecture_wins():
    assert b".target sm_90a" in build(Module(SAXPY, options=["-arch=sm_90a"]), CPU, []).image.code
    older = build(Module(SAXPY, options=["--gpu-architecture=compute_80"]), H100, [])
    assert older.image.format == "ptx"
    assert b".target sm_80" in older.image.code


def test_a_device_unknown_to_nvrtc_gets_code_that_it_runs():
    sibling = build(Module(SAXPY), Target((9, 5), None, cubin=True), [])
    assert parse_cubin(sibling.image.code).architecture == 90
    future = build(Module(SAXPY), Target((30, 0), None, cubin=True), ["saxpy"])
    assert (future.image.format, future.entries["saxpy"].usage) == ("ptx", None)
    with pytest.raises(UnsupportedFeature, match="sm_35"):
        build(Module(SAXPY), Target((3, 5), None, cubin=True), [])


def test_nvrtc_of_a_later_major_version_than_the_driver_is_refused(nvrtc, monkeypatch):
    monkeypatch.setattr(toolkit, "find_nvrtc", lambda: replace(nvrtc, version=(13, 0)))
    with pytest.raises(BackendUnavailable, match=r"CUDA 13.0, and a CUDA 12 driver.*\[cu12\]"):
        build(Module(SAXPY), Target((9, 0), 12080, cubin=True), [])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252"])
def test_a_file_compiles_as_people_save_it(tmp_path, encoding):
    folder = tmp_path / "mes données"
    folder.mkdir()
    (folder / "réel.h").write_text("// é\ntypedef double real;\n", "utf-8-sig", newline="\r\n")
    source = '// Größe\n#include "{}"\n#define ARGS \\\n real* x\n__global__ void k(ARGS) {{}}\n'
    (folder / "real.h").write_text('#include "réel.h"\n', "utf-8")
    (folder / "k.cu").write_text(source.format("real.h"), encoding, newline="\r\n")

    built = build(Module.from_file(folder / "k.cu"), H100, ["k"])
    assert built.entries["k"].parameters[0].type.name == "double*"


def test_headers_with_a_bom_find_their_neighbours_and_are_read_once(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/a.h").write_text(
        '#pragma once\n#include "b.h"\nstruct A { B b; };', "utf-8-sig"
    )
    (tmp_path / "sub/b.h").write_text("#pragma once\nstruct B { char c[3]; };")
    (tmp_path / "sub/c.h").write_text('#include "a.h"', "utf-8-sig")
    source = '#include "sub/a.h"\n#include "sub/b.h"\n#include "sub/c.h"\n__global__ void k(A) {}'
    (tmp_path / "k.cu").write_text(source)
    assert layout(build(Module.from_file(tmp_path / "k.cu"), H100, ["k"]).entries["k"]) == [(0, 3)]


def test_a_cupy_kernel_keeps_cupys_headers_and_arithmetic():
    cupy = pytest.importorskip("cupy")
    source = """
    #include <cupy/complex.cuh>
    float twice(float x) { return x * 3; }
    extern "C" __global__ void k(complex<float>* z, float* x) { *x = twice(*x); }"""
    built = build(Kernel.from_cupy(cupy.RawKernel(source, "k")).module, CPU, ["k"])
    assert built.entries["k"].parameters[0].type.pointee.kind is Kind.COMPLEX
    assert b"mul.ftz.f32" in built.image.code


def test_threads_build_at_once():
    def size_of(count):
        source = f"struct S {{ char c[{count}]; }}; __global__ void k(S) {{}}"
        return entry_of(source).parameters[0].type.size

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(size_of, [1, 2, 3, 4] * 2)) == [1, 2, 3, 4] * 2


def test_python_runs_while_nvrtc_does(nvrtc):
    turns, during = 0, []

    class Watched:
        def __getattr__(self, name):
            return getattr(nvrtc.api, name)

        def nvrtcCompileProgram(self, *arguments):
            before = turns
            result = nvrtc.api.nvrtcCompileProgram(*arguments)
            during.append(turns - before)
            return result

    compiler = replace(nvrtc, api=Watched())
    options = [f"-I{folder}" for folder in nvrtc.include_folders]
    arguments = b"#include <cuda_bf16.h>", "k.cu", options, [], {}
    worker = threading.Thread(target=compiler.compile, args=arguments)
    worker.start()
    while worker.is_alive():
        worker.join(0.001)
        turns += 1
    assert during[0] > 2
