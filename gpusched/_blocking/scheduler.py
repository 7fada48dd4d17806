"""The blocking scheduler, as its users see it."""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from .._describe.errors import GpuSchedError, SchedulerClosed, ValidationError
from .._describe.info import DeviceInfo
from .._run.scheduler import Scheduler
from .._run.statistics import Statistics
from .batcher import BlockingBatcher
from .connection import Connection
from .handle import BlockingLaunch
from .loop_thread import LoopThread

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate[Scheduler, P], Any],
    wrapper: Callable[[Any, Connection], T],
    *,
    is_call: bool = False,
) -> Callable[Concatenate[BlockingScheduler, P], T]:
    """A scheduler's method, with its signature, that runs on the loop while this thread waits."""

    @functools.wraps(method)
    def blocking(self: BlockingScheduler, /, *args: P.args, **options: P.kwargs) -> T:
        try:
            connection = self._connected()
            result = connection.run(
                functools.partial(method, self._scheduler, *args, **options), is_call=is_call
            )
        finally:
            del args, options  # or the traceback of an error would keep them
        return wrapper(result, connection)

    return blocking


def _plain(
    method: Callable[Concatenate[Scheduler, P], Awaitable[T]], *, is_call: bool = False
) -> Callable[Concatenate[BlockingScheduler, P], T]:
    """The same, for a method whose result is of use on any thread as it is."""
    return _blocking(method, _as_it_is, is_call=is_call)


def _as_it_is(result: Any, connection: Connection) -> Any:
    return result


class BlockingScheduler:
    """A `Scheduler`'s methods for any number of threads, with no `await`.

    `with BlockingScheduler(...) as sched` takes a scheduler's settings, and runs it on an event
    loop of its own. `BlockingScheduler.over(sched)` uses one that is open already.
    """

    def __init__(self, *args: Any, **settings: Any) -> None:
        self._scheduler = Scheduler(*args, **settings)
        self._is_borrowed = False
        self._own_loop: LoopThread | None = None
        self._connection: Connection | None = None

    functools.update_wrapper(__init__, Scheduler.__init__, assigned=())  # for its signature

    @classmethod
    def over(cls, scheduler: Scheduler, /) -> Self:
        """For the threads of a program whose event loop has an open scheduler."""
        if not isinstance(scheduler, Scheduler):
            raise ValidationError(
                f"over takes an open Scheduler, not {type(scheduler).__name__}. To make a new one, "
                "write `with BlockingScheduler(...) as sched:`."
            )
        self = cls.__new__(cls)
        self._scheduler, self._is_borrowed, self._own_loop = scheduler, True, None
        self._connection = Connection(scheduler)
        return self

    def __enter__(self) -> Self:
        if not self._is_borrowed:
            loop = LoopThread(self._scheduler)
            self._connection, self._own_loop = loop.open(), loop
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if not self._is_borrowed:
            self.close(grace=None if error_type is None else 0)

    def close(self, *, grace: float | None = None) -> None:
        """As `Scheduler.aclose`. Ctrl-C ends the grace."""
        if self._connection is None:
            return
        try:
            with suppress(SchedulerClosed):
                self._connection.run(functools.partial(self._scheduler.aclose, grace=grace))
        except GpuSchedError:  # it was refused, so the scheduler stays open
            raise
        except BaseException:
            self._end_own_loop()
            raise
        self._end_own_loop()

    def _end_own_loop(self) -> None:
        if self._own_loop is not None:
            self._own_loop.close()

    def _connected(self) -> Connection:
        if self._connection is None:
            raise SchedulerClosed("The scheduler is not open. Use `with BlockingScheduler():`.")
        return self._connection

    load = _plain(Scheduler.load)
    launch = _blocking(Scheduler.launch, BlockingLaunch)
    submit = _blocking(Scheduler.submit, BlockingLaunch)
    submit_nowait = _blocking(Scheduler.submit_nowait, BlockingLaunch)

    call = _plain(Scheduler.call, is_call=True)
    submit_call = _blocking(Scheduler.submit_call, BlockingLaunch, is_call=True)
    batched = _blocking(Scheduler.batched, BlockingBatcher, is_call=True)
    wait_for = _plain(Scheduler.wait_for)

    empty = _plain(Scheduler.empty)
    pinned = _plain(Scheduler.pinned)
    zeros = _plain(Scheduler.zeros)
    to_device = _plain(Scheduler.to_device)
    to_host = _plain(Scheduler.to_host)
    copy = _blocking(Scheduler.copy, BlockingLaunch)
    symbol = _plain(Scheduler.symbol)
    pointer_info = _blocking(Scheduler.pointer_info, _as_it_is)

    drain = _plain(Scheduler.drain)
    wait_broken = _plain(Scheduler.wait_broken)

    # These need nothing of the loop, so they answer even while it is busy.

    @property
    def backend_name(self) -> str:
        return self._connected().scheduler.backend_name

    @property
    def device_info(self) -> DeviceInfo:
        return self._connected().scheduler.device_info

    def statistics(self) -> Statistics:
        """Counts at this moment."""
        return self._connected().scheduler.statistics()

    def check_health(self, stalled_after: float | None = None) -> None:
        """Raise if closed, broken, or stuck on one launch for `stalled_after` seconds."""
        self._connected().scheduler.check_health(stalled_after)

    def __repr__(self) -> str:
        return repr(self._scheduler).replace("Scheduler", "BlockingScheduler", 1)
