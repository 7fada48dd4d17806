"""One submission, from the call until the device is finished with it."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Hashable, Sequence
from enum import StrEnum, auto
from typing import TYPE_CHECKING, Any

from .._describe.errors import LaunchCancelled, SchedulerClosed
from .._plan.node import DEVICE, HOST, Node
from .loops import Callback
from .waiters import Waiter

try:
    import cython
except ImportError:
    from .._describe import uncompiled as cython

if TYPE_CHECKING:
    from .._guard.arrays import Producer
    from ..backend import Command, Pump
    from .escort import Escort

    # The compiled module has these from its .pxd.
    PyObject_GC_IsTracked: Callable[[object], bool]
    PyObject_GC_Track: Callable[[object], None]
    PyObject_GC_UnTrack: Callable[[object], None]


class LaunchState(StrEnum):
    QUEUED = auto()
    RUNNING = auto()  # handed to the pump, and so past cancelling
    DONE = auto()
    FAILED = auto()
    CANCELLED = auto()


class Op(Node):
    """An op is *settled* once its outcome is known. A dead one finishes later than that."""

    __slots__ = (
        "arguments",
        "caller",
        "cancel_timer",
        "commands",
        "deadline",
        "device_span",
        "eager_commands",
        "escort",
        "handed_at",
        "has_handle",
        "holds",
        "instead",
        "is_counted",
        "is_orphan",
        "name",
        "named_producer",
        "plan",
        "producers",
        "request",
        "settled",
        "settled_at",
        "waiters",
        "was_submitted",
    )

    def _init(self, name: str, priority: int, tenant: Hashable) -> None:
        self.begin(DEVICE, ())
        self.name = name
        self.priority = priority
        self.tenant = tenant
        self.is_counted = True  # a user's work: it has a place in the queue, and is reported

        self.request: Any = None  # what was asked for, until it has been turned into commands
        self.commands: Sequence[Command] = ()
        self.plan: Any = None  # with `arguments`, stands for the commands of one plain launch
        self.arguments = b""
        self.eager_commands: Sequence[Command] | None = None  # may overlap its predecessor's end
        self.instead: Callable[[Pump, Op], int] | None = None  # for a job on none of our streams
        self.producers: Sequence[Producer] = ()
        self.named_producer: Producer | None = None  # from `stream=`: it replaces the arrays' own
        self.holds: object = None  # kept alive, besides the owners in `spans`
        self.escort: Escort | None = None

        self.deadline: float | None = None
        self.cancel_timer: Callback | None = None
        self.caller: Waiter | None = None  # the task inside `launch` or `submit`
        self.is_orphan = False  # that task has left, with no handle
        self.waiters: set[Waiter] | None = None
        self.was_submitted = False  # it has been given a handle, so its failure has consequences
        self.has_handle = False  # and that handle still exists

        self.settled = False
        self.handed_at = 0.0
        self.settled_at = 0.0
        self.device_span: tuple[float, float] | None = None

    def state(self) -> LaunchState:
        if self.failure is not None:
            error = self.failure.error
            was_cancelled = isinstance(error, LaunchCancelled | SchedulerClosed) and not self.ticket
            return LaunchState.CANCELLED if was_cancelled else LaunchState.FAILED
        if self.settled:
            return LaunchState.DONE
        return LaunchState.RUNNING if self.ticket else LaunchState.QUEUED

    def last_node(self) -> Node:
        """The node whose finishing ends the op."""
        return self if self.escort is None or self.escort.after is None else self.escort.after

    def staged_bytes(self) -> int:
        return 0 if self.escort is None else self.escort.nbytes

    def is_abandoned(self) -> bool:
        """Whether its caller has been cancelled, even if that task has not yet run to say so."""
        return self.is_orphan or (self.caller is not None and self.caller.is_cancelled)

    def hide(self) -> None:
        """Spare the garbage collector an op that is queued, and so cannot be garbage.

        A deep queue would otherwise set off a full collection, which stops the event loop.
        """
        self.spans = tuple(self.spans)  # which, unlike a list, the collector soon lets go of
        if cython.compiled:
            PyObject_GC_UnTrack(self)  # noqa: F821

    def reveal(self) -> None:
        if cython.compiled and not PyObject_GC_IsTracked(self):  # noqa: F821
            PyObject_GC_Track(self)  # noqa: F821

    def wake_all(self) -> None:
        if self.caller is not None:
            self.caller.wake()
        if self.waiters is not None:
            for waiter in self.waiters:
                waiter.wake()

    def drop(self, error: BaseException) -> None:
        """It was never admitted. Leave nothing of it in an error that someone may keep."""
        self.let_go()
        self.spans = ()
        traceback.clear_frames(error.__traceback__)

    def let_go(self) -> None:
        self.request = self.holds = self.escort = self.eager_commands = self.instead = None
        self.commands = self.producers = ()
        self.named_producer = self.plan = None
        self.arguments = b""


def new_op(name: str, priority: int, tenant: Hashable) -> Op:
    """Compiled, this is a C call where a constructor is a Python one."""
    op = Op.__new__(Op)
    op._init(name, priority, tenant)
    return op


class HostStep(Node):
    """The part of an op that runs on the host, before or after the device's part."""

    __slots__ = ("has_started", "op")

    def __init__(self, op: Op) -> None:
        self.begin(HOST, ())
        self.op = op
        self.has_started = False
