"""The native pump replays runs of launches as graphs. Nothing but the speed may show it."""

import random
import struct
from contextlib import contextmanager

import pytest

from driver.faked.bench import open_bench
from driver.faked.controls import INVALID_VALUE, NEEDS_NATIVE, OUT_OF_MEMORY, eventually
from gpusched import DeviceFault
from gpusched.backend import Opcode

pytestmark = NEEDS_NATIVE

MANY = 200


@pytest.fixture(params=[True, False], ids=["folding", "not folding"])
def folding(request):
    return request.param


@pytest.fixture
def bench(fake, folding):
    with open_bench(fake, "native", folding=folding) as opened:
        yield opened


def seem_short(bench, *commands):
    """Have these done by the time that the pump first looks, however slow this machine is."""
    with bench.fake.stalling("cuEventQuery"):
        ticket = bench.submit(bench.c, *commands)
        eventually(lambda: bench.fake["stalled"] and not bench.fake["queued"])
    bench.finish(ticket)


@contextmanager
def burst(bench, *plans):
    """The jobs of the block are issued together, with `note` and `plans` known to be short."""
    forget = Opcode.ZERO, bench.log_address, 4
    seem_short(bench, *(bench.note(0, plan) for plan in (None, *plans)), forget)
    with bench.fake.holding():  # or a measurement could change half way through
        with bench.backlog():
            yield
        bench.await_issue()


def test_a_burst_keeps_its_order_and_each_launch_its_arguments(bench, fake, folding):
    for start in 0, 1000, 1000:  # new graphs, then changed ones, and then some unchanged
        values = list(range(start, start + MANY))
        with burst(bench):
            tickets = [bench.submit(bench.a, bench.note(value)) for value in values]
        bench.finish(*tickets)
        assert bench.log == values
        assert [ticket for ticket in bench.finished if ticket in tickets] == tickets
    assert bool(fake["cuGraphLaunch"]) == folding
    assert fake["cuGraphInstantiateWithFlags"] <= fake["cuGraphLaunch"] / 2


def test_the_launches_of_one_job_fold_around_its_copies(bench, fake, folding):
    expected = []
    for turn in range(6):
        values = [100 * turn + n for n in range(1, 21)]
        commands = list(map(bench.note, values))
        commands.insert(10, (Opcode.ZERO, bench.log_address + 4 * (len(expected) + 10), 8))
        bench.finish(bench.submit(bench.a, *commands))
        expected += [*values[:9], 0, *values[10:]]
    assert bench.log == expected
    assert bool(fake["cuGraphLaunch"]) == folding


def test_a_graph_can_go_back_to_arguments_that_it_had_before(bench):
    values = [1, 1, 1, 1, 2, 1, 2, 2, 1]
    bench.finish(*(bench.submit(bench.a, *[bench.note(value)] * 10) for value in values))
    assert bench.log == [value for value in values for _ in range(10)]


def resized(bench, threads):
    plan = bench.plan("note", threads=threads)
    return [bench.note(threads, plan)] * 8


def test_ever_new_sizes_share_one_graph(fake):
    with open_bench(fake, "native") as bench:
        bench.finish(*(bench.submit(bench.a, *resized(bench, n)) for n in range(1, MANY)))
        assert bench.log == [n for n in range(1, MANY) for _ in range(8)]
    assert (fake["cuGraphInstantiateWithFlags"], fake["cuGraphLaunch"]) == (1, MANY - 3)


def test_sizes_that_come_back_get_graphs_that_need_no_resizing(fake):
    with open_bench(fake, "native") as bench:
        jobs = [resized(bench, threads) for threads in (1, 2, 3)]
        bench.finish(*(bench.submit(bench.a, *job) for job in jobs * 40))
        updates = fake["cuGraphExecKernelNodeSetParams"]
        bench.finish(*(bench.submit(bench.a, *job) for job in jobs))
        assert fake["cuGraphExecKernelNodeSetParams"] == updates > 0


def test_a_wait_across_streams_holds_in_the_middle_of_a_burst(bench, fake, folding):
    with fake.holding(bench.b):
        with burst(bench):
            before = [bench.submit(bench.a, bench.note(n)) for n in range(100)]
            other = bench.submit(bench.b, bench.note(100))
            after = [bench.submit(bench.a, bench.note(101), waits=[other])]
            after += [bench.submit(bench.a, bench.note(n)) for n in range(102, MANY)]
        bench.finish(*before)
        bench.idle()
        assert bench.log == list(range(100))
    bench.finish(*after)
    assert bench.log == list(range(MANY))
    assert bool(fake["cuGraphLaunch"]) == folding


