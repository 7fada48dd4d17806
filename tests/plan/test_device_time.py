"""The timed dispatcher on a simulated device. Every figure here is on the virtual clock."""

import itertools
import random

import pytest

from plan.simulation import MS, US, Simulation, Work


def long():
    return Work(4 * MS)


def short():
    return Work(10 * US, width=0.05)


def worst(requests):
    answered = [job.latency for job in requests if job.outcome == "done"]
    assert len(answered) >= len(requests) - 2 > 0
    return max(answered)


def committed(sim):
    """The seconds of the whole device that have been handed over and have not run."""
    entries = itertools.chain(*sim.device.streams.values())
    return sum(kernel.left * kernel.width for entry in entries for kernel in entry.kernels)


def most_committed(sim, seconds):
    most = 0
    for _ in range(int(seconds / MS)):
        sim.run(MS)
        most = max(most, committed(sim))
    return most


# The window


@pytest.mark.parametrize("seconds", [200 * US, 4 * MS, 50 * MS])
def test_the_device_stays_fed_with_little_more_than_one_kernel_committed(seconds):
    sim = Simulation()
    sim.crowd(48, Work(seconds), stream=7)
    assert most_committed(sim, 0.3) <= seconds + 2.5 * MS
    assert sim.device.idle < 0.001


def test_work_that_has_not_been_measured_goes_one_at_a_time():
    sim = Simulation()
    work = Work(0.1)
    jobs = [sim.submit(work, stream=7) for _ in range(10)]
    sim.run(0.09)
    assert [job.has_started for job in jobs] == [True] + [False] * 9


def test_a_kernel_that_was_brief_is_not_taken_to_be_so_with_other_arguments():
    sim, work = Simulation(), Work(None)
    for _ in range(100):
        sim.submit(work, seconds=5 * US)
        sim.run()
    sim.crowd(48, work, seconds=4 * MS)
    assert most_committed(sim, 0.1) <= 6.5 * MS


def test_a_counter_among_the_arguments_does_not_keep_a_kernel_from_being_brief():
    sim, work = Simulation(), Work(None, width=0.01)
    jobs = [sim.submit(work, seconds=3 * US + n * 1e-12, array=1) for n in range(2000)]
    sim.run()
    assert sum(job.was_timed for job in jobs) < 20


@pytest.mark.parametrize("cause", ["seconds", "hidden"])
def test_kernels_of_varying_length_keep_the_device_fed_and_the_window_small(cause):
    sim, lengths = Simulation(), random.Random(0)
    sim.crowd(48, Work(None), **{cause: lambda _: lengths.uniform(1 * MS, 9 * MS)})
    assert most_committed(sim, 0.5) <= 2 * 9 * MS
    assert sim.device.idle < 0.005


def test_a_brief_kernel_that_turns_long_is_found_out():
    sim, work = Simulation(), Work(5 * US)
    sim.measure(work)
    sim.crowd(48, work, hidden=4 * MS)
    sim.run(0.2)
    assert most_committed(sim, 0.1) <= 2 * 4 * MS + 2.5 * MS


def test_the_window_widens_for_an_event_loop_that_is_slow_to_look():
    sim = Simulation(notice=4 * MS)
    sim.crowd(200, Work(200 * US))
    sim.run(0.1)
    idle = sim.device.idle
    sim.run(0.2)
    assert sim.device.idle - idle < 0.01


@pytest.mark.parametrize("options", [{}, {"stream": 7}])
@pytest.mark.parametrize("steps", [1, 3])
@pytest.mark.parametrize("seconds", [1 * MS, 1.0])
def test_independent_narrow_kernels_overlap_whether_or_not_measured(seconds, steps, options):
    sim, work = Simulation(), Work(seconds, width=0.01, steps=steps)
    for _ in range(2):
        jobs = [sim.submit(work, **options) for _ in range(8)]
        sim.run()
        assert worst(jobs) < steps * seconds + 0.4 * MS


