"""Conflicting nodes run in admission order, whatever dies and whatever finishes first."""

import itertools
import random

import pytest

from plan.driver import ACCUMULATE, READ, READWRITE, WRITE, Driver, graphs, nodes

ACCESSES = [READ, READ, WRITE, READWRITE, ACCUMULATE]


def conflict(first, second):
    return any(
        start < other_end and other_start < end and {use, other} not in ({READ}, {ACCUMULATE})
        for (start, end, use), (other_start, other_end, other) in itertools.product(first, second)
    )


def random_spans(chance):
    starts = [chance.randrange(0, 12, chance.choice([1, 4])) for _ in range(chance.randint(0, 3))]
    return [
        (start, start + chance.choice([1, 4, 4, 9]), chance.choice(ACCESSES)) for start in starts
    ]


def run_random_program(seed):
    chance = random.Random(seed)
    driver = Driver(chance.choice([1, 3, 100]), chance.choice([1, 4]))
    pending, admitted = {}, []  # for each node that is yet to run, those that it must follow

    def run_one():
        if ready := driver.ready():
            node = chance.choice(ready)
            assert not any(other in pending for other in pending.pop(node)), f"seed {seed}"
            driver.complete(node)

    for _ in range(40):
        spans = random_spans(chance)
        after = [node for node, _ in admitted[-3:] if chance.random() < 0.05]
        kind = nodes.HOST if chance.random() < 0.15 else nodes.DEVICE
        node = driver.admit(*spans, priority=chance.randint(-1, 2), after=after, kind=kind)
        pending[node] = after + [other for other, theirs in admitted if conflict(spans, theirs)]
        admitted.append((node, spans))
        if chance.random() < 0.2 and not (victim := chance.choice(list(pending))).has_started:
            driver.kill(victim)
            del pending[victim]
        driver.advance()
        driver.now += chance.choice([0, 0.3])
        if chance.random() < 0.4:
            run_one()

    while driver.ready():
        run_one()
    graph = driver.graph
    assert not pending, f"seed {seed} is stuck"
    assert all(node.finished for node, _ in admitted)
    assert (driver.dispatcher.queue.count, driver.dispatcher.window.used) == (0, 0)
    assert not graph.hazards.has_writer(0, 100)


@pytest.mark.parametrize("few_dead", [graphs.FEW_DEAD, -100], ids=["as is", "always rebuilt"])
def test_random_programs_keep_the_order_and_finish(monkeypatch, few_dead):
    monkeypatch.setattr(graphs, "FEW_DEAD", few_dead)
    for seed in range(400):
        run_random_program(seed)


@pytest.mark.parametrize(("sharing", "then"), [(READ, ACCUMULATE), (ACCUMULATE, READ)])
def test_merging_ranges_loses_no_writer(sharing, then):
    driver = Driver()
    writer, sharer = driver.admit((0, 4, WRITE)), driver.admit((4, 8, sharing))
    driver.admit((0, 8, then))
    driver.complete(sharer)
    assert driver.ready() == [writer]


def test_cancelled_writer_still_orders_its_neighbours():
    driver = Driver()
    first, gate = driver.admit((0, 4, WRITE)), driver.admit(kind=nodes.HOST)
    middle = driver.admit((0, 4, WRITE), after=[gate])
    last = driver.admit((0, 4, WRITE), priority=1)
    driver.kill(middle)
    driver.complete(gate)
    assert (driver.ready(), last.released, middle.finished) == ([first], True, False)
    driver.complete(first)
    assert (driver.ready(), middle.finished) == ([last], True)


@pytest.mark.parametrize(
    "spans",
    [
        [(0, 4, WRITE), (4, 8, WRITE)],
        [(0, 8, READ), (2, 4, READ), (3, 9, READ)],
        [(0, 8, ACCUMULATE), (2, 4, ACCUMULATE)],
    ],
)
def test_nodes_that_do_not_conflict_may_overlap(spans):
    driver = Driver()
    assert [driver.admit(span) for span in spans] == driver.ready()


def test_a_host_node_waits_for_its_predecessors_to_finish_and_holds_back_its_successors():
    driver = Driver()
    first = driver.admit((0, 4, WRITE))
    step = driver.admit((0, 4, WRITE), kind=nodes.HOST)
    last = driver.admit((0, 4, READ))
    for node in first, step, last:
        driver.advance()
        assert driver.ready() == [node]
        assert bool(last.ticket) == (node is last)
        driver.complete(node)


def test_has_writer_sees_unfinished_writers_of_any_of_the_bytes():
    driver = Driver()
    for span in (0, 4, READ), (4, 8, WRITE), (12, 16, ACCUMULATE):
        driver.admit(span)
    hazards = driver.graph.hazards
    assert [n for n in range(17) if hazards.has_writer(n, n + 1)] == [4, 5, 6, 7, 12, 13, 14, 15]
    driver.finish()
    assert not hazards.has_writer(0, 16)
