"""The map of segments finds what a scan of all memory would, whatever its pages and its cache."""

import random

import pytest

from gpusched._describe.spans import new_span
from gpusched._plan.graph.hazards import Hazards
from gpusched._plan.graph.node import HOST, Node
from plan.driver import READ, WRITE, Driver, load
from plan.test_order import run_random_program


@pytest.mark.parametrize(("page", "recent"), [(1, 1), (2, 3)])
def test_order_is_kept_when_pages_split_and_ranges_compete(monkeypatch, page, recent):
    segments = load("_plan.graph.segments")
    monkeypatch.setattr(segments, "PAGE", page)
    monkeypatch.setattr(segments, "RECENT", recent)
    monkeypatch.setattr(segments, "FEW_SHARERS", 1)
    monkeypatch.setattr(load("_plan.graph.hazards"), "SPARE_SEGMENTS", 2)
    for seed in range(200):
        run_random_program(seed)


@pytest.mark.parametrize("base", [0, 2**63 - 5000, 2**64 - 20_000])
def test_writers_are_found_among_thousands_of_ranges_anywhere_in_memory(base):
    chance, hazards, writers = random.Random(0), Hazards(), {}
    for round_ in range(3):
        for start in chance.sample(range(0, 10_000, 4), 1500):
            node = writers[start] = Node(HOST)
            hazards.add(node, [new_span(base + start, base + start + 2, WRITE, None)])
        for start in chance.sample(sorted(writers), 700):
            writers.pop(start).finished = True
        if round_:
            hazards.sweep()
        found = [n for n in range(10_000) if hazards.has_writer(base + n, base + n + 1)]
        assert found == [start + n for start in sorted(writers) for n in (0, 1)]


def test_a_writer_follows_one_slow_reader_among_many_that_came_and_went():
    driver = Driver(width=2000)
    slow = driver.admit((0, 4, READ))
    previous = driver.admit((0, 4, READ))
    for _ in range(1000):
        latest = driver.admit((0, 4, READ))
        driver.complete(previous)
        previous = latest
    (segment,) = driver.graph.hazards._segments.overlapping(0, 4)
    assert len(segment.sharers()) < 40

    driver.complete(previous)
    writer = driver.admit((0, 4, WRITE))
    assert driver.ready() == [slow]
    driver.complete(slow)
    assert driver.ready() == [writer]
