"""The dispatcher for a pump that measures time."""

from __future__ import annotations

from collections.abc import Sequence

from ..dispatch.dispatcher import UNTIMED, Dispatcher
from ..dispatch.estimates import Estimate
from ..dispatch.job import Job
from ..dispatch.streams import Level, Stream
from ..fairness.accounts import Account, Accounts
from ..graph.graph import Graph
from ..graph.node import HOST
from ..lines import Line
from . import deadlines
from .fairness import Fairness
from .flights import FOR_EVER, Flight, Pieces, TimedStream
from .horizon import Horizon
from .ledger import Ledger
from .meter import Meter
from .parts import SHARED, Layout, Part
from .pieces import commands_of
from .placement import Placement
from .producers import Follow
from .stalls import Stalls
from .traffic import Traffic
from .verdicts import GO, WAIT, YIELD


class TimedDispatcher(Dispatcher):
    """The engine must also empty `traffic.producers.due`, and `review` by `horizon.wake_at`."""

    def __init__(
        self,
        graph: Graph,
        accounts: Accounts,
        layouts: Sequence[Layout],
        max_in_flight: int,
        hardware_queues: int,
        times_all: bool,
    ) -> None:
        Dispatcher.__init__(self, graph, max_in_flight)
        self._parts: list[Part] = []
        first_index = 0
        for layout in layouts:
            self._parts.append(Part(layout, first_index, accounts))
            first_index += sum(map(len, layout.streams))
        self._ledger = Ledger([layout.size for layout in layouts])
        self.horizon = Horizon(self._ledger)
        self.meter = Meter(self._ledger)
        self.stalls = Stalls(self.horizon)
        self.traffic = Traffic(graph, self._ledger, self.horizon, hardware_queues)
        self._placement = Placement(self.window, self.horizon, self.traffic)
        self._fairness = Fairness(self.horizon)
        self._times_all = times_all
        self._started = 0  # calls whose functions have not returned
        self._is_passing = False  # the last job to be let through found the window full

    # Going in

    def admit(self, job: Job, now: float) -> bool:
        self._graph.add(job)
        job.urgency = job.priority
        part = self._part_of(job)
        is_ready = not job.unreleased and not self._graph.is_doomed(job)
        may_skip_queue = is_ready and not part.queue.count and not job.finish_by and _is_brief(job)
        if may_skip_queue and self._decide(job, part, now) == GO:
            return True

        part.shares.now = now
        self.enqueue(job)
        ahead = self._fairness.join(job) if is_ready or _waits_only_for_staging(job) else 0.0
        if job.finish_by and self._is_late_behind(job, ahead, now):
            self._give_up(job, part)
        return False

    def enqueue(self, job: Job) -> None:
        self._part_of(job).queue.add(job)
        self.count += 1

    def is_late(self, job: Job, now: float) -> bool:
        return self._is_late_behind(job, 0.0, now)

    def _is_late_behind(self, job: Job, queued_ahead: float, now: float) -> bool:
        if now >= job.finish_by:
            return True
        if not self.window.used or not deadlines.own_time(job):
            return False
        return deadlines.is_hopeless(job, self.horizon, queued_ahead, now)

    def last_start(self, job: Job) -> float:
        return job.finish_by - deadlines.own_time(job)

    def next(self, now: float) -> Job | None:
        ready = self._graph.ready
        if ready:
            for node in ready:
                assert isinstance(node, Job)
                self._wake(node, now)
            del ready[:]
        may_have_lent = self.count > 0
        while may_have_lent:  # urgency, to a job in a part that has been looked at already
            may_have_lent = False
            for part in self._parts:
                if not part.shares.count:
                    continue
                loans = part.queue.loans
                job = self._next_in(part, now)
                if job is not None:  # a refusal may have doomed it since it became ready
                    return None if job.pieces is None and self._graph.is_doomed(job) else job
                may_have_lent |= part.queue.loans != loans
        return None

    def _next_in(self, part: Part, now: float) -> Job | None:
        queue = part.queue
        job = queue.overdue(now)
        is_neglected = job is not None and job.urgency < part.shares.top and not job.finish_by
        if job is not None and is_neglected and self._decide(job, part, now) == GO:
            return job

        while (job := queue.first()) is not None:
            if job.finish_by and job.pieces is None and self.is_late(job, now):
                self._give_up(job, part)
                continue
            verdict = self._decide(job, part, now)
            if verdict == GO:
                return job
            if verdict == WAIT:
                break
            if verdict == YIELD:
                part.shares.pause(queue.line_of(job))
            else:
                self._fairness.leave(job)
                queue.park(job, self._placement.aside)
        return None

    def _decide(self, job: Job, part: Part, now: float) -> int:
        placement, estimate, window = self._placement, job.estimate, self.window
        if estimate is None:
            goes_at_once = not job.unfinished and window.used < window.largest
            return GO if goes_at_once or window.has_room(job.urgency) else WAIT
        placement.size_up(job, estimate, now)
        self._is_passing = False
        level = part.streams.level(job.urgency)
        verdict = placement.follow_predecessors(job, level, now)
        if verdict == GO:
            verdict = placement.follow_producers(job)
        if verdict == GO:
            verdict = placement.count(job, level)
        if verdict == GO and (not placement.is_brief or job.finish_by):
            verdict = self._find_room(job, estimate, part, now)
        return placement.choose(job, part, level, now) if verdict == GO else verdict

    def _find_room(self, job: Job, estimate: Estimate, part: Part, now: float) -> int:
        horizon, index, is_brief = self.horizon, estimate.footprint.part, self._placement.is_brief
        seconds = estimate.high * self._placement.steps / commands_of(job)
        if self.stalls.holds_back and seconds > horizon.seconds / 2:
            return YIELD
        is_in_line = not is_brief and job.turn is not None
        if is_in_line and self._fairness.must_yield(index, part.queue.line_of(job), now):
            self.traffic.doubt(now)
            return WAIT
        if not horizon.is_full(estimate, job.urgency, now):
            return GO
        self.traffic.doubt(now)
        if job.finish_by and job.pieces is None and horizon.longest(now) >= FOR_EVER:
            return WAIT  # nobody knows when it would begin
        self._is_passing = not estimate.is_brief
        if estimate.is_brief or self._fairness.may_pass(job, seconds):
            return GO
        return self._placement.wait_for_room(job, now)

    def _give_up(self, job: Job, part: Part) -> None:
        self._fairness.leave(job)
        part.queue.park(job, None)
        self.late.append(job)

    # Handing over

    def choose_stream(self, job: Job, now: float) -> Stream:
        placement, estimate = self._placement, job.estimate
        if job.has_started and job.pieces is None:  # a call, whose function has returned
            placement.resume(job)
            self._is_passing = False
        assert placement.stream is not None and estimate is not None
        self.steps = placement.steps
        self.forecast = UNTIMED
        if not placement.is_brief or self._times_all or estimate.is_due():
            self.forecast = estimate.expected * self.steps / commands_of(job)
            self.spares_events = not (placement.may_block or placement.stream.is_blocked)
        return placement.stream

    def hand_over(self, job: Job, stream: Stream | None, ticket: int, now: float) -> None:
        part = self._part_of(job)
        self._open(now)
        self.window.take(job.urgency, job.weight)
        if stream is not None:
            job.flight = self._take_off(job, part, ticket, now)
        if job.age is not None:
            self._dequeue(job, part, True)
        self._graph.hand_over(job, stream, ticket)

    def hand_over_piece(self, job: Job, ticket: int, now: float) -> Flight:
        """The pump has taken `steps` commands, and more are left. The job stays in the queue."""
        part = self._part_of(job)
        if job.age is None:
            self.enqueue(job)
        if job.pieces is None:
            job.pieces = Pieces(job.weight, now)
            self._graph.start(job)
        self._open(now)
        self.window.take(job.urgency, self.steps)
        flight, pieces = self._take_off(job, part, ticket, now), job.pieces
        pieces.issued += self.steps
        pieces.stream, pieces.ticket = flight.stream, ticket
        job.weight -= self.steps
        job.producers = ()
        return flight

    def own_stream(self, handle: int, priority: int, index: int) -> Stream:
        return Level(priority, [handle], TimedStream, index).streams[0]

    def start(self, job: Job, now: float) -> None:
        part = self._part_of(job)
        if job.age is None:
            self.enqueue(job)
        self._wake(job, now)  # it stepped out of line, if it was held for its thread
        self._fairness.bill_ahead(job, part.queue.line_of(job), part.shares, now)
        self._dequeue(job, part, True)
        self._open(now)
        self._started += 1
        self._graph.start(job)

    def charge_function(self, job: Job, began: float, ended: float, working: float) -> None:
        self._fairness.bill_more(job, self.meter.charge_function(job, began, ended, working))

    def complete_on_host(self, job: Job, now: float) -> None:
        self._started -= 1
        self._fairness.settle_ahead(job, self._part_of(job).shares, now)
        job.device_wait = 0.0
        self._graph.complete(job)

    def _open(self, now: float) -> None:
        if not self.window.used and not self._started:
            self._ledger.open(now)
            self.traffic.progress_at = now

    def _take_off(self, job: Job, part: Part, ticket: int, now: float) -> Flight:
        placement, estimate = self._placement, job.estimate
        assert placement.stream is not None and estimate is not None
        flight = Flight.__new__(Flight)
        flight.account = job.account
        flight.estimate = estimate
        flight.stream = placement.stream
        flight.ticket = ticket
        flight.urgency = job.urgency
        flight.weight = self.steps
        flight.pieces = job.pieces
        flight.is_last = self.steps == job.weight
        flight.is_brief = placement.is_brief
        flight.is_opaque = estimate.footprint.is_opaque
        flight.is_timed = self.forecast != UNTIMED
        flight.line = None
        self.meter.expect(flight, 1.0 if job.pieces is None else self.steps / commands_of(job), now)
        self.traffic.add(job, flight, placement.awaited, self._times_all and not self.spares_events)
        part.streams.occupy(flight.stream, ticket, now)
        flight.passed = 0.0
        if job.billed_to is not None:
            self._started -= 1
            self._fairness.bill_the_rest(job, flight)
        elif job.age is not None:
            flight.passed = flight.high if self._is_passing and not flight.is_brief else 0.0
            self._fairness.bill(flight, part.queue.line_of(job), part.shares, now)
        return flight

    # Coming back

    def complete(self, job: Job, now: float) -> None:
        if job.flight is None:
            self.window.give_back(job.urgency, job.weight)
        else:
            self.land(job.flight, now)
            self.meter.total(job, job.flight)
            job.flight = job.pieces = None
        self._graph.complete(job)

    def land(self, flight: Flight, now: float) -> None:
        part: Part = self._parts[flight.estimate.footprint.part]
        self.window.give_back(flight.urgency, flight.weight)
        self.meter.charge(flight, now)
        part.streams.vacate(flight.stream, flight.ticket, now)
        self.traffic.remove(flight, now)
        if flight.line is not None:
            self._fairness.settle(flight, flight.line, part.shares, now)
        if not flight.is_brief:
            self.horizon.adapt(flight.is_known and part.shares.count > 0 and not self._ledger.heads)

    def end_follow(self, follow: Follow, now: float) -> None:
        self.traffic.end_follow(follow, now)
        self._unpark(follow.parked, now)

    def review(self, now: float) -> None:
        self.horizon.wake_at = FOR_EVER
        self._fairness.looked_at = now
        for parked in self.traffic.review(now):
            self._unpark(parked, now)
        if self.stalls.count:
            self.stalls.review(now)
        for part in self._parts:
            if part.queue.count:
                part.queue.ration_loans()
            part.shares.resume()
            if not (self.count or self.window.used or self._started):
                part.shares.forget_idle()

    def kill(self, job: Job) -> None:
        self._dequeue(job, self._part_of(job), False)
        self._graph.kill(job)

    def clear(self) -> None:
        for part in self._parts:
            part.queue.clear()
            part.shares.forget_idle()
        self.traffic.producers.clear()
        self.count = 0
        self.late.clear()

    def first_in_turn(self, accounts: list[Account], priority: int) -> Account:
        shares = self._parts[accounts[0].part].shares
        tags = [shares.tag_of(account, priority) for account in accounts]
        return accounts[tags.index(min(tags))]

    def move_charge(self, payer: Account, user: Account, priority: int, seconds: float) -> None:
        payer.device_time -= seconds
        user.device_time += seconds
        self._parts[payer.part].shares.move_charge(payer, user, priority, seconds)

    def _part_of(self, job: Job) -> Part:
        part: Part = self._parts[SHARED if job.estimate is None else job.estimate.footprint.part]
        return part

    def _dequeue(self, job: Job, part: Part, served: bool) -> None:
        self._fairness.leave(job)
        part.queue.remove(job, served)
        self.count -= 1

    def _unpark(self, parked: Line, now: float) -> None:
        while parked.last is not None:  # each goes to the front, so they keep their order
            self._wake(parked.last.item, now)

    def _wake(self, job: Job, now: float) -> None:
        part = self._part_of(job)
        part.shares.now = now
        part.queue.wake(job)


def _is_brief(job: Job) -> bool:
    return job.estimate is None or job.estimate.is_brief


def _waits_only_for_staging(job: Job) -> bool:
    return job.unreleased == 1 and job.blockers is not None and job.blockers[0].kind == HOST
