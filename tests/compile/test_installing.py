"""Following the advice on what to install finds what was missing."""

import re

import pytest

from compile.samples import H100, write
from gpusched import CompileError, Module
from gpusched._compile import build, locations


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder that pip would install into."""
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path


def test_after_the_cu12_extra_the_wheels_of_cuda_13_that_remain_are_passed_over(site, monkeypatch):
    files = ["lib/libnvrtc.so.13", "lib/libcudadevrt.a", "include/cuda_fp16.h", "bin/nvcc"]
    write(site / "nvidia/cu13", dict.fromkeys(files, ""))
    files = ["cuda_nvrtc/lib/libnvrtc.so.12", "cuda_runtime/lib/libcudadevrt.a"]
    library, runtime = write(site / "nvidia", dict.fromkeys(files, ""))
    (header,) = write(site / "nvidia", {"cuda_runtime/include/cuda_fp16.h": ""})
    metadata = "Metadata-Version: 2.1\nName: cuda-bindings\nVersion: 12.9.3\n"
    write(site, {"cuda_bindings-12.9.3.dist-info/METADATA": metadata})

    loaded = []
    monkeypatch.setattr(locations.ctypes, "CDLL", loaded.append)
    locations.prefer_wheel("nvrtc")
    assert loaded == [str(library)]
    assert locations.header_folders(12)[0] == header.parent
    assert locations.find_device_runtime(12) == runtime
    assert site / "nvidia/cu13" not in locations.toolkit_roots()


def test_a_librarys_header_is_found_once_the_package_that_is_named_is_there(site, nvrtc, nvcc):
    module = Module("#include <curand_of_this_test.h>\n__global__ void k(state) {}")
    with pytest.raises(CompileError) as caught:
        build(module, H100, ["k"])
    folder = {"nvidia-curand": "cu13", "nvidia-curand-cu12": "curand"}[
        re.search(r"`pip install (.*?)`", str(caught.value))[1]
    ]
    write(site / "nvidia" / folder, {"include/curand_of_this_test.h": "typedef short state;"})
    assert build(module, H100, ["k"]).entries["k"].parameters[0].type.size == 2


def test_curand_needs_no_host_compiler(nvrtc):
    module = Module(
        "#include <curand_kernel.h>\n__global__ void k(curandState* s) { curand(s); }",
        compiler="nvrtc",
    )
    if any((folder / "curand_kernel.h").exists() for folder in nvrtc.include_folders):
        assert build(module, H100, ["k"]).entries["k"].parameters[0].type.pointee.size == 48
    else:
        with pytest.raises(CompileError, match="pip install nvidia-curand"):
            build(module, H100, ["k"])
