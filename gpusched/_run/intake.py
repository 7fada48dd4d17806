"""The caller's side of a submission: getting it admitted, and waiting for what comes of it."""

from __future__ import annotations

import traceback
import weakref
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from threading import get_ident
from time import perf_counter
from typing import Any

import anyio
import anyio.lowlevel

from .._describe.errors import GpuSchedError, QueueFull, QueueTimeout, renewed
from .._guard.arrays import NeedsExport, Place
from .._guard.deferred import capture, export
from .._plan.door import Claim
from .._plan.node import NO_OP, Node
from .._plan.streams import waits
from . import options
from .composer import Composer, NeedsLoading
from .engine import Engine
from .launch import Firing, Launch
from .loader import Loader
from .op import Op
from .shapes import NeedsClusterCount
from .workers import Workers, wait_among

LONGEST_TURN = 0.001
"""A task that submits without ever having to wait yields to the others this often, in seconds."""

MUST_WAIT = (NeedsLoading, NeedsExport, NeedsClusterCount)


class Intake:
    """Frames that wait hold only the op, so that a traceback that is kept holds no array."""

    def __init__(
        self,
        engine: Engine,
        composer: Composer,
        loader: Loader,
        workers: Workers,
        place: Place,
        import_stream: int,
    ) -> None:
        self.engine = engine
        self._door = engine.door
        self._composer = composer
        self._loader = loader
        self._workers = workers
        self._place = place
        self._import_stream = import_stream
        self._new_waiter = engine.loop.new_waiter
        self._raise_if_cancelled = engine.loop.raise_if_cancelled
        self._last_yield = 0.0
        self.thread: int | None = get_ident()
        self.refusal: GpuSchedError | None = None  # set once nothing more may be admitted

    def check_thread(self) -> None:
        if get_ident() != self.thread:
            raise GpuSchedError(
                "This scheduler was opened before a fork. Open a new one in each process."
                if self.thread is None
                else "A scheduler may be used only on its event loop's thread. From another, go "
                "through anyio.from_thread.run() or asyncio.run_coroutine_threadsafe()."
            )

    def check_open(self) -> None:
        if get_ident() != self.thread:
            self.check_thread()
        if self.refusal is not None:
            raise renewed(self.refusal)

    def new_op(
        self,
        request: Any,
        priority: Any,
        tenant: Hashable,
        queue_timeout: Any,
        after: Any,
        stream: object,
    ) -> Op:
        self.check_open()
        if type(priority) is not int:
            priority = options.integer(priority, "priority")
        if tenant is not None:
            options.check_tenant(tenant)
        op = Op("launch", priority, tenant)
        if queue_timeout is not None:
            op.deadline = perf_counter() + options.seconds(queue_timeout, "queue_timeout")
        if type(after) is not tuple or after:
            op.after = [launch._op for launch in options.launches(after, self)]
        if stream is not None:
            op.named_producer = self._composer.producer(stream, "stream=")
        op.request = request
        return op

    async def launch(self, op: Op) -> Launch:
        try:
            await self._raise_if_cancelled()
            if not self._try_to_enter(op):
                await self._enter(op)
        except BaseException as error:
            _drop(op, error)
            raise

        op.caller = self._new_waiter()
        self._admit(op)
        try:
            await op.caller
        except BaseException:
            self.engine.abandon(op)
            raise
        op.caller = None
        if op.failure is not None:
            raise self._error_of(op)
        return Launch(op, self)

    async def submit(self, op: Op) -> Launch:
        try:
            await self._raise_if_cancelled()
            if not self._try_to_enter(op):
                await self._enter(op)
        except BaseException as error:
            _drop(op, error)
            raise

        handle = self._admit_with_handle(op)
        try:
            if op.escort is not None and not op.escort.before.released and not op.settled:
                op.caller = self._new_waiter()
                await op.caller
                op.caller = None
            elif op.queued_at - self._last_yield > LONGEST_TURN:
                await anyio.lowlevel.cancel_shielded_checkpoint()
                self._last_yield = perf_counter()
        except BaseException:
            self.engine.abandon(op)
            raise
        return handle

    def submit_nowait(self, op: Op) -> Launch:
        try:
            self._compose_now(op)
            if not self._door.enter(op.tenant, 0 if op.escort is None else op.escort.nbytes):
                self.engine.reporter.counts["turned_away"] += 1
                raise QueueFull(f"{op.name}: {self._why_full(op)} Use `await sched.submit(...)`.")
        except BaseException as error:
            _drop(op, error)
            raise
        if op.escort is not None:
            op.escort.freeze(self.engine.planner.hazards)
        return self._admit_with_handle(op)

    def _compose_now(self, op: Op) -> None:
        while (need := self._unmet_need(op, op.request)) is not None:
            if isinstance(need, NeedsClusterCount):  # the validator's own bound will have to do
                need.kernel.remember_cluster_count(need.config, None)
            elif isinstance(need, NeedsLoading):
                raise GpuSchedError(
                    f"{need.kernel.name} is not loaded, and submit_nowait cannot wait for that. "
                    "Call `await sched.load(kernel)` first."
                )
            else:
                raise QueueFull(
                    "An array is still being computed, or has only DLPack, and reading it could "
                    "block. Use `await sched.submit(...)`."
                )

    def _why_full(self, op: Op) -> str:
        door = self._door
        if door.queued >= door.max_queued:
            return f"the queue holds its max_queued of {door.max_queued}."
        if door.is_at_limit(op.tenant):
            return f"tenant {op.tenant!r} has its max_queued_per_tenant of {door.max_per_tenant}."
        return f"host arrays in transit take {door.staged} of max_staged_bytes {door.max_staged}."

    # Entering: on return the op is composed and has its place, so it must be admitted at once.

    def _try_to_enter(self, op: Op) -> bool:
        if self._unmet_need(op, op.request) is not None:
            return False
        return self._door.enter(op.tenant, 0 if op.escort is None else op.escort.nbytes)

    async def _enter(self, op: Op) -> None:
        limit = None if op.deadline is None else op.deadline - perf_counter()
        with anyio.move_on_after(limit):
            if op.request is not None:
                await self._compose(op)
            await self._wait_for_place(op)
            return
        self.engine.reporter.counts["timed_out"] += 1
        raise QueueTimeout(f"{op.name} had not been admitted by its queue_timeout.")

    async def _compose(self, op: Op) -> None:
        calls = self._composer.calls_in(op.request)
        # Current streams belong to the thread, so other tasks may change them once we suspend.
        calls = [call.converted(partial(capture, place=self._place)) for call in calls]

        while (need := self._unmet_need(op, calls)) is not None:
            if isinstance(need, NeedsLoading):
                await self._loader.load(need.kernel)
            elif isinstance(need, NeedsClusterCount):
                job = self._workers.start(partial(need.kernel.count_clusters, need.config))
                need.kernel.remember_cluster_count(need.config, await job.result())
            else:
                calls = await self._workers.start(partial(self._export, calls)).result()
            self.check_open()

    def _unmet_need(self, op: Op, request: Any) -> Exception | None:
        """Compose the op, or say what must be waited for first."""
        try:
            self._composer.compose(op, request)
        except MUST_WAIT as need:
            return need.with_traceback(None)
        op.request = None
        return None

    def _export(self, calls: list[Any]) -> list[Any]:
        convert = partial(export, place=self._place, stream=self._import_stream)
        return [call.converted(convert) for call in calls]

    async def _wait_for_place(self, op: Op) -> None:
        nbytes = 0 if op.escort is None else op.escort.nbytes
        if self._door.enter(op.tenant, nbytes):
            return
        claim = Claim(op.priority, op.tenant, nbytes)
        waiter = self.engine.at_door[claim] = self._new_waiter()
        self._door.wait(claim)
        try:
            await waiter
            self.check_open()
        except BaseException:
            self._door.withdraw(claim)
            self.engine.advance(perf_counter())  # which passes its place on
            raise
        finally:
            del self.engine.at_door[claim]

    def _admit(self, op: Op) -> None:
        if op.named_producer is not None:
            op.producers = (op.named_producer,)
        escort = op.escort
        events = () if escort is None else escort.recipe.events
        self.engine.admit(op, op.after)
        for index, event in enumerate(events):
            assert escort is not None
            event._source = Firing(op, escort.events, index, self)

    def _admit_with_handle(self, op: Op) -> Launch:
        handle = Launch(op, self)
        op.handle = weakref.ref(handle)
        self._admit(op)
        return handle

    # Waiting

    async def outcome(self, op: Op) -> None:
        if op.settled:
            await anyio.lowlevel.checkpoint()
        else:
            self.check_thread()
            if op.waiters is None:
                op.waiters = set()
            await wait_among(op.waiters, self.engine.loop)
        if op.failure is not None:
            raise self._error_of(op)

    def _error_of(self, op: Op) -> GpuSchedError:
        assert op.failure is not None
        op.failure.tell(self.engine.planner.serial)
        return renewed(op.failure.error)

    async def drain(self) -> None:
        await self.outcome(self.add_follower(list(self.engine.live), None))

    async def hand_off(self, op: Op, stream: object) -> None:
        self.check_open()
        producer = self._composer.producer(stream, "hand_off")
        signal = self.add_follower([op], lambda pump, me: pump.signal(producer[0], waits(me, None)))
        await self.follower_outcome(signal, op)

    def add_follower(self, leaders: Sequence[Node], instead: Callable[[Any, Op], int] | None) -> Op:
        """An op of our own: a job on none of our streams or, with no job, a mere marker."""
        follower = Op("the wait", max([node.priority for node in leaders], default=0), None)
        follower.is_counted = False
        follower.instead = instead
        if instead is None:
            follower.kind = NO_OP
        else:
            follower.after = leaders
        self.engine.admit(follower, leaders)
        return follower

    async def follower_outcome(self, follower: Op, leader: Op) -> None:
        """The leader's own error says more than that the follower depended on it."""
        try:
            await self.outcome(follower)
        except GpuSchedError:
            if leader.failure is None:
                raise
        if leader.failure is not None:
            raise self._error_of(leader)


def _drop(op: Op, error: BaseException) -> None:
    """The op was never admitted. Leave nothing of it in an error that someone may keep."""
    op.let_go()
    op.spans = ()
    traceback.clear_frames(error.__traceback__)
