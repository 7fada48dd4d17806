"""A request's wait for the scheduler's earlier work. It waits alone, so that no batch has to."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ...backend import Pump
from ..aio.waiters import Waiter
from ..engine.engine import Engine
from ..engine.op import INTERNAL
from ..work.base import Work
from .request import Request


class _Nothing(Work):
    __slots__ = ()

    def issue(self, pump: Pump, stream: int, waits: Sequence[int], overlaps: bool) -> int:
        return pump.submit(stream, (), waits, ())


class Gate(Waiter):
    """An op that reads the items, and so follows their writers and fails if they are spoiled."""

    __slots__ = ("_on_settled", "op", "request")

    def __init__(
        self, name: str, request: Request, engine: Engine, on_settled: Callable[[Gate], object]
    ) -> None:
        Waiter.__init__(self)
        self.request = request
        self._on_settled = on_settled
        submission, work = request.submission, _Nothing()
        work.init_work(name, request.spans, ())
        after = [earlier.last_node() for earlier in submission.after]
        account = submission.account
        account.users += 1
        self.op = engine.admit(
            work, submission.priority, submission.tenant, account, after, None, INTERNAL, self
        )

    def wake(self) -> None:
        if not self.is_done:
            self.is_done = True
            self._on_settled(self)
