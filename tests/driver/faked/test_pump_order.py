"""The Pump protocol, on both pumps: what runs when."""

import ctypes
import random
import struct
import time

import pytest

from driver.faked.bench import open_bench
from driver.faked.controls import eventually
from gpusched.backend import Opcode


def test_tickets_count_up_from_one_across_every_kind_of_job(bench):
    event = bench.backend.create_event()
    tickets = [bench.submit(bench.a), bench.pump.signal(bench.theirs, []), bench.pump.watch(event)]
    bench.finish(*tickets)
    bench.backend.destroy_event(event)
    assert tickets == [1, 2, 3]


def test_jobs_on_one_stream_run_and_finish_in_order_once_each(bench):
    tickets = [bench.submit(bench.a, bench.note(2 * n), bench.note(2 * n + 1)) for n in range(200)]
    bench.finish(*tickets)
    bench.idle()
    assert bench.log == list(range(400))
    assert bench.finished == tickets


def test_copies_and_zeroings_keep_their_place_among_launches(bench):
    first = bench.log_address + 4
    commands = [
        *map(bench.note, (1, 2, 3)),
        (Opcode.COPY, first, first + 8, 4),
        (Opcode.ZERO, first + 8, 4),
        bench.note(4),
    ]
    bench.finish(bench.submit(bench.a, *commands))
    assert bench.log == [3, 2, 0, 4]


def test_a_job_finishes_only_when_its_work_has(bench, fake):
    with fake.holding(bench.a):
        held = bench.submit(bench.a, bench.note(1))
        empty = bench.submit(bench.a)
        bench.finish(bench.submit(bench.b, bench.note(2)))
        bench.idle()
        assert not {held, empty} & set(bench.finished)
    bench.finish(held, empty)
    assert bench.log == [2, 1]


def test_a_job_waits_for_every_ticket_that_it_names(bench, fake):
    with fake.holding(bench.a):
        with fake.holding(bench.b):
            waits = [bench.submit(bench.a, bench.note(1)), bench.submit(bench.b, bench.note(2))]
            last = bench.submit(bench.c, bench.note(3), waits=waits)
            bench.await_issue()
        bench.finish(waits[1])
        bench.idle()
        assert bench.log == [2]
    bench.finish(last)
    assert bench.log == [2, 1, 3]


def test_waiting_for_a_finished_job_does_not_wait_for_the_next_user_of_its_event(bench, fake):
    bench.finish(old := bench.submit(bench.a, bench.note(1)))
    with fake.holding(bench.a):
        held = bench.submit(bench.a, bench.note(2))
        bench.finish(bench.submit(bench.b, bench.note(3), waits=[old]))
    bench.finish(held)
    assert bench.log == [1, 3, 2]


def test_attributes_reach_the_driver_unchanged(bench, fake):
    attributes = struct.pack("=i4xi60x", 8, -2) + struct.pack("=i4xi60x", 2, 1)
    bench.finish(bench.submit(bench.a, bench.note(1, bench.plan("note", attributes=attributes))))
    assert fake.attributes() == attributes


def test_the_pump_keeps_a_job_whose_python_objects_have_gone(bench):
    with bench.backlog():
        tickets = [bench.submit(bench.a, bench.note(n, bench.plan("note"))) for n in range(50)]
        litter = [ctypes.create_string_buffer(b"\xff" * 12) for _ in range(1000)]
    bench.finish(*tickets)
    del litter
    assert bench.log == list(range(50))


def test_each_launch_keeps_its_own_plan_among_many(bench):
    plans = [bench.plan("spin" if n % 3 else "note") for n in range(700)]
    order = random.Random(0).choices(range(700), k=3000)
    commands = [
        (Opcode.LAUNCH, plans[n], bytes(8)) if n % 3 else bench.note(n, plans[n]) for n in order
    ]
    with bench.backlog():  # one job of many times the mailbox's block, and then many small ones
        tickets = [bench.submit(bench.a, *commands[:2000])]
        tickets += [bench.submit(bench.a, command) for command in commands[2000:]]
    bench.finish(*tickets)
    assert bench.log == [n for n in order if not n % 3]


def test_events_are_reused(bench, fake):
    for n in range(50):
        bench.finish(bench.submit(bench.a, bench.note(n), producers=[bench.theirs]))
    assert fake["cuEventCreate"] <= 4


def test_the_threaded_pump_ends_a_burst_of_brief_jobs_with_one_event(fake):
    with open_bench(fake, "threaded") as bench:
        with bench.backlog():
            tickets = [bench.submit(bench.a, bench.note(n)) for n in range(20)]
            records = fake["cuEventRecord"]
        bench.finish(*tickets)
        assert (bench.log, fake["cuEventRecord"] - records) == (list(range(20)), 1)


def test_a_job_is_not_held_up_by_the_waits_of_those_behind_it(bench, fake):
    with fake.holding(bench.theirs), fake.holding(bench.b):
        bench.launch_theirs(0)
        with bench.backlog():
            held = bench.submit(bench.b, bench.note(1))
            firsts = [bench.submit(stream, bench.note(2)) for stream in (bench.a, bench.c)]
            bench.submit(bench.a, bench.note(3), producers=[bench.theirs])
            bench.submit(bench.c, bench.note(3), waits=[held])
        bench.finish(*firsts)
        assert bench.log == [2, 2]


