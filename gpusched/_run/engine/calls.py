"""Giving calls to their threads, and taking them back.

A call is handed over in two parts. It *starts*, and leaves the queue, when its thread turns to it.
Its successors are *released* when the function has returned and the pump is watching its event.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter

from ..._describe.errors import DeviceFault, GpuSchedError, translated
from ..._plan.dispatch.dispatcher import Dispatcher
from ..._plan.dispatch.streams import PRIORITIES, Stream, cuda_priority, waits
from ..._plan.fairness.turns import Turns
from ..._plan.graph.graph import Graph
from ...backend import Pump
from ..aio.loops import Loop
from ..calls.thread import CallThread, Outcome
from ..work.call import Call
from .failure import Failures
from .ledger import Ledger
from .op import QUEUED, Op
from .reporting import Reporter
from .tickets import SideTickets

THREADS = len(PRIORITIES) + 3
"""One for each priority that has streams of its own, and some for those beyond."""
FIRST_STREAM = 1000
"""The index that observers see for the first of their streams, past those of launches."""


class Runner:
    """A call thread, as the engine sees it.

    Its `next` call is already with the thread, so that it need not wait for the loop between two.
    That call is still queued, and can be revoked until the thread reaches it.
    """

    def __init__(self, thread: CallThread, stream: Stream) -> None:
        self.thread = thread
        self.stream = stream
        self.running: Op | None = None
        self.next: Op | None = None
        self.is_signalling = False  # the running call waits for the pump, and not yet the thread

    def has_room_for(self, op: Op) -> bool:
        if self.running is None:
            return True
        # A wait that is put on the stream now would hold up the rest of the running function.
        return self.next is None and not self.is_signalling and not waits(op, self.stream)

    def is_below(self, op: Op) -> bool:
        return any(ahead and ahead.urgency < op.urgency for ahead in (self.running, self.next))

    def drop_next(self) -> None:
        self.next = None


class Tier:
    """The threads of one priority, and the calls that are ready but for a thread."""

    def __init__(self, priority: int) -> None:
        self.priority = priority
        self.runners: list[Runner] = []
        self.held = Turns()
        self.offered: Op | None = None  # let through, for a thread that has room


class Calls:
    def __init__(
        self,
        threads: Sequence[CallThread],
        graph: Graph,
        dispatcher: Dispatcher,
        ledger: Ledger,
        failures: Failures,
        reporter: Reporter,
        tickets: SideTickets,
        pump: Pump,
        loop: Loop,
        enter: Callable[..., None],
        on_fault: Callable[[DeviceFault], None],
    ) -> None:
        self._spare = list(threads)
        self._graph = graph
        self._dispatcher = dispatcher
        self._ledger = ledger
        self._failures = failures
        self._reporter = reporter
        self._tickets = tickets
        self._pump = pump
        self._loop = loop
        self._enter = enter
        self._on_fault = on_fault
        self._tiers = {priority: Tier(priority) for priority in PRIORITIES}
        self.backlog: set[Tier] = set()  # those that may hold calls

    # Going out

    def dispatch(self, op: Op, now: float) -> None:
        """The dispatcher has let a call through. Give it to a thread, or hold it for one."""
        call = _call_of(op)
        if not call.revoke():  # more urgent work has hurried it, just as its thread reached it
            self._graph.hold_back(op)
            return
        tier = self._tiers[min(max(op.urgency, PRIORITIES[0]), PRIORITIES[-1])]
        runner, is_its_turn = self._runner_for(op, tier), tier.offered is op or not tier.held.count
        if tier.offered is op:
            tier.offered = None

        if not (is_its_turn and runner.has_room_for(op)):
            self._graph.hold_back(op)
            link = tier.held.add(op, op.urgency, op.account, is_its_turn)
            call.on_revoke = partial(tier.held.remove, link, False)
            call.place_in_line = link
            self.backlog.add(tier)
        elif runner.running is not None:
            self._graph.hold_back(op)
            runner.next, call.on_revoke = op, runner.drop_next
            self._post(op, runner)
        elif tickets := waits(op, runner.stream):
            self._start(op, runner, now)
            self._signal(op, runner, tickets)
        else:
            self._start(op, runner, now)
            self._post(op, runner)

    def offer(self) -> bool:
        """Let through the best held call of each tier that has room, and say if there was any."""
        has_offered = False
        for tier in list(self.backlog):
            if not tier.held.count:
                self.backlog.remove(tier)
                continue
            op: Op = tier.held.best()
            rival = tier.offered
            if rival is not None and rival.state is QUEUED and rival.urgency >= op.urgency:
                continue
            if self._runner_for(op, tier).has_room_for(op):
                tier.held.remove(_call_of(op).place_in_line, True)
                _call_of(op).on_revoke = None
                self._graph.let_through(op)
                tier.offered, has_offered = op, True
        return has_offered

    def _runner_for(self, op: Op, tier: Tier) -> Runner:
        """A function may block, so a call goes behind none of lower priority, threads allowing."""
        for runner in tier.runners:
            if not runner.is_below(op):
                return runner
        reserved = sum(not other.runners for other in self._tiers.values())
        if not tier.runners or len(self._spare) > reserved:
            thread = self._spare.pop()
            thread.priority = cuda_priority(tier.priority)
            stream = self._dispatcher.own_stream(0, tier.priority, FIRST_STREAM + len(self._spare))
            tier.runners.append(Runner(thread, stream))
        return tier.runners[-1]

    def _start(self, op: Op, runner: Runner, now: float) -> None:
        runner.running, op.own_stream = op, runner.stream
        _call_of(op).on_revoke = None
        self._ledger.start(op, now)
        self._ledger.add_flight(op, -op.serial, now)  # under a number that no ticket has
        if self._reporter.is_observed:
            self._reporter.handed_over(op, runner.stream, self._ledger.flights)
        self._dispatcher.start(op, now)

    def _signal(self, op: Op, runner: Runner, tickets: Sequence[int]) -> None:
        """Have the pump make the stream wait. It does so once the driver has taken those jobs."""

        def signal(error: GpuSchedError | None) -> None:
            if error is not None:
                begin(error)
            elif runner.thread.stream is None:
                runner.thread.prepare(partial(self._from_thread, signal))
            else:
                self._tickets.expect(self._pump.signal(runner.thread.stream.handle, tickets), begin)

        def begin(error: GpuSchedError | None) -> None:
            runner.is_signalling = False
            cause = self._graph.blame(op)
            if error is None and cause is None:
                self._post(op, runner)
                return
            if error is not None:
                self._failures.fail(op, error)
            elif cause is not None:
                self._failures.fail_dependent(op, cause)
            runner.running = None
            self._end(op, perf_counter())

        runner.is_signalling = True
        signal(None)

    def _post(self, op: Op, runner: Runner) -> None:
        runner.thread.post(
            _call_of(op), partial(self._from_thread, partial(self._returned, runner))
        )

    def _from_thread(self, action: Callable[..., None], news: object) -> None:
        self._loop.call_from_anywhere(partial(self._enter, action, news))

    # Coming back

    def _returned(self, runner: Runner, outcomes: list[Outcome]) -> None:
        op, outcome, now = runner.running, outcomes.pop(), perf_counter()
        assert op is not None
        if outcome.broken is not None:
            self._on_fault(translated(outcome.broken, DeviceFault))  # type: ignore[arg-type]
            return

        if self._reporter.timing:  # its end is filled in when that is seen
            op.device_span = outcome.began_at, 0.0
        if outcome.raised is None:
            _call_of(op).result = outcome.value
        else:
            self._failures.raised(op, outcome.raised)
        if outcome.event is None:
            self._end(op, now)
        else:
            del self._ledger.flights[-op.serial]
            ticket = self._pump.watch(outcome.event)
            self._ledger.add_flight(op, ticket, now)
            self._dispatcher.hand_over(op, self._dispatcher.choose_stream(op, now), ticket, now)

        following, runner.running, runner.next = runner.next, None, None
        if following is not None:
            self._start(following, runner, now)

    def _end(self, op: Op, now: float) -> None:
        """It has left nothing on the device."""
        del self._ledger.flights[-op.serial]
        self._ledger.oldest_flight_since = now
        self._dispatcher.complete_on_host(op, now)


def _call_of(op: Op) -> Call:
    assert isinstance(op.work, Call)
    return op.work
