"""The caller's side of a submission: getting it admitted, and waiting for what comes of it."""

from __future__ import annotations

from collections.abc import Hashable
from time import perf_counter
from typing import Any

import anyio.lowlevel

from .._describe.errors import GpuSchedError, renewed
from . import followers, options
from .composer import Composer
from .engine import Engine
from .launch import Launch
from .lobby import Lobby
from .op import Op
from .workers import wait_among

LONGEST_TURN = 0.001
"""A task that submits without ever having to wait yields to the others this often, in seconds."""


class Intake:
    """Frames that wait hold only the op, so that a traceback that is kept holds no array."""

    def __init__(self, engine: Engine, composer: Composer, lobby: Lobby) -> None:
        self.engine = engine
        self.composer = composer
        self.is_forked = False
        self._running_loop = engine.loop.running
        self._own_loop = self._running_loop()
        self.lobby = lobby
        self._new_waiter = engine.loop.new_waiter
        self._raise_if_cancelled = engine.loop.raise_if_cancelled
        self._last_yield = 0.0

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
        op = Op("launch", priority, tenant)
        if queue_timeout is not None:
            op.deadline = perf_counter() + options.seconds(queue_timeout, "queue_timeout")
        if type(after) is not tuple or after:
            op.after = options.ops_behind(after, self)
        if stream is not None:
            op.named_producer = self.composer.producer(stream, "stream=")
        return op

    async def launch(self, op: Op) -> Launch:
        try:
            await self._raise_if_cancelled()
            if not self._enter(op):
                await self.lobby.enter(op)
        except BaseException as error:
            op.drop(error)
            raise

        op.caller = self._new_waiter()
        self._admit(op)
        try:
            await op.caller
        except BaseException:
            self.engine.failures.abandon(op)
            raise
        op.caller = None
        if op.failure is not None:
            raise self.error_of(op)
        return Launch(op, self)

    async def submit(self, op: Op) -> Launch:
        try:
            await self._raise_if_cancelled()
            if not self._enter(op):
                await self.lobby.enter(op)
        except BaseException as error:
            op.drop(error)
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
            self.engine.failures.abandon(op)
            raise
        return handle

    def submit_nowait(self, op: Op) -> Launch:
        try:
            if not self._enter(op):
                self.lobby.enter_nowait(op)
        except BaseException as error:
            op.drop(error)
            raise
        if op.escort is not None:
            op.escort.freeze(self.engine.planner.hazards)
        return self._admit_with_handle(op)

    def _enter(self, op: Op) -> bool:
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

    def _admit_with_handle(self, op: Op) -> Launch:
        op.was_submitted = op.has_handle = True
        self._admit(op)
        return Launch(op, self)

    async def outcome(self, op: Op) -> None:
        if op.settled:
            await anyio.lowlevel.checkpoint()
        else:
            self.check_thread()
            if op.waiters is None:
                op.waiters = set()
            await wait_among(op.waiters, self.engine.loop)
        if op.failure is not None:
            raise self.error_of(op)

    def error_of(self, op: Op) -> GpuSchedError:
        """The error to give someone, who then counts as told."""
        assert op.failure is not None
        op.failure.tell(self.engine.planner.serial)
        return renewed(op.failure.error)
