"""The cpu backend on one core: its speed, its compile time, and what it does to the event loop.

Run `python benchmarks/cpu.py`. It exits with 1 if a figure misses its target.
"""

import os
import statistics
import sys
import tempfile
import time

import anyio
import numpy as np
from cuda.bindings import nvrtc

import gpusched

COUNT = 1 << 20
RUNS = 21

ADD = """
__global__ void add(const float* a, const float* b, float* c, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) c[i] = a[i] + b[i];
}"""

REDUCE = """
__global__ void reduce(const float* x, float* sums) {
    __shared__ float part[256];
    part[threadIdx.x] = x[blockIdx.x * 256 + threadIdx.x];
    for (int step = 128; step; step /= 2) {
        __syncthreads();
        if (threadIdx.x < step) part[threadIdx.x] += part[threadIdx.x + step];
    }
    if (threadIdx.x == 0) sums[blockIdx.x] = part[0];
}"""

SHUFFLE = """
__global__ void shuffle(const float* x, float* sums) {
    int i = blockIdx.x * 256 + threadIdx.x;
    float v = x[i];
    for (int step = 16; step; step /= 2) v += __shfl_down_sync(~0u, v, step);
    if (i % 32 == 0) sums[i / 32] = v;
}"""

# Much of the math library, so that compiling it is a long job.
LONG = """
__global__ void library(double* x) {
    double a = x[threadIdx.x];
    x[0] = sin(a) + tan(a) + pow(a, a) + erf(a) + lgamma(a) + tgamma(a) + asinh(a) + j0(a);
}"""


async def median_ms(action, runs=RUNS):
    times = []
    for number in range(runs):
        start = time.perf_counter()
        await action(number)
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


async def lags_ms(action):
    """How late each 1 ms sleep on the event loop ends, while `action` runs."""
    lags = []

    async def heartbeat():
        while True:
            start = time.perf_counter()
            await anyio.sleep(0.001)
            lags.append(1e3 * (time.perf_counter() - start - 0.001))

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(heartbeat)
        await action()
        tasks.cancel_scope.cancel()
    return lags


def unseen(source, tag):
    """The same kernel, under a text that no cache has."""
    return f"// {tag}\n{source}"


async def time_kernels(sched):
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, 100, (2, COUNT)).astype("float32")
    c = np.empty_like(a)
    on_device = [await sched.to_device(array) for array in (a, b, c)]
    add = gpusched.Kernel(ADD, "add")
    await sched.load(add)

    async def with_numpy(_):
        np.add(a, b, out=c)

    async def with_kernel(_):
        await sched.launch(add, *on_device, COUNT, grid=COUNT // 256, block=256)

    numpy_ms, add_ms = await median_ms(with_numpy), await median_ms(with_kernel)
    np.testing.assert_array_equal(await sched.to_host(on_device[2]), c)
    print(f"add of 2^20 floats: {add_ms:.2f} ms; NumPy, into an existing array: {numpy_ms:.3f} ms")

    for source, name, group in (REDUCE, "reduce", 256), (SHUFFLE, "shuffle", 32):
        kernel, sums = gpusched.Kernel(source, name), await sched.empty(COUNT // group, "float32")
        await sched.load(kernel)

        async def reduce(_, kernel=kernel, sums=sums):
            await sched.launch(kernel, on_device[0], sums, grid=COUNT // 256, block=256)

        print(f"{name} of 2^20 floats: {await median_ms(reduce, 7):.0f} ms")
        np.testing.assert_array_equal(await sched.to_host(sums), a.reshape(-1, group).sum(1))
    return add_ms / numpy_ms


async def time_compiles(sched):
    async def with_nvrtc(number):
        source = unseen(ADD, f"alone {number}").encode()
        _, program = nvrtc.nvrtcCreateProgram(source, b"add.cu", 0, [], [])
        (status,) = nvrtc.nvrtcCompileProgram(program, 2, [b"-arch=sm_90", b"--no-cache"])
        assert status == 0, status
        nvrtc.nvrtcDestroyProgram(program)

    async def with_scheduler(number):
        # A constant differs too, or a cache of loaded images could answer.
        source = unseen(ADD.replace("i < n", f"i < n - {number + 1}"), number)
        await sched.load(gpusched.Kernel(source, "add"))

    nvrtc_ms, load_ms = await median_ms(with_nvrtc, 9), await median_ms(with_scheduler, 9)
    print(f"cold load of the add: {load_ms:.0f} ms; NVRTC alone: {nvrtc_ms:.0f} ms")
    return load_ms / nvrtc_ms


async def measure_lag(sched):
    x, sums = await sched.zeros(COUNT, "float32"), await sched.empty(COUNT // 256, "float32")
    reduce = gpusched.Kernel(REDUCE, "reduce")

    async def run_kernels():
        for _ in range(25):
            await sched.launch(reduce, x, sums, grid=COUNT // 256, block=256)

    actions = {
        "idle": lambda: anyio.sleep(2),
        "kernels run": run_kernels,
        "a long kernel compiles": lambda: sched.load(gpusched.Kernel(LONG, "library")),
    }
    worst = {}
    for name, action in actions.items():
        lags = await lags_ms(action)
        worst[name], usual = max(lags), np.percentile(lags, 99)
        print(f"loop lag, {name}: worst {worst[name]:.1f} ms, 99th percentile {usual:.1f} ms")
    return worst["kernels run"]


async def main():
    print(f"load average: {os.getloadavg()[0]:.2f}")
    async with gpusched.Scheduler("cpu") as sched:
        figures = [
            ("add / NumPy", await time_kernels(sched), 30),
            ("cold load / NVRTC", await time_compiles(sched), 10),
            ("worst loop lag while kernels run, ms", await measure_lag(sched), 10),
        ]
    for name, figure, target in figures:
        print(f"{name}: {figure:.1f} (target {target}){'' if figure <= target else '  MISSED'}")
    return all(figure <= target for _, figure, target in figures)


if __name__ == "__main__":
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    with tempfile.TemporaryDirectory() as cache:
        os.environ["GPUSCHED_CACHE_DIR"] = cache
        sys.exit(0 if anyio.run(main) else 1)
