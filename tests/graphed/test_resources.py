"""A graph keeps what its replays need, shares it with nothing, and gives it back."""

import gc
import itertools
import weakref

import anyio
import numpy as np
import pytest

import gpusched
from gpu.support import MS, mark_multiprocessor, run_program, spin, stamp
from gpusched._run.submit.graphed import GraphedCalls
from graphed.support import WARM, concurrently, counted, replayed, scale

pytestmark = [pytest.mark.gpu, pytest.mark.anyio]


async def test_a_replay_does_not_write_to_memory_that_cupys_pool_has_given_out(gpu, cupy):
    chain = counted(lambda x: (x * 2 + 1) * 3)
    await replayed(gpu, chain, lambda: [cupy.ones(1 << 16)])

    bystanders = await gpu.call(lambda: [cupy.zeros(1 << 16) for _ in range(8)])
    cupy.get_default_memory_pool().free_all_blocks()
    assert ((await gpu.call(chain, cupy.ones(1 << 16))).get() == 9).all()
    assert not any(array.get().any() for array in bystanders)


async def test_fft_plans_outlive_cupys_cache_and_are_not_shared(gpu, cupy):
    size = 100_003  # a prime, whose plan has a work area
    transform = counted(cupy.fft.fft)
    xs = [cupy.full(size, n, "complex64") for n in range(8)]
    await replayed(gpu, transform, lambda: xs[:1])

    def churn():
        cupy.fft.config.get_plan_cache().clear()
        cupy.get_default_memory_pool().free_all_blocks()
        return cupy.fft.fft(cupy.ones(size, "complex64"))

    def request(n):
        return gpu.call(churn) if n % 9 == 8 else gpu.call(transform, gpusched.read(xs[n % 9]))

    firsts = [y[0].item().real / size for y in await concurrently(36, request)]
    np.testing.assert_allclose(firsts, [*range(8), 1] * 4, atol=1e-3)


async def test_ever_new_shapes_keep_memory_bounded(gpu, torch, monkeypatch):
    monkeypatch.setattr("gpusched._graphed.cache.MAX_RECORDINGS", 2)
    monkeypatch.setattr("gpusched._graphed.cache.PLAIN_CALLS_WHEN_FULL", 2)
    square = counted(lambda x: x @ x)
    steady = counted(lambda x: x @ x + 1)
    ones = torch.ones(64, 64, device="cuda")
    torch.cuda.empty_cache()
    before = torch.cuda.memory_reserved()
    for size in range(8, 28):  # each has five cuBLAS workspaces, of up to 32 MiB
        y, _ = await replayed(gpu, square, lambda: [torch.ones(size, size, device="cuda")])  # noqa: B023
        assert (y == size).all()
        for _ in range(WARM):
            assert (await gpu.call(steady, ones) == 65).all()
        assert torch.cuda.memory_reserved() - before < 1500 << 20


async def test_closing_gives_back_the_graphs_memory_but_not_their_results(backend, torch):
    wasteful = counted(lambda x: x.repeat(1 << 24).sum())
    torch.cuda.empty_cache()
    before = torch.cuda.memory_reserved()
    async with gpusched.Scheduler(backend) as sched:
        y, _ = await replayed(sched, wasteful, lambda: [torch.ones(1, device="cuda")])
    assert torch.cuda.memory_reserved() - before < 32 << 20
    assert y.item() == 1 << 24


async def test_a_graph_holds_no_callers_array(gpu, torch):
    fn, seen = counted(lambda x, pool: x + pool), []
    pool = torch.ones(4, device="cuda")
    for _ in range(WARM + 1):
        x = torch.ones(4, device="cuda")
        y = await gpu.call(fn, x, gpusched.unordered(pool))
        seen += map(weakref.ref, (x, y))
    seen.append(weakref.ref(pool))
    del x, y, pool
    await gpu.drain()
    gc.collect()
    assert [reference() for reference in seen] == [None] * len(seen)