# Producers


def test_an_idle_producer_holds_nothing_up(bench, fake):
    with fake.holding(bench.theirs):
        bench.finish(bench.submit(bench.a, bench.note(1), producers=[bench.theirs]))
    assert bench.log == [1]


def test_every_stream_waits_for_a_busy_producer(bench, fake):
    with fake.holding(bench.theirs):
        bench.launch_theirs(0)
        with bench.backlog():
            tickets = [
                bench.submit(stream, bench.note(1), producers=[bench.theirs])
                for stream in (bench.a, bench.b, bench.a)
            ]
        bench.await_issue()
        bench.idle()
        assert bench.log == []
    bench.finish(*tickets)
    assert bench.log == [0, 1, 1, 1]


def test_a_producer_that_was_idle_is_looked_at_again_for_a_later_job(bench, fake):
    with fake.holding(bench.theirs):
        # The pump is kept inside the first job, so it has no idle moment in which to forget.
        with fake.stalling("cuLaunchKernelEx"):
            first = bench.submit(bench.a, bench.note(1), producers=[bench.theirs])
            eventually(lambda: fake["stalled"])
            bench.backend.zero(bench.theirs, bench.log_address + 4, 4)
            second = bench.submit(bench.a, bench.note(2), producers=[bench.theirs])
        bench.finish(first)
        bench.idle()
        assert bench.log == [1]
    bench.finish(second)
    assert bench.log == [0, 2]


def test_a_job_does_not_wait_for_what_its_producer_is_given_afterwards(bench, fake):
    with fake.holding(bench.theirs):
        with fake.holding(bench.a):
            ticket = bench.submit(bench.a, bench.note(1), producers=[bench.theirs])
            bench.await_issue()
            bench.launch_theirs(2)
        bench.finish(ticket)
    eventually(lambda: bench.log == [1, 2])


def test_a_capturing_producer_refuses_the_job_and_keeps_its_capture(bench, fake):
    with fake.capturing(bench.theirs):
        refused = bench.submit(bench.a, bench.note(1), producers=[bench.theirs])
        ticket, error = bench.await_failure()
        bench.pump.resume([])
        bench.finish(refused, bench.submit(bench.a, bench.note(2)))
    assert ticket == refused
    assert "captured in a graph" in str(error)
    assert bench.log == [2]


def test_polling_does_not_spoil_a_capture_elsewhere(bench, fake):
    with fake.capturing(bench.theirs):
        bench.finish(bench.submit(bench.a, bench.spin(0.005)))
    assert fake["cuEventQuery"]


# Signals and watches


def test_a_signal_finishes_at_once_and_holds_the_frameworks_stream(bench, fake):
    with fake.holding(bench.a):
        ours = bench.submit(bench.a, bench.note(1))
        bench.finish(bench.pump.signal(bench.theirs, [ours]))
        bench.launch_theirs(2)
        bench.idle()
        assert bench.log == []
    eventually(lambda: bench.log == [1, 2])


def test_a_signal_to_a_capturing_stream_is_refused(bench, fake):
    with fake.holding(bench.a), fake.capturing(bench.theirs):
        signal = bench.pump.signal(bench.theirs, [bench.submit(bench.a, bench.note(1))])
        ticket, error = bench.await_failure()
        bench.finish(signal)
    eventually(lambda: bench.log)
    assert ticket == signal
    assert "captured in a graph" in str(error)


def test_a_watch_finishes_with_the_event_that_an_earlier_job_records(bench, fake):
    event = bench.backend.create_event()
    fires_at_the_start = bench.plan("note", attributes=struct.pack("=i4xQ56x", 12, event))
    with fake.holding(bench.a):
        with bench.backlog():
            launch = bench.submit(bench.a, bench.note(1, fires_at_the_start))
            watch = bench.pump.watch(event)
        bench.finish(bench.submit(bench.b, bench.note(0)))  # a watch holds up nothing behind it
        bench.idle()
        assert watch not in bench.finished
    bench.finish(watch, launch)
    bench.backend.destroy_event(event)


def test_a_watch_alone_keeps_the_pump_looking(bench, fake):
    event = bench.backend.create_event()
    bench.backend.launch(bench.theirs, *bench.spin(0.02)[1:])
    bench.backend.record(bench.theirs, event)
    bench.finish(bench.pump.watch(event))
    assert bench.backend.query(event)
    bench.backend.destroy_event(event)


# Timing


def test_device_time_covers_a_job_and_not_its_wait(fake, pump_name):
    with open_bench(fake, pump_name, timing=True) as bench:
        with fake.holding(bench.a):
            earlier = bench.submit(bench.a, bench.note(1))
            timed = bench.submit(bench.b, bench.spin(0.01), waits=[earlier])
            bench.await_issue()
            bench.idle()
            released = time.perf_counter()
        bench.finish(timed)
        ended = time.perf_counter()
        start, seconds = bench.pump.device_time(timed)

        assert 0.01 <= seconds <= ended - released
        assert released - 1 < start < ended
        assert bench.pump.device_time(timed) is None, "it is taken, so that none pile up"


@pytest.mark.parametrize("ticket", [1, 99])
def test_there_is_no_device_time_with_timing_off(bench, ticket):
    bench.finish(bench.submit(bench.a, bench.note(1)))
    assert bench.pump.device_time(ticket) is None
