"""One admitted submission, and the states that it passes through.

    QUEUED ──► RUNNING ──► DONE
      │           └──────► FAILED       the driver refused it, or the scheduler ended
      ├──────────────────► FAILED       it timed out, depends on a failure, or could not be staged
      └──────────────────► CANCELLED

In the last three it is *settled*: its waiters have their answer. It may still hold its `work`,
which is let go only when neither the device nor a thread can be using it.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Final

from ..._describe.spans import Span
from ..._describe.states import LaunchState
from ..._plan.dispatch.job import Job
from ..._plan.fairness.accounts import Account
from ..._plan.graph.node import HOST, Node
from ..aio.waiters import Waiter
from ..work.base import Work

if TYPE_CHECKING:  # the compiled module has these from its .pxd
    PyObject_GC_IsTracked: Callable[[object], bool]
    PyObject_GC_Track: Callable[[object], None]
    PyObject_GC_UnTrack: Callable[[object], None]

IS_COMPILED: Final = not __file__.endswith(".py")

QUEUED: Final = LaunchState.QUEUED
RUNNING: Final = LaunchState.RUNNING
DONE: Final = LaunchState.DONE
FAILED: Final = LaunchState.FAILED
CANCELLED: Final = LaunchState.CANCELLED

NEXT_STATES: Final[dict[LaunchState, tuple[LaunchState, ...]]] = {
    QUEUED: (RUNNING, FAILED, CANCELLED),
    RUNNING: (DONE, FAILED),
    DONE: (),
    FAILED: (),
    CANCELLED: (),
}

# An op's audience: who will hear of its outcome.
AWAITED: Final = 0
"""The task inside `launch`. That task hears of a failure, so a failure spoils nothing."""
SUBMITTED: Final = 1
"""Whoever awaits its handle."""
FORGOTTEN: Final = 2
"""Nobody, as its handle has been dropped. Its failure still spoils."""
ABANDONED: Final = 3
"""Nobody, as its caller was cancelled. If it has not run, it counts as never made."""
INTERNAL: Final = 4
"""It is a marker of our own: it has no place in the queue's limits, and is not reported."""

Merged = tuple[tuple[Hashable, ...], tuple[float, ...], int]
"""Of a batcher's op, for observers: each row's tenant, each row's wait, and the rows of padding."""


class Op(Job):
    __slots__ = (
        "audience",
        "caller",
        "deadline",
        "device_span",
        "handed_at",
        "leave_by",
        "merged",
        "name",
        "open_nodes",
        "result",
        "settled_at",
        "state",
        "step_after",
        "step_before",
        "tenant",
        "waiters",
        "work",
    )

    def init_op(self, work: Work, priority: int, account: Account, audience: int) -> None:
        self.init_job(work.spans, priority, account, 0.0)
        self.weight = work.weight
        self.is_cooperative = work.is_cooperative
        self.is_divisible = work.is_divisible
        self.is_eager = work.is_eager
        self.producers = work.producers
        self.name = work.name
        self.state: LaunchState = QUEUED
        self.audience = audience
        self.tenant: Hashable = None  # as it was given: the account's may be merely equal
        self.leave_by = 0.0  # the queue, if it has a limit
        self.deadline: float | None = None  # when to look whether it still can

        self.work: Work | None = work
        self.step_before: HostStep | None = None
        self.step_after: HostStep | None = None
        self.open_nodes = 1  # of itself and its steps, those that have not finished

        self.caller: Waiter | None = None  # the task inside `launch` or `submit`
        self.waiters: set[Waiter] | None = None
        self.result: object = None  # or, if it has failed, what its function raised
        self.handed_at = 0.0
        self.settled_at = 0.0
        self.device_span: tuple[float, float] | None = None
        self.merged: Merged | None = None

    def move_to(self, state: LaunchState) -> None:
        if state not in NEXT_STATES[self.state]:
            raise RuntimeError(f"{self.name} cannot go from {self.state} to {state}")
        self.state = state

    def is_settled(self) -> bool:
        return self.state is not QUEUED and self.state is not RUNNING

    def last_node(self) -> Node:
        """The node for `after=` to follow."""
        return self if self.step_after is None else self.step_after

    def is_abandoned(self) -> bool:
        """Whether its caller has been cancelled, even if that task has not yet run to say so."""
        caller = self.caller  # read once, as a call's thread asks too
        return self.audience == ABANDONED or (caller is not None and caller.is_cancelled)

    def is_due_to_leave(self, now: float) -> bool:
        """Whether it has been cancelled or has timed out, and the loop is yet to act."""
        return self.state is QUEUED and (self.is_abandoned() or 0 < self.leave_by < now)

    def is_reading_inputs(self) -> bool:
        step = self.step_before
        is_pending = step is not None and step.is_pending and self.state is QUEUED
        return is_pending and self.work is not None and not self.work.is_call

    def add_device_span(self, span: tuple[float, float] | None) -> None:
        """The start and seconds of the op, or of one more of its pieces."""
        if span is not None and self.device_span is not None:
            span = min(span[0], self.device_span[0]), span[1] + self.device_span[1]
        self.device_span = span or self.device_span

    def set_caller(self, caller: Waiter | None) -> None:
        self.caller = caller

    def waiter_set(self) -> set[Waiter]:
        if self.waiters is None:
            self.waiters = set()
        return self.waiters

    def wake_all(self) -> None:
        if self.caller is not None:
            self.caller.wake()
        if self.waiters is not None:
            for waiter in self.waiters:
                waiter.wake()

    def forget(self) -> bool:
        """Its handle has gone. Return whether the outcome was that handle's to give."""
        self.drop_result()
        if self.audience != SUBMITTED:
            return False
        self.audience = FORGOTTEN
        return True

    def drop_result(self) -> None:
        """The hazards may hold a finished op, and its failure, for a long time."""
        if self.failure is not None and self.result is not None:
            self.failure.error.__cause__ = None
        self.result = None

    def hide(self) -> None:
        """Spare the garbage collector an op that holds its work, and so cannot be garbage.

        A deep queue would otherwise set off a full collection, which stops the event loop.
        """
        if IS_COMPILED and self.work is not None:
            PyObject_GC_UnTrack(self)  # noqa: F821
            # The rest need never be revealed. No span is seen, and the graph drops its own lists.
            if type(self.spans) is list:
                PyObject_GC_UnTrack(self.spans)  # noqa: F821
            if (step := self.step_after) is not None:
                for part in step, step.after, step.blockers, self.successors:
                    if part is not None:
                        PyObject_GC_UnTrack(part)  # noqa: F821

    def reveal(self) -> None:
        if IS_COMPILED and not PyObject_GC_IsTracked(self):  # noqa: F821
            PyObject_GC_Track(self)  # noqa: F821
            if self.step_after is not None and not PyObject_GC_IsTracked(self.step_after):  # noqa: F821
                PyObject_GC_Track(self.step_after)  # noqa: F821


def new_op(work: Work, priority: int, account: Account, audience: int) -> Op:
    """Compiled, this is a C call where a constructor is a Python one."""
    op = Op.__new__(Op)
    op.init_op(work, priority, account, audience)
    return op


class HostStep(Node):
    """The part of an op that runs on the host, before or after the device's part."""

    __slots__ = ("op",)

    op: Op


def new_host_step(op: Op, spans: Sequence[Span]) -> HostStep:
    """Compiled, this is a C call where a constructor is a Python one."""
    step = HostStep.__new__(HostStep)
    step.init_node(HOST, spans)
    step.op = op
    op.open_nodes += 1
    return step
