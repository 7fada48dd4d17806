"""A kernel that goes wrong is reported, and takes nothing else with it."""

import re
import subprocess
import sys
import threading
from pathlib import Path

import anyio
import anyio.lowlevel
import numpy as np
import pytest

import gpusched
from gpusched import DeviceFault, Kernel

pytestmark = pytest.mark.anyio


def kernel(body, before=""):
    source = f'{before}\nextern "C" __global__ void k(int n, int* a, int* b) {{ {body} }}'
    return Kernel(source, "k")


async def fault_of(kernel, *args, grid=1, block=1, **options):
    async with gpusched.Scheduler("cpu") as sched:
        with pytest.raises(DeviceFault) as caught:
            await sched.launch(kernel, *args, grid=grid, block=block, **options)
    return str(caught.value)


def ints(count=100):
    return np.zeros(count, "int32")


async def test_overrun_by_one_names_kernel_block_thread_and_argument():
    overrun = kernel("int i = blockIdx.x * 32 + threadIdx.x; if (i <= n) b[i] = a[i];")
    message = await fault_of(overrun, 100, ints(200), ints(100), grid=4, block=32)
    assert re.search(
        r"k: block \(3, 0, 0\), thread \(4, 0, 0\): out-of-bounds write of 4 bytes at 0x\w+: "
        r"offset 400 from argument 3, which has 400 bytes \(`st\.global\.\w+`, PTX line \d+\)",
        message,
    )


CALLEE = "__device__ __noinline__ int get(int* p, int i) { return p[i]; }"
FAULTS = {
    "before the start": ("b[0] = a[n];", -1, "read of 4 bytes .* offset -4 from argument 2"),
    "a page beyond": ("b[0] = a[n];", 16384, "offset 65,536 from argument 2"),
    "far beyond": ("b[0] = a[(long long)n << 30];", 2**31 - 1, "out-of-bounds read"),
    "straddling the end": ("((int4*)a)[n] = int4{};", 25, "write of 16 bytes .* argument 2"),
    "misaligned": ("*(int*)((char*)b + n) = 1;", 2, "misaligned write .* 2 from argument 3"),
    "misaligned later": (
        "for (int i = 0; i < n; i++) *(volatile int*)((char*)b + i) = 1;",
        2,
        "misaligned write .* 1 from argument 3",
    ),
    "misaligned vector": ("*(int4*)(a + n) = *(int4*)b;", 1, "misaligned write of 16 bytes"),
    "atomic": ("atomicAdd(b + n, 1);", 101, "atomic update of 4 bytes .* argument 3"),
    "in a callee": ("b[0] = get(a, n);", 101, "offset 404 from argument 2"),
    "shared": (
        "__shared__ int s[8]; s[n] = 1; __syncthreads(); b[0] = s[a[0]];",
        8,
        "write of 4 bytes at offset 32 of shared memory, which has 32 bytes",
    ),
    "before shared": (
        "__shared__ int s[8]; s[n] = 1; __syncthreads(); b[0] = s[a[0]];",
        -1,
        "offset -4 of shared memory",
    ),
    "dynamic shared not asked for": (
        "extern __shared__ int s[]; s[n] = 1;",
        0,
        "shared memory, which has 0 bytes",
    ),
    "local": ("int v[8] = {}; v[n] = 1; b[0] = v[a[0]];", 8, "write of 4 bytes in local memory"),
    "variable": ("b[0] = table[n];", 4, "offset 16 from the variable table, which has 16 bytes"),
    "trap": ("if (n) __trap();", 1, "the kernel trapped"),
    "assertion": ("assert(n > 5);", 1, r"assertion `n > 5` failed at .*:\d+"),
    "endless recursion": ("b[0] = deep(a, n);", 1, "stack overflowed"),
    "wild function pointer": ("((void (*)(int))a)(n);", 1, "indirect call .* no valid target"),
    "wild string": ('printf("%s", (char*)(size_t)n);', 64, "printf was given a pointer"),
}


@pytest.mark.parametrize(("body", "n", "expected"), FAULTS.values(), ids=FAULTS)
async def test_fault_is_described(body, n, expected):
    before = f"""{CALLEE}
    __device__ int table[4];
    __device__ __noinline__ int deep(int* p, int i) {{ return i ? p[deep(p, i + 1) & 3] : 0; }}
    """
    assert re.search(expected, await fault_of(kernel(body, before), n, ints(101), ints(101)))


