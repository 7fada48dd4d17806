"""Short library work, such as the replays of a small graph, on a simulated device."""

import pytest

from plan.simulation import MS, US, Simulation, Work, estimates


class Replay(Work):
    """The dispatcher is told nothing of its width."""

    def estimate(self, part, argument):
        if part not in self._estimates:
            footprint = estimates.Footprint(part, 1.0, is_opaque=True)
            self._estimates[part] = estimates.Estimate(footprint)
        return self._estimates[part]


@pytest.mark.parametrize("stream", [None, 7])
def test_replays_stay_overlapped_though_the_event_loop_is_slow_to_notice(stream):
    sim = Simulation(notice=300 * US)
    answered = sim.crowd(64, Replay(120 * US, width=0.1), stream=stream)
    sim.run(50 * MS)
    overlap = len(answered) * 120 * US / (50 * MS)
    assert overlap > 4


def test_a_crowd_of_replays_leaves_room_for_other_tenants_and_priorities():
    sim, short = Simulation(), Work(10 * US, width=0.05)
    sim.measure(short)
    sim.crowd(64, Replay(120 * US, width=0.1), stream=7, tenant="crowd")
    others = sim.every(MS, short, tenant="other"), sim.every(MS, short, priority=1)
    sim.run(50 * MS)
    for requests in others:
        assert max(job.latency for job in requests[:-1]) < 0.5 * MS
