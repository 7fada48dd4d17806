"""Graphed functions of kernels on device arrays, from capture to replay, with either pump."""

import random

import numpy as np
import pytest
from cuda.bindings import driver

import gpusched
from driver.faked.controls import OUT_OF_MEMORY, OUT_OF_RESOURCES, PTX
from gpusched import Scheduler, read
from gpusched._graphed import cache, graphs
from gpusched._graphed import results as graph_results
from gpusched._run.calls.spares import MOST_AT_ONCE
from gpusched_driver import create_backend
from graphed.support import WARM, concurrently, counted, replayed

pytestmark = pytest.mark.anyio

MODULE = gpusched.Module.from_ptx(
    PTX + ".visible .entry conformance_mix(.param .u64 a, .param .u64 b, .param .u32 c, "
    ".param .u32 d) { ret; }"
)
mix = MODULE.kernel("conformance_mix", signature="unsigned*, const unsigned*, unsigned, unsigned")
spin = MODULE.kernel("spin", signature="long long")
count_multiprocessors = MODULE.kernel("multiprocessors", signature="unsigned*")


def mix_twice(target, source, salt=1):
    for _ in range(2):
        gpusched.current_stream().launch(mix, target, source, salt, len(target), total_threads=8)
    return target[1:]


def expect(target, source, salt=1):
    for _ in range(2):
        for at in range(len(target)):  # in order, as the two may overlap
            target[at] = (int(target[at]) * 31 + int(source[at]) + salt) % 2**32
    return target[1:].copy()


@pytest.fixture
def open_scheduler(pump_name):
    return lambda **options: Scheduler(create_backend(pump=pump_name, folding=False), **options)


@pytest.fixture
async def sched(open_scheduler):
    async with open_scheduler() as opened:
        yield opened


async def warmed(sched, fn):
    x = await sched.zeros(8, "uint32")
    await replayed(sched, fn, lambda: (x[:4], read(x[4:])))
    return fn


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
@pytest.mark.parametrize("seed", range(3))
async def test_random_replays_and_launches_give_what_running_them_in_turn_would(sched, fake, seed):
    rng, fn = random.Random(seed), counted(mix_twice)
    model = np.arange(48, dtype="uint32")
    memory, results = await sched.to_device(model), []
    for step in range(300):
        a, b = (slice(start, start + 4) for start in rng.choices([0, 2, 8, 16, 24, 32, 40], k=2))
        salt, options = rng.choice([1, 2]), {"priority": rng.choice([0, 0, 1])}
        expected = expect(model[a], model[b], salt)
        if rng.random() < 0.3:
            for _ in range(2):
                await sched.submit(mix, memory[a], memory[b], salt, 4, total_threads=8, **options)
            continue
        is_replay = step > 200 and abs(a.start - b.start) > 4
        launch = await sched.submit_call(fn, memory[a], read(memory[b]), salt, **options)
        if is_replay:  # whose result is a copy, where a plain call's is a view
            results.append((launch, expected))
        elif step <= 200:
            await launch

    np.testing.assert_array_equal(await sched.to_host(memory), model)
    assert fake["cuGraphLaunch"] > 100
    for launch, expected in results:
        await launch
        np.testing.assert_array_equal(await sched.to_host(launch.result), expected)


async def test_replays_on_different_streams_take_turns_at_a_graphs_buffers(sched, monkeypatch):
    monkeypatch.setattr(graphs, "MAX_INSTANCES", 1)

    @counted
    def slow(target, source):
        gpusched.current_stream().launch(spin, 200_000, grid=1, block=1)
        return mix_twice(target, source)

    await warmed(sched, slow)
    runs, hosts = slow.runs, [np.full(8, n, "uint32") for n in range(40)]
    arrays = [await sched.to_device(host) for host in hosts]

    async def request(n):
        result = await sched.call(slow, arrays[n][:4], read(arrays[n][4:]), priority=n % 3)
        return (await sched.to_host(result)).tolist()

    assert await concurrently(40, request) == [expect(x[:4], x[4:]).tolist() for x in hosts]
    assert slow.runs == runs


async def test_a_replay_goes_through_the_pump_alone(sched, fake):
    fn = await warmed(sched, counted(mix_twice))
    x = await sched.zeros(8, "uint32")
    names = "cuGraphLaunch", "cuMemcpyAsync", "cuLaunchKernelEx"
    before = [fake[name] for name in names]
    await sched.call(fn, x[:4], read(x[4:]))
    # Two arguments go in, and one of them and the result come out.
    assert [fake[name] - count for name, count in zip(names, before, strict=True)] == [1, 4, 0]


async def test_a_refused_replay_fails_alone(sched, fake):
    fn, x = await warmed(sched, counted(mix_twice)), await sched.zeros(8, "uint32")
    fake.fail("cuGraphLaunch", OUT_OF_RESOURCES)
    with pytest.raises(gpusched.GpuSchedError, match="OUT_OF_RESOURCES"):
        await sched.call(fn, x[:4], read(x[4:]))
    await sched.call(fn, x[:4], read(x[4:]))
    assert (await sched.to_host(x)).tolist() == [32] * 4 + [0] * 4


async def test_a_fault_reaches_a_waiting_replay(open_scheduler, fake):
    async with open_scheduler() as sched:
        fn, x = await warmed(sched, counted(mix_twice)), await sched.zeros(8, "uint32")
        with fake.holding():
            launch = await sched.submit_call(fn, x[:4], read(x[4:]))
            fake.fault()
            with pytest.raises(gpusched.DeviceFault):
                await launch


