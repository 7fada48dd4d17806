"""Libraries' work through sched.call. Each hazard has a control that shows it to be real."""

import random
import threading

import anyio
import numpy as np
import pytest

import gpusched
from gpu.support import make_backend
from gpusched import read

torch = pytest.importorskip("torch")
cupy = pytest.importorskip("cupy")

pytestmark = [pytest.mark.gpu, pytest.mark.anyio]

N = 256
LONG = 100_000_000  # cycles: about 50 ms
MODULE = gpusched.Module(r"""
__global__ void spin(long long cycles) {
    for (long long start = clock64(); clock64() - start < cycles;) {}
}
__global__ void slow_add(float* x, float amount, long long cycles) {
    for (long long start = clock64(); clock64() - start < cycles;) {}
    x[threadIdx.x] += amount;
}""")
spin, slow_add = MODULE.kernel("spin"), MODULE.kernel("slow_add").with_defaults(block=N)


@pytest.fixture
async def sched(anyio_backend, _chosen_backend):
    async with gpusched.Scheduler(make_backend()) as scheduler:
        for kernel in spin, slow_add:
            await scheduler.load(kernel)
        yield scheduler


async def test_our_stream_is_current_in_both_frameworks(sched):
    def streams():
        ours = int(gpusched.current_stream())
        return {ours, torch.cuda.current_stream().cuda_stream, cupy.cuda.get_current_stream().ptr}

    (stream,) = await sched.call(streams)
    assert stream > 2
    assert torch.cuda.current_stream().cuda_stream == cupy.cuda.get_current_stream().ptr == 0


