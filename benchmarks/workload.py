"""The kernels and arrays that every contestant is given."""

import ctypes
import functools
import statistics
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

import cupy
import watchdog

import gpusched

N = 1024
GRID, BLOCK = 4, 256
MS = 1_000_000
REPEATS = 5

SOURCE = r"""
extern "C" __global__ void add(const float* a, const float* b, float* c, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) c[i] = a[i] + b[i];
}
extern "C" __global__ void spin(long long ns) {
    unsigned long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    while (now - start < ns);
}
"""
MODULE = gpusched.Module(SOURCE)
add, spin = MODULE.kernel("add"), MODULE.kernel("spin")
raw_add, raw_spin = cupy.RawKernel(SOURCE, "add"), cupy.RawKernel(SOURCE, "spin")


def many_operands(count):
    """Triples of two random inputs, and an output that is wrong until it is written."""
    inputs = cupy.random.random((2, count, N), "float32")
    outputs = cupy.full((count, N), cupy.nan, "float32")
    cupy.cuda.Device().synchronize()
    return list(zip(*inputs, outputs, strict=True))


def operands():
    return many_operands(1)[0]


def verify(*triples):
    watchdog.progress()
    cupy.cuda.Device().synchronize()
    for a, b, c in triples:
        if not (c == a + b).all():
            raise AssertionError("wrong output")


async def median_of(measure):
    """The median of several runs, after one to warm up."""
    watchdog.progress()
    await measure()
    return statistics.median([await measure() for _ in range(REPEATS)])


def record_medians(results, rounds):
    """`rounds` yields (measure, contestant, figure), each pair several times.

    Contestants take turns, so that a host whose speed drifts favours none of them.
    """
    figures = defaultdict(list)
    for measure, contestant, figure in rounds:
        figures[measure, contestant].append(figure)
    for (measure, contestant), values in figures.items():
        results[measure][contestant] = statistics.median(values)


def percentile(values, share):
    return sorted(values)[min(len(values) - 1, int(share * len(values)))]


@functools.cache
def _c_library():
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("launch_loop.c"), Path(folder, "loop.so")
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", library], check=True)
        return ctypes.CDLL(str(library))


def pointers_to(values):
    return (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))


def add_arguments(arrays):
    return [*(ctypes.c_void_p(array.data.ptr) for array in arrays), ctypes.c_int(N)]


def c_loop(kernel, grid, block, values, stream):
    """A function that launches `count` times from C, and waits."""
    library, pointers = _c_library(), pointers_to(values)
    function, handle = ctypes.c_void_p(kernel.kernel.ptr), ctypes.c_void_p(stream.ptr)

    def run(count, keep=(values, stream)):
        if code := library.launch_loop(function, grid, block, handle, pointers, count):
            raise RuntimeError(f"CUDA error {code}")

    return run
