"""The steps that admit a submission, none of which waits."""

from __future__ import annotations

import traceback
from collections.abc import Awaitable, Hashable, Iterable
from time import perf_counter
from typing import Any

from ..._describe.errors import ValidationError
from .. import options
from ..aio.loops import Loop
from ..aio.waiters import Waiter
from ..client import Client, Firing
from ..engine.op import AWAITED, SUBMITTED, Op
from ..handle import Launch, new_handle
from ..work.base import StagedWork, Work
from ..work.replay import Replay
from .calls import CallRequest
from .compose import Composer
from .graphed import GraphedRequest
from .request import Prebuilt, launch_request
from .submission import Submission, new_submission
from .transfers import NeedsDestination


class Admission:
    """After `begin`, a submission must be admitted or abandoned."""

    def __init__(self, client: Client, composer: Composer, loop: Loop) -> None:
        self._client = client
        self._affinity = client.affinity
        self._engine = client.engine
        self._composer = composer
        self._new_waiter = loop.new_waiter
        self.may_be_cancelled = loop.scopes.may_be_cancelled
        self.raise_if_cancelled = loop.raise_if_cancelled

    def begin(
        self,
        kernel: Any,
        args: tuple[Any, ...],
        grid: Any,
        block: Any,
        total: Any,
        shared: Any,
        attrs: Any,
        touches: Any,
        priority: Any,
        tenant: Hashable,
        queue_timeout: Any,
        finish_within: Any,
        after: Any,
        stream: object,
    ) -> Submission:
        try:
            submission = self.begin_empty(
                priority, tenant, queue_timeout, finish_within, after, stream
            )
        except BaseException:
            kernel, args, attrs, touches = None, (), None, None  # or the traceback would keep them
            raise
        if type(kernel) is Prebuilt:
            submission.request = kernel.request
        else:
            submission.request = launch_request(
                kernel, args, grid, block, total, shared, attrs, touches
            )
        return submission

    def begin_empty(
        self,
        priority: Any,
        tenant: Hashable,
        queue_timeout: Any,
        finish_within: Any,
        after: Any,
        stream: object,
    ) -> Submission:
        """With its options and its account, and no request."""
        self._affinity.check()
        self._engine.check_open()
        if type(priority) is not int or priority:
            priority = options.priority(priority)
        submission = new_submission(priority, tenant)
        if queue_timeout is not None:
            seconds = options.seconds(queue_timeout, "queue_timeout")
            submission.deadline = perf_counter() + seconds
        if finish_within is not None:
            finish_by = perf_counter() + options.seconds(finish_within, "finish_within")
            submission.finish_by = finish_by
            submission.deadline = min(submission.deadline or finish_by, finish_by)
        if type(after) is not tuple or after:
            submission.after = _ops_behind(after, self._client)
        if stream is not None:
            submission.stream = self._client.producer(stream, "stream=")
        submission.account = self._engine.accounts.open(tenant)
        return submission

    def compose(self, submission: Submission) -> Exception | None:
        """Make its work, or return what must be waited for first."""
        request = submission.request
        work: Work | Exception
        if type(request) is CallRequest:
            work = request.compose()
        elif type(request) is GraphedRequest:
            graphed = request
            work = graphed.compose(submission.account.part, not self._engine.capacity.waiting)
        else:
            work = self._composer.compose(request)
        if type(work) is NeedsDestination:
            submission.staged_bytes = work.staged_bytes
            # Its place comes first, so that a waiting caller holds no memory.
            if self.take_place(submission) and (copy := work.copy_at_hand()) is not None:
                work = self._composer.compose(copy)
        if not isinstance(work, Work):
            return work
        submission.work = work
        submission.request = None
        if isinstance(work, StagedWork) and not submission.has_place:
            submission.staged_bytes = work.staged_bytes
        return None

    def take_place(self, submission: Submission) -> bool:
        if not submission.has_place:
            capacity = self._engine.capacity
            submission.has_place = capacity.enter(submission.account, submission.staged_bytes)
        return submission.has_place

    def reserve(self, submission: Submission) -> bool:
        """Make its work and take its place, if neither needs a wait. It must then be admitted."""
        return self.compose(submission) is None and self.take_place(submission)

    def admit_awaited(self, submission: Submission) -> Waiter:
        caller = self._new_waiter()
        self._admit(submission, AWAITED, caller)
        return caller

    def result(self, submission: Submission) -> Launch:
        """What `launch` gives its caller, once the op is settled."""
        op = submission.op
        assert op is not None
        op.set_caller(None)
        if op.failure is not None:
            raise self._engine.error_of(op)
        return new_handle(op, self._client)

    def admit_submitted(self, submission: Submission) -> Launch:
        return new_handle(self._admit(submission, SUBMITTED, None), self._client)

    def admit_now(self, submission: Submission) -> Launch:
        """For a caller who cannot wait for its host arrays to be read."""
        if isinstance(submission.work, StagedWork):
            self._follow_named_stream(submission)
            graph: Any = self._engine.graph
            submission.work.snapshot(self._engine.snapshots, graph.hazards.has_writer)
        return self.admit_submitted(submission)

    def _admit(self, submission: Submission, audience: int, caller: Waiter | None) -> Op:
        work = submission.work
        assert work is not None
        self._engine.check_open()  # a user's code, such as a finalizer, may have run meanwhile
        if submission.stream is not None:
            self._follow_named_stream(submission)
        after = [earlier.last_node() for earlier in submission.after] if submission.after else ()
        watches = work.event_watches() if isinstance(work, StagedWork) else ()

        tenant, account = submission.tenant, submission.account
        submission.empty()  # all that it had is the engine's now
        op = submission.op = self._engine.admit(
            work,
            submission.priority,
            tenant,
            account,
            after,
            submission.deadline,
            audience,
            caller,
            submission.finish_by,
        )
        for event, watch in watches:
            event._source = Firing(self._client, op, watch)
        return op

    def _follow_named_stream(self, submission: Submission) -> None:
        work, stream = submission.work, submission.stream
        if work is not None and stream is not None:
            submission.stream = None
            # A replay's results are in the pools of its caller's streams, so it follows those too.
            work.producers = (stream, *work.producers) if type(work) is Replay else (stream,)
            if isinstance(work, StagedWork):
                self._client.await_fills(work.needed_inputs, stream, submission.priority)

    def abandon(self, submission: Submission, error: BaseException) -> None:
        """Its caller is leaving with `error`."""
        engine = self._engine
        if submission.op is not None:
            engine.abandon(submission.op)
            return

        work, account = submission.work, submission.account
        submission.empty()
        if account is None:  # an interrupt came while the engine was taking it over
            return
        if submission.has_place:
            engine.capacity.leave(account)
            engine.capacity.free_staging(submission.staged_bytes)
            engine.enter(engine.capacity.grant)  # which passes its place on
        engine.accounts.close(account)
        if work is not None:
            work.let_go()
        del work
        traceback.clear_frames(error.__traceback__)


def _ops_behind(after: Any, client: Client) -> list[Op]:
    if after is None:
        return []
    is_several = isinstance(after, Iterable) and not isinstance(after, Awaitable)
    items: list[Any] = list(after) if is_several else [after]
    for item in items:
        if not isinstance(item, Launch):
            raise ValidationError(
                f"after takes Launch handles, not {type(item).__name__}. Get one from "
                "`await sched.submit(...)`."
            )
        if item._client is not client:
            raise ValidationError(
                f"after names {item.name}, which belongs to another scheduler. Await it instead."
            )
    return [item._op for item in items]
