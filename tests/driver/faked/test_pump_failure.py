"""The Pump protocol, on both pumps: refusals, faults and closing."""

import os
import pickle

import pytest

from driver.faked.bench import open_bench
from driver.faked.controls import (
    ILLEGAL_ADDRESS,
    INVALID_VALUE,
    OUT_OF_MEMORY,
    OUT_OF_RESOURCES,
    eventually,
)
from gpusched import DeviceFault, GpuSchedError, OutOfMemory
from gpusched.backend import Opcode

# Refusals


def test_a_refused_job_skips_its_other_commands_and_still_finishes(bench):
    refused = bench.submit(bench.a, bench.note(1), bench.illegal(), bench.note(2))
    ticket, error = bench.await_failure()
    bench.finish(refused)
    assert (ticket, type(error)) == (refused, GpuSchedError)
    assert "CUDA_ERROR_INVALID_VALUE" in str(pickle.loads(pickle.dumps(error)).__cause__)
    assert bench.log == [1]


def test_a_refusal_is_known_no_later_than_its_job_finishes(bench):
    for _ in range(100):
        bench.finish(refused := bench.submit(bench.a, bench.illegal()))
        assert bench.pump.failure()[0] == refused
        bench.pump.resume([])


def test_nothing_later_is_issued_until_the_pump_is_resumed(bench):
    bench.submit(bench.a, bench.illegal())
    later = [bench.submit(bench.b, bench.note(1))]
    bench.await_failure()
    later.append(bench.submit(bench.a, bench.note(2), waits=later))
    bench.idle()
    assert bench.log == []
    assert not bench.pump.rest(), "a loop that slept now would never resume it"

    bench.pump.resume([])
    assert bench.pump.failure() is None
    bench.finish(*later)
    assert bench.log == [1, 2]


def test_earlier_jobs_finish_while_the_pump_is_paused(bench, fake):
    with fake.holding(bench.a):
        earlier = bench.submit(bench.a, bench.note(1))
        bench.submit(bench.b, bench.illegal())
        bench.await_failure()
    bench.finish(earlier)
    assert bench.log == [1]


def test_refused_and_skipped_jobs_keep_their_place_in_the_order(bench, fake):
    with fake.holding(bench.a):
        first = bench.submit(bench.a, bench.note(1))
        refused = bench.submit(bench.b, bench.illegal(), waits=[first])
        skipped = bench.submit(bench.c, bench.note(2), waits=[refused])
        bench.await_failure()
        last = bench.submit(bench.b, bench.note(3), waits=[skipped])
        bench.pump.resume({skipped})
        bench.await_issue()
        bench.idle()
        assert not {refused, skipped, last} & set(bench.finished)
    bench.finish(refused, skipped, last)
    assert bench.log == [1, 3]


def test_a_job_stays_skipped_through_a_second_refusal(bench):
    first, second = bench.submit(bench.a, bench.illegal()), bench.submit(bench.a, bench.illegal())
    later = [bench.submit(bench.a, bench.note(n)) for n in range(3)]
    assert bench.await_failure()[0] == first
    bench.pump.resume([later[2]])
    assert bench.await_failure()[0] == second
    bench.pump.resume([later[0]])
    bench.finish(*later)
    assert bench.log == [1]


def test_a_skipped_job_is_not_refused_for_its_producer(bench, fake):
    with fake.capturing(bench.theirs):
        _, skipped = (bench.submit(bench.a, bench.note(1), producers=[bench.theirs]) for _ in "12")
        bench.await_failure()
        bench.pump.resume([skipped])
        bench.finish(skipped)
        assert bench.pump.failure() is None


@pytest.mark.parametrize(
    ("entry_point", "code", "kind"),
    [
        ("cuLaunchKernelEx", OUT_OF_RESOURCES, GpuSchedError),
        ("cuLaunchKernelEx", OUT_OF_MEMORY, OutOfMemory),
        ("cuMemcpyAsync", INVALID_VALUE, GpuSchedError),
        ("cuMemsetD8Async", INVALID_VALUE, GpuSchedError),
    ],
)
def test_any_command_can_be_refused_and_then_tried_again(bench, fake, entry_point, code, kind):
    spare = bench.log_address + 1000
    commands = [(Opcode.ZERO, spare, 4), (Opcode.COPY, spare + 4, spare, 4), bench.note(1)]
    fake.fail(entry_point, code)
    refused = bench.submit(bench.a, *commands)
    ticket, error = bench.await_failure()
    bench.pump.resume([])
    bench.finish(bench.submit(bench.a, *commands))
    assert (ticket, type(error), bench.log) == (refused, kind, [1])


