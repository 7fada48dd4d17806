import os
import re
import select
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from compile.samples import CPU, H100, SAXPY, entry_of, made_by_nvcc, write
from gpusched import BackendUnavailable, CompileError, Module, ValidationError
from gpusched._compile import Target, build, nvcc_search, subprocesses

pytestmark = pytest.mark.usefixtures("nvrtc", "nvcc")

HOST = "int main() {}\n"

TYPES = """
#include <cuda/std/cstdint>
enum class Mode : short { A };
struct Pair { cuda::std::uint8_t tag; double a; char b; };
namespace ns { template <class T, int N> __global__ void generic(const T* x, T (*rows)[N]) {} }
extern "C" __global__ void linkage(const float4* __restrict__ x, Mode m, Pair p, bool b) {}
static __global__ void shared_name(unsigned* x) {}
__device__ void shared_name(int) {}
"""

# Each of these would leave a file behind, or change the text, if a shell saw it.
AWKWARD = """a b,'c' "d" $(touch ran) `touch ran` $HOME; * \\ é"""


def refusal(module, *names):
    with pytest.raises(CompileError) as caught:
        build(module, H100, names)
    return caught.value


def test_both_compilers_describe_kernels_alike():
    names = ["ns::generic<short, 3>", "linkage", "shared_name"]
    by_nvrtc, by_nvcc = (build(Module(TYPES, compiler=c), H100, names) for c in ("nvrtc", "nvcc"))
    assert by_nvcc.entries == by_nvrtc.entries
    assert by_nvcc.symbols == by_nvrtc.symbols
    assert by_nvcc.entries["shared_name"].parameters[0].type.name == "unsigned int*"
    assert not by_nvcc.has_variables
    assert "gpusched" not in by_nvcc.log


def test_a_plain_kernel_does_not_run_nvcc(nvcc_runs):
    assert entry_of(f"#include <stdio.h>\n{SAXPY}", "saxpy").usage.registers > 0
    assert nvcc_runs == []


def test_a_warm_start_runs_neither_compiler_until_a_header_changes(tmp_path, compiles, nvcc_runs):
    # Only the preprocessor can tell which header this is.
    source = f"#define TEXT(x) #x\n#include TEXT(real.h)\n__global__ void k(real) {{}}\n{HOST}"
    file, _ = write(tmp_path, {"k.cu": source, "real.h": "typedef float real;"})
    cold = build(Module.from_file(file), CPU, ["k"])
    runs = len(compiles), len(nvcc_runs)
    assert build(Module.from_file(file), CPU, ["k"]) == cold
    assert (len(compiles), len(nvcc_runs)) == runs

    write(tmp_path, {"real.h": "typedef double real;"})
    assert build(Module.from_file(file), CPU, ["k"]).entries["k"].parameters[0].type.size == 8


def test_errors_and_warnings_are_at_the_users_own_lines(tmp_path):
    (file,) = write(tmp_path, {"k.cu": f"{HOST}__global__ void k() {{\n VALUE; }}"})
    error = refusal(Module.from_file(file), "k")
    assert [(found.file, found.line) for found in error.diagnostics] == [(str(file), 3)]
    assert '"VALUE" is undefined' in str(error)
    assert "gpusched" not in error.log.replace(str(file), "")

    built = build(Module.from_file(file, options=["-DVALUE=int unused"]), H100, ["k"])
    (warning,) = [found for found in built.diagnostics if found.severity == "warning"]
    assert (warning.file, warning.line) == (str(file), 3)


def test_a_wrong_name_lists_the_instances_that_the_host_code_makes():
    source = "template <class T> __global__ void k(T) {}\nint main() { k<<<1, 1>>>('a'); }"
    assert '"k<char>"' in str(refusal(Module(source), "k"))


