"""Batchers on a GPU: replays through the pump, and rows that are safe on their callers' streams."""

import asyncio

import numpy as np
import pytest

import gpusched
from batching.support import POISON
from batching.test_random import crowd
from gpu.support import make_backend

torch = pytest.importorskip("torch")
cupy = pytest.importorskip("cupy")

pytestmark = [pytest.mark.gpu, pytest.mark.anyio]

WARM = 4
SLOW = 100_000_000  # cycles


class Counted:
    """Twice its stack plus one, in the stack's framework."""

    def __init__(self):
        self.runs = 0

    def __call__(self, x):
        self.runs += 1
        if isinstance(x, gpusched.DeviceArray):
            x = torch.as_tensor(x, device="cuda")
        x *= 2
        return x + 1


async def as_kind(sched, kind, array):
    if kind in ("torch", "strided"):
        tensor = torch.from_numpy(array).cuda()
        return tensor if kind == "torch" else tensor.repeat_interleave(2, -1)[..., ::2]
    if kind == "pinned":
        pinned = await sched.pinned(array.shape, array.dtype)
        pinned[...] = array
        return pinned
    if kind == "device":
        return await sched.to_device(array)
    return {"cupy": cupy.asarray, "cpu tensor": torch.from_numpy, "numpy": np.copy}[kind](array)


def on_host(row):
    return row.cpu().numpy() if isinstance(row, torch.Tensor) else cupy.asnumpy(row)


@pytest.mark.parametrize("to_host", [False, True])
@pytest.mark.parametrize(
    "kind", ["torch", "strided", "cupy", "numpy", "cpu tensor", "pinned", "device"]
)
async def test_a_warm_batch_runs_no_python_and_gives_each_its_row(sched, kind, to_host):
    function, rng = Counted(), np.random.default_rng(0)
    infer = sched.batched(gpusched.graphed(function), max_size=7, max_wait=0.001, to_host=to_host)
    runs = []
    for _ in range(WARM + 2):
        for count in 7, 5, 3, 2, 1:
            arrays = rng.integers(0, 100, (count, 3, 5), "int16")
            items = [await as_kind(sched, kind, array) for array in arrays]
            rows = await asyncio.gather(*map(infer, items))
            assert isinstance(rows[0], np.ndarray) == to_host
            assert np.array_equal([on_host(row) for row in rows], 2 * arrays + 1)
        runs.append(function.runs)
    assert runs[-1] == runs[WARM - 1]


@pytest.mark.parametrize(("count", "length"), [(200, 16), (200, 7), (3, 1 << 20), (9, 1_000_003)])
@pytest.mark.parametrize("offset", [0, 1])
async def test_rows_of_any_size_and_alignment_are_gathered(sched, count, length, offset):
    echo = sched.batched(gpusched.graphed(lambda x: x), max_size=256, max_wait=0.002)
    for _ in range(WARM + 1):
        pool = torch.randint(0, 256, (count * length + offset,), dtype=torch.uint8, device="cuda")
        items = pool[offset:].view(count, length).unbind()[::-1]
        assert torch.equal(torch.stack(await asyncio.gather(*map(echo, items))), torch.stack(items))


@pytest.mark.parametrize("length", [8, 3 << 20], ids=["small", "past the loop's limit"])
async def test_host_and_device_items_share_a_batch(sched, length):
    echo = sched.batched(gpusched.graphed(lambda x: x), max_size=4, max_wait=0.01, to_host=True)
    for first in range(WARM + 2):
        arrays = [np.full(length, first + n, "float32") for n in range(3)]
        items = [arrays[0], await sched.to_device(arrays[1]), arrays[2]]
        assert np.array_equal(await asyncio.gather(*map(echo, items)), arrays)