def test_a_code_newer_than_the_bindings_is_a_refusal_that_gives_its_number(bench, fake):
    fake.fail("cuLaunchKernelEx", 12345)
    bench.finish(bench.submit(bench.a, bench.note(1)))
    _, error = bench.pump.failure()
    assert type(error) is GpuSchedError
    assert "12345" in str(error)


# Faults


def test_a_fault_stops_the_pump_for_good(bench):
    faulting = bench.submit(bench.a, bench.trap())
    behind = bench.submit(bench.a, bench.note(1))
    _, error = bench.await_failure()
    bench.pump.resume([])
    afterwards = bench.submit(bench.b, bench.note(2))
    bench.idle()

    assert isinstance(error, DeviceFault)
    assert "CUDA_ERROR_LAUNCH_FAILED" in str(error)
    assert isinstance(bench.pump.failure()[1], DeviceFault)
    assert not {faulting, behind, afterwards} & set(bench.finished)
    assert bench.log == []


def test_a_fault_is_noticed_with_no_new_job_to_prompt_it(bench, fake):
    with fake.holding():
        bench.submit(bench.a, bench.note(1))
        bench.await_issue()
        fake.fault()
        assert isinstance(bench.await_failure()[1], DeviceFault)


def test_a_fault_overtakes_a_refusal_that_was_not_yet_resumed(bench, fake):
    with fake.holding():
        bench.submit(bench.a, bench.note(1))
        bench.submit(bench.b, bench.illegal())
        assert not isinstance(bench.await_failure()[1], DeviceFault)
        fake.fault()
        eventually(lambda: isinstance(bench.pump.failure()[1], DeviceFault))


def test_a_sticky_code_from_a_launch_is_a_fault(bench, fake):
    fake.fault(ILLEGAL_ADDRESS)
    bench.submit(bench.a, bench.note(1))
    assert "CUDA_ERROR_ILLEGAL_ADDRESS" in str(bench.await_failure()[1])
    assert isinstance(bench.pump.failure()[1], DeviceFault)


@pytest.mark.parametrize(
    "entry_point", ["cuEventCreate", "cuEventRecord", "cuEventQuery", "cuStreamWaitEvent"]
)
def test_losing_track_of_a_job_is_a_fault_whatever_the_code(bench, fake, entry_point):
    with fake.holding():
        fake.fail(entry_point, INVALID_VALUE)
        first = bench.submit(bench.a, bench.note(1))
        bench.submit(bench.b, bench.note(2), waits=[first])
        _, error = bench.await_failure()
        bench.idle()
        fake.fault()  # as the pump now believes, so what it leaves behind is no leak
    assert isinstance(error, DeviceFault)
    assert bench.finished == []


# Closing


def test_closing_frees_the_events_of_unfinished_jobs(fake, pump_name):
    events = fake["events"]
    with open_bench(fake, pump_name, timing=True) as bench:
        with fake.holding():
            bench.launch_theirs(1)
            for _ in range(5):
                bench.submit(bench.a, bench.note(2), producers=[bench.theirs])
            bench.await_issue()
            assert fake["events"] > events
            bench.pump.close()
            assert fake["events"] == events
        eventually(lambda: not fake["queued"])


def test_closing_gives_back_the_descriptors_and_may_be_repeated(fake, pump_name):
    descriptors = set(os.listdir("/proc/self/fd"))
    with open_bench(fake, pump_name) as bench:
        bench.pump.close()
        assert set(os.listdir("/proc/self/fd")) == descriptors
        with open(os.devnull) as reuser:
            bench.pump.close()
            assert reuser.read() == ""


def test_closing_abandons_a_stalled_thread_which_then_issues_nothing_more(bench, fake):
    events = fake["events"]
    with fake.stalling("cuLaunchKernelEx"):
        with bench.backlog():
            for n in range(4):
                bench.submit(bench.a, bench.note(n))
        eventually(lambda: fake["cuLaunchKernelEx"])
        bench.pump.close()
        assert fake["stalled"] == 1

    eventually(lambda: fake["cuEventDestroy"] and fake["events"] == events and not fake["queued"])
    assert bench.log == [0], "whoever closed the pump may have freed what the others point to"