def test_a_missing_header_is_found_as_the_error_says(tmp_path):
    write(tmp_path, {"real.h": "typedef short real;"})
    source = '#include <vector>\n#include "real.h"\n__global__ void k(real) {}'
    error = refusal(Module(source), "k")
    assert 'holds real.h, with options=["-I/its/folder"]' in str(error)
    assert error.diagnostics[0].line == 2
    assert entry_of(source, options=[f"-I{tmp_path}"]).parameters[0].type.size == 2


def test_an_option_that_the_error_asks_for_works():
    source = "template <class F> __global__ void k(F f) { f(); }\n"
    source += "int main() { k<<<1, 1>>>([] __device__() {}); }"
    (option,) = re.findall(r'options=\["(.*?)"\]', str(refusal(Module(source))))
    (symbol,) = build(Module(source, options=[option]), H100, []).symbols
    assert entry_of(source, symbol, options=[option]).parameters[0].type.size == 1


@pytest.mark.parametrize("host", [HOST, "#include <vector>\n"])
def test_nvrtc_alone_points_to_nvcc(host):
    assert 'Use compiler="auto"' in str(refusal(Module(SAXPY + host, compiler="nvrtc")))


def test_without_nvcc_the_error_says_how_to_get_it(no_nvcc):
    assert 'pip install ".[nvcc]"' in str(refusal(Module(SAXPY + HOST)))
    assert "nvcc" not in str(refusal(Module("__global__ void k() { typo; }")))
    with pytest.raises(BackendUnavailable, match=r'pip install "\.\[nvcc\]"'):
        build(Module(SAXPY, compiler="nvcc"), H100, [])


def test_an_nvcc_that_is_too_new_for_the_driver_is_passed_over(nvcc, monkeypatch):
    old = nvcc_search.Nvcc(Path("/old/nvcc"), (12, 8), (90,))
    found = {Path("/new/nvcc"): nvcc_search.Nvcc(Path("/new/nvcc"), (13, 0), (90,))}
    monkeypatch.setattr(nvcc_search, "nvcc_candidates", lambda: list(found))
    monkeypatch.setattr(nvcc_search, "_examine", found.get)
    with pytest.raises(BackendUnavailable, match="CUDA 12 toolkit and set CUDA_PATH"):
        nvcc_search.find_nvcc(Target((9, 0), 12080, cubin=True))
    found[old.path] = old
    assert nvcc_search.find_nvcc(Target((9, 0), 12080, cubin=True)) == old


def test_without_a_host_compiler_the_error_names_it(monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    assert "install g++" in str(refusal(Module(SAXPY + HOST)))


def test_paths_and_macros_stay_text(tmp_path, nvcc_runs):
    macro = AWKWARD.replace("\\", "\\\\").replace('"', '\\"')
    source = f"""
    #include "near.h"
    #include <far.h>
    static_assert(sizeof(TEXT) == {len(AWKWARD.encode()) + 1} && ADD(1, 2) == 3, "");
    __global__ void k(near, far, first) {{}}"""
    file, *_, first = write(
        tmp_path / AWKWARD,
        {
            f"{AWKWARD}.cu": source,
            "near.h": "typedef char near;",
            f"{AWKWARD}/far.h": "typedef short far;",
            f"{AWKWARD}.h": "typedef float2 first;",
        },
    )
    options = [f'-DTEXT="{macro}"', "-D", "ADD(a,b)=a+b", f"-I{file.with_suffix('')}"]
    module = Module.from_file(file, options=[*options, f"--pre-include={first}"], compiler="nvcc")
    for _ in range(2):
        parameters = build(module, H100, ["k"]).entries["k"].parameters
        assert [parameter.type.size for parameter in parameters] == [1, 2, 8]
    assert len(nvcc_runs) == 2  # to PTX and then to a cubin, once


@pytest.mark.parametrize("option", ["-Xptxas=-v;ls", "-Xcompiler=$(ls)", "-ccbin=`ls`", "-D@file"])
def test_any_other_option_that_a_shell_would_read_is_refused(option, nvcc_runs):
    assert "to a shell" in str(refusal(Module(SAXPY, options=[option], compiler="nvcc")))
    assert nvcc_runs == []


def test_the_temporary_folder_is_plain_or_refused_and_is_left_empty(tmp_path, monkeypatch):
    module = Module(SAXPY, compiler="nvcc")
    for name in "$HOME", "with space":
        (tmp_path / name).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "$HOME"))
    assert "Set TMPDIR" in str(refusal(module))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "with space"))
    assert build(module, H100, []).kernel_names == ("saxpy",)
    assert [*(tmp_path / "$HOME").iterdir(), *(tmp_path / "with space").iterdir()] == []


