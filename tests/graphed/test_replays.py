"""A replay gives what a plain call would."""

import collections
import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpusched
from gpu.support import MS, spin
from graphed.support import WARM, concurrently, counted, replayed, scale

pytestmark = [pytest.mark.gpu, pytest.mark.anyio]


def transformer(torch):
    layer = torch.nn.TransformerEncoderLayer(64, 4, 128, batch_first=True, dropout=0.0)
    return torch.nn.TransformerEncoder(layer, 2).cuda().eval()


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_concurrent_requests_to_a_model_each_get_their_own_answer(gpu, torch):
    model = transformer(torch)
    forward = counted(torch.inference_mode()(model.forward))
    xs = list(torch.randn(64, 1, 8, 64, device="cuda"))
    expected = [forward(x) for x in xs]

    for is_warm in False, True, True:
        runs = forward.runs
        ys = await concurrently(64, lambda n: gpu.call(forward, xs[n]))
        torch.testing.assert_close(ys, expected)
        assert (forward.runs == runs) == is_warm


async def test_overlapping_products_share_no_workspace(gpu, torch):
    product = counted(lambda a, b: a @ b)  # long and thin, which cuBLAS splits through a workspace
    pairs = [torch.randn(2, 32, 1 << 16, device="cuda").half() for _ in range(16)]
    expected = [a @ b.T for a, b in pairs]

    def request(n):
        a, b = pairs[n % 16]
        return gpu.call(product, gpusched.read(a), gpusched.read(b.T))

    for n in range(WARM):
        await request(n)
    runs = product.runs
    torch.testing.assert_close(await concurrently(160, request), expected * 10)
    assert product.runs == runs


async def test_torch_cupy_and_a_kernel_in_one_function(gpu, torch, cupy):
    @counted
    def mixed(ours, theirs):
        tripled = torch.empty(ours.shape, device="cuda")
        gpusched.current_stream().launch(scale, ours, tripled, 3, 256, total_threads=256)
        spectrum = cupy.fft.rfft(cupy.asarray(tripled.relu()) + theirs)
        return spectrum, tripled.sum()

    for _ in range(WARM + 3):
        a, b = np.random.default_rng().standard_normal((2, 256), "float32")
        runs = mixed.runs
        spectrum, total = await gpu.call(mixed, await gpu.to_device(a), cupy.asarray(b))
        np.testing.assert_allclose(spectrum.get(), np.fft.rfft(3 * a.clip(0) + b), atol=1e-3)
        assert total.item() == pytest.approx(3 * a.sum(), abs=1e-3)
    assert mixed.runs == runs


async def test_a_triton_kernel_and_tritons_own_launch(gpu, torch):
    pytest.importorskip("triton")
    from triton_kernels import functions

    increment = gpusched.Kernel.from_triton(functions.increment_tiles, TILE=32)

    @counted
    def both(x):
        y, z = torch.empty_like(x), torch.empty_like(x)
        functions.twice[(4,)](x, y, x.numel(), 1024)
        gpusched.current_stream().launch(increment, y, z, 64, 64, grid=(2, 2))
        return z

    # The graph's buffer is aligned where the argument is not, so the capture has to compile.
    z, (x,) = await replayed(gpu, both, lambda: [torch.rand(4097, device="cuda")[1:]])
    assert torch.equal(z, 2 * x + 1)


async def test_written_arguments_are_copied_back(gpu, torch):
    @counted
    def update(total, step, out):
        out.copy_(total)
        return total.add_(step)

    total, step = torch.zeros(5, device="cuda"), torch.ones(5, device="cuda")
    for count in range(WARM + 3):
        out = torch.empty_like(total)
        assert await gpu.call(update, total, gpusched.read(step), gpusched.write(out)) is total
        assert (total.tolist(), out.tolist()) == ([count + 1] * 5, [count] * 5)


async def test_replays_are_ordered_with_launches(gpu):
    @counted
    def double(x):
        gpusched.current_stream().launch(scale, x, x, 2, 1, grid=1, block=1)

    x = await gpu.to_device(np.ones(1, "float32"))
    await replayed(gpu, double, lambda: [x])
    for _ in range(5):
        await gpu.submit(spin, MS, grid=1, touches=[x])
        await gpu.submit(scale, x, x, 3, 1, grid=1, block=1)
        await gpu.submit_call(double, x)
    assert await gpu.to_host(x) == 2 ** (WARM + 1) * 6**5