async def test_null_argument_is_named():
    message = await fault_of(kernel("b[n] = a[0];"), 5, ints(), None)
    assert "write of 4 bytes at 0x14, through a null pointer: see argument 3" in message


async def test_ordinary_host_memory_is_out_of_reach():
    private = ints()
    copy = Kernel("__global__ void k(size_t address) { *(int*)address = 7; }", "k")
    assert "no argument points to memory" in await fault_of(copy, private.ctypes.data)
    assert not private.any()


async def test_fault_in_a_block_of_three_dimensions_names_its_thread():
    body = "if (threadIdx.y == 2 && threadIdx.z == 1 && blockIdx.y) __trap(); __syncthreads();"
    message = await fault_of(kernel(body), 0, None, None, grid=(2, 2), block=(5, 4, 3))
    assert "block (0, 1, 0), thread (0, 2, 1)" in message


async def test_shuffle_that_waits_for_lanes_at_a_barrier_is_a_deadlock():
    body = "if (threadIdx.x < n) a[0] = __shfl_sync(~0u, n, 0); __syncthreads();"
    message = await fault_of(kernel(body), 16, ints(), None, block=32)
    assert "deadlock: it waits for lanes of the mask 0xffffffff" in message


async def test_barrier_that_too_few_reach_is_a_deadlock():
    message = await fault_of(kernel('asm volatile("bar.sync 1, 96;");'), 0, None, None, block=64)
    assert "deadlock: it waits at a barrier" in message


async def test_fault_spares_other_schedulers_and_later_ones(sched):
    store, result = kernel("a[n] = 7;"), ints(1)
    await fault_of(store, 1, ints(1), None)
    await sched.launch(store, 0, result, None, grid=1, block=1)
    async with gpusched.Scheduler("cpu") as later:
        await later.launch(kernel("a[0]++;"), 0, result, None, grid=1, block=1)
    assert result[0] == 8


ENDLESS = {
    "loop": ("while (n) a[a[1] & 1] += 2;", 1),
    "barrier": ("for (;;) __syncthreads();", 1),
    "sleep": ("for (;;) __nanosleep(1000000);", 1),
    "recursion": ("a[0] = wide(n + 90);", 1),
    "grid": ("a[0] = n;", (2**31 - 1, 65535)),
}


@pytest.mark.parametrize(("body", "grid"), ENDLESS.values(), ids=ENDLESS)
async def test_closing_stops_an_endless_kernel(body, grid):
    before = "__device__ int wide(int n) { return n < 2 ? n : wide(n - 1) * 3 ^ wide(n - 2); }"
    endless = kernel(f"*(volatile int*)b = 1; {body}", before)
    earlier = set(threading.enumerate())
    async with gpusched.Scheduler("cpu") as sched:
        a = await sched.zeros(4, "int32")
        begun = await sched.zeros(1, "int32")
        has_begun = np.from_dlpack(begun)
        await sched.submit(endless, 1, a, begun, grid=grid, block=64)
        with anyio.fail_after(30):
            while not has_begun[0]:
                await anyio.lowlevel.checkpoint()
        assert sched.statistics().in_flight == 1
        streams = [t for t in set(threading.enumerate()) - earlier if t.name == "gpusched-cpu"]
        await sched.aclose(grace=0)
    assert streams
    for thread in streams:
        await anyio.to_thread.run_sync(thread.join, 10)
        assert not thread.is_alive()


def test_program_that_leaves_a_kernel_running_keeps_its_exit_code():
    program = """
import ctypes, sys
sys.path.insert(0, sys.argv[1])
from cpu import direct
from gpusched_cpu import CpuBackend
backend = CpuBackend()
backend.open(0)
cell = direct.word(backend)
text = direct.ptx("again: red.add.u64 [%p], 1; bra again;")
direct.launch(backend, backend.create_stream(), text, ctypes.addressof(cell))
while not cell.value: pass
sys.exit(7)
"""
    tests = Path(__file__).parents[1]
    ended = subprocess.run([sys.executable, "-c", program, tests], capture_output=True)
    assert (ended.returncode, ended.stderr) == (7, b"")
