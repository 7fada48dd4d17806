"""One long-lived thread that runs calls, one after another, on one stream for each part."""

from __future__ import annotations

import inspect
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from types import CoroutineType
from typing import Any, NamedTuple

from ..._describe.errors import (
    DeviceFault,
    GpuSchedError,
    SchedulerClosed,
    ValidationError,
    translated,
)
from ..._guard.arrays import ArrayView, NeedsExport, Place, find_view
from ..._guard.imported import is_a
from ..._guard.views import LEGACY_STREAM
from ...backend import Backend
from ..aio.workers import Threads
from ..current import CALL
from ..work.call import Call
from .containers import leaves
from .frameworks import NEITHER, CupyAllocator, Frameworks, Imported
from .running import RunningCall
from .streams import LibraryStream, follow, give_back_stream, take_stream

SHORTEST_NAP = 0.00002
LONGEST_NAP = 0.001
_NO_ALLOCATOR = nullcontext()
RESUMABLE = inspect.CO_COROUTINE | inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR


class Outcome(NamedTuple):
    """`event` stands for what the function queued. With none, that has finished."""

    value: object = None
    raised: BaseException | None = None
    event: int | None = None
    began_at: float = 0.0
    ended_at: float = 0.0
    working: float = 0.0  # of the seconds between those, the ones that it was not asleep
    broken: GpuSchedError | None = None  # nobody can tell when its work will have finished


Report = Callable[[list[Outcome]], object]


