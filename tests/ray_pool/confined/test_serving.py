"""Two workers with two places each, which stay healthy."""

import contextlib
import os
import threading
from functools import partial

import anyio
import anyio.lowlevel
import numpy as np
import pytest

import gpusched
from ray_pool import jobs
from ray_pool.jobs import holders, until

pytestmark = pytest.mark.anyio


@contextlib.asynccontextmanager
async def holding(pool, folder, places):
    async with anyio.create_task_group() as tasks:
        for _ in range(places):
            tasks.start_soon(pool.run, jobs.hold, folder)
        await until(lambda: len(holders(folder)) == places)
        yield tasks
        (folder / "go").touch()


async def idle(pool):
    await until(lambda: repr(pool) == "<Pool 2 of 2 workers: 0 running, 0 waiting>")


@pytest.mark.parametrize("n", [0, 1, 1000, 1_500_000])
async def test_a_launch_updates_its_written_array_in_place(pool, n):
    x, y = np.arange(n, dtype="float32"), np.ones(n, "float32")
    x.flags.writeable = False
    await pool.launch(jobs.saxpy, 2, x, y, n, total_threads=n)
    np.testing.assert_array_equal(y, 2 * x + 1)


async def test_overlapping_views_alias_on_the_worker(pool):
    data, seen = np.zeros(8, "int32"), np.zeros(1, "int32")
    await pool.launch(jobs.poke_then_peek, data[2:], data[2:4], seen, total_threads=1)
    assert seen[0] == data[2] == 7


async def test_wrappers_reach_the_worker(pool):
    a, b = np.arange(8, dtype="int32"), np.ones(4, "int32")
    b.flags.writeable = False
    backwards = gpusched.strided(a[::-2])
    await pool.launch(jobs.mix, backwards, -2, gpusched.read(b), 1, 4, total_threads=1)
    assert a.tolist() == [0, 4, 2, 10, 4, 16, 6, 22]


async def test_launches_on_one_array_keep_their_order_across_workers(pool):
    x = np.zeros(1, "int64")
    append = partial(pool.launch, jobs.append_digit, x, total_threads=1)
    await append(1)
    async with anyio.create_task_group() as tasks:
        for digit in range(2, 10):
            tasks.start_soon(append, digit)
    assert x[0] == 123456789


async def test_many_tasks_each_get_their_own_result(pool):
    x, ys = np.ones(100, "float32"), np.zeros((60, 100), "float32")
    async with anyio.create_task_group() as tasks:
        for a, y in enumerate(ys):
            tasks.start_soon(partial(pool.launch, jobs.saxpy, a, x, y, 100, total_threads=100))
    assert (ys == np.arange(60)[:, None]).all()
    await idle(pool)


async def test_refusals_keep_their_type_and_details(pool):
    x = np.ones(4, "float32")
    with pytest.raises(gpusched.ArgumentError, match="float64") as caught:
        await pool.launch(jobs.saxpy, 2, x, np.ones(4), 4, total_threads=4)
    assert type(caught.value) is gpusched.ArgumentError
    assert caught.value.code is gpusched.ValidationCode.ARRAY_DTYPE

    with pytest.raises(gpusched.ValidationError) as caught:
        await pool.launch(jobs.saxpy, 2, x, x, 4, grid=1, block=2048)
    assert caught.value.limit == 1024

    with pytest.raises(gpusched.CompileError) as caught:
        await pool.launch(gpusched.Kernel("__global__ void k() { oops; }", "k"), total_threads=1)
    assert "oops" in caught.value.log


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda pool: pool.launch(gpusched.Batch()), "pool.run"),
        (lambda pool: pool.launch(jobs.spin, None, tenant=[]), "hashable"),
        (lambda pool: pool.run("job"), "async function"),
        (lambda pool: pool.run(lambda sched: 1), "async def job"),
        (lambda pool: pool.run(jobs.pid, retries=-1), "retries"),
        (lambda pool: pool.run(jobs.pid, priority="high"), "priority"),
        (lambda pool: pool.run(jobs.pid, queue_timeout=-1), "queue_timeout"),
        (lambda pool: pool.run(jobs.pid, threading.Lock()), "cannot be pickled"),
        (lambda pool: pool.run(jobs.pid, jobs.NeedsTwo(1, 2)), "cannot unpickle"),
    ],
)
async def test_a_bad_call_is_refused_and_costs_no_place(pool, call, message):
    with pytest.raises(gpusched.ValidationError, match=message):
        await call(pool)
    await idle(pool)


async def test_a_call_from_another_thread_is_refused(pool):
    with pytest.raises(gpusched.GpuSchedError, match="event loop's thread"):
        await anyio.to_thread.run_sync(anyio.run, pool.run, jobs.pid)


async def test_a_job_works_on_writable_copies_and_returns_one(pool):
    a = 3

    async def triple(sched, x, y):
        await sched.launch(jobs.saxpy, a, x, y, x.size, total_threads=x.size)
        return y, os.getpid()

    x, y = np.ones(100_000, "float32"), np.zeros(100_000, "float32")
    result, pid = await pool.run(triple, x, y)
    assert (result == 3).all()
    assert result.flags.writeable
    assert not y.any()
    assert pid != os.getpid()


