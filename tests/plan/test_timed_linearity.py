"""The timed dispatcher's work for each job stays flat at ten times the crowd, counted in lines."""

import pytest

from plan.pure import lines_run
from plan.simulation import MS, US, Simulation, Work


def tenants_of_long_kernels(sim, n):
    work = Work(4 * MS)
    for index in range(n):
        sim.submit(work, tenant=index)


def tenants_of_narrow_kernels(sim, n):
    work = Work(4 * MS, 0.01)
    for index in range(n):
        sim.submit(work, tenant=index // 2, stream=7)


def tenants_beside_a_keen_one(sim, n):
    work, brief = Work(200 * US), Work(40 * US)
    sim.measure(work, brief)

    def again(left):
        if left:
            sim.submit(brief, tenant="keen", then=lambda _: again(left - 1))

    for index in range(n):
        sim.submit(work, tenant=index)
    for _ in range(8):
        again(n // 8)


def priorities(sim, n):
    work = Work(4 * MS)
    for index in range(n):
        sim.submit(work, priority=index * (-1) ** index)


def a_chain_of_rising_priorities(sim, n):
    work = Work(4 * MS)
    for index in range(n):
        sim.submit(work, array=1, priority=index)


def deadlines(sim, n):
    work = Work(4 * MS)
    for index in range(n):
        sim.submit(work, tenant=index, finish_within=n * MS)


def followers_of_a_busy_framework(sim, n):
    work = Work(4 * MS)
    sim.busy_until[7] = n * MS
    for _ in range(n):
        sim.submit(work, stream=7)
        sim.submit(work)


def lines_for_each(case, n):
    sim = Simulation(weights={"keen": 1e6})
    return (lines_run(case, sim, n) + lines_run(sim.run)) / n


@pytest.mark.parametrize(
    "case",
    [
        tenants_of_long_kernels,
        tenants_of_narrow_kernels,
        tenants_beside_a_keen_one,
        priorities,
        a_chain_of_rising_priorities,
        deadlines,
        followers_of_a_busy_framework,
    ],
)
def test_ten_times_the_crowd_costs_each_job_about_the_same(case):
    assert lines_for_each(case, 300) < 1.5 * lines_for_each(case, 30)