async def test_a_large_upload_is_replayed_too(sched):
    function = Counted()
    total = gpusched.graphed(lambda x: function(x).sum(1))
    infer = sched.batched(total, max_size=4, max_wait=0.01, to_host=True)
    for n in range(WARM + 2):
        runs = function.runs
        rows = await asyncio.gather(*[infer(np.full(1 << 20, n + k, "int32")) for k in range(3)])
        assert rows == [(2 * (n + k) + 1) << 20 for k in range(3)]
    assert function.runs == runs


async def test_padding_is_never_an_earlier_batchs_row(sched):
    total = gpusched.graphed(lambda x: torch.as_tensor(x, device="cuda").sum().expand(len(x)))
    for make in np.array, lambda value: torch.tensor(value, device="cuda"):
        infer = sched.batched(total, max_size=8, max_wait=0.002, to_host=True)
        for _ in range(WARM + 4):
            await asyncio.gather(*[infer(make(1000)) for _ in range(8)])
        assert await asyncio.gather(*[infer(make(1)) for _ in range(5)]) == [8] * 5


async def test_device_rows_of_a_replay_are_released_alone(sched):
    echo = sched.batched(gpusched.graphed(lambda x: x), max_size=2, max_wait=1)
    for n in range(WARM + 2):
        first, second = await asyncio.gather(echo(np.full(4, n)), echo(np.full(4, -n)))
        first.release()
        assert (await sched.to_host(second)).tolist() == [-n] * 4


async def test_the_program_of_the_manual():
    normalize = gpusched.Kernel(
        r"""
        #include <cuda_fp16.h>
        __global__ void normalize(const unsigned char* x, __half* y, int n) {
            int i = blockIdx.x * blockDim.x + threadIdx.x;
            if (i < n) y[i] = x[i] / 255.0f;
        }""",
        "normalize",
    )
    model = torch.nn.Linear(8, 8, bias=False, device="cuda", dtype=torch.half)
    torch.nn.init.eye_(model.weight)

    @gpusched.graphed
    def classify(images):
        x = torch.empty(images.shape, dtype=torch.half, device="cuda")
        gpusched.current_stream().launch(normalize, images, x, x.numel(), total_threads=x.numel())
        return model(x).argmax(1)

    tenants = {"bulk": gpusched.Share(weight=0.25)}
    async with gpusched.Scheduler(make_backend(), tenants=tenants) as sched:
        infer = sched.batched(classify, max_size=64, to_host=True)
        images = np.eye(8, dtype="uint8") * 200
        for _ in range(WARM + 20):
            asked = [
                infer(x, tenant=["bulk", "a"][n % 2], finish_within=30)
                for n, x in enumerate(images)
            ]
            assert await asyncio.gather(*asked) == list(range(8))


