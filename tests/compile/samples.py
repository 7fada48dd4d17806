"""Targets and code that several test modules build."""

from gpusched._compile import Target, build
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