def test_another_stream_can_wait_for_a_folded_job(bench, fake):
    with fake.holding(bench.a):
        with burst(bench):
            tickets = [bench.submit(bench.a, bench.note(n)) for n in range(MANY)]
            follower = bench.submit(bench.b, bench.note(MANY), waits=[tickets[50]])
        bench.idle()
        assert bench.log == []
    bench.finish(follower, *tickets)
    assert bench.log.index(50) < bench.log.index(MANY)


def test_a_folded_job_waits_for_its_producer(bench, fake, folding):
    with fake.holding(bench.theirs):
        with burst(bench):
            bench.launch_theirs(MANY)
            tickets = [
                bench.submit(bench.a, bench.note(n), producers=[bench.theirs] * (n == 50))
                for n in range(MANY)
            ]
        bench.idle()
        assert 50 not in bench.log
    bench.finish(*tickets)
    assert bench.log.index(MANY) < bench.log.index(50)
    assert bool(fake["cuGraphLaunch"]) == folding


@pytest.mark.parametrize("seed", range(4))
def test_a_random_program_keeps_every_edge(bench, fake, folding, seed):
    chance, streams = random.Random(seed), [bench.a, bench.b, bench.c]
    other_plan = bench.plan("note", threads=2)
    tickets, edges, tails = [], [], {}
    with burst(bench, other_plan):
        for n in range(900):
            stream = chance.choice(streams)
            leaders = chance.sample(range(n), 1) if n and chance.random() < 0.02 else []
            command = bench.note(n, other_plan if chance.random() < 0.02 else None)
            tickets.append(bench.submit(stream, command, waits=[tickets[i] for i in leaders]))
            edges += [(i, n) for i in leaders + tails.get(stream, [])]
            tails[stream] = [n]
    bench.finish(*tickets)

    place = {value: index for index, value in enumerate(bench.log)}
    assert sorted(bench.log) == list(range(900))
    assert [edge for edge in edges if place[edge[0]] > place[edge[1]]] == []
    assert len(bench.finished) == len(set(bench.finished))
    assert bool(fake["cuGraphLaunch"]) == folding


# What is never folded


def test_launches_with_attributes_are_not_folded(bench, fake):
    urgent = bench.plan("note", attributes=struct.pack("=i4xi60x", 8, -1))
    with burst(bench, urgent):
        tickets = [bench.submit(bench.a, bench.note(n, urgent)) for n in range(MANY)]
    bench.finish(*tickets)
    assert not fake["cuGraphLaunch"]


@pytest.mark.parametrize("measured", [False, True], ids=["unmeasured", "long"])
def test_only_launches_measured_to_be_short_are_folded(bench, fake, measured):
    if measured:
        with fake.holding():
            ticket = bench.submit(bench.a, bench.spin(0))
            eventually(lambda: fake["cuEventQuery"] > 1)
            bench.idle()
            queries = fake["cuEventQuery"]
            eventually(lambda: fake["cuEventQuery"] > queries + 1)
        bench.finish(ticket)
    with burst(bench):
        tickets = [bench.submit(bench.a, bench.spin(0)) for _ in range(MANY)]
    bench.finish(*tickets)
    assert not fake["cuGraphLaunch"]


def test_a_few_waiting_launches_do_not_wait_for_each_other(bench, fake):
    for _ in range(40):
        with burst(bench):
            tickets = [bench.submit(bench.a, bench.note(n)) for n in range(7)]
            records = fake["cuEventRecord"]
        bench.finish(*tickets)
        assert fake["cuEventRecord"] - records == len(tickets)


def test_each_job_of_a_burst_is_timed_on_its_own(fake):
    with open_bench(fake, "native", timing=True) as bench:
        with burst(bench):
            tickets = [bench.submit(bench.a, bench.note(n)) for n in range(MANY)]
        bench.finish(*tickets)
        assert all(map(bench.pump.device_time, tickets))
    assert not fake["cuGraphLaunch"]


# Failures


@pytest.mark.parametrize(
    ("entry_point", "after"),
    [
        ("cuGraphCreate", 0),
        ("cuGraphAddKernelNode", 5),
        ("cuGraphInstantiateWithFlags", 0),
        ("cuGraphExecKernelNodeSetParams", 5),
        ("cuGraphLaunch", 1),
    ],
)
def test_trouble_with_a_graph_costs_no_launch(fake, entry_point, after):
    with open_bench(fake, "native") as bench:
        fake.fail(entry_point, OUT_OF_MEMORY, after=after)
        with burst(bench):
            tickets = [bench.submit(bench.a, bench.note(n)) for n in range(MANY)]
        bench.finish(*tickets)
        assert bench.pump.failure() is None
        assert bench.log == list(range(MANY))
    assert fake[entry_point] > after


