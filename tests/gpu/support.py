"""Kernels and helpers that the GPU tests share."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import gpusched

MS = 1_000_000

MODULE = gpusched.Module(r"""
__device__ unsigned long long now() {
    unsigned long long t;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(t));
    return t;
}
__device__ void pause(long long ns) {
    for (unsigned long long start = now(); now() - start < ns;) {}
}
__global__ void add(const float* a, const float* b, float* c, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) c[i] = a[i] + b[i];
}
// Reads late, so that anything which should have waited for it is caught.
__global__ void mix(const unsigned* source, unsigned* target, unsigned salt, int n, long long ns) {
    pause(ns);
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) target[i] = target[i] * 31u + source[i] + salt;
}
__global__ void spin(long long ns) { pause(ns); }
__global__ void stamp(unsigned long long* times, long long ns) {
    times[0] = now();
    pause(ns);
    times[1] = now();
}
__global__ void crash(long long ns) {
    pause(ns);
    *(volatile int*)8 = 1;
}
""")
add, mix = MODULE.kernel("add"), MODULE.kernel("mix")
spin, stamp, crash = (
    MODULE.kernel(name).with_defaults(block=1) for name in ("spin", "stamp", "crash")
)
mark_multiprocessor = gpusched.Kernel(
    r"""__global__ void mark_multiprocessor(int* seen) {
        unsigned id;
        asm volatile("mov.u32 %0, %%smid;" : "=r"(id));
        seen[id] = 1;
        for (long long start = clock64(); clock64() - start < 5000;) {}
    }""",
    "mark_multiprocessor",
).with_defaults(block=256)


def make_backend(choice=None):
    choice = choice or os.environ["GPUSCHED_TEST_BACKEND"]
    if choice == "cupy":
        return choice
    from gpusched_driver import create_backend

    pump = "threaded" if choice == "driver-threaded" else "native"
    return create_backend(pump=pump, folding=choice != "driver-unfolded")


def run_program(source, timeout=100):
    """Run code in a process of its own, which a fault may ruin."""
    prelude = "import anyio, numpy as np, pytest, gpusched\nfrom gpu.support import *\n"
    path = os.pathsep.join([str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")])
    return subprocess.run(
        [sys.executable, "-P", "-c", prelude + textwrap.dedent(source)],
        env={**os.environ, "PYTHONPATH": path},
        capture_output=True,
        text=True,
        timeout=timeout,
    )