async def test_a_capture_that_waits_is_refused_with_its_line(sched):
    def waits():
        (code,) = driver.cuStreamSynchronize(int(gpusched.current_stream()))
        assert not code, code.name

    fn, line = counted(waits), waits.__code__.co_firstlineno + 2
    with pytest.raises(gpusched.UnsupportedFeature, match=f"graphed.py:{line}: .*CAPTURE"):
        await replayed(sched, fn, tuple)
    runs = fn.runs
    with pytest.raises(gpusched.UnsupportedFeature, match="cannot be captured"):
        await sched.call(fn)
    assert fn.runs == runs
    await warmed(sched, counted(mix_twice))


async def test_with_no_memory_for_a_graph_calls_go_on_and_it_is_captured_later(sched, fake):
    fn, x = counted(mix_twice), await sched.zeros(8, "uint32")
    fake.fail("cuGraphInstantiateWithFlags", OUT_OF_MEMORY)
    for _ in range(WARM):
        await sched.call(fn, x[:4], read(x[4:]))
    await warmed(sched, fn)


async def test_an_evicted_graph_outlives_its_replay_and_closing_leaves_none(
    open_scheduler, fake, monkeypatch
):
    monkeypatch.setattr(cache, "MAX_RECORDINGS", 1)
    monkeypatch.setattr(cache, "PLAIN_CALLS_WHEN_FULL", cache.PLAIN_CALLS)
    before = fake.resources()
    async with open_scheduler() as sched:
        fn, x = await warmed(sched, counted(mix_twice)), await sched.zeros(8, "uint32")
        of_one = fake["graphs"] - before["graphs"]
        gate = await sched.submit(spin, 300_000_000, grid=1, block=1, touches=[x])
        waiting = await sched.submit_call(fn, x[:4], read(x[4:]))
        for _ in range(5):
            await warmed(sched, counted(mix_twice))
            assert fake["graphs"] - before["graphs"] <= 3 * of_one
        await gate
        await waiting
        assert (await sched.to_host(x))[0] == 32
    assert all(fake[kind] == before[kind] for kind in ("graphs", "allocations", "modules"))


async def test_each_part_of_the_device_has_its_own_graph(open_scheduler):
    fn = counted(
        lambda log: gpusched.current_stream().launch(count_multiprocessors, log, grid=1, block=1)
    )
    async with open_scheduler(tenants={"own": gpusched.Share(multiprocessors=16)}) as sched:
        for tenant, expected in ("own", 16), (None, 116):
            log = await sched.zeros(8, "uint32")
            await replayed(sched, fn, lambda: [log], tenant=tenant)  # noqa: B023
            assert (await sched.to_host(log))[WARM + 1] == expected


async def test_callers_who_wait_for_the_queue_hold_no_results(open_scheduler, fake):
    async with open_scheduler(max_queued=2, max_in_flight=1) as sched:
        fn, x = await warmed(sched, counted(mix_twice)), await sched.zeros(8, "uint32")
        most = 0

        async def request(_):
            nonlocal most
            await sched.call(fn, x[:4], read(x[4:]))
            most = max(most, sched.statistics().device_bytes)

        await concurrently(5 * MOST_AT_ONCE, request)
        assert most < (2 * MOST_AT_ONCE + 40) * 16  # the spares, and the few that are in use


async def test_replays_go_on_while_there_is_room_for_one_result(sched, monkeypatch):
    fn, x = await warmed(sched, counted(mix_twice)), await sched.zeros(8, "uint32")
    allocate, asked = graph_results._allocate_block, []

    def allocate_few(block, maker, made):
        asked.append(len(made))
        if len(made) > room:
            raise gpusched.OutOfMemory("There is none.")
        allocate(block, maker, made)

    async def replay(times):
        for _ in range(times):
            await sched.call(fn, x[:4], read(x[4:]))

    monkeypatch.setattr(graph_results, "_allocate_block", allocate_few)
    room = 1
    await replay(30)
    room = 0
    with pytest.raises(gpusched.OutOfMemory):
        await replay(30)
    room = 100
    await replay(100)
    assert asked[-1] > 8  # it has grown again


async def test_spare_results_leave_most_of_a_memory_limit(open_scheduler):
    async with open_scheduler(memory_limit=1 << 20) as sched:
        fn, x = counted(lambda x: x[:]), await sched.zeros(1 << 13, "uint8")
        for _ in range(200):
            await sched.call(fn, x)
            assert sched.statistics().device_bytes < 1 << 18


async def test_the_short_way_tells_apart_all_that_the_full_way_does(sched):
    fn, host = counted(mix_twice), np.arange(16, dtype="uint32")
    memory = await sched.to_device(host)
    calls = [
        lambda x: (x[:4], x[8:12], 1),
        lambda x: (x[8:12], x[:4], 1),
        lambda x: (x[:4], x[8:12], 2),
        lambda x: (x[:5], x[8:13], 1),
        lambda x: (x[:4], x[:4], 1),
        lambda x: (x[:4], x[2:6], 1),
    ]
    for _ in range(WARM + 3):
        for arguments in calls:
            await sched.call(fn, *arguments(memory))
            expect(*arguments(host))
            np.testing.assert_array_equal(await sched.to_host(memory), host)

    gone = await sched.zeros(4, "uint32")
    gone.release()
    with pytest.raises(gpusched.ArgumentError, match="released"):
        await sched.call(fn, gone, memory[8:12], 1)
