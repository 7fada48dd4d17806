"""The Pump protocol, on both pumps: the descriptor, and staying out of the loop's way."""

import random
import time

import pytest

from driver.faked.controls import A_WHILE, PATIENCE, eventually


def test_a_new_pump_wakes_a_loop_that_has_never_rested(bench):
    assert not bench.is_readable()
    ticket = bench.submit(bench.a, bench.note(1))
    assert bench.is_readable(PATIENCE)
    bench.finish(ticket)


def test_a_resting_loop_is_woken_by_a_completion_and_not_before(bench, fake):
    with fake.holding():
        ticket = bench.submit(bench.a, bench.note(1))
        bench.await_issue()
        bench.idle()
        eventually(bench.pump.rest)
        assert not bench.is_readable(A_WHILE)
    assert bench.is_readable(PATIENCE)
    assert bench.pump.poll() == [ticket]


@pytest.mark.parametrize("command", ["illegal", "trap"])
def test_a_resting_loop_is_woken_by_a_failure(bench, fake, command):
    with fake.holding(bench.a):
        with fake.stalling("cuLaunchKernelEx"):
            bench.submit(bench.a, bench.note(1), getattr(bench, command)())
            eventually(bench.pump.rest)
        if command == "illegal":  # while its job cannot finish, so only the failure is news
            assert bench.is_readable(PATIENCE)
    assert bench.is_readable(PATIENCE)
    assert bench.await_failure()[0] in (0, 1)


def test_the_loop_may_not_rest_while_there_is_news(bench):
    ticket = bench.pump.signal(bench.theirs, [])
    assert bench.is_readable(PATIENCE)
    time.sleep(A_WHILE)
    assert not bench.pump.rest()
    assert bench.pump.poll() == [ticket]


def test_no_wake_up_is_lost_wherever_a_completion_falls(bench):
    chance = random.Random(0)
    for n in range(500):
        # Around the time at which the loop gives up polling and goes to sleep.
        ticket = bench.submit(bench.a, bench.spin(chance.uniform(0, 0.0003) * (n % 2)))
        bench.finish(ticket)
        assert bench.finished.pop() == ticket


def test_no_descriptor_is_left_readable_for_a_loop_to_spin_on(bench):
    for n in range(30):
        bench.finish(*(bench.submit(bench.a, bench.spin(0.0001 * (n % 5))) for _ in range(3)))
        time.sleep(0.001)
        eventually(lambda: bench.pump.rest() and not bench.is_readable())
    assert not bench.is_readable(A_WHILE)


def teach_a_long_launch(bench, fake):
    if bench.pump.name != "native":
        pytest.skip("only the native pump learns how long a kernel takes")
    with fake.holding():
        ticket = bench.submit(bench.a, bench.note(0))
        eventually(lambda: fake["cuEventQuery"])
        time.sleep(A_WHILE)
        queries = fake["cuEventQuery"]
        eventually(lambda: fake["cuEventQuery"] > queries + 1)
    bench.finish(ticket)
    eventually(lambda: bench.pump.rest() and not bench.is_readable())


def test_the_loop_wakes_itself_once_for_the_end_of_a_long_launch(bench, fake):
    teach_a_long_launch(bench, fake)
    with fake.stalling("cuLaunchKernelEx"):  # so that the pump cannot be what wakes it
        ticket = bench.submit(bench.a, bench.note(1))
        assert bench.is_readable(PATIENCE)
        eventually(bench.pump.rest)
        assert not bench.is_readable(A_WHILE)
    bench.finish(ticket)


def test_a_launch_that_ends_early_leaves_no_alarm_behind(bench, fake):
    teach_a_long_launch(bench, fake)
    bench.finish(bench.submit(bench.a, bench.note(1)))
    eventually(lambda: bench.pump.rest() and not bench.is_readable())
    assert not bench.is_readable(3 * A_WHILE)


def test_an_idle_pump_sleeps(bench, fake):
    bench.finish(bench.submit(bench.a, bench.note(1)))
    bench.idle()
    queries, used = fake["cuEventQuery"], time.process_time()
    time.sleep(0.2)
    assert fake["cuEventQuery"] == queries
    assert time.process_time() - used < 0.05


@pytest.mark.parametrize("entry_point", ["cuLaunchKernelEx", "cuEventRecord", "cuEventQuery"])
def test_the_loops_side_never_waits_for_a_stalled_driver(bench, fake, entry_point):
    with fake.stalling(entry_point):
        tickets = [bench.submit(bench.a, bench.note(0))]
        eventually(lambda: fake["stalled"])
        tickets += [bench.submit(bench.a, bench.note(n)) for n in range(1, 300)]
        tickets.append(bench.pump.signal(bench.theirs, tickets[:1]))
        assert bench.pump.poll() == []
        assert bench.pump.failure() is None
        eventually(bench.pump.rest)
    bench.finish(*tickets)
    assert bench.log == list(range(300))
