"""A run of short, like calls goes to its thread several at a time."""

import asyncio

import anyio
import pytest

import gpusched
from calls.test_device_time import Streamed
from gpusched._run.engine import calls, runners
from run.support import error_of, keep_the_loop_busy, mark

pytestmark = pytest.mark.anyio


@pytest.fixture
def device():
    return Streamed()


class Run:
    """One function, measured already. Each call does what it is given, and notes its label."""

    def __init__(self, sched):
        self.sched, self.labels = sched, []

    def work(self, label, action):
        action()
        self.labels.append(label)
        return label

    def submit(self, label, action=tuple, **options):
        return self.sched.submit_call(self.work, label, action, **options)

    def ahead(self):
        return len(self.sched._session.engine._calls._runners.all()[0].ahead)

    async def behind(self, blocker, labels):
        await self.submit("first", blocker)
        await blocker.entered()
        return [await self.submit(label) for label in labels]


@pytest.fixture
async def run(sched, monkeypatch):
    monkeypatch.setattr(runners, "RUN_SECONDS", 60)  # so that a slow machine's calls are short
    made = Run(sched)
    for _ in range(4):
        await (await made.submit("warm"))
    made.labels.clear()
    return made


async def test_they_can_still_be_cancelled_and_the_rest_keep_their_order(run, gate):
    launches = await run.behind(blocker := gate(), "abcdefghijkl")
    assert run.ahead() == runners.MOST_AHEAD
    assert all(launches.pop(index).cancel() for index in (10, 3, 0))
    blocker.open()
    assert [(await launch).result for launch in launches] == list("bcefghijl")
    assert run.labels == ["first", *"bcefghijl"]


async def test_one_that_blocks_keeps_no_earlier_result_waiting(run, gate):
    first, second = gate(), gate()
    (before,) = await run.behind(first, "a")
    for action in second, tuple, tuple, tuple:
        await run.submit("b", action)
    first.open()
    with anyio.fail_after(10):
        assert (await before).result == "a"
    second.open()


async def test_one_with_a_dependent_is_reported_at_once(run, gate, monkeypatch):
    monkeypatch.setattr(calls, "RUN_SECONDS", 60)
    first, second = gate(), gate()
    (before,) = await run.behind(first, "a")
    for action in second, tuple, tuple, tuple:
        await run.submit("b", action)
    dependent = await run.sched.submit(mark, 1, grid=1, after=before)
    first.open()
    with anyio.fail_after(10):
        await dependent
    second.open()


async def test_a_run_ends_when_another_tenant_has_a_call(run, gate):
    await run.behind(blocker := gate(), "ab")
    await run.submit("other", tenant="other")
    for label in "cdefgh":
        await run.submit(label)
    blocker.open()
    await run.sched.drain()
    assert run.labels.index("other") <= 4


async def test_calls_that_take_long_go_one_at_a_time(run, gate, monkeypatch):
    monkeypatch.setattr(runners, "RUN_SECONDS", 1e-9)
    await run.behind(blocker := gate(), "abcd")
    assert run.ahead() == 1
    blocker.open()


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_those_cancelled_while_the_loop_is_busy_never_run(run, gate):
    await run.behind(blocker := gate(), "")
    tasks = [asyncio.create_task(run.sched.call(run.work, label, tuple)) for label in "abcdef"]
    await anyio.wait_all_tasks_blocked()
    assert run.ahead() == 6
    for index in 0, 2, 3:
        tasks[index].cancel()
    blocker.open()
    keep_the_loop_busy()
    await asyncio.wait(tasks)
    assert (run.labels, run.sched.statistics().cancelled) == (["first", *"bef"], 3)


@pytest.mark.parametrize("option", ["queue_timeout", "finish_within"])
async def test_those_that_time_out_while_the_loop_is_busy_never_run(run, gate, option):
    await run.behind(blocker := gate(), "")
    late = [await run.submit(label, **{option: 0.2}) for label in "abc"]
    patient = await run.submit("d")
    keep_the_loop_busy(0.2)
    blocker.open()
    keep_the_loop_busy()
    for launch in late:
        error = await error_of(launch)
        assert isinstance(error, gpusched.QueueTimeout) and option in str(error)
    await patient
    assert run.labels == ["first", "d"]


@pytest.mark.parametrize("busy", ["own", "shared"])
async def test_the_parts_of_the_device_take_turns_at_the_thread(device, gate, monkeypatch, busy):
    monkeypatch.setattr(runners, "RUN_SECONDS", 60)
    other = {"own": "shared", "shared": "own"}[busy]
    tenants = {"own": gpusched.Share(multiprocessors=1)}
    async with gpusched.Scheduler(device, tenants=tenants) as sched:
        run = Run(sched)
        for tenant in [busy, other] * 4:
            await (await run.submit("warm", tenant=tenant))
        run.labels.clear()
        await run.submit("first", blocker := gate(), tenant=busy)
        await blocker.entered()
        for tenant in [busy] * 40 + [other] * 5:
            await run.submit(tenant, tenant=tenant)
        blocker.open()
        await sched.drain()
    assert run.labels[: 1 + runners.MOST_AHEAD + 2 * 5].count(other) == 5
