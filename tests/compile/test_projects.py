import pytest

import gpusched
from compile.projects import Projects, result
from compile.samples import require_device_runtime, write

pytest.importorskip("llvmlite")
pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("nvrtc")]


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def sched():
    async with gpusched.Scheduler("cpu") as scheduler:
        yield scheduler


class TestOnTheCpu(Projects):
    pass


async def test_a_child_launch_is_refused_and_the_child_itself_runs(sched):
    require_device_runtime()
    source = """
    __global__ void child() {}
    namespace ns { __global__ void parent() { child<<<1, 1>>>(); } }"""
    module = gpusched.Module(source, options=["-rdc=true"])
    with pytest.raises(gpusched.UnsupportedFeature, match=r"^ns::parent: .* child launches"):
        await sched.load(module.kernel("ns::parent"))
    await sched.launch(module.kernel("child"), grid=1, block=1)


async def test_a_fault_names_the_kernel_and_the_variable_as_the_source_does(tmp_path):
    source = """
    namespace ns { __device__ int table[4]; }
    template <class T> __global__ void poke(T i) { ns::table[i] = 1; }"""
    module = gpusched.Module.from_files(write(tmp_path, {"k.cu": source}))
    async with gpusched.Scheduler("cpu") as sched:
        with pytest.raises(gpusched.DeviceFault, match=r"poke<int>: block.*variable ns::table,"):
            await sched.launch(module.kernel("poke<int>"), 4, grid=1, block=1)


async def test_values_from_cupy_are_there_before_the_first_launch_but_for_addresses(sched):
    module = gpusched.Module("""
        __constant__ int step = 1;
        __device__ int base, *chosen = &base;
        __global__ void k(int* x) { *x = *chosen + step; }""")
    module._values = {"step": b"\5\0\0\0", "base": b"\2\0\0\0", "chosen": b"\1" * 8, "gone": b"1"}
    assert await result(sched, module.kernel("k"), 0) == 7