def test_work_that_waits_for_a_long_kernel_stays_in_the_queue_and_holds_up_nothing():
    sim, slow, quick = Simulation(), Work(0.1, width=0.01), long()
    sim.measure(slow, quick)
    sim.submit(slow, array=1)
    waiting = [sim.submit(quick, array=1) for _ in range(3)]
    others = sim.crowd(4, quick)
    sim.run(0.09)
    assert not any(job.has_started for job in waiting)
    assert len(others) >= 21


# Priority


def chains(task):
    return task % 8


BACKGROUNDS = {
    "independent kernels": (48, 4 * MS, 1.0, 1, {}),
    "eight chains": (48, 4 * MS, 1.0, 1, {"array": chains}),
    "eight narrow chains": (48, 4 * MS, 0.01, 1, {"array": chains}),
    "narrow jobs of three commands": (48, 4 * MS, 0.01, 3, {"stream": 7}),
    "a batch of brief steps": (1, 10 * US, 1.0, 4096, {}),
    "a batch of long steps": (1, 4 * MS, 1.0, 4096, {}),
}


@pytest.mark.parametrize("queues", [1, 2, 4, 8])
@pytest.mark.parametrize("background", BACKGROUNDS)
def test_urgent_work_waits_for_nothing(background, queues):
    tasks, seconds, width, steps, options = BACKGROUNDS[background]
    sim = Simulation(queues=queues)
    sim.crowd(tasks, Work(seconds, width, steps=steps), **options)
    urgent = sim.every(1.7 * MS, short(), priority=1)
    sim.run(0.05)
    assert worst(urgent) < 0.2 * MS
    assert sim.device.most_blocked < queues
    assert sim.device.idle < (0.002 if queues > 1 else 0.03 + 0.05 * (seconds < MS))


@pytest.mark.parametrize("waiting", [short, long])
@pytest.mark.parametrize("count", [8, 100])
@pytest.mark.parametrize("stream", [None, 8])
def test_work_that_waits_for_a_frameworks_stream_holds_up_no_other(waiting, count, stream):
    sim, theirs, ours = Simulation(), waiting(), long()
    sim.measure(theirs, ours, brief := short())
    sim.busy_until[7] = sim.now + 0.1
    held = [sim.submit(theirs, stream=7) for _ in range(count)]
    others = [sim.submit(work, stream=stream) for work in (brief, ours)]
    sim.run()
    assert max(job.latency for job in others) < 7 * MS
    assert min(job.kernels[0].began for job in held) >= sim.busy_until[7]
    assert sim.device.most_blocked < 7
    assert sim.accounts.anonymous.device_time < sim.now - 0.09


@pytest.mark.parametrize("seconds", [2 * US, 10 * US])
def test_a_crowd_of_short_batches_stays_whole_though_it_has_all_its_hardware_queues(seconds):
    sim, work = Simulation(), Work(seconds, width=0.01, steps=30)
    sim.measure(work)
    answered = sim.crowd(32, work)
    sim.run(20 * MS)
    tickets = max(sim.flights)
    assert len(answered) > 3 * 20 * MS / (30 * seconds)
    assert tickets < 1.1 * (len(answered) + 32)


def test_few_long_jobs_keep_copies_waiting_behind_their_kernels():
    sim = Simulation()
    answered = sim.crowd(16, Work(4 * MS, 0.01, steps=3, copying=10 * US))
    for _ in range(100):
        sim.run(MS)
        assert sum(len(entries[-1].kernels) > 1 for entries in sim.device.streams.values()) <= 3
    assert len(answered) >= 0.9 * 8 * 100 / 12


def test_order_comes_before_priority():
    sim, work = Simulation(), long()
    sim.crowd(48, work)
    first = sim.submit(Work(1 * MS, steps=200), array=1, priority=-1)
    second = sim.submit(short(), array=1, priority=3)
    sim.run(0.25)
    assert second.outcome == "done"
    assert second.kernels[0].began >= first.kernels[-1].ended


