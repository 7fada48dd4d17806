"""One call of the scheduler's, until it is admitted."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from ..._guard.arrays import Producer
from ..engine.op import Op
from ..work.base import Work


class Submission:
    """It has a `request`, then the `work` made of that, then a place, and at last an `op`.

    A caller's frames hold its arrays only through this, which is emptied when the call ends. So a
    traceback that is kept holds none.
    """

    __slots__ = (
        "account",
        "after",
        "deadline",
        "finish_by",
        "has_place",
        "op",
        "priority",
        "request",
        "staged_bytes",
        "stream",
        "tenant",
        "work",
    )

    request: Any
    priority: int
    tenant: Hashable
    account: Any  # an `Account`, until it is admitted or abandoned
    deadline: float | None  # for leaving the queue: `finish_by`, or earlier
    finish_by: float  # 0 for never
    after: Sequence[Op]
    stream: Producer | None  # from `stream=`: it replaces the arrays' own
    work: Work | None
    has_place: bool
    staged_bytes: int  # that go with its place
    op: Op | None

    def empty(self) -> None:
        self.request = self.work = self.stream = self.tenant = self.account = None
        self.after = ()


def new_submission(priority: int, tenant: Hashable) -> Submission:
    """Compiled, this is a C call where a constructor is a Python one."""
    submission = Submission.__new__(Submission)
    submission.tenant = tenant
    submission.priority = priority
    submission.after = ()
    submission.request = None
    submission.deadline = submission.stream = submission.work = submission.op = None
    submission.finish_by = 0.0
    submission.has_place = False
    submission.staged_bytes = 0
    return submission
