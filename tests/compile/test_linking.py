import pickle

import pytest

from compile.projects import CALLER, LIBRARY
from compile.samples import CPU, FILL_PTX, H100, require_device_runtime, write
from gpusched import BackendUnavailable, CompileError, Module, ValidationError
from gpusched._compile import build, linking, toolkit

pytestmark = pytest.mark.usefixtures("nvrtc", "nvjitlink")


@pytest.fixture
def linked(tmp_path):
    def describe(*sources, **keywords):
        files = {f"{number}.cu": source for number, source in enumerate(sources)}
        return Module.from_files(write(tmp_path, files), **keywords)

    return describe


def test_a_warm_start_neither_compiles_nor_links(linked, compiles, monkeypatch):
    module = linked(CALLER, LIBRARY)
    cold = build(module, H100, ["apply", "twice<int>"])
    compiles.clear()
    monkeypatch.delattr(toolkit.NvJitLink, "link")
    assert build(pickle.loads(pickle.dumps(module)), H100, ["apply", "twice<int>"]) == cold
    assert compiles == []


@pytest.mark.parametrize("options", [[], ["-G"]])
def test_the_ptx_of_linked_files_is_one_valid_module(linked, options):
    ptx = build(linked(CALLER, LIBRARY, options=options), CPU, ["twice<int>"]).image.code
    assert build(Module.from_ptx(ptx), CPU, ["apply"]).entries["apply"].usage.registers > 0


def test_a_kernel_needs_the_registers_of_what_it_calls_in_another_file(linked):
    heavy = """
    __device__ void heavy(volatile float* x) {
        float a[64];
        #pragma unroll
        for (int i = 0; i < 64; i++) a[i] = x[i];
        #pragma unroll
        for (int i = 0; i < 64; i++) x[i] = a[63 - i];
    }"""
    light = "__device__ void heavy(volatile float*);\n__global__ void k(float* x) { heavy(x); }"
    assert build(linked(light, heavy), CPU, ["k"]).entries["k"].usage.registers > 64


def test_the_device_runtimes_own_kernels_and_variables_are_not_the_modules(linked):
    require_device_runtime()
    built = build(
        linked("__global__ void a() {}\n__global__ void b() { a<<<1, 1>>>(); }"), H100, []
    )
    assert (built.kernel_names, built.has_variables) == (("a", "b"), False)


def test_a_name_defined_twice_is_cured_as_the_error_says(linked):
    source = "{} __device__ int count;\n__global__ void {}() {{ count++; }}"
    with pytest.raises(CompileError, match=r"0\.cu and .*1\.cu define count\. .*`static`"):
        build(linked(source.format("", "a"), source.format("", "b")), H100, [])
    built = build(linked(source.format("static", "a"), source.format("static", "b")), H100, [])
    assert built.kernel_names == ("a", "b")
    with pytest.raises(CompileError, match="Several files have a static variable named 'count'"):
        built.variable("count")


def test_a_static_kernel_of_several_files_is_not_chosen_at_random(linked):
    source = "static __global__ void k(int* x) {{ *x = {}; }}"
    with pytest.raises(CompileError, match="Several files have a static kernel named 'k'"):
        build(linked(source.format(1), source.format(2)), H100, ["k"])


@pytest.mark.parametrize(
    ("name", "expected"),
    [("aply", "Did you mean 'apply'"), ("twice", '"twice<float>"'), ("twice<Nothing>", "Nothing")],
)
def test_a_wrong_name_is_explained(linked, name, expected):
    with pytest.raises(CompileError, match=expected):
        build(linked(LIBRARY, CALLER), H100, [name])


def test_kernels_come_from_every_kind_of_file(tmp_path):
    files = write(tmp_path, {"a.cu": "__global__ void k(REAL*) {}", "b.ptx": FILL_PTX})
    built = build(Module.from_files(files, options=["-DREAL=double"]), H100, ["k", "fill"])
    assert built.entries["k"].parameters[0].type.name == "double*"
    assert built.entries["fill"].required_block == (32, 2, 1)


def test_a_cubin_that_is_not_relocatable_is_refused(tmp_path):
    (file,) = write(tmp_path, {"a.cu": "__global__ void k() {}"})
    (tmp_path / "b.cubin").write_bytes(build(Module("__global__ void b() {}"), H100, []).image.code)
    with pytest.raises(CompileError, match=r"b\.cubin .*-rdc=true"):
        build(Module.from_files([file, tmp_path / "b.cubin"]), H100, ["b"])


@pytest.mark.parametrize(
    ("paths", "expected"),
    [("a.cu", "For one, use from_file"), ([], "given none"), (iter(int, 1), "given more")],
)
def test_from_files_takes_a_list_of_paths(paths, expected):
    with pytest.raises(ValidationError, match=expected):
        Module.from_files(paths)


def test_a_missing_device_runtime_is_not_blamed_on_the_source(linked, monkeypatch):
    monkeypatch.setattr(linking, "find_device_runtime", lambda major: None)
    with pytest.raises(BackendUnavailable, match=r"libcudadevrt\.a.*pip install"):
        build(linked("__global__ void a() { a<<<1, 1>>>(); }"), H100, [])
