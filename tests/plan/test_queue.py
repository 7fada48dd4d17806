"""Which queued node goes next, and how many may be in flight."""

from plan.driver import READ, WRITE, Driver, load, nodes

queue, Window = load("_plan.dispatch.queue"), load("_plan.dispatch.window").Window


def plugged():
    driver = Driver(max_in_flight=1)
    driver.plug()
    return driver


def test_priority_comes_first_then_tenants_in_turn_then_age():
    driver = plugged()
    a1, a2, a3, b1, b2 = (driver.admit(tenant=tenant) for tenant in "aaabb")
    low, high = driver.admit(priority=-1), driver.admit(priority=1, tenant="a")
    assert driver.finish()[1:] == [high, a1, b1, a2, b2, a3, low]


def test_only_the_ancestors_of_an_urgent_node_are_hurried():
    driver = plugged()
    rival = driver.admit(priority=1)
    writer = driver.admit((0, 4, WRITE))
    other_reader = driver.admit((0, 4, READ))
    urgent = driver.admit((0, 4, READ), priority=2)
    assert driver.finish()[1:] == [writer, urgent, rival, other_reader]


def test_urgency_is_lent_through_a_join():
    driver = plugged()
    rival = driver.admit(priority=1)
    writers = {driver.admit((index, index + 1, WRITE)) for index in range(3)}
    urgent = driver.admit((0, 3, READ), priority=2)
    handed = driver.finish()
    assert (set(handed[1:4]), handed[4:]) == (writers, [urgent, rival])


def test_a_tenant_whose_work_is_one_chain_still_takes_turns():
    driver = plugged()
    for _ in range(10):
        driver.admit((0, 4, WRITE), tenant="chain")
    for _ in range(10):
        driver.admit(tenant="loose")
    assert [node.account.tenant for node in driver.finish()[1:]] == ["chain", "loose"] * 10


def test_old_work_gets_its_share_of_turns_and_young_work_gets_none():
    for age, share in (queue.OLD_AFTER, 4), (queue.OLD_AFTER / 2, 0):
        driver = plugged()
        old = [driver.admit() for _ in range(10)]
        driver.now = age
        for _ in range(100):
            driver.admit(priority=1)
        handed = driver.finish()[1 : 1 + 4 * queue.OLD_SHARE]
        assert [node for node in handed if node in old] == old[:share]


def test_old_work_that_has_no_room_does_not_hold_up_urgent_work():
    driver = Driver(max_in_flight=32)
    for _ in range(100):  # long kernels: none of them finishes here
        driver.admit()
    driver.now = 2 * queue.OLD_AFTER
    for turn in range(3 * queue.OLD_SHARE):
        producer = driver.admit((0, 4, WRITE), priority=1, kind=nodes.HOST)
        urgent = driver.admit((0, 4, READ), priority=1)
        driver.complete(producer)
        assert urgent.ticket, f"urgent launch {turn} waits for the backlog"
        driver.complete(urgent)


def test_a_chain_that_fills_the_window_leaves_the_other_streams_in_use():
    driver = Driver(max_in_flight=256)
    for _ in range(100):
        driver.admit((0, 4, WRITE))
    driver.advance()
    assert len(driver.flights) == 32
    assert driver.admit() in driver.ready()


def test_work_in_flight_is_bounded_however_many_priorities_there_are():
    driver = Driver(max_in_flight=64)
    for priority in range(50):
        for _ in range(100):
            driver.admit(priority=priority)
        driver.advance()
    assert 64 < len(driver.flights) <= 2 * 64 + 32


def test_the_window_grows_to_keep_the_device_fed_and_shrinks_back():
    window = Window(256)
    assert window.size == 32
    for _ in range(3):
        window.adapt(window.size)
    assert window.size == 256
    for _ in range(256):
        window.adapt(1)
    assert window.size == 32


def test_a_full_window_has_room_only_for_higher_priorities():
    window = Window(32)
    window.take(0, 32)
    assert [window.has_room(priority) for priority in (-1, 0, 1)] == [False, False, True]
    window.take(1, 32)
    assert [window.has_room(priority) for priority in (1, 2)] == [False, False]
    window.give_back(0, 32)
    assert [window.has_room(priority) for priority in (1, 2)] == [False, True]
