"""A call's way from its caller to a worker and back: order, queue timeouts and retries."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import Any, Self

import anyio
import anyio.lowlevel

from .. import DeviceFault, DeviceStalled, Kernel, QueueTimeout
from . import _actor as actor
from . import _messages as messages
from . import _options as options
from ._arguments import Arguments, Parameter
from ._cluster import Cluster
from ._errors import WorkerLost
from ._fleet import Fleet
from ._messages import Parcel, Raised
from ._order import Order

MOST_KERNELS = 1024
"""How many kernels' parameters are remembered."""


@dataclass(slots=True)
class Terms:
    """How urgent a call is, how long it may wait, and how many more workers it may cost."""

    name: str
    priority: int
    deadline: float  # for reaching the device
    finish_by: float
    retries: int

    @classmethod
    def checked(
        cls,
        name: str,
        priority: object,
        queue_timeout: object,
        retries: object,
        finish_within: object = None,
    ) -> Self:
        return cls(
            name,
            options.priority(priority),
            _from_now(queue_timeout, "queue_timeout"),
            _from_now(finish_within, "finish_within"),
            options.integer(retries, "retries", 0),
        )

    def scheduling(self) -> dict[str, Any]:
        """The options for the worker's scheduler, with the time that is left."""
        return {
            "priority": self.priority,
            "queue_timeout": _until(self.deadline),
            "finish_within": _until(self.finish_by),
        }

    @contextmanager
    def queueing(self) -> Iterator[None]:
        with anyio.move_on_after(_until(min(self.deadline, self.finish_by))) as scope:
            yield
        if scope.cancelled_caught:
            limit = "queue_timeout" if self.deadline <= self.finish_by else "finish_within"
            raise QueueTimeout(f"{self.name} had not reached a worker by its {limit}.")


def _from_now(seconds: object, name: str) -> float:
    return math.inf if seconds is None else monotonic() + options.seconds(seconds, name)


def _until(moment: float) -> float | None:
    return None if moment == math.inf else max(moment - monotonic(), 0)


class Caller:
    def __init__(self, cluster: Cluster, fleet: Fleet) -> None:
        self.fleet = fleet
        self._cluster = cluster
        self._order = Order()
        self._parameters: dict[Kernel, Sequence[Parameter]] = {}

    async def run(self, job: object, args: tuple[object, ...], terms: Terms) -> Any:
        await anyio.lowlevel.checkpoint_if_cancelled()
        return await self._call(partial(messages.request, job, args), terms, is_users=True)

    async def launch(
        self, kernel: Kernel, args: Sequence[object], how: dict[str, Any], terms: Terms
    ) -> None:
        def make_request() -> Parcel:
            packed = arguments.pack()
            return messages.request(actor.launch, (kernel, packed, how | terms.scheduling()))

        await anyio.lowlevel.checkpoint_if_cancelled()
        arguments = Arguments(kernel.name, args)
        async with AsyncExitStack() as stack:
            with terms.queueing():
                spans = arguments.match(await self._parameters_of(kernel, terms))
                await stack.enter_async_context(self._order.turn(spans))
            await arguments.copy_back(await self._call(make_request, terms))

    async def _parameters_of(self, kernel: Kernel, terms: Terms) -> Sequence[Parameter]:
        """A worker is asked, since this machine need not have a compiler."""
        parameters = self._parameters.pop(kernel, None)
        if parameters is None:
            make_request = partial(messages.request, actor.parameters_of, (kernel,))
            parameters = await self._call(make_request, terms)
        self._parameters[kernel] = parameters
        if len(self._parameters) > MOST_KERNELS:
            del self._parameters[next(iter(self._parameters))]
        return parameters

    async def _call(
        self, make_request: Callable[[], Parcel], terms: Terms, *, is_users: bool = False
    ) -> Any:
        while True:
            with terms.queueing():
                worker = await self.fleet.balancer.acquire(terms.priority)
            try:
                return await self._opened(await worker.call(make_request), is_users)
            except (DeviceFault, DeviceStalled, WorkerLost):
                if not terms.retries or worker.failure is None:
                    raise
                terms.retries -= 1

    async def _opened(self, outcome: Parcel | Raised, is_users: bool) -> Any:
        if isinstance(outcome, Parcel):
            return await self._cluster.in_thread(partial(messages.open_result, outcome))
        error = await self._cluster.in_thread(outcome.rebuilt)
        if is_users:
            error.add_note(f"On the worker:\n{outcome.trace.rstrip()}")
        raise error