async def test_each_layout_and_aliasing_has_its_own_graph(gpu, torch):
    def plain(a, b):
        a += 1
        return a * b, a.stride()

    graphed = counted(plain)
    views = [
        lambda x: (x[:4], x[4:]),
        lambda x: (x[4:], x[:4]),
        lambda x: (x[:4], x[:4]),
        lambda x: (x[:4], x[2:6]),
        lambda x: (x[2:6], x[:4]),
        lambda x: (x[:4].T, x[4:]),
        lambda x: (x[::2], x[1::2]),
        lambda x: (x[:4, 1:3], x[0, :2].expand(4, 2)),
        lambda x: (x[1], x.view(torch.uint8)[0, 13:].repeat(2)[:4]),
        lambda x: (x[1], x.view(torch.uint8).flatten()[13:29:4]),
        lambda x: (x[:0], x[:0]),
        lambda x: (x[0, 0], x[1, 1]),
        lambda x: (x[:4].double(), x[4:]),
    ]
    for turn in range(WARM + 2):
        runs = graphed.runs
        for view in views:
            ours = torch.rand(8, 4, device="cuda")
            theirs = ours.clone()
            (got, strides), expected = await gpu.call(graphed, *view(ours)), plain(*view(theirs))
            assert torch.equal(got, expected[0]) and torch.equal(ours, theirs)
            assert (got.stride(), strides) == (expected[0].stride(), expected[1])
        assert (graphed.runs == runs) == (turn >= WARM)


async def test_a_reversed_cupy_view(gpu, cupy):
    @counted
    def accumulate(x):
        x += cupy.arange(x.size)
        return x[::-1]

    y, (x,) = await replayed(gpu, accumulate, lambda: [cupy.zeros(8, "int64")[::-2]])
    assert (x.base.tolist(), y.tolist()) == ([0, 3, 0, 2, 0, 1, 0, 0], [3, 2, 1, 0])


async def test_values_that_are_equal_but_act_differently_have_their_own_graphs(gpu, torch):
    combine = counted(lambda x, value: (x * value, 1 / (x.float() * value)))
    x = torch.ones(2, dtype=torch.bool, device="cuda")
    for turn in range(WARM + 1):
        runs = combine.runs
        for value in 1, True, 1.0, 0.0, -0.0, float("nan"), np.float32(2):
            got = await gpu.call(combine, x, value)
            torch.testing.assert_close(got, combine.function(x, value), equal_nan=True)
            combine.runs -= 1
        assert (combine.runs == runs) == (turn == WARM)


async def test_each_mode_has_its_own_graph(gpu, torch):
    linear = torch.nn.Linear(8, 8).cuda().requires_grad_(False)
    forward, x = gpusched.graphed(linear), torch.randn(2, 8, device="cuda")
    modes = (
        torch.no_grad,
        torch.inference_mode,
        functools.partial(torch.autocast, "cuda", torch.half),
        functools.partial(torch.autocast, "cuda", torch.bfloat16),
    )
    for _ in range(WARM + 2):
        for mode in modes:
            with mode():
                got, expected = await gpu.call(forward, x), linear(x)
            torch.testing.assert_close(got, expected)
            assert got.is_inference() == expected.is_inference()


async def test_weights_updated_in_place_are_seen_under_autocast(gpu, torch):
    linear = torch.nn.Linear(8, 8, bias=False).cuda()
    forward, x = counted(lambda x: linear(x).detach()), torch.ones(1, 8, device="cuda")
    with torch.autocast("cuda"):
        await replayed(gpu, forward, lambda: [x])
        linear.weight.data.fill_(2)
        assert (await gpu.call(forward, x)).tolist() == [[16] * 8]


Pair = collections.namedtuple("Pair", "whole part")


async def test_results_keep_their_containers_constants_and_overlap(gpu, torch):
    @counted
    def nested(inputs, *, by):
        y = inputs["x"][0] * by
        return {"pair": Pair(y, y[1:]), "top": [y.max(0)], "size": y.shape, "none": None}

    fn = functools.partial(nested, by=2)
    earlier = None
    for start in range(WARM + 2):
        runs = nested.runs
        got = await gpu.call(fn, {"x": [torch.arange(start, start + 3, device="cuda")]})
        assert got["top"][0].values.item() == 2 * start + 4
        assert (got["size"], got["none"]) == ((3,), None)
        got["pair"].part.zero_()
        assert got["pair"].whole.tolist() == [2 * start, 0, 0]
        if earlier is not None:
            assert earlier["pair"].whole.tolist() == [2 * start - 2, 0, 0]
        earlier = got
    assert nested.runs == runs


