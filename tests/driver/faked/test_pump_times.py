"""What a pump adds for sharing the device by time. Only what must hold on any host is asserted."""

import time

import pytest

from driver.faked.controls import eventually


def timed(bench, stream, *commands, waits=(), producers=(), forecast=0.0):
    handles = [(handle, None) for handle in producers]
    return bench.pump.submit_timed(stream, commands, waits, handles, forecast, False)


def times_of(bench, *tickets):
    """The start and end of all that is reported until these have finished."""
    spans = {}

    def is_over():
        spans.update({ticket: (start, end) for end, start, ticket in bench.pump.times()})
        return set(tickets) <= set(bench.finished)

    bench.run_until(is_over)
    return spans


def test_a_timed_job_ends_no_earlier_than_it_was_seen_running(bench):
    submitted = time.perf_counter()
    with bench.fake.holding():
        ticket = timed(bench, bench.a, bench.note(1))
        bench.await_issue()
        running, looks = time.perf_counter(), bench.fake["cuEventQuery"]
        eventually(lambda: bench.fake["cuEventQuery"] > looks + 3)
    start, end = times_of(bench, ticket)[ticket]
    assert submitted <= start <= running <= end <= time.perf_counter()


def test_a_late_look_does_not_make_a_job_long(bench):
    with bench.fake.stalling("cuEventQuery"):
        ticket = timed(bench, bench.a, bench.note(1), forecast=0.001)
        eventually(lambda: bench.fake["stalled"] and bench.log)
        bench.idle()
    start, end = times_of(bench, ticket)[ticket]
    assert 0.0009 < end - start <= 0.001


def test_jobs_on_one_stream_do_not_overlap(bench):
    tickets = [timed(bench, bench.a, bench.spin(0.002), forecast=0.002) for _ in range(4)]
    spans = times_of(bench, *tickets)
    moments = [moment for ticket in tickets for moment in spans[ticket]]
    assert moments == sorted(moments)


@pytest.mark.parametrize("cause", ["a job", "a framework"])
def test_a_job_starts_only_when_its_waits_are_over(bench, cause):
    with bench.fake.holding(bench.b), bench.fake.holding(bench.theirs):
        if cause == "a job":
            ticket = timed(
                bench, bench.a, bench.note(2), waits=[bench.submit(bench.b, bench.note(1))]
            )
        else:
            bench.launch_theirs(1)
            ticket = timed(bench, bench.a, bench.note(2), producers=[bench.theirs])
        bench.await_issue()
        waiting, looks = time.perf_counter(), bench.fake["cuEventQuery"]
        eventually(lambda: bench.fake["cuEventQuery"] > looks + 8)
    assert times_of(bench, ticket)[ticket][0] >= waiting


def test_an_untimed_job_is_reported_only_if_it_overruns(bench):
    with bench.fake.stalling("cuEventQuery"):
        quick = bench.submit(bench.a, bench.note(1))
        eventually(lambda: not bench.fake["queued"] and bench.log)
    assert not times_of(bench, quick)
    slow = bench.submit(bench.a, bench.spin(0.1))
    start, end = times_of(bench, slow)[slow]
    assert end - start > 0.001


def test_following_a_frameworks_stream_blocks_none_of_ours(bench):
    with bench.fake.holding(bench.theirs):
        bench.launch_theirs(1)
        follow = bench.pump.follow([(bench.theirs, None)])
        bench.finish(bench.submit(bench.a, bench.note(2)))
        assert follow not in bench.finished
        assert not bench.fake["cuStreamWaitEvent"]
    bench.finish(follow)
    assert bench.log == [2, 1]


def test_following_a_stream_that_is_being_captured_is_refused(bench):
    with bench.fake.capturing(bench.theirs):
        follow = bench.pump.follow([(bench.theirs, None)])
        assert bench.await_failure()[0] == follow
    bench.pump.resume(())
    bench.finish(follow)


def test_a_spinning_pump_lets_the_loop_rest_only_when_nothing_is_unfinished(bench):
    bench.pump.spin()
    with bench.fake.holding():
        ticket = bench.submit(bench.a, bench.note(1))
        bench.idle()
        assert not bench.pump.rest()
    bench.finish(ticket)
    eventually(bench.pump.rest)


def test_a_timed_watch_reports_times_and_leaves_its_event_alone(bench):
    event = bench.backend.create_event()
    with bench.fake.holding(bench.theirs):
        bench.launch_theirs(1)
        bench.backend.record(bench.theirs, event)
        since = time.perf_counter()
        watch = bench.pump.watch_timed(event, bench.theirs, since, 0.0)
        follower = bench.submit(bench.a, bench.note(2), waits=[watch])
        bench.await_issue()
        running, looks = time.perf_counter(), bench.fake["cuEventQuery"]
        eventually(lambda: bench.fake["cuEventQuery"] > looks + 6)
    start, end = times_of(bench, watch, follower)[watch]
    assert start == pytest.approx(since, abs=1e-6) and end >= running
    assert bench.log == [1, 2]
    bench.pump.close()
    bench.backend.destroy_event(event)