@pytest.mark.parametrize("wrap", [gpusched.graphed, lambda function: function])
@pytest.mark.parametrize("streams", [1, 3])
@pytest.mark.parametrize("framework", ["torch", "cupy"])
async def test_items_follow_their_streams_and_rows_are_safe_there(sched, wrap, streams, framework):
    infer = sched.batched(wrap(Counted()), max_size=3, max_wait=1)
    callers = [torch.cuda.Stream() for _ in range(streams)]
    library = {"torch": torch, "cupy": cupy}[framework]
    on_device = {"device": "cuda"} if library is torch else {}

    def use(stream):
        torch.cuda.set_stream(stream)
        cupy.cuda.Stream.from_external(stream).use()

    async def ask(index, value):
        use(stream := callers[index % streams])
        x = library.zeros(1024, dtype=library.float32, **on_device)
        torch.cuda._sleep(SLOW // 50)
        x += value
        row = await infer(x)
        use(stream)
        if index == 2:
            torch.cuda._sleep(SLOW // 10)
        return row + 0  # and the row is dropped while this is still queued

    async def later(value):
        """Another caller's, which follows none of those streams."""
        use(torch.cuda.default_stream())
        await infer(library.full((1024,), value, dtype=library.float32, **on_device))

    try:
        for n in range(WARM + 2):
            copies = await asyncio.gather(*[ask(k, n + k) for k in range(3)])
            await asyncio.gather(*[later(-5) for _ in range(3)])
            torch.cuda.synchronize()
            assert [set(on_host(c)) for c in copies] == [{2 * (n + k) + 1} for k in range(3)]
    finally:
        torch.cuda.set_stream(torch.cuda.default_stream())
        cupy.cuda.Stream.null.use()


@pytest.mark.parametrize("to_host", [False, True])
async def test_a_function_may_return_a_buffer_that_it_reuses(sched, to_host):
    buffer = torch.zeros(2, device="cuda")
    infer = sched.batched(lambda x: buffer[: len(x)].copy_(x), max_size=2, to_host=to_host)
    rows = await asyncio.gather(*map(infer, torch.arange(20.0, device="cuda")))
    assert [row.item() for row in rows] == list(range(20))


async def test_random_numbers_are_renewed(sched):
    noise = sched.batched(gpusched.graphed(torch.rand_like), max_size=1, to_host=True)
    x = torch.zeros(4, device="cuda")
    assert len({(await noise(x)).tobytes() for _ in range(8)}) == 8


async def test_a_function_that_cannot_be_captured_says_so_to_each_request(sched):
    infer = sched.batched(gpusched.graphed(lambda x: x * x.sum().item()), max_size=2, max_wait=1)
    x = torch.ones(2, device="cuda")
    for _ in range(WARM + 2):
        outcomes = await asyncio.gather(infer(x), infer(x), return_exceptions=True)
    assert all("cannot be captured" in str(outcome) for outcome in outcomes)


async def test_a_tenant_with_its_own_part_has_its_own_batches():
    sizes = []
    tenants = {"own": gpusched.Share(multiprocessors=16)}
    async with gpusched.Scheduler(make_backend(), tenants=tenants) as sched:
        double = gpusched.graphed(lambda x: sizes.append(len(x)) or x * 2)
        infer = sched.batched(double, max_size=4, max_wait=0.002, to_host=True)
        for n in range(WARM + 2):
            x = torch.full((4,), n, device="cuda")
            rows = await asyncio.gather(*[infer(x, tenant=t) for t in ["own", None] * 2])
            assert np.array_equal(rows, np.full((4, 4), 2 * n))
    assert set(sizes) == {2}


async def test_time_is_charged_by_row():
    def slow(x):
        torch.cuda._sleep(SLOW // 50)
        return x

    tenants = {"a": gpusched.Share(), "b": gpusched.Share()}
    async with gpusched.Scheduler(make_backend(), tenants=tenants) as sched:
        infer = sched.batched(gpusched.graphed(slow), max_size=4, max_wait=1)
        x = torch.ones(4, device="cuda")
        for _ in range(20):
            await asyncio.gather(*[infer(x, tenant=tenant) for tenant in "abbb"])
        a, b = map(sched.statistics().tenants.get, "ab")
    assert b.device_time == pytest.approx(3 * a.device_time)
    assert b.device_time > 0.005


async def test_jax_items_stack_into_a_jax_array(sched, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    for to_host in False, True:
        infer = sched.batched(jax.jit(lambda x: x * 2), max_size=4, to_host=to_host)
        rows = await asyncio.gather(*[infer(jax.numpy.ones(3) * n) for n in range(3)])
        assert isinstance(rows[0], np.ndarray if to_host else jax.Array)
        assert [row.tolist() for row in rows] == [[2 * n] * 3 for n in range(3)]


@pytest.mark.parametrize("seed", range(4))
async def test_random_crowds(sched, seed):
    def double(stack):
        x = cupy.asarray(stack)
        x *= 2
        return stack

    async def make(array, rng):
        return await as_kind(sched, rng.choice(["numpy", "device", "cupy"]), array)

    async def read(row):
        return await sched.to_host(row) if isinstance(row, gpusched.DeviceArray) else on_host(row)

    answered = await crowd(sched, seed, double, make, read, requests=60)
    assert len(set(answered) - {POISON}) > 200
