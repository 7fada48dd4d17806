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
from ..._plan.dispatch.streams import waits
from ..._plan.fairness.accounts import Accounts
from ..._plan.graph.graph import Graph
from ..._plan.lines import Link
from ...backend import Pump
from ..aio.loops import Loop
from ..calls.thread import CallThread, Outcome
from ..work.call import Call
from .failure import Failures
from .ledger import Ledger
from .op import QUEUED, Op
from .reporting import Reporter
from .runners import RUN_SECONDS, Backlog, Runner, Runners
from .tickets import SideTickets
from .timekeeper import Timekeeper


class Calls:
    def __init__(
        self,
        threads: Sequence[CallThread],
        graph: Graph,
        accounts: Accounts,
        dispatcher: Dispatcher,
        timekeeper: Timekeeper | None,
        ledger: Ledger,
        failures: Failures,
        reporter: Reporter,
        tickets: SideTickets,
        pump: Pump,
        loop: Loop,
        enter: Callable[..., None],
        on_fault: Callable[[DeviceFault], None],
    ) -> None:
        self._runners = Runners(threads, dispatcher, accounts)
        self._timekeeper = timekeeper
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
        self._is_halted = False
        self.backlog: dict[Backlog, None] = {}  # those that may hold calls, in their turns

    def halt(self) -> None:
        """Nothing more will be collected, so hold no function's results."""
        self._is_halted = True
        for runner in self._runners.all():
            runner.outcomes.clear()

    # Going out

    def admit(self, op: Op) -> None:
        """Before the dispatcher sees it."""
        _call_of(op).part = op.account.part
        op.own_stream = self._runners.stream_of(self._runners.usual_runner_for(op), op)

    def dispatch(self, op: Op, now: float) -> None:
        """The dispatcher has let a call through. Give it to a thread, or hold it for one."""
        call = _call_of(op)
        if not call.revoke():  # more urgent work has hurried it, just as its thread reached it
            self._graph.hold_back(op)
            return
        backlog = self._runners.backlog_for(op)
        runner = self._runners.runner_for(op)
        is_its_turn = backlog.offered is op or not (
            self._holds_any(backlog.priority) or backlog.has_offered_a_peer_of(op)
        )
        if backlog.offered is op:
            backlog.offered = None

        if not (is_its_turn and runner.has_room_for(op)):
            self._graph.hold_back(op)
            link = backlog.held.add(op, op.urgency, op.account, is_its_turn)
            call.on_revoke = partial(_leave, backlog, link)
            call.place_in_line = link
            self.backlog[backlog] = None
        elif runner.running is not None:
            self._graph.hold_back(op)
            runner.ahead.append(op)
            call.on_revoke = partial(runner.ahead.remove, op)
            self._post(op, runner)
            self._set_timer(runner)
        elif tickets := waits(op, self._runners.stream_of(runner, op)):
            self._start(op, runner, now)
            self._signal(op, runner, tickets)
        else:
            self._start(op, runner, now)
            self._post(op, runner)

    def _holds_any(self, priority: int) -> bool:
        for backlog in self.backlog:  # noqa: SIM110  (it must stay in C)
            if backlog.priority == priority and backlog.held.count:
                return True
        return False

    def offer(self) -> bool:
        """Let one held call through, if one has room. The device's parts take turns."""
        awaited: list[Runner] = []  # by a backlog whose turn comes earlier
        for backlog in list(self.backlog):
            if not backlog.held.count:
                del self.backlog[backlog]
                continue
            op: Op = backlog.held.best()
            rival = backlog.offered
            if rival is not None and rival.state is QUEUED and rival.urgency >= op.urgency:
                continue
            runner = self._runners.runner_for(op)
            if runner in awaited or not runner.has_room_for(op):
                awaited.append(runner)
                continue
            call = _call_of(op)
            backlog.held.serve(call.place_in_line, op.estimate.expected if op.estimate else 1.0)
            call.on_revoke = None
            self._graph.let_through(op)
            backlog.offered = op
            self.backlog[backlog] = self.backlog.pop(backlog)
            return True
        return False

    def _start(self, op: Op, runner: Runner, now: float) -> None:
        runner.running, op.own_stream = op, self._runners.stream_of(runner, op)
        _call_of(op).on_revoke = None
        self._ledger.start(op, now)
        self._ledger.add_flight(op, -op.serial, now)  # under a number that no ticket has
        if self._reporter.is_observed:
            self._reporter.handed_over(op, op.own_stream, self._ledger.flights)
        self._dispatcher.start(op, now)

    def _signal(self, op: Op, runner: Runner, tickets: Sequence[int]) -> None:
        """Have the pump make the stream wait. It does so once the driver has taken those jobs."""

        def signal(error: GpuSchedError | None) -> None:
            if error is not None:
                begin(error)
            elif (stream := runner.thread.streams.get(op.account.part)) is None:
                runner.thread.prepare(op.account.part, partial(self._from_thread, signal))
            else:
                self._tickets.expect(self._pump.signal(stream.handle, tickets), begin)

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
            _call_of(op), partial(_is_due_to_leave, op), partial(self._report, runner, op)
        )

    def _report(self, runner: Runner, op: Op, outcomes: list[Outcome]) -> None:
        """On the thread. The loop is left asleep only if its timer is set and nothing is urgent."""
        is_urgent = op.successors or op.finish_by or outcomes[0].broken
        runner.outcomes.append(outcomes.pop())
        if self._is_halted:
            runner.outcomes.clear()
        elif is_urgent or runner.cancel_timer is None or not runner.has_more_to_do():
            self._from_thread(self._collect, runner)

    def _set_timer(self, runner: Runner) -> None:
        """The next function may block, and must not keep an earlier one's caller waiting."""
        if len(runner.ahead) > 1 and runner.cancel_timer is None:
            collect = partial(self._enter, self._collect, runner)
            runner.cancel_timer = self._loop.call_later(RUN_SECONDS, collect)

    def _from_thread(self, action: Callable[..., None], news: object) -> None:
        self._loop.call_from_anywhere(partial(self._enter, action, news))

    # Coming back

    def _collect(self, runner: Runner) -> None:
        # First, so that an outcome which comes too late for this wakes the loop again.
        cancel_timer, runner.cancel_timer = runner.cancel_timer, None
        if cancel_timer is not None:
            cancel_timer()
        has_moved = bool(runner.outcomes)
        while runner.outcomes:
            outcome = runner.outcomes.popleft()
            if outcome.broken is not None:
                self._on_fault(translated(outcome.broken, DeviceFault))  # type: ignore[arg-type]
                return
            self._returned(runner, outcome)
        if has_moved:
            self._set_timer(runner)

    def _returned(self, runner: Runner, outcome: Outcome) -> None:
        op, now = runner.running, perf_counter()
        assert op is not None
        runner.note_returned(op, outcome.ended_at - outcome.began_at)
        self._charge(op, outcome)
        if outcome.raised is None:
            _call_of(op).result = outcome.value
        else:
            self._failures.raised(op, outcome.raised)
        if outcome.event is None:
            self._end(op, now)
        else:
            del self._ledger.flights[-op.serial]
            stream = self._dispatcher.choose_stream(op, now)
            if self._timekeeper is None:
                ticket = self._pump.watch(outcome.event)
            else:
                handle = runner.thread.streams[op.account.part].handle
                ticket = self._timekeeper.watch(outcome.event, handle, outcome.ended_at)
            self._ledger.add_flight(op, ticket, now)
            self._dispatcher.hand_over(op, stream, ticket, now)

        while runner.ahead and runner.ahead[0].is_due_to_leave(now):
            if not self._failures.turn_away(runner.ahead[0]):  # it began while it was still wanted
                break
        if runner.ahead:
            self._start(runner.ahead.pop(0), runner, now)
        else:
            runner.running = None

    def _charge(self, op: Op, outcome: Outcome) -> None:
        seconds = outcome.ended_at - outcome.began_at
        if self._reporter.timing:  # what it has left on the device is added when that ends
            op.device_span = outcome.began_at, seconds
        if self._timekeeper is not None:
            self._dispatcher.charge_function(
                op, outcome.began_at, outcome.ended_at, outcome.working
            )
            # Tenants share the thread's time as well as the device's.
            self._runners.backlog_for(op).held.charge(op.account, op.urgency, seconds)

    def _end(self, op: Op, now: float) -> None:
        """It has left nothing on the device."""
        del self._ledger.flights[-op.serial]
        self._ledger.oldest_flight_since = now
        self._dispatcher.complete_on_host(op, now)


def _is_due_to_leave(op: Op) -> bool:
    """For a call's thread to ask."""
    return op.is_due_to_leave(perf_counter())


def _leave(backlog: Backlog, link: Link) -> None:
    backlog.held.remove(link, False)


def _call_of(op: Op) -> Call:
    call = op.work
    assert isinstance(call, Call)
    return call
