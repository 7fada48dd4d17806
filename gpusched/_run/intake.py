"""The caller's side of a submission: the steps that admit it, none of which waits."""

from __future__ import annotations

from collections.abc import Hashable
from time import perf_counter
from typing import Any

from .._describe.errors import GpuSchedError, renewed
from . import followers, options
from .composer import Composer
from .engine import Engine
from .launch import Launch
from .lobby import Lobby
from .op import Op, new_op
from .waiters import Waiter


class Intake:
    def __init__(self, engine: Engine, composer: Composer, lobby: Lobby) -> None:
        self.engine = engine
        self.composer = composer
        self.is_forked = False
        self._running_loop = engine.loop.running
        self._own_loop = self._running_loop()
        self.lobby = lobby
        self._new_waiter = engine.loop.new_waiter
        self.raise_if_cancelled = engine.loop.raise_if_cancelled
        self.last_yield = 0.0

    def check_thread(self) -> None:
        if self.is_forked or self._running_loop() is not self._own_loop:
            raise GpuSchedError(
                "This scheduler was opened before a fork. Open a new one in each process."
                if self.is_forked
                else "A scheduler may be used only from the event loop that opened it. From "
                "another thread, go through anyio.from_thread.run() or "
                "asyncio.run_coroutine_threadsafe()."
            )

    def check_open(self) -> None:
        self.check_thread()
        self.engine.check_open()

    def new_op(
        self,
        priority: Any,
        tenant: Hashable,
        queue_timeout: Any,
        after: Any,
        stream: object,
    ) -> Op:
        self.check_open()
        if type(priority) is not int or priority:
            priority = options.priority(priority)
        if tenant is not None:
            options.check_tenant(tenant)
        op = new_op("launch", priority, tenant)
        if queue_timeout is not None:
            op.deadline = perf_counter() + options.seconds(queue_timeout, "queue_timeout")
        if type(after) is not tuple or after:
            op.after = options.ops_behind(after, self)
        if stream is not None:
            op.named_producer = self.composer.producer(stream, "stream=")
        return op

    def submit_nowait(self, op: Op) -> Launch:
        try:
            if not self.enter(op):
                self.lobby.enter_nowait(op)
        except BaseException as error:
            op.drop(error)
            raise
        if op.escort is not None:
            op.escort.freeze(self.engine.planner.hazards)
        return self.admit_with_handle(op)

    def enter(self, op: Op) -> bool:
        """Compose the op and take its place, if neither needs a wait. It must then be admitted."""
        if self.composer.compose(op, op.request) is not None:
            return False
        return self.engine.door.enter(op.tenant, op.staged_bytes())

    def _admit(self, op: Op) -> None:
        if op.named_producer is not None:
            op.producers = (op.named_producer,)
        after = [earlier.last_node() for earlier in op.after] if op.after else ()
        if op.escort is not None and op.escort.recipe.events:
            followers.admit_with_events(self, op, after)
        else:
            self.engine.admit(op, after)

    def admit_with_caller(self, op: Op) -> Waiter:
        caller = op.caller = self._new_waiter()
        self._admit(op)
        return caller

    def admit_with_handle(self, op: Op) -> Launch:
        op.was_submitted = op.has_handle = True
        self._admit(op)
        return Launch(op, self)

    def walk_away(self, op: Op, error: BaseException) -> None:
        """The caller of `launch` or `submit` is leaving with `error`."""
        if op.serial:
            self.engine.failures.abandon(op)
        else:
            op.drop(error)

    def result(self, op: Op) -> Launch:
        """What `launch` gives its caller, once the op is settled."""
        op.caller = None
        if op.failure is not None:
            raise self.error_of(op)
        return Launch(op, self)

    def error_of(self, op: Op) -> GpuSchedError:
        """The error to give someone, who then counts as told."""
        assert op.failure is not None
        op.failure.tell(self.engine.planner.serial)
        return renewed(op.failure.error)