def test_a_refusal_in_a_burst_falls_on_its_own_job(bench, fake, folding):
    with burst(bench):
        tickets = [
            bench.submit(bench.a, bench.illegal() if n == 100 else bench.note(n))
            for n in range(MANY)
        ]
    assert bench.await_failure()[0] == tickets[100]
    bench.pump.resume([tickets[150], tickets[101]])
    bench.finish(*tickets)
    assert bench.log == [n for n in range(MANY) if n not in (100, 101, 150)]
    assert bool(fake["cuGraphLaunch"]) == folding


def test_a_fold_does_not_carry_off_a_job_that_depends_on_a_refused_one(bench, fake):
    with burst(bench):
        tickets = [bench.submit(bench.a, bench.note(n)) for n in range(10)]
        refused = bench.submit(bench.b, bench.illegal())
        tickets += [bench.submit(bench.a, bench.note(n)) for n in range(10, 100)]
        dependents = [bench.submit(bench.a, bench.note(998), waits=[refused])]
        dependents += [bench.submit(bench.a, bench.note(999)) for _ in range(40)]
    assert bench.await_failure()[0] == refused
    bench.pump.resume(dependents)
    bench.finish(*tickets, *dependents)
    assert bench.log == list(range(100))


def test_a_capturing_producer_in_a_burst_refuses_only_its_own_job(bench, fake):
    capturer = bench.backend.create_stream()
    with fake.capturing(capturer):
        with burst(bench):
            tickets = [
                bench.submit(bench.a, bench.note(n), producers=[capturer] * (n == 50))
                for n in range(MANY)
            ]
        assert bench.await_failure()[0] == tickets[50]
        bench.pump.resume([])
        bench.finish(*tickets)
    bench.backend.destroy_stream(capturer)
    assert bench.log == [n for n in range(MANY) if n != 50]


def test_a_refusal_inside_a_job_stops_it_at_the_same_command_every_time(bench):
    commands = [*map(bench.note, range(10)), bench.illegal(), *map(bench.note, range(10, 20))]
    for turn in range(1, 8):  # often enough for a graph of it to be tried
        bench.finish(refused := bench.submit(bench.a, *commands))
        ticket, error = bench.pump.failure()
        bench.pump.resume([])
        assert (ticket, error.__cause__.code) == (refused, INVALID_VALUE)
        assert bench.log == list(range(10)) * turn


def test_a_fault_finishes_no_folded_job_that_did_not_run(bench, fake):
    with burst(bench):
        tickets = [bench.submit(bench.a, bench.note(n)) for n in range(MANY)]
        bench.submit(bench.b, bench.trap())  # the fake runs its newest stream first
    assert isinstance(bench.await_failure()[1], DeviceFault)
    bench.idle()
    assert not set(tickets) & set(bench.finished)


def test_the_graphs_that_are_kept_are_bounded(fake):
    with open_bench(fake, "native") as bench:
        graphs = fake["graphs"]
        for _ in range(300):
            commands = [bench.note(0, bench.plan("note"))] * 8
            bench.finish(*(bench.submit(bench.a, *commands) for _ in range(4)))
        assert fake["cuGraphInstantiateWithFlags"] == 300
        assert fake["graphs"] - graphs <= 2 * 128  # each has a definition and an executable


def test_sequences_that_never_come_again_push_out_no_graph(fake):
    with open_bench(fake, "native") as bench:
        usual = [bench.note(0)] * 8
        bench.finish(*(bench.submit(bench.a, *usual) for _ in range(3)))
        for _ in range(1500):
            bench.finish(bench.submit(bench.b, *[bench.note(0, bench.plan("note"))] * 8))
            bench.finish(bench.submit(bench.b, (Opcode.ZERO, bench.log_address, 4)))
        bench.finish(bench.submit(bench.a, *usual))
    assert (fake["cuGraphInstantiateWithFlags"], fake["cuGraphLaunch"]) == (1, 2)


def test_a_lone_short_launch_is_replayed_only_once_it_is_a_habit(bench, fake, folding):
    for value in range(40):
        seem_short(bench, bench.note(value))
        assert bool(fake["cuGraphLaunch"]) == (folding and value >= 32)
    assert bench.log == list(range(40))


def test_a_kernel_that_launches_kernels_is_never_put_in_a_graph(bench, fake):
    parent, graphs = bench.plan("note", launches_kernels=True), fake["cuGraphCreate"]
    with burst(bench, parent):
        tickets = [bench.submit(bench.a, bench.note(n, parent)) for n in range(MANY)]
    bench.finish(tickets[-1])
    assert bench.log == list(range(MANY))
    assert fake["cuGraphCreate"] == graphs
