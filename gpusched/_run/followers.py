"""Ops of our own that follow a user's: a drain, a hand-off, the watch on a launch event."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from .._describe.errors import GpuSchedError
from .._plan.node import NO_OP, Node
from .._plan.streams import waits
from ..backend import Pump
from . import awaiting
from .memory import EventLease
from .op import Op, new_op

if TYPE_CHECKING:
    from .intake import Intake


async def drain(intake: Intake) -> None:
    marker = _follower(0)
    marker.kind = NO_OP
    intake.engine.admit(marker, [op.last_node() for op in intake.engine.live])
    await awaiting.outcome(intake, marker)


async def hand_off(intake: Intake, op: Op, stream: object) -> None:
    intake.check_open()
    producer = intake.composer.producer(stream, "hand_off")
    signal = _follow(intake, op, lambda pump, job: pump.signal(producer[0], waits(job, None)))
    await _outcome(intake, signal, op)


def admit_with_events(intake: Intake, op: Op, after: Sequence[Node]) -> None:
    assert op.escort is not None
    named, leases = op.escort.recipe.events, op.escort.events
    intake.engine.admit(op, after)
    for index, event in enumerate(named):
        event._source = Firing(intake, op, leases, index)


class Firing:
    """What a `LaunchEvent` stands for: one launch's recording of one backend event."""

    def __init__(self, intake: Intake, op: Op, leases: list[EventLease], index: int) -> None:
        self._intake = intake
        self._op = op
        # `leases` is filled before `op` is handed over, and the watch holds it until it is done.
        self._watch = _follow(intake, op, lambda pump, _: pump.watch(leases[index].handle))

    @property
    def fired(self) -> bool:
        return self._watch.settled and self._watch.failure is None and self._op.failure is None

    async def wait(self) -> None:
        await _outcome(self._intake, self._watch, self._op)


def _follower(priority: int) -> Op:
    follower = new_op("the wait", priority, None)
    follower.is_counted = False
    return follower


def _follow(intake: Intake, leader: Op, job: Callable[[Pump, Op], int]) -> Op:
    follower = _follower(leader.priority)
    follower.instead = job
    follower.after = (leader,)
    intake.engine.admit(follower, follower.after)
    return follower


async def _outcome(intake: Intake, follower: Op, leader: Op) -> None:
    """The leader's own error says more than that the follower depended on it."""
    try:
        await awaiting.outcome(intake, follower)
    except GpuSchedError:
        if leader.failure is None:
            raise
    if leader.failure is not None:
        raise intake.error_of(leader)
