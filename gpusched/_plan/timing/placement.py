"""Whether a job goes to the device now, and on which stream."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from ..dispatch.estimates import Estimate
from ..dispatch.job import Job
from ..dispatch.streams import Level
from ..dispatch.window import Window
from ..graph.waits import with_wait
from ..lines import Line
from .flights import WIDE, Pieces, TimedStream
from .horizon import LONGEST_GUESS, Horizon
from .parts import Part
from .pieces import MANY, PIECE, commands_of, next_steps
from .producers import BUSY_AFTER, Follow
from .traffic import Traffic
from .verdicts import GO, PARK, WAIT, YIELD


class Placement:
    """Each step leaves what it found in the attributes, for the next and for the hand-over."""

    def __init__(self, window: Window, horizon: Horizon, traffic: Traffic) -> None:
        self._window = window
        self._horizon = horizon
        self._traffic = traffic
        self._producers = traffic.producers
        self._hardware = traffic.hardware
        self._busy = traffic.busy

        self.steps = 0  # how many of the job's commands are to go
        self.is_brief = self._is_opaque = False
        self.stream: TimedStream | None = None
        self.awaited: TimedStream | None = None  # one with a predecessor that has not finished
        self._producer: Hashable = None
        self.may_block = False  # there is a hardware queue for it
        self.aside: Line | None = None
        self._needs_idle_stream = False

    def size_up(self, job: Job, estimate: Estimate, now: float) -> None:
        if not estimate.samples:
            estimate.refresh()
        self.steps = job.weight
        if job.weight > 1 and job.is_divisible:
            self.steps = next_steps(job, estimate, self._horizon.seconds)
        self.is_brief = estimate.is_brief and self.steps == job.weight and job.pieces is None
        # Beside another tenant's long kernels, a brief one's share depends on its being timed too.
        if estimate.width >= WIDE and self.is_brief and now < self._traffic.long_until:
            self.is_brief = id(job.account) == self._traffic.long_owner
        self._is_opaque = estimate.footprint.is_opaque
        pieces: Pieces | None = job.pieces
        if pieces is not None:  # the last piece stands for all that it waited for
            job.frontier = with_wait(None, pieces.stream, pieces.ticket)

    def resume(self, job: Job) -> None:
        """For a job that was let through earlier, and has its own stream."""
        self.stream, self.awaited = job.own_stream, None
        self.steps = job.weight
        self.is_brief = False
        self.may_block = True

    def follow_predecessors(self, job: Job, level: Level, now: float) -> int:
        self.stream = self.awaited = None
        wait = job.frontier
        while wait is not None:
            other: TimedStream = wait.stream
            if wait.ticket > other.finished:
                self.awaited = other
                # Whatever has a job behind it was near its end when that one was handed over.
                if wait.ticket == other.tail:
                    if not job.is_eager and self._horizon.is_far(other, now):
                        return self._park(other, True)
                    if other.level is level:  # right behind it, the job needs no event
                        self.stream = other
            wait = wait.next
        return GO

    def follow_producers(self, job: Job) -> int:
        """Long work does not join others on the device in what may be a long wait."""
        self._producer = self._producers.check(job) if job.producers else None
        if self._producer is None or self.is_brief or self._producer not in self._producers.open:
            return GO
        if not self._producers.can_follow(job, self._producer):
            return GO
        follow: Follow = self._producers.open[self._producer]
        self.aside = follow.parked
        return PARK

    def count(self, job: Job, level: Level) -> int:
        """Brief work is limited by its number alone. A full window leaves no stream unused."""
        window = self._window
        self._needs_idle_stream = False
        if window.has_room(job.urgency) or (
            job.pieces is not None and window.used < window.size + PIECE
        ):
            return GO
        if window.used >= window.largest or job.is_cooperative or not level.idle:
            return WAIT
        if self.awaited is not None:
            return self._park(self.awaited, False)
        self._needs_idle_stream = True
        return GO

    def wait_for_room(self, job: Job, now: float) -> int:
        """A call that is behind a long one lets launches by, since they may find room."""
        stream: TimedStream | None = job.own_stream
        if stream is not None and self._horizon.remaining(stream, now) >= LONGEST_GUESS:
            return self._park(stream, self._horizon.is_far(stream, now))
        return WAIT

    def choose(self, job: Job, part: Part, level: Level, now: float) -> int:
        must_wait = self.awaited is not None or self._producer is not None
        may_block = self.may_block = self._hardware.has_one_for(level, level.rank, job.account)
        if job.own_stream is not None:
            if self._would_overtake(job, job.own_stream):
                return self._park(job.own_stream, False)
            return self._take_own(job.own_stream, job, may_block, now)
        if job.is_cooperative:  # two grids that each need the whole device must not interleave
            first: Any = part.streams.level(0).streams[0]
            return self._take_own(first, job, may_block, now)

        stream = self.stream
        if stream is None and not self.is_brief and not self._needs_idle_stream:
            stream = self._behind_wide_work(job, level, now)
        if self.steps > 1 and not self.is_brief and self._would_block_copies(job, stream):
            self.steps = 1
        if stream is not None and (may_block or stream.is_blocked):
            self.stream = stream
            return GO
        idle = self.stream = self._idle(job, part, level)
        if idle is not None and (may_block or not (must_wait or self.steps > 1 or self._is_opaque)):
            return GO
        if not self._needs_idle_stream and (self.is_brief or (idle is None and stream is None)):
            stream = self._lightest(job, level, may_block, idle is None, now)
            if stream is not None:
                self.stream = stream
                return GO
        stream = self._behind_its_like(job, level, now)
        if stream is not None and self._needs_idle_stream:  # the window will soon have room
            self._horizon.wake_by(stream.progress_at + BUSY_AFTER)
            return YIELD
        if stream is not None:
            self.stream = stream
            return GO
        if idle is None and self.awaited is None:
            return YIELD if level.idle else WAIT
        return self._avoid_blocking(job, now)

    def _behind_its_like(self, job: Job, level: Level, now: float) -> TimedStream | None:
        """A short batch or replay would rather follow its tenant's moving work than wait here."""
        estimate = job.estimate
        is_many = self.steps >= MANY or self._is_opaque
        if not is_many or job.pieces is not None or estimate is None:
            return None
        if estimate.high > self._horizon.seconds / 2:
            return None
        best: TimedStream | None = None
        for stream in self._hardware.blocked:
            is_own = stream.level is level and stream.owner is job.account
            is_lighter = is_own and (best is None or stream.load < best.load)
            is_moving = is_lighter and now - stream.progress_at < BUSY_AFTER
            if is_moving and self._is_open(stream) and not self._horizon.is_far(stream, now):
                best = stream
        return best

    def _would_block_copies(self, job: Job, stream: TimedStream | None) -> bool:
        estimate = job.estimate
        if estimate is None or not estimate.footprint.copying or not job.is_divisible:
            return False
        is_long = estimate.high * self.steps > self._horizon.seconds * commands_of(job)
        if stream is not None and stream.tail_flight is not None and stream.tail_flight.weight > 1:
            return False  # that stream takes one already
        return is_long and not self._hardware.has_one_for_copies()

    def _would_overtake(self, job: Job, stream: TimedStream) -> bool:
        """Whether a call would pass an earlier one of its tenant's that waits for their stream."""
        link = stream.parked.last
        while link is not None:
            other: Job = link.item
            is_peer = other.account is job.account and other.urgency >= job.urgency
            if is_peer and other.serial < job.serial and other.own_stream is stream:
                return True
            link = link.ahead
        return False

    def _take_own(self, stream: TimedStream, job: Job, may_block: bool, now: float) -> int:
        self.stream = stream
        if may_block or stream.is_blocked:
            return GO
        return self._park(stream, False) if stream.load else self._avoid_blocking(job, now)

    def _avoid_blocking(self, job: Job, now: float) -> int:
        """There is an idle stream, but no hardware queue for it: wait on the host instead."""
        self._traffic.doubt(now)
        if self.awaited is not None:
            return self._park(self.awaited, False)
        if self._producer is not None and self._producers.can_follow(job, self._producer):
            if self._needs_idle_stream and now - self._traffic.progress_at < BUSY_AFTER:
                self._horizon.wake_by(self._traffic.progress_at + BUSY_AFTER)
                return WAIT  # the window is moving, and will soon have room
            self.aside = self._traffic.follow(job.producers, now)
            return PARK
        if job.is_divisible and self.steps > 1:
            self.steps = 1
            self.is_brief = False
        elif (self.steps > 1 or self._is_opaque) and self._hardware.is_none_left():
            return YIELD
        return GO

    def _behind_wide_work(self, job: Job, level: Level, now: float) -> TimedStream | None:
        """Kernels that fill the device go on one stream, as they cannot overlap anyway.

        On separate streams they would all be waiting for room, ahead of any short job that came.
        """
        if self._is_opaque or job.estimate is None or job.estimate.width < WIDE:
            return None
        best: TimedStream | None = None
        for stream in self._busy:
            last = stream.tail_flight
            if stream.level is not level or last is None or last.width < WIDE or last.is_opaque:
                continue
            if stream.owner is not job.account and job.estimate.high < self._horizon.seconds:
                continue  # on a stream of its own, nothing that comes later can pass it
            is_later = best is None or stream.tail > best.tail
            if is_later and self._is_open(stream) and not self._horizon.is_far(stream, now):
                best = stream
        return best

    def _idle(self, job: Job, part: Part, level: Level) -> TimedStream | None:
        if not level.idle:
            return None
        if len(level.idle) <= part.spare and self._streams_of(job.account, level):
            return None
        idle: TimedStream = level.idle[-1]  # type: ignore[assignment]
        return idle

    def _lightest(
        self, job: Job, level: Level, may_block: bool, may_be_long: bool, now: float
    ) -> TimedStream | None:
        streams = self._busy if may_block else self._hardware.blocked
        if self.is_brief and streams:  # take them in turn, in runs that are long enough to fold
            stream = streams[job.serial // 8 % len(streams)]
            is_moving = not stream.flights and now - stream.progress_at < BUSY_AFTER
            if is_moving and stream.level is level and self._is_open(stream):
                return stream

        best: TimedStream | None = None
        lightest = 0
        for stream in streams:
            if stream.level is not level or not self._is_open(stream):
                continue
            if stream.flights and (not may_be_long or self._horizon.is_far(stream, now)):
                continue
            if not self.is_brief and self._would_evict(job, stream):
                continue
            load = stream.load + (
                self._window.largest if now - stream.progress_at > BUSY_AFTER else 0
            )
            if best is None or load < lightest:
                best, lightest = stream, load
        if best is None and may_be_long:
            self._traffic.doubt(now)
        return best

    def _would_evict(self, job: Job, stream: TimedStream) -> bool:
        """Whether a tenant that has a stream would take another tenant's only one."""
        if stream.owner is job.account or self._streams_of(stream.owner, stream.level) > 1:
            return False
        return self._streams_of(job.account, stream.level) > 0

    def _streams_of(self, account: object, level: Level) -> int:
        count = 0
        for stream in self._busy:
            if stream.level is level and stream.owner is account:
                count += 1
        return count

    def _is_open(self, stream: TimedStream) -> bool:
        """Whether it waits for no framework's stream that the job does not wait for too."""
        if stream.producer is None or stream.producer == self._producer:
            return True
        return self.awaited is not None and stream.producer == self.awaited.producer

    def _park(self, stream: TimedStream, is_far: bool) -> int:
        self.aside = self._traffic.park_on(stream, is_far)
        return PARK