async def test_a_caller_that_leaves_harms_no_other(gpu, torch):
    @counted
    def slow(x):
        gpusched.current_stream().launch(spin, 2 * MS, grid=1)
        return x + 1

    await replayed(gpu, slow, lambda: [torch.zeros(1, device="cuda")])
    xs = list(torch.arange(48.0, device="cuda")[:, None])

    async def request(n):
        with anyio.move_on_after(0.001 if n % 2 else None):
            return (await gpu.call(slow, xs[n])).item()

    assert (await concurrently(48, request))[::2] == list(range(1, 49, 2))


async def test_short_replays_of_one_function_overlap(gpu):
    timed = counted(lambda times: gpusched.current_stream().launch(stamp, times, MS // 4, grid=1))
    arrays = [await gpu.zeros(2, "uint64") for _ in range(64)]
    await replayed(gpu, timed, lambda: arrays[:1])
    await concurrently(64, lambda n: gpu.call(timed, arrays[n]))
    spans = sorted([(await gpu.to_host(times)).tolist() for times in arrays])
    assert any(later[0] < earlier[1] for earlier, later in itertools.pairwise(spans))


def test_without_pytorch(backend):
    done = run_program("""
        import sys, cupy
        from graphed.support import *

        async def main():
            async with gpusched.Scheduler(make_backend()) as sched:
                total = counted(lambda x: (2 * x).sum())
                y, (x,) = await replayed(sched, total, lambda: [cupy.random.rand(100)])
                assert y == (2 * x).sum()
                with pytest.raises(gpusched.UnsupportedFeature, match="cannot be captured"):
                    await replayed(sched, counted(lambda x: x[x > 0.5]), lambda: [x])
                assert await sched.call(total, x) == y

        anyio.run(main)
        assert "torch" not in sys.modules
    """)
    assert done.returncode == 0, done.stderr


async def test_replays_stay_in_their_tenants_part_of_the_device(backend):
    mark = counted(
        lambda used: gpusched.current_stream().launch(mark_multiprocessor, used, grid=2000)
    )
    tenants = {"own": gpusched.Share(multiprocessors=16)}
    async with gpusched.Scheduler(backend, tenants=tenants) as sched:
        used = {}
        for tenant in None, "own":
            for _ in range(WARM + 1):
                runs, flags = mark.runs, await sched.zeros(1024, "int32")
                await sched.call(mark, flags, tenant=tenant)
            assert mark.runs == runs
            used[tenant] = set(np.flatnonzero(await sched.to_host(flags)))
    assert len(used["own"]) == 16
    assert used[None] and used[None].isdisjoint(used["own"])


async def test_an_urgent_replay_passes_those_that_are_queued(gpu):
    slow = counted(lambda: gpusched.current_stream().launch(spin, 10 * MS, grid=1))
    await replayed(gpu, slow, tuple)
    backlog = [await gpu.submit_call(slow) for _ in range(200)]
    await gpu.call(slow, priority=1)
    assert sum(launch.cancel() for launch in backlog) > 100


async def test_a_cancelled_replay_spoils_what_it_would_have_written(gpu):
    double = counted(lambda x: gpusched.current_stream().launch(scale, x, x, 2, 1, grid=1, block=1))
    x = await gpu.zeros(1, "float32")
    await replayed(gpu, double, lambda: [x])
    for _ in range(2):  # so that the replay is too far back to be handed over
        await gpu.submit(spin, 200 * MS, grid=1, touches=[x])
    assert (await gpu.submit_call(double, x)).cancel()
    with pytest.raises(gpusched.DependencyFailed):
        await gpu.to_host(x)


async def test_a_pump_that_cannot_launch_graphs_leaves_them_to_a_thread(
    backend, torch, monkeypatch
):
    def with_a_plain_pump(device, *rest):
        device.pump.launches_graphs = False
        return GraphedCalls(device, *rest)

    monkeypatch.setattr("gpusched._run.session.GraphedCalls", with_a_plain_pump)
    increment, xs = counted(lambda x: x + 1), list(torch.arange(32.0, device="cuda")[:, None])
    async with gpusched.Scheduler(backend) as sched:
        await replayed(sched, increment, lambda: xs[:1])
        runs = increment.runs
        ys = await concurrently(32, lambda n: sched.call(increment, xs[n], priority=n % 3))
    assert ([y.item() for y in ys], increment.runs) == (list(range(1, 33)), runs)
