"""Sharing a real device: what ran where, and in which order. The benchmark shows how fast."""

import anyio
import numpy as np
import pytest

import gpusched
from gpu.support import MS, make_backend, mark_multiprocessor, spin, stamp
from gpusched import Scheduler, Share

pytestmark = [pytest.mark.gpu, pytest.mark.anyio]

OWN_PART = {"own": Share(multiprocessors=12)}


def launch_in_a_call(seen):
    gpusched.current_stream().launch(mark_multiprocessor, seen, grid=2000)


async def run_launches(sched, seen, tenant):
    await sched.launch(mark_multiprocessor, seen, grid=2000, tenant=tenant)


async def run_a_batch(sched, seen, tenant):
    batch = gpusched.Batch()
    for _ in range(8):
        batch.launch(mark_multiprocessor, seen, grid=2000)
    await sched.launch(batch, tenant=tenant)


async def run_a_call(sched, seen, tenant):
    await sched.call(launch_in_a_call, seen, tenant=tenant)


async def run_a_graphed_call(sched, seen, tenant, graphed=[]):  # noqa: B006
    graphed[:] = graphed or [gpusched.graphed(launch_in_a_call)]
    await sched.call(graphed[0], seen, tenant=tenant)


@pytest.mark.parametrize("run", [run_launches, run_a_batch, run_a_call, run_a_graphed_call])
async def test_a_tenants_part_is_its_alone(run):
    async with Scheduler(make_backend(), tenants=OWN_PART) as sched:
        used = {}
        for tenant in "own", "other":
            seen = await sched.zeros(1024, "int32")
            for _ in range(40):  # often enough to be replayed as a graph
                await run(sched, seen, tenant)
            used[tenant] = set(np.flatnonzero(await sched.to_host(seen)))
        assert 12 <= len(used["own"]) < 24
        assert not used["own"] & used["other"]
        assert len(used["own"] | used["other"]) == sched.device_info.sm_count


async def test_parts_that_exceed_the_device_are_refused():
    with pytest.raises(gpusched.ValidationError, match="Ask for fewer"):
        await Scheduler(make_backend(), tenants={"a": Share(multiprocessors=10**6)}).__aenter__()


@pytest.mark.parametrize("timing", [False, True])
async def test_many_chains_leave_a_hardware_queue_for_urgent_work(timing):
    async with Scheduler(make_backend(), timing=timing) as sched:
        await sched.load(stamp)
        chains = [await sched.zeros(2, "uint64") for _ in range(12)]
        urgent = await sched.zeros(2, "uint64")
        for times in chains:
            batch = gpusched.Batch().launch(stamp, times, 500 * MS, grid=1)
            await sched.submit(batch.launch(spin, 0, grid=1))
        await sched.launch(stamp, urgent, 0, grid=1, priority=1)
        first_end = min([(await sched.to_host(times))[1] for times in chains])
        assert (await sched.to_host(urgent))[1] < first_end


async def test_work_that_waits_for_a_frameworks_stream_holds_up_no_other(sched):
    torch = pytest.importorskip("torch")
    await sched.load(spin)
    theirs = torch.cuda.Stream()
    with torch.cuda.stream(theirs):
        torch.cuda._sleep(2 * 10**9)
    held = [await sched.submit(spin, 0, grid=1, stream=theirs) for _ in range(12)]
    await sched.launch(spin, 0, grid=1)
    assert not theirs.query()
    for launch in held:
        await launch
    assert theirs.query()


async def test_launches_go_on_while_a_load_waits_for_a_long_kernel(sched):
    await sched.load(spin)
    fresh = gpusched.Kernel("__global__ void fresh() {}", "fresh")
    long = await sched.submit(spin, 2000 * MS, grid=1)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(sched.load, fresh)
        while not sched._session._quiet._waiting:  # noqa: ASYNC110
            await anyio.sleep(0.001)
        await sched.launch(spin, 0, grid=1, priority=1)
        assert long.state == "running"


async def test_overlapping_kernels_are_charged_once():
    async with Scheduler(make_backend(), tenants={"a": Share()}) as sched:
        await sched.load(spin)
        start = anyio.current_time()
        for _ in range(8):
            sched.submit_nowait(spin, 100 * MS, grid=1, tenant="a")
        await sched.drain()
        assert 0.05 < sched.statistics().tenants["a"].device_time <= anyio.current_time() - start