def test_a_low_priority_is_not_starved_for_ever():
    sim, work = Simulation(), long()
    sim.crowd(48, work, priority=1)
    low = sim.submit(work)
    sim.run(1.1)
    assert low.has_started


# Tenants


@pytest.mark.parametrize("options", [{}, {"stream": 7}])
@pytest.mark.parametrize("light", [short, lambda: Work(300 * US)])
def test_a_short_tenant_waits_for_no_more_than_the_running_kernel(light, options):
    sim, work = Simulation(), light()
    heavy = sim.crowd(48, long(), tenant="long", **options)
    sim.run(0.01)
    requests = sim.every(9.7 * MS, work, tenant="short", **options)
    sim.run(0.5)
    assert worst(requests) < 4 * MS + work.seconds + 0.1 * MS
    assert len(heavy) >= 0.95 * 0.51 / (4 * MS)


def test_a_brief_call_passes_another_tenants_waiting_call_and_not_its_own():
    sim, brief = Simulation(), short()
    calls = {"own_stream": sim.dispatcher.own_stream((0, 0, "calls"), 0, 1000)}
    sim.measure(brief, **calls)
    sim.submit(long(), **calls)
    waiting, own = sim.submit(long(), **calls), sim.submit(brief, **calls)
    other = sim.submit(brief, tenant="other", **calls)
    sim.run()
    assert other.ticket < waiting.ticket < own.ticket


def test_a_tenant_with_every_stream_leaves_some_for_another():
    sim = Simulation()
    sim.crowd(48, Work(1.0, width=0.01), tenant="long")
    requests = sim.every(3 * MS, short(), tenant="short")
    sim.run(0.1)
    assert worst(requests) < 0.1 * MS


def test_a_busy_tenant_of_narrow_kernels_is_never_left_without_a_stream():
    sim = Simulation()
    sim.crowd(24, Work(20 * MS, 0.01), tenant="long")
    short_ones = sim.crowd(24, Work(400 * US, 0.01), tenant="short")
    sim.run(0.2)
    assert max(b.settled_at - a.settled_at for a, b in itertools.pairwise(short_ones)) < 1 * MS


@pytest.mark.parametrize("weights", [(1, 1), (3, 1), (1, 3)])
@pytest.mark.parametrize("lengths", [(4 * MS, 40 * US), (2 * MS, 20 * US), (20 * MS, 200 * US)])
def test_busy_tenants_share_device_time_by_weight(lengths, weights):
    sim = Simulation(weights=dict(zip("ab", weights, strict=True)))
    for tenant, seconds in zip("ab", lengths, strict=True):
        sim.crowd(24, Work(seconds), tenant=tenant, stream=7)
    sim.run(60 * lengths[0])

    used = sim.device.used
    for tenant, weight in zip("ab", weights, strict=True):
        assert used[tenant] / sum(used.values()) == pytest.approx(weight / sum(weights), rel=0.1)
        assert sim.accounts.open(tenant).device_time == pytest.approx(used[tenant], rel=0.1)
    assert sim.device.idle < 0.01 * sim.now


def test_a_tenant_that_cannot_fill_the_device_does_not_keep_it_idle_for_long():
    sim = Simulation(notice=300 * US)
    sim.crowd(24, long(), tenant="long")
    sim.crowd(12, Work(10 * US), tenant="slow")
    sim.run(0.2)
    assert sim.device.used["long"] > 0.3 * sim.now


def test_a_long_batch_takes_only_its_tenants_share():
    sim = Simulation()
    sim.submit(Work(1 * MS, steps=4096), tenant="batch")
    sim.crowd(8, long(), tenant="other")
    sim.run(0.3)
    assert sim.device.used["batch"] == pytest.approx(0.15, rel=0.1)