async def test_the_end_of_cupys_with_block_goes_back_to_our_stream(sched):
    def after_a_block():
        with cupy.cuda.Stream():
            pass
        return cupy.cuda.get_current_stream().ptr

    assert await sched.call(lambda: after_a_block() == int(gpusched.current_stream()))
    with cupy.cuda.Stream.null:  # the control: it forgets a stream that `use()` made current
        cupy.cuda.Stream().use()
        assert after_a_block() == 0


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
@pytest.mark.parametrize("seed", range(2))
async def test_random_programs_of_libraries_and_launches(sched, seed):
    from gpu.triton_add import triton_add

    chance = random.Random(seed)
    model = torch.nn.Linear(N, N, device="cuda").requires_grad_(False)
    model.weight.copy_(torch.eye(N).roll(1, 0))
    model.bias.fill_(1)
    flip = torch.eye(N, device="cuda").flip(0)
    static = torch.zeros(N, device="cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        static.add_(3)

    def by_model(x, y):
        torch.from_dlpack(y).copy_(model(torch.from_dlpack(x)))

    def by_fft(x, y):
        cupy.asarray(y)[:] = cupy.fft.ifft(cupy.fft.fft(cupy.asarray(x))).real.round()

    def by_cublas(x, y):
        cupy.asarray(y)[:] = cupy.asarray(x) @ cupy.asarray(flip)

    def by_triton(x, y):
        triton_add[(1,)](torch.from_dlpack(x), torch.from_dlpack(y), 2.0, N)

    def by_graph(x, y):
        static.copy_(torch.from_dlpack(x))
        graph.replay()
        torch.from_dlpack(y).copy_(static)

    effects = {
        by_model: lambda x: np.roll(x, 1) + 1,
        by_fft: lambda x: x,
        by_cublas: lambda x: x[::-1],
        by_triton: lambda x: x + 2,
        by_graph: lambda x: x + 3,
    }
    expected = [np.arange(N, dtype="float32") + index for index in range(4)]
    arrays = [await sched.to_device(expected[0]), torch.tensor(expected[1], device="cuda")]
    arrays += [cupy.asarray(expected[2]), await sched.to_device(expected[3])]
    handles = []
    for _ in range(120):
        (i, j), priority = chance.sample(range(4), 2), chance.choice([0, 0, 1])
        if chance.random() < 0.4:
            cycles = chance.choice([0, 200_000])
            launch = sched.submit(slow_add, arrays[i], 1, cycles, grid=1, priority=priority)
            expected[i] = expected[i] + 1
        else:
            function = chance.choice(list(effects))
            touches = [static] if function is by_graph else []
            launch = sched.submit_call(
                function, read(arrays[i]), arrays[j], touches=touches, priority=priority
            )
            expected[j] = effects[function](expected[i])
        handles.append(await launch)
    for handle in handles:
        await handle
    for array, values in zip(arrays, expected, strict=True):
        assert (await sched.to_host(array)).tolist() == values.tolist()


async def test_a_call_follows_a_launch_and_its_callers_stream(sched):
    x, side = torch.zeros(N, device="cuda"), torch.cuda.Stream()
    await sched.call(torch.sum, x)
    await sched.submit(slow_add, x, 1, LONG, grid=1)
    undeclared = await sched.call(lambda: x.sum(), priority=1)
    assert (undeclared.item(), (await sched.call(torch.sum, x)).item()) == (0, N)

    with torch.cuda.stream(side):
        torch.cuda._sleep(LONG)
        x.fill_(2)
        assert (await sched.call(lambda: x.sum())).item() == 2 * N


class Torch:
    def __init__(self):
        self.side = torch.cuda.Stream()

    def full(self, value):
        return torch.full((1 << 18,), value, dtype=torch.float32, device="cuda")

    def copy_slowly_on_the_side(self, array):
        with self.on_the_side():
            torch.cuda._sleep(LONG)
            return array.clone()

    def on_the_side(self):
        return torch.cuda.stream(self.side)

    def remove_remedy(self, patch):
        patch.setattr(torch.Tensor, "record_stream", lambda *_: None)


class Cupy:
    def __init__(self):
        self.side = cupy.cuda.Stream(non_blocking=True)

    def full(self, value):
        return cupy.full(1 << 18, value, "float32")

    def copy_slowly_on_the_side(self, array):
        with torch.cuda.stream(torch.cuda.ExternalStream(self.side.ptr)):
            torch.cuda._sleep(LONG)
        with self.side:
            return array.copy()

    def on_the_side(self):
        return self.side

    def remove_remedy(self, patch):
        patch.setattr("gpusched._run.calls.frameworks.CupyAllocator.free", lambda *_: None)


@pytest.mark.parametrize("has_remedy", [True, False], ids=["remedy", "control"])
@pytest.mark.parametrize("when", ["between calls", "during the next call"])
@pytest.mark.parametrize("kind", [Torch, Cupy])
async def test_a_result_that_is_dropped_in_use_is_not_overwritten(
    sched, monkeypatch, kind, when, has_remedy
):
    library, entered, dropped = kind(), threading.Event(), threading.Event()
    library.copy_slowly_on_the_side(library.full(0))  # so that nothing is compiled or loaded later
    torch.cuda.synchronize()
    if not has_remedy:
        library.remove_remedy(monkeypatch)

    def overwrite():
        entered.set()
        dropped.wait()
        return [library.full(2) for _ in range(16)]

    dropped.set()
    await sched.call(overwrite)  # so that the pool need not ask the driver for more
    await sched.call(int)
    torch.cuda.synchronize()
    entered.clear()
    dropped.clear()

    with library.on_the_side():
        result = await sched.call(library.full, 1)
    if when == "during the next call":
        following = await sched.submit_call(overwrite)
        await anyio.to_thread.run_sync(entered.wait)
    copy = library.copy_slowly_on_the_side(result)
    del result
    dropped.set()
    await (following if when == "during the next call" else sched.call(overwrite))
    await sched.wait_for(library.side)
    assert float(copy.max()) == (1 if has_remedy else 2)


async def test_modes_and_the_context_reach_the_thread_where_a_plain_one_has_neither(sched):
    a = torch.ones(8, 8, device="cuda", requires_grad=True)

    def product():
        result = a @ a
        return result.dtype, result.requires_grad

    with torch.autocast("cuda"), torch.no_grad():
        assert await sched.call(product) == (torch.half, False)
        assert await anyio.to_thread.run_sync(product) == (torch.float32, True)

    from cuda.bindings import driver

    def has_context():
        return int(driver.cuCtxGetCurrent()[1]) != 0

    found = []
    plain = threading.Thread(target=lambda: found.append(has_context()))
    plain.start()
    plain.join()
    assert (await sched.call(has_context), found) == (True, [False])


async def test_many_calls_reserve_one_workspace_where_many_streams_reserve_many(sched):
    a = torch.ones(64, 64, device="cuda")
    await sched.call(torch.mm, read(a), read(a))
    before = torch.cuda.memory_reserved()
    for call in [
        await sched.submit_call(lambda a: torch.mm(a, a).shape, read(a)) for _ in range(32)
    ]:
        await call
    assert torch.cuda.memory_reserved() - before < 8 << 20
    for stream in [cupy.cuda.Stream(non_blocking=True) for _ in range(4)]:
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
            torch.mm(a, a)
        stream.synchronize()
        KEPT_STREAMS.append(stream)
    assert torch.cuda.memory_reserved() - before > 8 << 20


KEPT_STREAMS = []  # PyTorch remembers them


async def test_a_result_can_be_differentiated_after_its_scheduler_has_closed(sched):
    weight = torch.ones(4, device="cuda", requires_grad=True)
    loss = await sched.call(lambda: (3 * weight).sum())
    await sched.aclose()
    loss.backward()
    assert weight.grad.tolist() == [3] * 4


@pytest.mark.parametrize("export", [torch.from_dlpack, cupy.asarray, cupy.from_dlpack])
async def test_an_export_is_an_ordinary_one_only_if_it_outlives_its_function(sched, export):
    x = await sched.to_device(np.ones(N, "float32"))
    assert await sched.call(lambda x: float(export(x).sum()), x) == N
    x.release()
    assert sched.statistics().device_bytes == 0

    x, kept = await sched.to_device(np.ones(N, "float32")), []
    await sched.call(lambda x: kept.append(export(x)), x)
    x.release()
    await sched.zeros(N, "float32")
    assert float(kept[0].sum()) == N


async def test_a_launch_inside_joins_the_librarys_work(sched):
    def run():
        x = torch.ones(N, device="cuda")
        gpusched.current_stream().launch(slow_add, x, 1, LONG // 10, grid=1)
        return x.sum()

    assert (await sched.call(run)).item() == 2 * N


@pytest.mark.parametrize("what", ["torch stream", "torch event", "cupy stream", "cupy event"])
async def test_wait_for_waits_while_the_loop_goes_on(sched, what):
    stream, turns = cupy.cuda.Stream(non_blocking=True), 0
    KEPT_STREAMS.append(stream)
    with torch.cuda.stream(theirs := torch.cuda.ExternalStream(stream.ptr)):
        torch.cuda._sleep(LONG)
    awaited = {
        "torch stream": lambda: theirs,
        "torch event": theirs.record_event,
        "cupy stream": lambda: stream,
        "cupy event": stream.record,
    }[what]()

    async def count_turns():
        nonlocal turns
        while not stream.done:
            turns += 1
            await anyio.lowlevel.checkpoint()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(count_turns)
        await sched.wait_for(awaited)
        assert stream.done
    assert turns > 10
    await sched.wait_for(torch.cuda.Event())  # which was never recorded