def test_a_compile_that_never_ends_is_stopped_with_all_that_it_started(tmp_path, monkeypatch):
    os.mkfifo(tmp_path / "endless.h")
    module = Module(f'#include "{tmp_path}/endless.h"', compiler="nvcc")
    monkeypatch.setenv("GPUSCHED_COMPILE_TIMEOUT", "2")
    with ThreadPoolExecutor(1) as pool:
        outcome = pool.submit(refusal, module)
        # This waits for the preprocessor to open the pipe, and then for it to let go.
        with open(tmp_path / "endless.h", "wb") as pipe:
            watch = select.poll()
            watch.register(pipe, select.POLLERR)
            assert watch.poll(60_000)
        assert "stopped at the limit of 2 seconds" in str(outcome.result())
    monkeypatch.setenv("GPUSCHED_COMPILE_TIMEOUT", "soon")
    with pytest.raises(ValidationError, match="number of seconds"):
        build(module, H100, [])


def test_a_compile_that_eats_memory_is_stopped(monkeypatch):
    monkeypatch.setattr(subprocesses, "MEMORY_BYTES", 256 << 20)
    assert "memory" in str(refusal(Module('#include "/dev/zero"', compiler="nvcc")))


def test_a_kernel_that_only_nvcc_is_shown_loads():
    assert entry_of("#ifdef __NVCC__\n__global__ void k(int) {}\n#endif").symbol == "_Z1ki"


def test_a_kernel_that_is_named_by_its_symbol_has_its_types():
    source = """
    enum class Mode { A, B };
    class Owner { struct Hidden { int a; }; public: using Shown = Hidden; };
    template <Mode M> __global__ void by_mode(float*) {}
    __global__ void by_pointer(float (*)(float), float*) {}
    __global__ void by_value(Owner::Shown, float*) {}
    int main() { by_mode<Mode::B><<<1, 1>>>(0); }"""
    symbols = [s for s in build(Module(source), H100, []).symbols if "by_value" not in s]
    entries = build(Module(source), H100, symbols).entries | {"": entry_of(source, "by_value")}
    assert [entry.parameters[-1].type.name for entry in entries.values()] == ["float*"] * 3


@pytest.mark.parametrize("options", [[], ["--use_fast_math", "-maxrregcount=24", "-fmad=false"]])
def test_the_machine_code_is_what_nvcc_alone_makes(tmp_path, options):
    (file,) = write(tmp_path, {"k.cu": SAXPY + HOST})
    theirs = made_by_nvcc(file, "cubin", "-arch=sm_90", "-Xptxas=-v", *options).read_bytes()
    assert build(Module.from_file(file, options=options), H100, ["saxpy"]).image.code == theirs


@pytest.mark.parametrize("option", ["-G", "-arch=sm_90a", "-lineinfo", "-rdc=true", "-std=c++11"])
def test_other_kinds_of_build_keep_their_types(option):
    entry = entry_of(SAXPY + HOST, "saxpy", options=[option])
    assert entry.parameters[1].type.name == "const float*"


def test_a_source_may_include_a_file_of_any_name(tmp_path):
    files = {"main.cu": f'#include "kernel.cu"\n{HOST}', "kernel.cu": SAXPY}
    assert build(Module.from_file(write(tmp_path, files)[0]), H100, []).kernel_names == ("saxpy",)