async def test_a_method_has_a_graph_for_each_instance(gpu, torch):
    class Adder:
        def __init__(self, amount):
            self.amount = amount

        @gpusched.graphed
        def add(self, x):
            return x + self.amount

    adders, x = [Adder(1), Adder(2)], torch.zeros(1, device="cuda")
    for _ in range(WARM):
        assert [(await gpu.call(adder.add, x)).item() for adder in adders] == [1, 2]
    adders[0].amount = 5  # too late: it is frozen
    assert [(await gpu.call(adder.add, x)).item() for adder in adders] == [1, 2]


async def test_unordered_and_touched_arrays_are_used_in_place(gpu, torch):
    @counted
    def append(pool, page, value):
        page += value
        return pool.sum()

    pools = torch.zeros(2, 4, 8, device="cuda")
    one = torch.ones(1, device="cuda")
    for count in range(1, WARM + 3):
        runs = append.runs
        for pool in pools:
            total = await gpu.call(
                append, gpusched.unordered(pool), pool[1], one, touches=[pool[2]]
            )
            assert total.item() == 8 * count
    assert append.runs == runs
    assert pools[:, :, 0].tolist() == [[0, WARM + 2, 0, 0]] * 2


async def test_autograd_learns_of_a_replays_write(gpu, torch):
    weight = torch.ones(1, device="cuda", requires_grad=True)
    fill, peek = counted(lambda x: x.fill_(100)), counted(lambda x: x + 1)
    for fn in fill, peek:
        await replayed(gpu, fn, lambda: [torch.ones(1, device="cuda")])

    x = torch.ones(1, device="cuda")
    loss = (weight * x).sum()
    await gpu.call(peek, x)
    loss.backward(retain_graph=True)
    await gpu.call(fill, x)
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


async def test_pytorchs_random_numbers_are_those_of_plain_calls(gpu, torch):
    noisy = counted(lambda x: x + torch.rand_like(x))
    x = torch.zeros(4, device="cuda")
    await replayed(gpu, noisy, lambda: [gpusched.read(x)])

    torch.manual_seed(1)
    expected = {tuple(torch.rand_like(x).tolist()) for _ in range(32)}
    torch.manual_seed(1)
    runs = noisy.runs
    got = await concurrently(32, lambda _: gpu.call(noisy, gpusched.read(x)))
    assert ({tuple(y.tolist()) for y in got}, noisy.runs) == (expected, runs)


@pytest.mark.parametrize("framework", ["torch", "cupy"])
async def test_a_result_is_safe_to_use_and_drop_on_the_callers_stream(gpu, framework):
    library = pytest.importorskip(framework)
    torch = pytest.importorskip("torch")
    where = {"device": "cuda"} if framework == "torch" else {}
    stream = torch.cuda.Stream()
    theirs = stream if framework == "torch" else library.cuda.Stream.from_external(stream)
    increment, copies = counted(lambda x: x + 1), []
    with stream, theirs:
        for value in range(WARM + 10):
            y = await gpu.call(increment, library.full((1 << 20,), value, **where))
            torch.cuda._sleep(2_000_000)
            copies.append(y * 1)
            del y
        assert [int(copy[-1]) for copy in copies] == list(range(1, WARM + 11))


async def test_a_named_stream_is_followed_and_so_is_the_one_that_owns_the_results(gpu, torch):
    increment, named = counted(lambda x: x + 1), torch.cuda.Stream()
    x, copies = torch.zeros(1 << 22, device="cuda"), []  # so large that few results are kept ready
    for value in range(WARM + 6):
        with named:
            x.fill_(value)
        y = await gpu.call(increment, gpusched.read(x), stream=named)
        torch.cuda._sleep(20_000_000)
        copies.append(y[-1:].clone())
        del y
    assert torch.cat(copies).tolist() == list(range(1, WARM + 7))


def test_through_a_blocking_scheduler_each_threads_modes_and_stream_count(backend, torch):
    linear = torch.nn.Linear(8, 8).cuda().requires_grad_(False)
    forward = gpusched.graphed(linear)

    def client(index):
        with torch.cuda.Stream(), torch.autocast("cuda", enabled=index % 2 == 1):
            for _ in range(WARM + 10):
                torch.cuda._sleep(1_000_000)
                x = torch.full((2, 8), float(index), device="cuda")
                torch.testing.assert_close(sched.call(forward, x), linear(x))

    torch.cuda.synchronize()
    with gpusched.BlockingScheduler(backend) as sched, ThreadPoolExecutor(4) as threads:
        list(threads.map(client, range(4)))
