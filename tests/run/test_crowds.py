"""The work for each operation stays flat at ten times the crowd. `crowds.py` counts it."""

import asyncio
import json
import subprocess
import sys

import pytest

from gpusched import write
from run.support import add, child_environment, fill, host, look, mark

CROWDS, ENDINGS = {}, {}


def case(table, **settings):
    def register(function):
        table[function.__name__] = function, settings

    return register


async def together(device, size, request):
    """Start a task for each request, and let the device go once they all wait."""
    device.hold()
    tasks = [asyncio.ensure_future(request(index)) for index in range(size)]
    for _ in range(3):
        await asyncio.sleep(0)
    device.release()
    await asyncio.gather(*tasks)


async def in_a_row(sched, device, size, submit):
    device.hold()
    for index in range(size):
        submit(index)
    device.release()
    await sched.drain()


@case(CROWDS, max_queued=8)
async def tenants_waiting_for_a_place(sched, device, x, size):
    await together(device, size, lambda i: sched.launch(look, x, grid=1, tenant=i))


@case(CROWDS, max_queued_per_tenant=1, max_in_flight=1)
async def tenants_at_their_own_limit(sched, device, x, size):
    await together(device, size, lambda i: sched.launch(look, x, grid=1, tenant=i // 3))


@case(CROWDS, max_staged_bytes=16)
async def tenants_waiting_for_staging_room(sched, device, x, size):
    await together(device, size, lambda i: sched.launch(look, host(1), grid=1, tenant=i))


@case(CROWDS, max_staged_bytes=16)
async def priorities_waiting_for_staging_room(sched, device, x, size):
    await together(device, size, lambda i: sched.launch(look, host(1), grid=1, priority=-i))


@case(CROWDS, max_queued=8)
async def priorities_waiting_for_a_place(sched, device, x, size):
    await together(device, size, lambda i: sched.launch(look, x, grid=1, priority=i))


@case(CROWDS, max_in_flight=4)
async def queued_priorities(sched, device, x, size):
    await in_a_row(sched, device, size, lambda i: sched.submit_nowait(mark, 1, grid=1, priority=i))


@case(CROWDS, max_in_flight=4)
async def a_chain_of_rising_priorities(sched, device, x, size):
    await in_a_row(
        sched, device, size, lambda i: sched.submit_nowait(add, x, 1, grid=1, priority=i)
    )


@case(CROWDS, max_in_flight=4)
async def a_chain_of_falling_priorities(sched, device, x, size):
    await in_a_row(
        sched, device, size, lambda i: sched.submit_nowait(add, x, 1, grid=1, priority=-i)
    )


@case(CROWDS, max_in_flight=4)
async def drains(sched, device, x, size):
    async def submit_and_drain(index):
        await sched.submit(look, x, grid=1)
        await sched.drain()

    await together(device, size, submit_and_drain)


@case(CROWDS)
async def waiters_on_one_handle(sched, device, x, size):
    device.hold()
    launch = await sched.submit(mark, 1, grid=1)
    await together(device, size, lambda i: launch)


@case(CROWDS, max_in_flight=4)
async def slices_between_readers_of_the_whole(sched, device, x, size):
    def submit(i):
        return sched.submit_nowait(*((add, x[i : i + 1], 1) if i % 2 else (look, x)), grid=1)

    await in_a_row(sched, device, size, submit)


def spoil_slices(sched, device, x, size):
    device.hold()
    sched.submit_nowait(add, x, 1, grid=1)
    for index in range(size):
        assert sched.submit_nowait(add, x[index : index + 1], 1, grid=1).cancel()


@case(CROWDS, max_in_flight=1)
async def readers_of_many_spoiled_ranges(sched, device, x, size):
    spoil_slices(sched, device, x, size)
    await in_a_row(sched, device, size, lambda i: sched.submit_nowait(look, x, grid=1))


@case(CROWDS, max_in_flight=1)
async def mending_spoiled_ranges_one_by_one(sched, device, x, size):
    spoil_slices(sched, device, x, size)
    await in_a_row(
        sched, device, size, lambda i: sched.submit_nowait(fill, write(x[i : i + 1]), 1, grid=1)
    )


@case(CROWDS, max_in_flight=1)
async def launches_beside_many_spoiled_ranges(sched, device, x, size):
    spoil_slices(sched, device, x, size)
    await in_a_row(sched, device, size, lambda i: sched.submit_nowait(add, x[size:], 1, grid=1))


@pytest.fixture(scope="module")
def count():
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "run.crowds"],
        env=child_environment(),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as counter:

        def count_one(name, size):
            print(json.dumps([name, size]), file=counter.stdin, flush=True)
            return float(counter.stdout.readline())

        yield count_one
        counter.kill()


@pytest.mark.parametrize("crowd", CROWDS)
def test_ten_times_the_crowd_costs_each_member_less_than_twice_as_much(count, crowd):
    assert 0 < count(crowd, 600) < 2 * count(crowd, 60)


@case(ENDINGS, max_in_flight=1)
async def cancelled_writers(sched, device, x, size):
    device.hold()
    sched.submit_nowait(add, x, 1, grid=1)
    for _ in range(size):
        assert sched.submit_nowait(fill, write(x), 1, grid=1).cancel()


@case(ENDINGS, max_in_flight=1)
async def cancelled_readers_and_writers_behind_a_queued_launch(sched, device, x, size):
    device.hold()
    for _ in range(2):
        sched.submit_nowait(add, x, 1, grid=1)
    for index in range(size):
        assert sched.submit_nowait(*((look, x) if index % 3 else (add, x, 1)), grid=1).cancel()


@case(ENDINGS, max_in_flight=1)
async def cancelled_slices(sched, device, x, size):
    spoil_slices(sched, device, x, size)


@pytest.mark.parametrize("dead", ENDINGS)
def test_the_end_of_a_stuck_kernel_is_one_short_turn_however_many_died_behind_it(count, dead):
    # The dead are swept every so often, so one small crowd might end just after a sweep.
    few = max(count(dead, size) for size in range(40, 76, 4))
    assert 0 < count(dead, 3000) < 2 * few
