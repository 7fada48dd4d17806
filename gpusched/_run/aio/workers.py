"""Blocking calls, made on worker threads on behalf of the scheduler rather than of any caller."""

from __future__ import annotations

import threading
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from ..._describe.errors import GpuSchedError, SchedulerClosed, translated
from .future import Future
from .loops import Callback, Loop

T = TypeVar("T")
Then = Callable[[Any, GpuSchedError | None], None]

THREADS = 8
COMPILER_THREADS = 4


class Threads:
    """Threads that live until `stop`, and take turns at one queue of functions."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._queue: SimpleQueue[Callback | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self.put = self._queue.put

    def start(self, count: int) -> None:
        for _ in range(count):
            try:
                thread = threading.Thread(target=_serve, args=(self._queue,), name=self._name)
                thread.daemon = True
                thread.start()
            except RuntimeError as refusal:  # the process may start no more
                raise translated(refusal) from refusal
            self._threads.append(thread)

    def stop(self) -> None:
        """Each thread ends once the queue is empty."""
        self._queue.put(None)

    def join(self, seconds: float) -> bool:
        """After `stop`, wait so long for each. Return whether all have ended."""
        for thread in self._threads:
            thread.join(seconds)
        return not any(thread.is_alive() for thread in self._threads)


def _serve(queue: SimpleQueue[Callback | None]) -> None:
    while (function := queue.get()) is not None:
        function()
        del function  # or an idle thread would keep what its last function held
    queue.put(None)


class Workers:
    """All the threads start while the scheduler opens, and none after that.

    Starting one maps its stack, with the GIL held. That waits for any thread which is pinning
    memory, and so would stop the event loop whichever thread did it.
    """

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._general = Threads("gpusched-worker")
        self._compilers = Threads("gpusched-compiler")  # apart, so that they hold up no copy
        self._unfinished: set[Future[Any]] = set()
        self._idle: Future[None] | None = None
        self._is_stopped = False
        self.attached: Callable[[], AbstractContextManager[object]] = nullcontext
        self.on_error: Callable[[GpuSchedError], None] = lambda error: None
        self.on_bug: Callable[[BaseException], None] = _reraise
        self._general.start(1)

    def start_the_rest(self) -> None:
        """Blocks."""
        self._general.start(THREADS - 1)
        self._compilers.start(COMPILER_THREADS)

    def stop(self) -> None:
        self._is_stopped = True
        self._general.stop()
        self._compilers.stop()

    def start(
        self, work: Callable[[], T], then: Then | None = None, *, compiles: bool = False
    ) -> Future[T]:
        """Call `work` on a thread, and then `then` on the loop, before any waiter wakes."""
        future: Future[T] = Future(self._loop)
        if self._is_stopped:
            future.finish(None, SchedulerClosed("The scheduler has been closed."))
            return future
        self._unfinished.add(future)
        threads = self._compilers if compiles else self._general
        threads.put(partial(self._run, [work], [future, then]))
        return future

    def _run(self, inputs: list[Callable[[], object]], outputs: list[Any]) -> None:
        # Both lists are emptied as they are used. So this thread holds nothing by the time that
        # the loop hears from it, and memory is freed when its user expects.
        try:
            with self.attached():
                outputs[2:] = inputs.pop()(), None
        except BaseException as error:
            inputs.clear()
            traceback.clear_frames(error.__traceback__)
            outputs[2:] = None, _as_ours(error)
        self._loop.call_from_anywhere(partial(self._returned, outputs))

    def _returned(self, outputs: list[Any]) -> None:
        future, then, value, error = outputs
        outputs.clear()
        self._unfinished.discard(future)
        try:
            if error is not None:
                self.on_error(error)
            if then is not None:
                then(value, error)
        except BaseException as bug:
            self.on_bug(bug)
        finally:
            future.finish(value, error)
            if self._idle is not None and not self._unfinished:
                self._idle.finish()

    def turn_waiters_away(self, error: GpuSchedError) -> None:
        """Give every waiter `error` now. The calls themselves cannot be interrupted."""
        for future in self._unfinished:
            future.finish(None, error)

    def idle(self) -> Future[None]:
        self._idle = Future(self._loop)
        if not self._unfinished:
            self._idle.finish()
        return self._idle


def _as_ours(error: BaseException) -> GpuSchedError:
    return translated(error) if isinstance(error, Exception) else GpuSchedError(repr(error))


def _reraise(bug: BaseException) -> None:
    raise bug
