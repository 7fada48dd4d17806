"""The pool's side of one actor: starting it, calling it, and ending it."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any

import anyio

from .. import GpuSchedError, SchedulerClosed
from ._balancer import Balancer
from ._cluster import Cluster
from ._errors import WorkerLost, renewed
from ._messages import Parcel, Raised, Reply

LAST_REPLIES = 1.0
"""How many seconds a failed worker's calls have to answer for themselves."""
CLOSING_PATIENCE = 10.0


class Call:
    """One request. It outlives a cancelled caller, to hold its place until the worker lets go."""

    def __init__(self, serial: int) -> None:
        self.serial = serial
        self.answered = anyio.Event()
        self.wanted = anyio.CancelScope()
        self.is_wanted = True  # the same, for a thread to read
        self.outcome: Parcel | Raised | Exception

    def answer(self, outcome: Parcel | Raised | Exception) -> None:
        if not self.answered.is_set():
            self.outcome = outcome
            self.answered.set()

    def withdraw(self) -> None:
        self.is_wanted = False
        self.wanted.cancel()


class Worker:
    def __init__(self, cluster: Cluster, balancer: Balancer[Worker]) -> None:
        self._cluster = cluster
        self._balancer = balancer
        self._actor: Any = None
        self._is_open = False
        self._watching = anyio.CancelScope()
        self._serials = itertools.count()
        self._calls: set[Call] = set()
        self._idle = anyio.Event()
        self.was_called = False
        self.failure: GpuSchedError | None = None

    async def start(self, opening: Parcel, start_timeout: float) -> None:
        """Make the actor and open its scheduler. Call `stop` afterwards, even if this fails."""
        with anyio.move_on_after(start_timeout) as patience:
            self._actor = await self._cluster.start_actor()
            reply: Reply = await self._invoke("open", opening)
        if patience.cancelled_caught:
            raise WorkerLost(
                f"A worker had not started after its start_timeout of {start_timeout:g} s. See "
                "in `ray status` whether the resources are free, or ask for fewer workers."
            )
        if isinstance(reply.outcome, Raised):
            error = reply.outcome.rebuilt()
            if isinstance(error, GpuSchedError):
                raise error
            raise WorkerLost(f"A worker could not start. {reply.outcome.summary}") from error
        self._is_open = True

    async def serve(self, stalled_after: float | None) -> None:
        """Take calls until the worker fails."""
        self._balancer.add(self)
        try:
            with self._watching:
                self._fail(await self._invoke("watch", stalled_after))
        except GpuSchedError as error:
            self._fail(error)

    async def stop(self) -> None:
        """Fail the calls that remain, and end the process."""
        self._balancer.remove(self)
        if self.failure is not None:
            with anyio.move_on_after(LAST_REPLIES):
                await self.until_idle()
        error = self.failure or SchedulerClosed("The pool was closed before the call finished.")
        for call in self._calls:
            call.answer(renewed(error))
            call.withdraw()

        if self._is_open and self.failure is None:
            with anyio.move_on_after(CLOSING_PATIENCE), suppress(GpuSchedError):
                with anyio.move_on_after(LAST_REPLIES):
                    await self.until_idle()  # so that the jobs' own clean-up can run
                await self._invoke("close")
        if self._actor is not None:
            with suppress(GpuSchedError):  # Ray itself has gone, and its actors with it
                await self._cluster.kill(self._actor)

    async def until_idle(self) -> None:
        while self._calls:
            await self._idle.wait()

    async def call(self, make_request: Callable[[], Parcel]) -> Parcel | Raised:
        """Use a place that the balancer gave, and give it back. `make_request` runs on a thread."""
        call = Call(next(self._serials))
        self._calls.add(call)
        self.was_called = True
        self._cluster.background.spawn(partial(self._carry, call, make_request))
        try:
            await call.answered.wait()
        except BaseException:
            call.withdraw()
            raise
        if isinstance(call.outcome, Exception):
            raise call.outcome
        return call.outcome

    async def _carry(self, call: Call, make_request: Callable[[], Parcel]) -> None:
        def send() -> Any:
            request = make_request() if call.is_wanted else None
            if not call.is_wanted:  # it may have been withdrawn during a long copy
                return None
            return self._actor.call.remote(call.serial, request).future()

        try:
            future: Future[Reply] | None = await self._cluster.ask(send)
            if future is not None:
                reply: Reply = await self._reply(call, future)
                if reply.ailment is not None:
                    self._fail(reply.ailment)  # first, or the caller's next call could come here
                call.answer(reply.outcome)
        except WorkerLost as error:
            call.answer(renewed(self._fail(error)))
        except Exception as error:
            call.answer(error)
        finally:
            self._calls.remove(call)
            self._balancer.release(self)
            if not self._calls:
                self._idle.set()
                self._idle = anyio.Event()

    async def _reply(self, call: Call, future: Future[Reply]) -> Any:
        with call.wanted:
            return await self._cluster.get(future)
        await self._invoke("cancel", call.serial)
        return await self._cluster.get(future)

    async def _invoke(self, method: str, *args: object) -> Any:
        remote = getattr(self._actor, method).remote
        return await self._cluster.get(await self._cluster.ask(lambda: remote(*args).future()))

    def _fail(self, error: GpuSchedError) -> GpuSchedError:
        """Take no more calls. Return the first failure, which is the one that explains the rest."""
        if self.failure is None:
            self.failure = error
            self._balancer.remove(self)
            self._watching.cancel()
        return self.failure
