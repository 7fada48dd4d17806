"""The engine's extra duties when the device is shared by time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

from ..._plan.dispatch.dispatcher import UNTIMED
from ..._plan.timing.dispatcher import TimedDispatcher
from ..._plan.timing.flights import FOR_EVER, Flight
from ..._plan.timing.producers import Follow
from ...backend import Command
from ...backend._pump import MeasuringPump
from ..aio.loops import Callback, Loop
from ..work.forecasts import Forecasts
from .op import Op

WORTH_POLLING = 0.0003
"""An event loop's timer cannot be set for so few seconds."""


class Timekeeper:
    """Work that is to be timed, or cut into pieces, is issued to this in place of the pump."""

    def __init__(
        self, dispatcher: TimedDispatcher, forecasts: Forecasts, pump: MeasuringPump, loop: Loop
    ) -> None:
        self.dispatcher = dispatcher
        self.forecasts = forecasts
        self._horizon = dispatcher.horizon
        self._due = dispatcher.traffic.producers.due
        self._pump = pump
        self._loop = loop
        self._pieces: dict[int, Flight] = {}  # by ticket: those that are not their op's last
        self._follows: dict[int, Follow] = {}
        self._commands: dict[Op, Sequence[Command]] = {}  # of the ops that are in pieces
        self._op: Op | None = None  # that is being issued
        self._timer_at = FOR_EVER
        self._cancel_timer: Callback | None = None
        self.on_timer: Callable[[], object] = lambda: None

    # Handing over

    def issue(self, op: Op, stream: int, waits: Sequence[int], overlaps: bool) -> int:
        """Give the pump the op's next `dispatcher.steps` commands."""
        assert op.work is not None
        op.work.producers = op.producers  # less those that have been waited for on the host
        if self.dispatcher.forecast == UNTIMED:
            return op.work.issue(self._pump, stream, waits, overlaps)
        self._op = op
        try:
            if op.pieces is not None:
                return self.submit(stream, self._commands.pop(op), waits, ())
            return op.work.issue(self, stream, waits, overlaps)  # type: ignore[arg-type]
        finally:
            self._op = None

    def submit(
        self, stream: int, commands: Sequence[Command], waits: Sequence[int], producers: Any
    ) -> int:
        op, dispatcher = self._op, self.dispatcher
        assert op is not None
        if op.failure is not None:  # an earlier piece was refused
            commands, dispatcher.steps = (), op.weight
        elif dispatcher.steps < op.weight:
            first = 0 if op.pieces is None else op.pieces.issued
            op.weight = len(commands) - first  # until now it was only about that many
            dispatcher.steps = min(dispatcher.steps, op.weight)
            if dispatcher.steps < op.weight:
                self._commands[op] = commands
            commands = commands[first : first + dispatcher.steps]
        elif op.pieces is not None:
            commands = commands[op.pieces.issued :]
        forecast, spares_events = dispatcher.forecast, dispatcher.spares_events
        return self._pump.submit_timed(stream, commands, waits, producers, forecast, spares_events)

    def watch(self, event: int, stream: int, since: float) -> int:
        """For a call, once the dispatcher has chosen its stream."""
        return self._pump.watch_timed(event, stream, since, self.dispatcher.forecast)

    def took_piece(self, op: Op, ticket: int, now: float) -> bool:
        """After `issue`: whether the op has commands left, and so stays with the dispatcher."""
        if self.dispatcher.steps >= op.weight:
            return False
        self._pieces[ticket] = self.dispatcher.hand_over_piece(op, ticket, now)
        return True

    # Coming back

    def complete(self, ticket: int, now: float) -> None:
        """For a ticket that is not an op's last."""
        if ticket in self._pieces:
            self.dispatcher.land(self._pieces.pop(ticket), now)
        else:
            self.dispatcher.end_follow(self._follows.pop(ticket), now)

    def refused(self, ticket: int) -> bool:
        """Deal with a refusal, unless it is an op's. Each op will meet the same one for itself."""
        if ticket not in self._follows:
            return False
        self._follows[ticket].was_refused = True
        self._pump.resume(())
        return True

    def measure(self, flights: dict[int, Op]) -> None:
        """Before the ops of the last poll are completed."""
        times = self._pump.times()
        if len(times) > 1:
            times.sort()
        for end, start, ticket in times:
            flight = self._pieces.get(ticket)
            if flight is None and (op := flights.get(ticket)) is not None:
                flight = op.flight
            if flight is not None:
                self.dispatcher.meter.measure(flight, start, end)

    def is_due(self) -> bool:
        """Whether the dispatcher will want a review so soon that the loop should not sleep."""
        wake_at = self._horizon.wake_at
        return wake_at < FOR_EVER and wake_at < perf_counter() + WORTH_POLLING

    def arrange(self, now: float) -> None:
        """The engine has done all that it can. Ask for the news that would let it do more."""
        while self._due:
            follow = self._due.pop()
            self._follows[self._pump.follow(follow.producers)] = follow
        if self._horizon.wake_at < self._timer_at:
            self.stop_timer()
            self._timer_at = self._horizon.wake_at
            self._cancel_timer = self._loop.call_later(max(self._timer_at - now, 0), self._ring)

    def stop_timer(self) -> None:
        if self._cancel_timer is not None:
            self._cancel_timer()
        self._cancel_timer, self._timer_at = None, FOR_EVER

    def halt(self) -> None:
        self.stop_timer()
        self._commands.clear()

    def _ring(self) -> None:
        self._cancel_timer, self._timer_at = None, FOR_EVER
        self.on_timer()
