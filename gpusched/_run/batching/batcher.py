"""A batcher, as its users see it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Hashable, Iterable, Sequence
from time import perf_counter
from typing import Any

from .. import options
from ..handle import Launch
from ..session import Session
from .intake import Intake
from .items import ItemReader
from .merger import Merger
from .request import Request
from .runner import Runner

LARGEST_SIZE = 1 << 20


class Batcher:
    """Made by `Scheduler.batched`. Any number of tasks may await it, each with its own items."""

    def __init__(
        self,
        session: Session,
        to_device: Callable[..., Awaitable[object]],
        function: Callable[..., Any],
        max_size: int,
        max_wait: float,
        to_host: bool,
        touches: Sequence[object],
    ) -> None:
        session.client.check_open()
        self._max_size = options.integer(max_size, "max_size", 1, LARGEST_SIZE)
        max_wait = 0.0 if max_wait is None else options.seconds(max_wait, "max_wait")
        to_host = options.flag(to_host, "to_host")

        runner = Runner(session, function, self._max_size, to_host, touches)
        self._name = name = runner.name
        self._reader = ItemReader(name, session.place, to_host)
        self._merger = merger = Merger(session, runner, self._max_size, max_wait)
        self._intake = Intake(name, session.admission, self._reader, merger, session.loop)
        self._may_be_cancelled = session.admission.may_be_cancelled
        self._raise_if_cancelled = session.loop.raise_if_cancelled
        self._wait_for_place = session.waiting.reserve
        self._to_device = to_device
        session.batchers.add(merger)

    async def __call__(
        self,
        *items: object,
        priority: int = 0,
        tenant: Hashable = None,
        queue_timeout: float | None = None,
        finish_within: float | None = None,
        after: Launch | Iterable[Launch] | None = (),
        stream: object = None,
    ) -> Any:
        """Return this request's row of the function's results.

        The items must stay unchanged until then. The keywords are those of `Scheduler.launch`.
        """
        intake = self._intake
        try:
            request = intake.begin(
                items, priority, tenant, queue_timeout, finish_within, after, stream
            )
        finally:
            del items  # or the traceback of an error would keep them

        try:
            if self._may_be_cancelled():
                await self._raise_if_cancelled()
            if not intake.admit(request):
                await self._admit_later(request)
            await request.waiter
        except BaseException as error:
            intake.abandon(request, error)
            raise
        return intake.row(request)

    async def _admit_later(self, request: Request) -> None:
        submission = request.submission
        while request.uncopied:
            index, deadline = request.uncopied.pop(), submission.deadline
            copying = self._to_device(
                request.items[index],
                priority=submission.priority,
                tenant=submission.tenant,
                queue_timeout=deadline and max(deadline - perf_counter(), 0),
                stream=submission.stream and submission.stream[1],
            )
            self._reader.replace(request, index, await copying)
            await self._raise_if_cancelled()
        await self._wait_for_place(submission)
        self._merger.admit(request)

    def __repr__(self) -> str:
        count = len(self._merger.ledger.live)
        return f"<Batcher {self._name}, up to {self._max_size} at once: {count} unanswered>"
