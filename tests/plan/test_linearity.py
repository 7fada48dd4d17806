"""Work grows with the number of nodes, and no faster. It is counted in lines run, not timed."""

import sys

import pytest

from plan.driver import ACCUMULATE, READ, READWRITE, WRITE, Driver, load
from plan.pure import lines_run


def many_readers_of_many_writers(driver, n):
    for index in range(n):
        driver.admit((index, index + 1, WRITE))
    for _ in range(n):
        driver.admit((0, n, READ))


def many_writers_after_many_readers(driver, n):
    for _ in range(n):
        driver.admit((0, n, READ))
    for index in range(n):
        driver.admit((index, index + 1, WRITE))


def readers_and_accumulators(driver, n):
    for use in READ, ACCUMULATE, READ:
        for _ in range(n):
            driver.admit((0, 4, use))


def readers_of_the_whole_and_of_parts(driver, n):
    for index in range(n):
        driver.admit((0, n, READ))
        driver.admit((index, index + 1, READ))


def a_sliding_window(driver, n):
    for index in range(n):
        driver.admit((index, index + n, READWRITE if index % 8 == 0 else READ))


def a_chain_with_rising_priorities(driver, n):
    for index in range(n):
        driver.admit((0, 4, READWRITE), priority=index)
        driver.advance()


def urgent_readers_of_a_long_chain(driver, n):
    for _ in range(n):
        driver.admit((0, 4, READWRITE))
    for _ in range(n):
        driver.admit((0, 4, READ), priority=1)


def a_chain_that_is_cancelled(driver, n):
    chain = [driver.admit((0, 4, READWRITE)) for _ in range(n)]
    for node in reversed(chain[1:]):
        driver.kill(node)
    driver.admit((0, 4, READ), priority=1)


def a_chain_behind_a_failure(driver, n):
    first, *_ = [driver.admit((0, 4, READWRITE)) for _ in range(n)]
    driver.kill(first, spoils=True)


def a_chain_of_separate_failures(driver, n):
    for node in [driver.admit((0, 4, READWRITE)) for _ in range(n)]:
        driver.kill(node, spoils=True)


def failures_on_many_arrays(driver, n):
    for index in range(n):
        driver.kill(driver.admit((index, index + 1, WRITE)), spoils=True)
        driver.admit((index, index + 1, READ))


def failures_on_many_arrays_and_one_large(driver, n):
    driver.kill(driver.admit((10**6, 10**7, WRITE)), spoils=True)
    failures_on_many_arrays(driver, n)


def readers_of_many_spoiled_ranges(driver, n):
    for index in range(n):
        driver.kill(driver.admit((index, index + 1, WRITE)), spoils=True)
    for _ in range(n):
        driver.admit((0, n, READ))


def readers_of_many_failures_that_were_told(driver, n):
    driver.admit()
    dead = [driver.admit((index, index + 1, WRITE)) for index in range(n)]
    for node in dead:
        driver.kill(node, spoils=True)
        node.failure.tell(driver.graph.serial)
    for _ in range(n):
        driver.admit((0, n, READ))


def many_tenants_and_priorities(driver, n):
    for index in range(n):
        driver.admit(tenant=index, priority=index % (n // 4))


PROGRAMS = [
    many_readers_of_many_writers,
    many_writers_after_many_readers,
    readers_and_accumulators,
    readers_of_the_whole_and_of_parts,
    a_sliding_window,
    a_chain_with_rising_priorities,
    urgent_readers_of_a_long_chain,
    a_chain_that_is_cancelled,
    a_chain_behind_a_failure,
    a_chain_of_separate_failures,
    failures_on_many_arrays,
    failures_on_many_arrays_and_one_large,
    readers_of_many_spoiled_ranges,
    readers_of_many_failures_that_were_told,
    many_tenants_and_priorities,
]


def run(program, n):
    driver = Driver(max_in_flight=1)
    driver.plug()
    program(driver, n)
    driver.finish()
    assert driver.dispatcher.queue.count == 0


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.__name__)
def test_four_times_the_nodes_is_four_times_the_work(program):
    assert lines_run(run, program, 400) < 4.5 * lines_run(run, program, 100)


@pytest.mark.parametrize("program", PROGRAMS[3:9], ids=lambda program: program.__name__)
def test_depth_needs_no_recursion(program):
    run(program, 2 * sys.getrecursionlimit())


def test_priorities_that_rise_while_a_chain_runs_do_not_walk_it_again_and_again():
    def program(n):
        driver = Driver(max_in_flight=1)
        for _ in range(n):
            driver.admit((0, 4, READWRITE))
        for index in range(n):  # as when a priority is a request's age or deadline
            driver.admit((0, 4, READWRITE), priority=index % 4)
            driver.complete(driver.ready()[0])
        driver.finish()

    assert lines_run(program, 400) < 4.5 * lines_run(program, 100)


def test_finished_ranges_are_forgotten(monkeypatch):
    monkeypatch.setattr(load("_plan.graph.hazards"), "SPARE_SEGMENTS", 16)
    driver = Driver()
    writer = driver.admit((-1, 0, WRITE))
    for index in range(1000):
        driver.complete(driver.admit((index, index + 1, WRITE)))
    assert len(driver.graph.hazards) < 32
    driver.admit((-1, 0, READ))
    assert driver.ready() == [writer]


@pytest.mark.parametrize("spoils", [False, True])
def test_the_dead_do_not_pile_up_behind_a_stuck_node(spoils):
    driver = Driver(max_in_flight=1)
    driver.admit((0, 4, WRITE))
    queued = driver.admit((0, 4, READWRITE))
    for index in range(2000):
        own = (10, 11) if spoils else (10 + index, 11 + index)
        driver.kill(driver.admit((0, 4, READWRITE), (*own, WRITE)), spoils=spoils)
        driver.advance()
        assert max(driver.graph.count, len(driver.graph.hazards)) < 200
    reader = driver.admit((0, 4, READ))
    assert driver.finish()[1:] == ([queued] if spoils else [queued, reader])


def test_an_array_that_is_only_read_does_not_collect_its_readers():
    driver = Driver()
    driver.admit((0, 4, READ))
    for _ in range(1000):
        driver.complete(driver.admit((0, 4, READ)))
    idle = Driver()
    idle.admit((0, 4, READ))
    assert lines_run(driver.admit, (0, 4, WRITE)) < 2 * lines_run(idle.admit, (0, 4, WRITE))
