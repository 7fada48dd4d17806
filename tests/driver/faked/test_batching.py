"""Batches of a graphed function, replayed through either pump."""

import numpy as np
import pytest

import gpusched
from batching.support import together
from batching.test_random import crowd
from driver.faked.controls import OUT_OF_RESOURCES
from driver.faked.test_graphed import mix, open_scheduler, sched  # noqa: F401
from graphed.support import counted

pytestmark = pytest.mark.anyio

WARM = 4


def scramble(target, source):
    """`target * 31 + source + 1`"""
    gpusched.current_stream().launch(mix, target, source, 1, target.size, total_threads=8)
    return {"target": target, "last": (source[:, -1],)}


async def on_host(sched, row):  # noqa: F811
    return row if isinstance(row, np.ndarray) else await sched.to_host(row)


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
@pytest.mark.parametrize("to_host", [False, True])
async def test_a_warm_batch_runs_no_python_and_gives_each_its_row(sched, to_host):  # noqa: F811
    function, rng = counted(scramble), np.random.default_rng(0)
    infer = sched.batched(function, max_size=7, max_wait=0.003, to_host=to_host)
    for _ in range(WARM + 2):
        runs = function.runs
        for count in 7, 5, 3, 2, 1:
            targets, sources = rng.integers(0, 100, (2, count, 3), "uint32")
            on_device = await sched.to_device(sources)
            mixed = [await sched.to_device(x) if x[0] % 2 else x for x in targets]
            rows = await together(*[infer(mixed[n], on_device[n]) for n in range(count)])
            for row, target, source in zip(rows, targets, sources, strict=True):
                assert np.array_equal(await on_host(sched, row["target"]), target * 31 + source + 1)
                assert await on_host(sched, row["last"][0]) == source[-1]
    assert function.runs == runs


async def warmed(sched, count, items, **settings):  # noqa: F811
    infer = sched.batched(gpusched.graphed(lambda x: x), max_size=count, max_wait=1, **settings)
    for _ in range(WARM):
        await together(*map(infer, items))
    return infer


@pytest.mark.parametrize(("on_device", "commands"), [(False, [1, 2, 0]), (True, [1, 1, 2])])
async def test_a_batch_takes_few_commands(sched, fake, on_device, commands):  # noqa: F811
    arrays = np.arange(400, dtype="uint32").reshape(100, 4)
    items = await sched.to_device(arrays) if on_device else arrays
    items = [items[n] for n in range(100)]
    infer = await warmed(sched, 100, items, to_host=True)

    names = "cuGraphLaunch", "cuMemcpyAsync", "cuLaunchKernelEx"
    before = [fake[name] for name in names]
    assert np.array_equal(await together(*map(infer, items[::-1])), arrays[::-1])
    assert [fake[name] - count for name, count in zip(names, before, strict=True)] == commands


@pytest.mark.parametrize("to_host", [False, True])
async def test_rows_too_large_for_the_loop_to_copy(sched, to_host):  # noqa: F811
    arrays = [np.full(1_100_000, n, "uint32") for n in range(2)]
    infer = await warmed(sched, 2, arrays, to_host=to_host)
    for row, array in zip(await together(*map(infer, arrays[::-1])), arrays[::-1], strict=True):
        assert np.array_equal(await on_host(sched, row), array)


async def test_a_replay_that_the_driver_refuses_is_run_again(sched, fake):  # noqa: F811
    arrays = [np.full(4, n, "uint32") for n in range(2)]
    infer = await warmed(sched, 2, arrays, to_host=True)
    fake.fail("cuGraphLaunch", OUT_OF_RESOURCES)
    assert np.array_equal(await together(*map(infer, arrays)), arrays)
    assert sched.statistics().failed == 1


@pytest.mark.parametrize("seed", range(3))
async def test_random_crowds(sched, fake, seed):  # noqa: F811
    async def make(array, rng):
        return array if rng.random() < 0.5 else await sched.to_device(array)

    async def read(row):
        return 2 * await on_host(sched, row)

    await crowd(sched, seed, lambda x: x, make, read, requests=30, wraps=[gpusched.graphed])
    assert fake["cuGraphLaunch"] > 20


async def test_a_replay_whose_results_find_no_memory_fails_its_requests(sched, monkeypatch):  # noqa: F811
    def refuse(*_):
        raise gpusched.OutOfMemory("There is none.")

    arrays = [np.full(4, n, "uint32") for n in range(2)]
    infer = sched.batched(gpusched.graphed(lambda x: x), max_size=2, max_wait=0.003)
    monkeypatch.setattr("gpusched._graphed.results._allocate_block", refuse)
    for _ in range(2 * WARM):
        outcomes = await together(*map(infer, arrays))
    assert [type(outcome) for outcome in outcomes] == [gpusched.OutOfMemory] * 2
    monkeypatch.undo()
    assert [(await sched.to_host(row))[0] for row in await together(*map(infer, arrays))] == [0, 1]
    assert (sched.statistics().queued, sched.statistics().in_flight) == (0, 0)


async def test_a_stack_names_no_stream_to_synchronize_during_a_capture(sched):  # noqa: F811
    streams = []

    def look(stack):
        streams.append(stack.__cuda_array_interface__["stream"])
        return stack

    infer = sched.batched(gpusched.graphed(look), max_size=1, to_host=True)
    for _ in range(WARM):
        await infer(np.ones(2))
    assert [stream is None for stream in streams] == [False] * 3 + [True] * 2


async def test_a_crowd_that_follows_lone_requests_ends_up_in_one_batch(sched):  # noqa: F811
    infer, x = sched.batched(gpusched.graphed(lambda x: x), max_size=8, to_host=True), np.ones(2)

    async def client(requests):
        for _ in range(requests):
            await infer(x)

    await client(2 * WARM)
    before = sched.statistics().done
    await together(*[client(20) for _ in range(8)])
    assert sched.statistics().done - before <= 22
