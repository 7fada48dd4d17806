"""One caller's items, from the call until it has its row."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, Final

from ..._describe.spans import Span
from ..._guard.arrays import Producer
from ..._guard.caller import TorchModes
from ..._plan.lines import Link
from ..aio.waiters import Waiter
from ..memory.allocation import drop
from ..submit.submission import Submission

# What an item is stacked into. OURS is a `DeviceArray`.
TORCH: Final = "torch"
CUPY: Final = "cupy"
JAX: Final = "jax"
OURS: Final = "gpusched"

Column = tuple[str, Any, tuple[int, ...]]
"""What an item is stacked into, its dtype as that framework spells it, and its shape."""


class Request:
    """Its `submission` has its options, its account and its place in the scheduler's queue.

    `columns`, `items` and `spans` have one entry for each item. An item that is stacked into a
    `DeviceArray` is kept as a NumPy array if it is on the host, and otherwise only as its span.
    """

    __slots__ = (
        "arrived_at",
        "batch",
        "columns",
        "cupy_stream",
        "error",
        "expires_at",
        "gate",
        "group",
        "is_admitted",
        "is_contiguous",
        "is_over",
        "items",
        "modes",
        "producers",
        "row",
        "spans",
        "submission",
        "torch_stream",
        "turn",
        "uncopied",
        "waiter",
    )

    submission: Submission
    waiter: Waiter
    arrived_at: float
    expires_at: float  # 0 for never

    columns: list[Column]
    items: list[Any]
    spans: list[Span]
    uncopied: list[int] | None  # the items that must be copied before they can be stacked
    is_contiguous: bool
    producers: tuple[Producer, ...]
    modes: TorchModes | None
    torch_stream: int | None  # where its row will be used, if that stays on the device
    cupy_stream: Any

    is_admitted: bool
    gate: Any  # while it waits for earlier work
    group: Any  # once it has joined one
    turn: Link | None  # while it waits there
    batch: Any  # from then on

    is_over: bool
    row: object
    error: BaseException | None

    def key(self) -> Hashable:
        """Equal for requests that can be merged."""
        submission = self.submission
        return submission.priority, submission.account.part, self.modes, tuple(self.columns)

    def is_wanted(self) -> bool:
        """False as soon as its task is cancelled, even if that task has not yet run to say so."""
        return not (self.is_over or self.waiter.is_cancelled)

    def is_overdue(self, start: float) -> bool:
        """Whether its batch starts too late. With no time to wait, it was judged on arrival."""
        deadline = self.submission.deadline
        return bool(self.expires_at) and deadline is not None and self.arrived_at < deadline < start

    def end(self, row: object, error: BaseException | None) -> None:
        """Give the caller its answer. A batch that is reading the items holds them for itself."""
        if self.is_over:
            return
        self.is_over = True
        self.row = row
        self.error = error
        drop(self.spans)
        self.items = self.spans = []
        self.producers = ()
        self.waiter.wake()


def new_request(submission: Submission, waiter: Waiter, now: float) -> Request:
    """Compiled, this is a C call where a constructor is a Python one."""
    request = Request.__new__(Request)
    request.submission = submission
    request.waiter = waiter
    request.arrived_at = now
    request.expires_at = 0.0
    request.columns = []
    request.items = []
    request.spans = []
    request.is_contiguous = True
    request.producers = ()
    request.uncopied = request.modes = request.torch_stream = request.cupy_stream = None
    request.group = request.turn = request.batch = request.row = request.error = None
    request.gate = None
    request.is_admitted = request.is_over = False
    return request