def test_an_idle_tenant_saves_up_no_credit():
    sim, work = Simulation(weights={"late": 1}), long()
    sim.submit(work, tenant="late")
    sim.crowd(24, work, tenant="early")
    sim.run(0.5)
    sim.device.used.clear()
    sim.crowd(24, work, tenant="late")
    sim.run(0.1)
    assert sim.device.used["early"] > 0.04


def test_pausing_between_long_kernels_does_not_clear_a_debt():
    sim, work = Simulation(), Work(50 * MS)
    sim.crowd(24, long(), tenant="steady")

    def again(_=None):
        sim.at(sim.now + 10 * MS, lambda: sim.submit(work, tenant="greedy", then=again))

    again()
    sim.run(1.0)
    assert sim.device.used["greedy"] < 0.56


def test_a_stream_of_new_tenants_starves_nobody_and_leaves_nothing_behind():
    sim, work, numbers = Simulation(), Work(100 * US), itertools.count()
    regular = sim.crowd(40, work, tenant="regular")
    sim.crowd(40, work, tenant=lambda _: next(numbers))
    sim.run(0.3)
    assert len(regular) > 0.3 / (100 * US) / 41
    assert next(numbers) > 2000
    assert len(sim.accounts.all()) < 200


def test_no_record_of_a_tenant_outlasts_the_work():
    sim = Simulation(weights={"named": 2})
    for tenant in [*range(50), "named"]:
        sim.submit(long(), tenant=tenant)
    sim.run()
    assert [account.tenant for account in sim.accounts.all()] == [None, "named"]


def test_overlapping_work_is_charged_once():
    sim, work = Simulation(), Work(10 * MS, width=0.01)
    jobs = [sim.submit(work, tenant=tenant) for tenant in range(8)]
    sim.run()
    assert [job.charged for job in jobs] == pytest.approx([10 * MS / 8] * 8)
    assert max(job.device_wait for job in jobs) < US


def test_a_wait_for_room_is_not_charged():
    sim = Simulation(weights={"short": 1})
    sim.crowd(48, long(), tenant="long")
    requests = sim.every(9.7 * MS, Work(300 * US), tenant="short")
    sim.run(0.3)
    assert sim.accounts.open("short").device_time == pytest.approx(
        len(requests) * 300 * US, rel=0.15
    )


def test_a_tenant_with_its_own_part_never_waits_for_the_rest():
    sim = Simulation(partitions=["own"])
    sim.crowd(48, Work(20 * MS, block=20 * MS))
    requests = sim.every(3 * MS, Work(100 * US), tenant="own")
    sim.run(0.1)
    assert worst(requests) < 0.2 * MS


# Deadlines


@pytest.mark.parametrize("width", [1.0, 0.01])
def test_under_overload_the_device_does_only_work_that_is_in_time(width):
    sim, lanes = Simulation(), 1 if width == 1 else 8
    requests = sim.every(2 * MS / lanes, Work(4 * MS, width), finish_within=40 * MS)
    sim.run(0.4)
    done = [job for job in requests if job.outcome == "done"]
    assert len(done) >= 0.97 * lanes * 100
    assert max(job.latency for job in done) <= 40 * MS
    assert not any(job.has_started for job in requests if job.outcome == "late")


def test_work_that_cannot_be_in_time_is_refused_at_once():
    sim, work = Simulation(), long()
    sim.measure(work)
    jobs = [sim.submit(work, finish_within=22 * MS) for _ in range(10)]
    assert [job.outcome for job in jobs] == [None] * 5 + ["late"] * 5


def test_unmeasured_work_and_work_on_an_idle_device_get_their_chance():
    sim, measured = Simulation(), long()
    sim.measure(measured)
    jobs = [
        sim.submit(work, finish_within=1 * MS, priority=p)
        for p, work in enumerate([measured, long()])
    ]
    sim.run()
    assert [job.outcome for job in jobs] == ["done", "done"]


