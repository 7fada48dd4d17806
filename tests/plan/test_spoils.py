"""Which nodes a failure stops, compared with marking every byte one node at a time."""

import random

import pytest

from plan.driver import READ, READWRITE, WRITE, Driver, graphs


@pytest.mark.parametrize("few_dead", [graphs.FEW_DEAD, -100], ids=["as is", "always rebuilt"])
def test_failures_spread_as_they_would_one_node_at_a_time(monkeypatch, few_dead):
    monkeypatch.setattr(graphs, "FEW_DEAD", few_dead)
    for seed in range(300):
        chance, driver = random.Random(seed), Driver(max_in_flight=1)
        driver.plug()
        spoiled, expected, victims = set(), {}, []
        for _ in range(25):
            starts = chance.sample(range(12), 2)
            uses = READ, chance.choice([WRITE, WRITE, READWRITE])
            spans = [
                (n, n + chance.randint(1, 4), use) for n, use in zip(starts, uses, strict=True)
            ]
            node = driver.admit(*spans, priority=chance.randrange(3))
            source, target = (set(range(start, end)) for start, end, _ in spans)

            if chance.random() < 0.1:
                victims.append(node)
            read = source | target if uses[1] == READWRITE else source
            expected[node] = node not in victims and not read & spoiled
            spoiled = spoiled - target if expected[node] else spoiled | target

        for node in chance.sample(victims, len(victims)):
            driver.kill(node, spoils=True)
        ran = set(driver.finish())
        assert {node: node in ran for node in expected} == expected, f"seed {seed}"


def fail(driver, *spans):
    driver.kill(node := driver.admit(*spans), spoils=True)
    return node.failure


def test_telling_frees_only_nodes_admitted_afterwards():
    driver = Driver(max_in_flight=1)
    driver.plug()
    gate = driver.admit((8, 9, WRITE))
    failure = fail(driver, (0, 4, WRITE), (8, 9, READ))
    earlier = driver.admit((0, 4, READ))
    failure.tell(driver.graph.serial)
    later = driver.admit((0, 4, READ))
    assert driver.finish()[1:] == [gate, later]
    assert earlier.failure.cause is failure


def test_pruning_keeps_only_what_can_still_stop_something():
    driver = Driver(max_in_flight=1)
    driver.plug()
    graph = driver.graph
    old, recent, _ = (fail(driver, (index, index + 1, WRITE)) for index in range(3))
    old.tell(graph.serial)
    unfinished = driver.admit()
    recent.tell(graph.serial)
    graph.spoils.prune(unfinished.serial, graph.serial)
    assert graph.spoils.count == 2
    graph.spoils.prune(unfinished.serial + 1, graph.serial)
    assert graph.spoils.count == 1
