"""Learning from what the pump measured, and charging tenants for it."""

from __future__ import annotations

from typing import Final

from ..dispatch.job import Job
from .flights import Flight
from .ledger import Ledger
from .pieces import MANY

LEAST: Final = 2e-6
"""No job takes fewer seconds than this, though it may never be seen running."""
OVERRUN: Final = 0.001


class Meter:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def expect(self, flight: Flight, fraction: float, now: float) -> None:
        """Unless it is measured, a flight is taken to run as expected."""
        estimate = flight.estimate
        flight.handed_at = now
        flight.ended_at = 0.0
        flight.ran = flight.charged = estimate.expected * fraction
        if flight.is_brief:
            if self._ledger.heads:
                flight.charged *= estimate.width
            return
        flight.part = estimate.footprint.part
        flight.rank = flight.stream.level.rank
        flight.fraction = fraction
        flight.width = estimate.width
        flight.is_known = estimate.is_known
        flight.low = estimate.low * fraction
        flight.expected = estimate.expected * fraction
        flight.high = estimate.high * fraction
        self._ledger.take_off(flight, now)

    def measure(self, flight: Flight, start: float, end: float) -> None:
        """It could have begun at `start`. Call this in the order of their ends."""
        ledger, span = self._ledger, end - start
        if not flight.is_brief:
            ledger.land(flight, end)
            flight.ended_at = end
            if self._attribute(flight, span):
                self._learn(flight)
        elif ledger.is_crowded(end) or start < ledger.crowded_until > end - OVERRUN:
            return  # it may only have been waiting for room
        elif flight.is_timed:
            flight.ran = flight.charged = max(end - max(start, ledger.crowded_until), LEAST)
            flight.estimate.learn(flight.ran)
        else:  # the pump saw it run far past its time
            flight.estimate.forget()
            if not flight.may_have_waited:
                flight.ran = flight.charged = end - max(start, ledger.crowded_until)

    def charge(self, flight: Flight, now: float) -> None:
        """It is over. Until now, `charged` has been what it would cost if the clock allowed."""
        if not flight.ended_at:
            flight.ended_at = now
            if not flight.is_brief:  # it was refused, and never ran
                self._ledger.land(flight, self._ledger.time)
                flight.ran = flight.charged = 0.0
        flight.charged = self._ledger.charge(flight.charged, now)
        flight.account.device_time += flight.charged
        if flight.pieces is not None:
            flight.pieces.ran += flight.ran
            flight.pieces.charged += flight.charged

    def charge_function(self, job: Job, began: float, ended: float, working: float) -> float:
        """What a function runs on the device before it returns cannot be seen.

        So it pays for the time that it was working while no other work was there.
        """
        ledger = self._ledger
        unclaimed = 0.0 if ledger.heads else ended - max(began, ledger.time)
        job.charged = ledger.charge(min(unclaimed, working), ended)
        job.account.device_time += job.charged
        return job.charged

    def total(self, job: Job, last: Flight) -> None:
        """Write down what the whole job came to, once its last flight has been charged."""
        pieces = last.pieces
        since, ran, charged = last.handed_at, last.ran, last.charged
        if pieces is not None:
            since, ran, charged = pieces.since, pieces.ran, pieces.charged
        job.charged = max(job.charged, 0.0) + charged
        job.device_wait = max(last.ended_at - since - ran, 0.0)
        job.account.device_wait += job.device_wait

    def _attribute(self, flight: Flight, span: float) -> bool:
        """Set what it ran for and costs. False means that this says nothing new of its length."""
        price = flight.accrued / flight.progress if flight.progress else flight.width
        # Hidden: it ended beside a job that was thought to leave it no room.
        is_hidden = not flight.rate and not flight.was_stalled
        if flight.was_stalled:
            flight.ran = span
        elif not is_hidden:
            flight.ran = min(span, flight.progress)
        elif flight.is_known:
            flight.ran = min(span, max(flight.progress, flight.expected))
        else:  # it is short, if it fitted in beside the last blocks of one kernel
            flight.ran = span if self._ledger.has_gaps() else flight.progress
        flight.ran = max(flight.ran, LEAST)
        flight.charged = flight.ran * price
        return not is_hidden or not flight.is_known or span < flight.expected

    def _learn(self, flight: Flight) -> None:
        pieces = flight.pieces
        if pieces is None or pieces.total >= MANY:
            flight.estimate.learn(flight.ran / flight.fraction)
        elif flight.is_last:
            flight.estimate.learn(flight.ran + pieces.ran)
