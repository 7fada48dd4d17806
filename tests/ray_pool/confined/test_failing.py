"""Workers that fault, die, hang or cannot start, and pools that close."""

import os
import signal
from functools import partial
from pathlib import Path

import anyio
import numpy as np
import pytest

import gpusched
from gpusched.ray import Pool, WorkerLost
from ray_pool import jobs
from ray_pool.jobs import holders, until

pytestmark = pytest.mark.anyio


async def record(outcomes, call):
    try:
        outcomes.append(await call())
    except gpusched.GpuSchedError as error:
        outcomes.append(error)


async def pids(pool):
    """Once both workers are serving. Idle workers take turns, so two calls meet both."""
    await until(lambda: "2 of 2 workers: 0 running" in repr(pool))
    return {await pool.run(jobs.pid) for _ in range(2)}


def has_ended(pid):
    try:
        return "State:\tZ" in Path(f"/proc/{pid}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return True


async def test_a_fault_fails_one_workers_calls_and_the_pool_goes_on(pool, tmp_path):
    before, outcomes, out = await pids(pool), [], np.zeros(1, "int32")
    async with anyio.create_task_group() as tasks:
        for _ in range(2):
            tasks.start_soon(record, outcomes, partial(pool.run, jobs.hold, tmp_path))
        await until(lambda: len(holders(tmp_path)) == 2)

        with pytest.raises(gpusched.DeviceFault, match="crash") as caught:
            await pool.launch(jobs.crash, out, None, total_threads=1)
        survivor = await pool.run(jobs.pid)
        await until(lambda: outcomes)
        (tmp_path / "go").touch()

    assert type(caught.value) is gpusched.DeviceFault
    assert out[0] == 0
    neighbour, bystander = outcomes
    assert type(neighbour) is gpusched.DeviceFault
    assert bystander == survivor

    after = await pids(pool)
    assert len(after) == 2
    assert after & before == {survivor}
    (poisoned,) = before - after
    await until(lambda: has_ended(poisoned))
    pool.check_health()


async def test_a_killed_worker_fails_its_call_once_and_is_replaced(pool, tmp_path):
    before, outcomes = await pids(pool), []
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(record, outcomes, partial(pool.run, jobs.hold, tmp_path))
        await until(lambda: holders(tmp_path))
        (victim,) = holders(tmp_path)
        os.kill(victim, signal.SIGKILL)

    assert [type(outcome) for outcome in outcomes] == [WorkerLost]
    after = await pids(pool)
    assert len(after) == 2
    assert before - after == {victim}
    assert holders(tmp_path) == [victim]


async def test_a_call_is_retried_if_asked_but_only_for_its_workers_failure(pool, tmp_path):
    async def fail(sched, file):
        await jobs.note(sched, file, "x")
        raise gpusched.DeviceFault("of the job's own making")

    with pytest.raises(gpusched.DeviceFault):
        await pool.run(fail, tmp_path / "failures", retries=3)
    assert (tmp_path / "failures").read_text() == "x"

    assert await pool.run(jobs.die_once, tmp_path / "deaths", retries=1) == "survived"
    assert (tmp_path / "deaths").read_text() == "xx"


async def test_leaving_the_pool_ends_its_processes_and_waits_for_sent_calls(pool, tmp_path):
    """It closes the module's pool, so it is the last test to use that."""
    workers, sent, waiting = await pids(pool), [], []
    async with anyio.create_task_group() as tasks:
        for _ in range(4):
            tasks.start_soon(record, sent, partial(pool.run, jobs.hold, tmp_path))
        await until(lambda: len(holders(tmp_path)) == 4)
        tasks.start_soon(record, waiting, partial(pool.run, jobs.pid))
        await until(lambda: "1 waiting" in repr(pool))

        tasks.start_soon(pool.aclose)
        await until(lambda: waiting)
        assert not sent
        (tmp_path / "go").touch()

    assert type(waiting[0]) is gpusched.SchedulerClosed
    assert set(sent) == workers
    await until(lambda: all(map(has_ended, workers)))
    with pytest.raises(gpusched.SchedulerClosed):
        await pool.run(jobs.pid)
    with pytest.raises(gpusched.SchedulerClosed):
        pool.check_health()


def gated(folder, **settings):
    return Pool(
        "gated",
        scheduler_options={"plugins": [jobs.Gated(folder)]},
        actor_options={"num_gpus": 0},
        **settings,
    )


def is_healthy(pool):
    try:
        pool.check_health()
    except WorkerLost:
        return False
    return True


async def test_a_replacement_that_cannot_start_fails_callers_until_one_can(tmp_path):
    async with gated(tmp_path) as pool:
        (tmp_path / "shut").touch()
        with pytest.raises(WorkerLost, match="process has gone"):
            await pool.run(jobs.die)

        for _ in range(20):  # the first waits for the replacement, and the others do not
            with pytest.raises(WorkerLost, match="fallen off the bus") as caught:
                await pool.run(jobs.pid)
        assert type(caught.value.__cause__) is gpusched.BackendUnavailable
        assert not is_healthy(pool)
        assert (tmp_path / "starts").read_text() == "xx"

        (tmp_path / "shut").unlink()
        await until(lambda: is_healthy(pool))
        assert await pool.run(jobs.pid) != os.getpid()


async def test_a_pool_whose_worker_cannot_start_does_not_open(tmp_path):
    (tmp_path / "shut").touch()
    with pytest.raises(gpusched.BackendUnavailable, match="fallen off the bus"):
        await gated(tmp_path).__aenter__()


@pytest.mark.parametrize(
    ("settings", "kind", "message"),
    [
        ({"actor_options": {"num_gpus": 3}}, gpusched.BackendUnavailable, "has 2 GPUs"),
        (
            {"workers": 1, "start_timeout": 0.2, "actor_options": {"num_gpus": 3}},
            WorkerLost,
            "start_timeout",
        ),
        ({"actor_options": {"gpus": 1}}, gpusched.ValidationError, "gpus"),
        ({"actor_options": {"num_gpus": "one"}}, gpusched.ValidationError, "num_gpus"),
    ],
)
async def test_a_pool_that_ray_cannot_place_does_not_open(settings, kind, message):
    with pytest.raises(kind, match=message):
        await Pool("cpu", **settings).__aenter__()


async def test_on_trio_a_stuck_worker_is_replaced_and_a_hasty_close_fails_its_calls(tmp_path):
    async def main():
        outcomes = []
        async with Pool("cpu", stalled_after=0.3) as pool, anyio.create_task_group() as tasks:
            stuck = await pool.run(jobs.pid)
            with pytest.raises(gpusched.DeviceStalled, match="spin"):
                await pool.launch(jobs.spin, np.zeros(1, "int32"), total_threads=1)
            await until(lambda: has_ended(stuck))

            tasks.start_soon(record, outcomes, partial(pool.run, jobs.hold, tmp_path))
            await until(lambda: holders(tmp_path))
            await pool.aclose(grace=0)

        assert [type(outcome) for outcome in outcomes] == [gpusched.SchedulerClosed]
        await until(lambda: has_ended(*holders(tmp_path)))

    await anyio.to_thread.run_sync(partial(anyio.run, main, backend="trio"))