async def test_a_jobs_error_keeps_its_type_and_tells_where_it_was_raised(pool):
    with pytest.raises(jobs.Refused) as caught:
        await pool.run(jobs.fail, jobs.Refused, "no", 42)
    assert type(caught.value) is jobs.Refused
    assert caught.value.args == ("no", 42)
    assert "raise kind(*args)" in caught.value.__notes__[0]


async def test_what_cannot_come_back_is_described_and_spares_the_worker(pool):
    async def device_array(sched):
        return await sched.zeros(1, "int32")

    async def lost_in_translation(sched):
        return jobs.NeedsTwo(1, 2)

    before = {await pool.run(jobs.pid) for _ in range(2)}
    for call, message in [
        ((jobs.fail_with_a_lock,), "Refused: .*locked"),
        ((jobs.fail, jobs.NeedsTwo, "one", "two"), "NeedsTwo: one two"),
        ((jobs.fail, SystemExit, 3), "SystemExit: 3"),
        ((device_array,), "DeviceArray .* cannot be pickled"),
        ((lost_in_translation,), "cannot be unpickled here"),
    ]:
        with pytest.raises(gpusched.GpuSchedError, match=message):
            await pool.run(*call)
    assert {await pool.run(jobs.pid) for _ in range(2)} == before


async def test_each_worker_is_shown_a_gpu_of_its_own(pool):
    async def visible(sched):
        return os.environ["CUDA_VISIBLE_DEVICES"]

    assert {await pool.run(visible) for _ in range(2)} == {"0", "1"}


async def test_calls_go_to_the_least_loaded_worker(pool, tmp_path):
    async with holding(pool, tmp_path, 1):
        chosen = {await pool.run(jobs.pid) for _ in range(4)}
    assert len(chosen) == 1
    assert chosen.isdisjoint(holders(tmp_path))


async def test_the_worker_refuses_a_launch_whose_results_would_come_too_late(pool):
    x = np.zeros(1, "int64")
    await pool.launch(jobs.append_digit, x, 1, total_threads=1, finish_within=jobs.PATIENCE)
    with pytest.raises(gpusched.QueueTimeout, match="finish_within"):
        await pool.launch(jobs.append_digit, x, 2, total_threads=1, finish_within=0)
    assert x[0] == 1


async def test_a_full_pool_makes_callers_wait_or_time_out(pool, tmp_path):
    x, notes = np.zeros(1, "int64"), tmp_path / "notes"
    await pool.launch(jobs.append_digit, x, 1, total_threads=1)
    async with holding(pool, tmp_path, 4) as tasks:
        tasks.start_soon(pool.run, jobs.note, notes, "waited")
        with pytest.raises(gpusched.QueueTimeout):
            await pool.run(jobs.note, notes, "timed out", queue_timeout=0.05)
        with pytest.raises(gpusched.QueueTimeout, match="append_digit"):
            await pool.launch(jobs.append_digit, x, 2, total_threads=1, queue_timeout=0)
        with pytest.raises(gpusched.QueueTimeout, match="finish_within"):
            await pool.launch(jobs.append_digit, x, 3, total_threads=1, finish_within=0.01)
        async with anyio.create_task_group() as leaving:
            leaving.start_soon(pool.run, jobs.note, notes, "cancelled")
            while "2 waiting" not in repr(pool):
                await anyio.lowlevel.checkpoint()
            leaving.cancel_scope.cancel()
        assert repr(pool) == "<Pool 2 of 2 workers: 4 running, 1 waiting>"
    await idle(pool)
    assert notes.read_text() == "waited"
    assert x[0] == 1


async def test_cancelling_a_call_cancels_its_job_and_frees_its_place(pool, tmp_path):
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(pool.run, jobs.hold, tmp_path)
        await until(lambda: holders(tmp_path))
        tasks.cancel_scope.cancel()
    await until((tmp_path / "cancelled").exists)
    await idle(pool)


async def test_endless_jobs_cancelled_at_any_moment_cost_no_place_and_no_worker(pool):
    async def endless(sched, ballast):
        await anyio.sleep_forever()

    async def give_up(count):
        with anyio.move_on_after(count % 30 / 3000):
            await pool.run(endless, np.zeros(count % 2 * 200_000, "uint8"))

    before = {await pool.run(jobs.pid) for _ in range(2)}
    for count in range(0, 120, 4):
        async with anyio.create_task_group() as tasks:
            for offset in range(4):
                tasks.start_soon(give_up, count + offset)
        await idle(pool)
    assert {await pool.run(jobs.pid) for _ in range(2)} == before


async def test_a_launch_writes_nothing_after_its_cancellation_whenever_that_comes(pool):
    x = np.ones(50_000, "float32")
    ys, at_cancellation = [], []
    delay = 0.0002
    while not ys or not ys[-1].all():  # until one is cancelled too late
        y = np.zeros_like(x)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(
                partial(pool.launch, jobs.saxpy, 1, x, y, x.size, total_threads=x.size)
            )
            await anyio.sleep(delay)
            tasks.cancel_scope.cancel()
            at_cancellation.append(y.copy())
        ys.append(y)
        await idle(pool)
        delay *= 1.2
    assert not ys[0].any()
    np.testing.assert_array_equal(ys, at_cancellation)