@pytest.mark.parametrize(("spread", "outcome"), [(10 * US, "late"), (10 * MS, None)])
def test_new_arguments_count_as_measured_only_if_others_made_no_difference(spread, outcome):
    sim, work = Simulation(), Work(None, width=0.01)
    for index in range(6):
        sim.submit(work, seconds=20 * MS + index * spread)
        sim.run()
    sim.submit(short())
    assert sim.submit(work, seconds=MS, finish_within=10 * MS).outcome == outcome


# Loads and frees


def moment_for_a_load(sim):
    moments = []

    def go():
        moments.append((sim.now - asked_at, committed(sim)))
        sim.at(sim.now + 300 * US, lambda: (sim.dispatcher.stalls.end(go), sim.visit()))

    asked_at = sim.now
    sim.dispatcher.stalls.ask(go, sim.now)
    sim.visit()
    while not moments:
        sim.run(10 * MS)
    return moments[0]


@pytest.mark.parametrize(("seconds", "width"), [(200 * US, 1), (4 * MS, 1), (0.1, 1), (0.1, 0.01)])
def test_a_load_gets_a_moment_with_little_in_flight(seconds, width):
    sim, work = Simulation(), Work(seconds, width)
    sim.measure(work)
    for task in range(8):
        sim.at(sim.now + task * seconds / 8, lambda: sim.crowd(6, work))
    sim.run(3 * seconds + 5 * MS)
    waited, in_flight = moment_for_a_load(sim)
    assert in_flight <= 2.5 * MS * width * 8
    assert waited < 2 * seconds + 5 * MS


def test_a_load_waits_out_a_long_kernel_while_other_work_goes_on():
    sim = Simulation()
    sim.submit(Work(1.0, width=0.01))
    others = sim.every(10 * MS, long())
    waited, _ = moment_for_a_load(sim)
    assert 0.99 < waited < 1.02
    assert worst(others) < 10 * MS


def test_a_load_does_not_wait_for_ever():
    sim = Simulation()
    sim.submit(Work(1000.0))
    assert moment_for_a_load(sim)[0] < 3.1


# Anything at all


@pytest.mark.parametrize("seed", range(20))
def test_any_mixture_finishes_in_order_with_a_hardware_queue_to_spare(seed):
    pick = random.Random(seed)
    queues = pick.choice([1, 2, 3, 8])
    sim = Simulation(queues=queues, weights={"a": 3}, partitions=["own"])
    works = [
        Work(
            pick.choice([5 * US, 100 * US, 3 * MS, 30 * MS]) / steps,
            pick.choice([0.01, 0.5, 1]),
            steps=steps,
        )
        for steps in (1, 1, 1, 3, 20, 150)
    ]
    jobs = []
    for _ in range(120):
        array = pick.choice([None, 1, 2, 3, 4])
        if pick.random() < 0.05:
            sim.busy_until[pick.choice([7, 8])] = sim.now + 20 * MS
        job = sim.submit(
            pick.choice(works),
            array=array,
            stream=pick.choice([None, 7, 8]),
            priority=pick.choice([-1, 0, 0, 0, 1, 5]),
            tenant=pick.choice([None, "a", "b", "own"]),
            finish_within=pick.choice([None, None, 50 * MS]),
        )
        jobs.append((array, job))
        if pick.random() < 0.1:
            sim.cancel(pick.choice(jobs)[1])
        sim.run(pick.choice([0, 0, 0, 100 * US, 5 * MS]))
    sim.run()

    free_at = {}
    for array, job in jobs:
        assert job.outcome is not None
        if job.outcome != "done":
            assert job.kernels[0].began is None
            continue
        ends = [max(job.not_before, free_at.get(array, 0))] + [k.ended for k in job.kernels]
        assert all(k.began >= end for k, end in zip(job.kernels, ends, strict=False))
        if array is not None:
            free_at[array] = ends[-1]
    assert sim.device.most_blocked < queues
    assert sum(account.device_time for account in sim.accounts.all()) <= sim.now
    assert len(sim.accounts.all()) == 3
    assert not sim.dispatcher.window.used and not sim.dispatcher.traffic.hardware.blocked
