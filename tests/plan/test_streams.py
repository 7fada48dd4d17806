"""Which stream a node runs on, and which events it needs."""

from plan.driver import READ, WRITE, Driver, streams


def test_each_priority_has_its_own_streams_and_extremes_use_the_nearest():
    driver = Driver(width=1)
    used = {priority: driver.admit(priority=priority).stream for priority in range(-3, 7)}
    assert len(set(used.values())) == len(streams.PRIORITIES)
    assert used[-3] is used[min(streams.PRIORITIES)]
    assert used[6] is used[max(streams.PRIORITIES)]


def test_a_higher_priority_is_a_lower_number_to_cuda_and_never_above_zero():
    assert [streams.cuda_priority(priority) for priority in (-1, 0, 1, 3)] == [0, 0, -1, -3]


def test_a_dependent_follows_its_producers_stream_only_while_that_is_its_tail():
    driver = Driver()
    producer = driver.admit((0, 4, WRITE))
    first, second = driver.admit((0, 4, READ)), driver.admit((0, 4, READ))
    assert first.stream is producer.stream is not second.stream
    assert producer.ticket in driver.must_follow[second]


def test_one_wait_covers_all_the_predecessors_on_a_stream():
    driver = Driver(width=1)
    writers = [driver.admit((index, index + 1, WRITE)) for index in range(10)]
    reader = driver.admit((0, 10, READ), priority=1)
    *waits, _ = driver.must_follow[reader]
    assert waits == [writers[-1].ticket]


def test_new_work_avoids_a_stream_that_is_running_something_long():
    driver = Driver(width=2)
    slow, quick = driver.admit(), driver.admit()
    for _ in range(10):
        following = driver.admit(after=[quick])
        driver.now += 2 * streams.STUCK_AFTER
        driver.complete(quick)
        quick = following
    assert all(driver.admit().stream is not slow.stream for _ in range(4))
