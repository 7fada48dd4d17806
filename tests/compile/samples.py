"""Targets and code that several test modules build."""

import subprocess

import pytest

from gpusched import BackendUnavailable
from gpusched._compile import Target, build
from gpusched._compile.locations import find_device_runtime
from gpusched._compile.nvcc_search import find_nvcc
from gpusched._compile.toolkit import find_nvrtc
from gpusched._describe.kernel import Module

H100 = Target((9, 0), None, cubin=True)
CPU = Target((9, 0), None, cubin=False)

SAXPY = """
__global__ void saxpy(float a, const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}
"""

MIXED = """
namespace ns {
__device__ int table[4];
__global__ void plain(int* out) { *out = table[1]; }
template <class T> __global__ void scale(T* x, T by) { *x *= by; }
}
__constant__ float weights[3];
extern "C" __global__ void __launch_bounds__(256, 1, 4) bounded(char c, float* x, double d) {
    __shared__ float tile[16];
    tile[threadIdx.x] = c + d + weights[1];
    __syncthreads();
    *x = tile[3];
}
"""

FILL_PTX = """\
.version 8.0
.target sm_75
.address_size 64
.global .align 4 .u32 counter;
.visible .entry fill(.param .u64 out, .param .f32 value)
.reqntid 32, 2
{
    .reg .b64 %address;
    .reg .f32 %value;
    ld.param.u64 %address, [out];
    ld.param.f32 %value, [value];
    st.f32 [%address], %value;
    ret;
}
"""


def entry_of(source, name="k", target=H100, **keywords):
    return build(Module(source, **keywords), target, [name]).entries[name]


def layout(entry):
    return [(parameter.offset, parameter.type.size) for parameter in entry.parameters]


def write(folder, files):
    """Write each text under its name, and return the paths."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return [folder / name for name in files]


def require_nvcc():
    try:
        # One that a driver for NVRTC's version of CUDA would take, as the linker is of that too.
        return find_nvcc(Target((9, 0), find_nvrtc().version[0] * 1000, cubin=True))
    except BackendUnavailable as error:
        pytest.skip(str(error))


def made_by_nvcc(source_file, suffix, *options):
    """What a user's own build would make of a file."""
    made = source_file.with_suffix(f".{suffix}")
    subprocess.run(
        [require_nvcc().path, f"-{suffix}", *options, source_file, "-o", made], check=True
    )
    return made


def require_device_runtime():
    if find_device_runtime(find_nvrtc().version[0]) is None:
        pytest.skip("needs libcudadevrt.a, which the wheels have from CUDA 12.9 on")