class CallThread:
    """The event loop posts to it. Its private methods run on the thread itself."""

    def __init__(
        self,
        thread: Threads,
        backend: Backend,
        place: Place,
        sizes: Sequence[int],
        sync_policy: str | None,
    ) -> None:
        self.backend = backend
        self.streams: dict[int, LibraryStream] = {}  # by part of the device
        self.sizes = sizes  # of the device's partitions
        self.launch: Callable[..., None]  # for `current_stream().launch`
        self.priority = 0  # its streams', in CUDA's terms
        self.is_stopped = False
        self.scratch_event = 0
        self._place = place
        self._sync_policy = sync_policy
        self._frameworks = Frameworks(place.device) if place.is_gpu else None
        self._events: list[int] = []
        self._spare_events: deque[int] = deque()
        self._thread = thread

    def post(self, call: Call, is_due_to_leave: Callable[[], bool], report: Report) -> None:
        """Run `call` after those before it, unless it is revoked meanwhile.

        While it `is_due_to_leave`, the thread waits for a busy loop to revoke it.

        The call and its outcome travel in lists that are emptied, so that this thread holds neither
        for longer than the scheduler does.
        """
        self._thread.put(partial(self._serve, call.new_claim(), [call], is_due_to_leave, report))

    def prepare(self, part: int, report: Callable[[GpuSchedError | None], object]) -> None:
        """Make a part's stream, which otherwise waits for the first call."""
        self._thread.put(lambda: report(self._try_to_open(part)))

    def stop(self) -> None:
        self.is_stopped = True
        self._thread.stop()

    def join(self, seconds: float) -> bool:
        """After `stop`: whether the thread has ended. Blocks."""
        return self._thread.join(seconds)

    def close(self) -> None:
        """On any thread, attached, once no call is running or has work unfinished. Blocks."""
        for stream in self.streams.values():
            give_back_stream(self.backend, stream)
        for event in self._events:
            self.backend.destroy_event(event)

    def _serve(
        self,
        claim: threading.Lock,
        box: list[Call],
        is_due_to_leave: Callable[[], bool],
        report: Report,
    ) -> None:
        while is_due_to_leave() and not (claim.locked() or self.is_stopped):
            time.sleep(LONGEST_NAP / 10)
        if not claim.acquire(blocking=False):
            return
        try:
            with self.backend.attached():
                outcomes = [self._run(box.pop())]
        except Exception as error:
            outcomes = [Outcome(broken=translated(error))]
        report(outcomes)

    def _run(self, call: Call) -> Outcome:
        try:
            stream = self._open(call.part)
            event = self._take_event()
            call.undo.append(partial(self._spare_events.append, event))
            stream.catch_up(self.backend, self.scratch_event)
            stream.follow(self.backend, self.scratch_event, call.producers)
        except DeviceFault:
            raise
        except GpuSchedError as error:
            return Outcome(raised=error)

        frameworks = self._frameworks
        imported = NEITHER if frameworks is None else frameworks.imported()
        running = RunningCall(call, self._place, stream.handle, self.launch, self._follow)
        value: object = None
        raised: BaseException | None = None
        began_at, cpu_before = time.perf_counter(), time.thread_time()
        try:
            value = call.caller.context.run(self._enter, running, stream, imported)
            self._finish_results(call, value)
        except StopIteration as error:  # which no coroutine can raise
            raised = RuntimeError(f"{call.name} raised StopIteration")
            raised.__cause__ = error
        except BaseException as error:
            value, raised = None, error
        _clear_frames(raised)
        running.end(self._views_of(value))

        if frameworks is not None and frameworks.imported() != imported:
            # The function imported a framework, whose work then went to the default stream.
            stream.follow(self.backend, self.scratch_event, [(LEGACY_STREAM, None)])
        self.backend.record(stream.handle, event)
        if not self.backend.runs_calls:
            self.wait_for(event)
        ended_at = time.perf_counter()
        try:
            if not self.backend.runs_calls:
                return Outcome(value, raised, None, began_at, ended_at, ended_at - began_at)
            return Outcome(
                value, raised, event, began_at, ended_at, time.thread_time() - cpu_before
            )
        finally:  # the exception's traceback holds this frame
            del raised, call

    def _enter(self, running: RunningCall, stream: LibraryStream, imported: Imported) -> Any:
        call, caller = running.call, running.call.caller
        CALL.set(running)
        allocating: AbstractContextManager[None] = _NO_ALLOCATOR
        if self._frameworks is not None:
            self._frameworks.make_current(stream.handle, imported)
            if imported.cupy:
                allocating = CupyAllocator(stream, (caller.cupy_stream, *caller.other_cupy_streams))
        with allocating:
            if caller.torch_modes is None:
                return call.function(*call.args)
            return caller.torch_modes.call(call.function, call.args)

    def _finish_results(self, call: Call, value: object) -> None:
        if type(value) is CoroutineType:
            value.close()
            raise ValidationError(
                f"{call.name} returned a coroutine, which nothing would run. A call takes a plain "
                "function: await the rest outside it."
            )
        results = leaves([value])
        if self._frameworks is not None:
            for user in call.caller.torch_stream, *call.caller.other_torch_streams:
                self._frameworks.hand_results_to(results, user)
        for result in results:
            if is_a(result, "jax", "Array"):  # JAX keeps to streams of its own
                result.block_until_ready()

    def _views_of(self, value: object) -> Iterator[ArrayView]:
        for result in leaves([value]):
            with suppress(GpuSchedError, NeedsExport):
                if (view := find_view(result, self._place, "A result")) is not None:
                    yield view

    def _follow(self, stream: int, producer: int) -> None:
        follow(self.backend, self.scratch_event, stream, [(producer, None)])

    def wait_for(self, event: int) -> None:
        nap = SHORTEST_NAP
        while not self.backend.query(event):
            if self.is_stopped:
                raise SchedulerClosed(
                    "The scheduler ended while a call was waiting for the device."
                )
            time.sleep(nap)
            nap = min(2 * nap, LONGEST_NAP)

    def _open(self, part: int) -> LibraryStream:
        if part not in self.streams:
            self.scratch_event = self.scratch_event or self._take_event()
            stream = take_stream(self.backend, self.sizes, part, self.priority, self._sync_policy)
            stream.wake = partial(self._thread.put, partial(self._catch_up, stream))
            self.streams[part] = stream
        return self.streams[part]

    def _try_to_open(self, part: int) -> GpuSchedError | None:
        try:
            with self.backend.attached():
                self._open(part)
        except Exception as error:
            return translated(error)
        return None

    def _catch_up(self, stream: LibraryStream) -> None:
        # An error here is the device's, and the next piece of work will meet it too.
        with suppress(GpuSchedError), self.backend.attached():
            if not self.is_stopped:
                stream.catch_up(self.backend, self.scratch_event)

    def _take_event(self) -> int:
        if self._spare_events:
            return self._spare_events.pop()
        self._events.append(self.backend.create_event())
        return self._events[-1]


def _clear_frames(error: BaseException | None) -> None:
    """An exception that is kept would otherwise keep every array that its function had."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        for frame, _ in traceback.walk_tb(error.__traceback__):
            # One that was raised before has its catcher's frame, and clearing would end that task.
            if not frame.f_code.co_flags & RESUMABLE:
                with suppress(RuntimeError):  # it is still running
                    frame.clear()
        error = error.__cause__ or error.__context__
