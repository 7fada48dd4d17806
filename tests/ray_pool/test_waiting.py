"""Who waits for whom: the order of overlapping launches, and the line for a worker."""

import itertools

import anyio
import pytest

from gpusched.ray import WorkerLost
from gpusched.ray._balancer import Balancer
from gpusched.ray._fleet import pauses
from gpusched.ray._order import Order, Span

pytestmark = pytest.mark.anyio


class Tasks:
    """Named tasks, each of which has got as far as it can before the next step of a test."""

    def __init__(self, group):
        self._group = group
        self._scopes = {}

    async def start(self, name, function, *args):
        async def run():
            with self._scopes[name]:
                await function(name, *args)

        self._scopes[name] = anyio.CancelScope()
        self._group.start_soon(run)
        await settle()

    async def cancel(self, name):
        self._scopes[name].cancel()
        await settle()


async def settle():
    for _ in range(10):
        await anyio.lowlevel.checkpoint()


@pytest.fixture
async def tasks():
    async with anyio.create_task_group() as group:
        yield Tasks(group)
        group.cancel_scope.cancel()


class Launches(Order):
    def __init__(self):
        super().__init__()
        self.entered = ""

    async def launch(self, name, *spans):
        async with self.turn(spans):
            self.entered += name
            await anyio.sleep_forever()


@pytest.mark.parametrize(
    ("first", "second", "entered"),
    [
        (Span(0, 8, False), Span(0, 8, False), "ab"),
        (Span(0, 8, True), Span(8, 16, True), "ab"),
        (Span(0, 8, True), Span(7, 16, False), "a"),
        (Span(4, 5, False), Span(0, 8, True), "a"),
        (Span(0, 8, True), Span(0, 8, True), "a"),
    ],
)
async def test_a_launch_waits_only_for_shared_written_bytes(tasks, first, second, entered):
    order = Launches()
    await tasks.start("a", order.launch, first, first)
    await tasks.start("b", order.launch, second)
    assert order.entered == entered
    await tasks.cancel("a")
    assert order.entered == "ab"


async def test_a_cancelled_writer_still_orders_its_neighbours(tasks):
    order = Launches()
    for name in "abc":
        await tasks.start(name, order.launch, Span(0, 8, True))
    await tasks.cancel("b")
    assert order.entered == "a"
    await tasks.cancel("a")
    assert order.entered == "ac"
    await tasks.cancel("c")
    assert not order._users and not order._finished


class Line(Balancer):
    def __init__(self, places, *workers):
        super().__init__(places)
        self.served = {}
        for worker in workers:
            self.add(worker)

    async def join(self, name, priority=0):
        try:
            self.served[name] = await self.acquire(priority)
        except WorkerLost as error:
            self.served[name] = str(error)


async def test_the_least_loaded_worker_is_chosen_and_equals_take_turns():
    line = Line(9, "x", "y", "z")
    assert [await line.acquire(0) for _ in range(4)] == ["x", "y", "z", "x"]
    line.release("z")
    assert [await line.acquire(0) for _ in range(3)] == ["z", "y", "z"]


async def test_waiters_enter_by_priority_and_then_in_turn(tasks):
    line = Line(1, "x")
    for name, priority in [("a", 0), ("b", 0), ("c", 5), ("d", 0), ("e", 9), ("f", 5)]:
        await tasks.start(name, line.join, priority)
    await tasks.cancel("e")
    for count in range(1, 5):
        assert len(line.served) == count
        line.release("x")
        await settle()
    assert "".join(line.served) == "acfbd"


async def test_a_waiter_cancelled_as_it_is_served_passes_its_place_on(tasks):
    line = Line(1, "x")
    for name in "abc":
        await tasks.start(name, line.join)
    tasks._scopes["b"].cancel()
    line.release("x")
    await settle()
    assert list(line.served) == ["a", "c"]


async def test_a_waiter_whose_worker_fails_as_it_is_served_keeps_its_turn(tasks):
    line = Line(1)
    for name in "ab":
        await tasks.start(name, line.join)
    line.add("doomed")
    line.remove("doomed")
    await settle()
    line.add("x")
    await settle()
    assert line.served == {"a": "x"}


async def test_a_refusal_reaches_waiters_and_newcomers(tasks):
    line = Line(1)
    await tasks.start("a", line.join)
    line.refuse(WorkerLost("none left"))
    await tasks.start("b", line.join)
    assert line.served == {"a": "none left", "b": "none left"}


def test_failed_starts_are_spaced_ever_further_apart():
    assert list(itertools.islice(pauses(), 7)) == [1, 2, 4, 8, 16, 30, 30]
