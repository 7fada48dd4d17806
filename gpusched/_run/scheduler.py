"""The scheduler, as its users see it."""

from __future__ import annotations

import traceback
from collections.abc import Awaitable, Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Self, TypedDict, TypeVar, Unpack, cast

from numpy.typing import DTypeLike, NDArray

from .._describe.attributes import LaunchAttributes
from .._describe.dimensions import Dimensions
from .._describe.errors import DeviceFault, SchedulerClosed, renewed
from .._describe.info import DeviceInfo, KernelInfo, PointerInfo
from .._describe.kernel import Kernel, Module
from .._guard.arrays import address_of
from ..backend import Backend
from . import options
from .batching.batcher import Batcher
from .device.opening import OpenDevice
from .handle import Launch
from .memory.array import DeviceArray
from .memory.layouts import as_dtype, as_shape
from .plugins.choice import as_capabilities, check_backend
from .session import Session, open_session
from .settings import Settings
from .share import Share, as_shares
from .statistics import Statistics
from .submit import transfers
from .submit.batch import Batch, require_kernel
from .submit.request import CopyRequest, NewArrayRequest, Prebuilt
from .submit.triton import kernel_to_load

T = TypeVar("T")


class Scheduling(TypedDict, total=False):
    """The options of a transfer or a call. They mean what they do for `Scheduler.launch`."""

    priority: int
    tenant: Hashable
    queue_timeout: float | None
    finish_within: float | None
    after: Launch | Iterable[Launch] | None
    stream: object


def _check_options(scheduling: Scheduling, what: str, advice: str = "") -> None:
    if scheduling and (unknown := scheduling.keys() - Scheduling.__annotations__.keys()):
        known = ", ".join(Scheduling.__annotations__)
        raise TypeError(f"{what} has no option {min(unknown)!r}. It takes: {known}.{advice}")


class Scheduler:
    """Runs kernels on one device, for any number of tasks on one event loop.

    Use it as `async with Scheduler() as sched`. docs/scheduling.md explains the settings.
    """

    def __init__(
        self,
        backend: str | Backend | None = None,
        device: int = 0,
        *,
        max_queued: int = 1024,
        max_queued_per_tenant: int | None = None,
        tenants: Mapping[Any, Share] | None = None,
        max_in_flight: int = 256,
        streams: int = 8,
        memory_limit: int | None = None,
        max_staged_bytes: int = 1 << 30,
        timing: bool = False,
        sync_policy: str | None = None,
        requires: Iterable[str] = (),
        plugins: Iterable[object] = (),
    ) -> None:
        check_backend(backend)
        self._backend = backend
        self._plugins = options.plugins(plugins)
        self._requires = as_capabilities(requires)
        self._settings = Settings(
            device=device,
            max_queued=max_queued,
            max_queued_per_tenant=max_queued_per_tenant,
            tenants=as_shares(tenants),
            max_in_flight=max_in_flight,
            streams=streams,
            memory_limit=memory_limit,
            max_staged_bytes=max_staged_bytes,
            timing=options.flag(timing, "timing"),
            sync_policy=sync_policy,
        )
        self._was_entered = False
        self._opened: Session | None = None

    @property
    def _session(self) -> Session:
        if self._opened is None:
            raise SchedulerClosed("The scheduler is not open. Use `async with Scheduler() as s:`.")
        return self._opened

    async def __aenter__(self) -> Self:
        if self._was_entered:
            raise SchedulerClosed("A scheduler can be entered only once. Make a new one.")
        self._was_entered = True
        settings = self._settings
        open_device = partial(OpenDevice, self._backend, self._plugins, self._requires, settings)
        self._opened = await open_session(self, open_device, settings)
        self._opened.engine.reporter.tell("opened")
        return self

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        await self.aclose(grace=None if error_type is None else 0)

    async def aclose(self, *, grace: float | None = None) -> None:
        """Refuse new work, wait for the admitted work, and free the device.

        After `grace` seconds, queued work is cancelled. Work in flight then gets one more second,
        and if it is still running its memory is leaked rather than freed under it.
        """
        limit = None if grace is None else options.seconds(grace, "grace")
        if self._opened is not None:
            await self._opened.close(limit)

    @property
    def backend_name(self) -> str:
        return self._session.backend.name

    @property
    def device_info(self) -> DeviceInfo:
        return self._session.device_info

    # Kernels

    async def load(self, kernel: Kernel, *args: object) -> KernelInfo:
        """Compile and load now, rather than on first use.

        A Triton kernel needs `args` like those of its launches, since they choose its code.
        """
        self._session.client.check_open()
        require_kernel(kernel)
        kernel = kernel_to_load(kernel, args, self._session.place)
        return (await self._session.loader.load(kernel)).info

    async def launch(
        self,
        kernel: Kernel | Batch,
        /,
        *args: object,
        grid: Dimensions | None = None,
        block: Dimensions | None = None,
        total_threads: Dimensions | None = None,
        shared_bytes: int | None = None,
        attrs: LaunchAttributes | None = None,
        priority: int = 0,
        tenant: Hashable = None,
        queue_timeout: float | None = None,
        finish_within: float | None = None,
        after: Launch | Iterable[Launch] | None = (),
        touches: Sequence[object] = (),
        stream: object = None,
    ) -> Launch:
        """Run a kernel or a batch, and return when its results can be read.

        Give `grid`, in blocks, or `total_threads`. A higher `priority` goes first. `touches` lists
        memory reached other than through an argument. `stream` names the stream that produces the
        arrays, if that is not their framework's current one.
        """
        try:
            session = self._opened or self._session
            admission = session.admission
            submission = admission.begin(
                kernel, args, grid, block, total_threads, shared_bytes, attrs, touches,
                priority, tenant, queue_timeout, finish_within, after, stream,
            )  # fmt: skip
        finally:
            del kernel, args, attrs, touches  # or the traceback of an error would keep them

        try:
            if admission.may_be_cancelled():
                await admission.raise_if_cancelled()
            if not admission.reserve(submission):
                await session.waiting.reserve(submission)
            await admission.admit_awaited(submission)
        except BaseException as error:
            admission.abandon(submission, error)
            raise
        return admission.result(submission)

    _launch = launch  # for transfers and calls, which a subclass's own `launch` should not see

    async def submit(
        self,
        kernel: Kernel | Batch,
        /,
        *args: object,
        grid: Dimensions | None = None,
        block: Dimensions | None = None,
        total_threads: Dimensions | None = None,
        shared_bytes: int | None = None,
        attrs: LaunchAttributes | None = None,
        priority: int = 0,
        tenant: Hashable = None,
        queue_timeout: float | None = None,
        finish_within: float | None = None,
        after: Launch | Iterable[Launch] | None = (),
        touches: Sequence[object] = (),
        stream: object = None,
    ) -> Launch:
        """Like `launch`, but return once it is admitted and its host arrays have been read."""
        try:
            session = self._opened or self._session
            admission = session.admission
            submission = admission.begin(
                kernel, args, grid, block, total_threads, shared_bytes, attrs, touches,
                priority, tenant, queue_timeout, finish_within, after, stream,
            )  # fmt: skip
        finally:
            del kernel, args, attrs, touches

        try:
            if admission.may_be_cancelled():
                await admission.raise_if_cancelled()
            if not admission.reserve(submission):
                await session.waiting.reserve(submission)
            handle = admission.admit_submitted(submission)
            if session.waiting.must_pause(submission):
                await session.waiting.pause(submission)
        except BaseException as error:
            admission.abandon(submission, error)
            raise
        return handle

    _submit = submit

    def submit_nowait(
        self,
        kernel: Kernel | Batch,
        /,
        *args: object,
        grid: Dimensions | None = None,
        block: Dimensions | None = None,
        total_threads: Dimensions | None = None,
        shared_bytes: int | None = None,
        attrs: LaunchAttributes | None = None,
        priority: int = 0,
        tenant: Hashable = None,
        queue_timeout: float | None = None,
        finish_within: float | None = None,
        after: Launch | Iterable[Launch] | None = (),
        touches: Sequence[object] = (),
        stream: object = None,
    ) -> Launch:
        """Like `submit`, for a loaded kernel, but raise `QueueFull` rather than wait."""
        try:
            session = self._opened or self._session
            admission = session.admission
            submission = admission.begin(
                kernel, args, grid, block, total_threads, shared_bytes, attrs, touches,
                priority, tenant, queue_timeout, finish_within, after, stream,
            )  # fmt: skip
        finally:
            del kernel, args, attrs, touches

        try:
            if not admission.reserve(submission):
                session.waiting.reserve_nowait(submission)
            return admission.admit_now(submission)
        except BaseException as error:
            admission.abandon(submission, error)
            raise

    # Library calls

    async def call(
        self,
        function: Callable[..., T],
        /,
        *args: object,
        touches: Sequence[object] = (),
        **scheduling: Unpack[Scheduling],
    ) -> T:
        """Run a plain function that queues GPU work through any library, and return its value once
        that work has finished.

        It runs on a thread of the scheduler's, with our stream current in PyTorch and CuPy. It is
        ordered on the arrays among `args` and in `touches`.
        """
        try:
            launching = self._call(self._launch, function, args, touches, scheduling)
        finally:
            del function, args, touches
        result: T = (await launching).result
        return result

    async def submit_call(
        self,
        function: Callable[..., object],
        /,
        *args: object,
        touches: Sequence[object] = (),
        **scheduling: Unpack[Scheduling],
    ) -> Launch:
        """Like `call`, but return once it is admitted. Its value is the handle's `result`."""
        try:
            submitting = self._call(self._submit, function, args, touches, scheduling)
        finally:
            del function, args, touches
        return await submitting

    def _call(
        self,
        method: Callable[..., Awaitable[Launch]],
        function: object,
        args: tuple[object, ...],
        touches: object,
        scheduling: Scheduling,
    ) -> Awaitable[Launch]:
        try:
            if scheduling:
                advice = " Give the function its own with functools.partial."
                _check_options(scheduling, "A call", advice)
            request = (self._opened or self._session).call_request(function, args, touches)
        except BaseException as error:
            del function, args, touches  # or a refusal that is kept would keep them
            traceback.clear_frames(error.__traceback__)
            raise
        return method(Prebuilt(request), **scheduling)

    async def wait_for(self, stream_or_event: object, /) -> None:
        """Wait for what a framework's stream holds now, or for its event."""
        await self._session.foreign.wait_for(stream_or_event)

    def batched(
        self,
        function: Callable[..., Any],
        /,
        *,
        max_size: int,
        max_wait: float = 0,
        to_host: bool = False,
        touches: Sequence[object] = (),
    ) -> Batcher:
        """Merge concurrent requests into one call of `function`, on their items stacked.

        A batch has up to `max_size` rows, and waits up to `max_wait` seconds for more. `touches`
        lists the `DeviceArray`s that `function` reads besides. docs/batching.md has the rules.
        """
        session = self._session
        return Batcher(session, self.to_device, function, max_size, max_wait, to_host, touches)

    # Memory

    async def empty(self, shape: int | Sequence[int], dtype: DTypeLike) -> DeviceArray:
        """An array whose contents are whatever its memory last held."""
        self._session.client.check_open()
        return await self._session.memory.empty(as_shape(shape), as_dtype(dtype))

    async def pinned(self, shape: int | Sequence[int], dtype: DTypeLike) -> NDArray[Any]:
        """A NumPy array of zeros in pinned memory, which launches and copies use in place."""
        self._session.client.check_open()
        return await self._session.memory.pinned_array(as_shape(shape), as_dtype(dtype))

    async def zeros(
        self, shape: int | Sequence[int], dtype: DTypeLike, **scheduling: Unpack[Scheduling]
    ) -> DeviceArray:
        layout = as_shape(shape), as_dtype(dtype)
        transfer = self._transfer(NewArrayRequest("zeros", (), layout), scheduling)
        return cast(DeviceArray, (await transfer).result)

    async def to_device(self, array: object, /, **scheduling: Unpack[Scheduling]) -> DeviceArray:
        """A new array on the device, with a copy of `array`."""
        transfer = self._transfer(NewArrayRequest("to_device", (array,)), scheduling)
        del array
        return cast(DeviceArray, (await transfer).result)

    async def to_host(self, array: object, /, **scheduling: Unpack[Scheduling]) -> NDArray[Any]:
        """A new NumPy array, with a copy of `array`."""
        transfer = self._transfer(NewArrayRequest("to_host", (array,), on_host=True), scheduling)
        del array
        return cast("NDArray[Any]", (await transfer).result)

    async def copy(
        self, destination: object, source: object, /, **scheduling: Unpack[Scheduling]
    ) -> Launch:
        """Copy between arrays of one shape and dtype, at least one of them on the device."""
        transfer = self._transfer(CopyRequest("copy", (destination, source)), scheduling)
        del destination, source
        return await transfer

    def _transfer(self, request: object, scheduling: Scheduling) -> Awaitable[Launch]:
        _check_options(scheduling, "A transfer")
        return self._launch(cast(Kernel, Prebuilt(request)), **scheduling)

    async def symbol(self, module: Module, name: str, dtype: DTypeLike) -> DeviceArray:
        """A `__device__` or `__constant__` variable. List it in `touches` to order its users."""
        session = self._session
        session.client.check_open()
        return await transfers.symbol(session.loader, session.memory, module, name, dtype)

    def pointer_info(self, target: object) -> PointerInfo:
        """What kind of memory an array, or an address, is in."""
        session = self._session
        session.client.check_open()
        return session.backend.pointer_info(address_of(target, session.place))

    # State

    async def drain(self) -> None:
        """Wait until everything admitted so far has finished, however it ends."""
        await self._session.drain()

    def statistics(self) -> Statistics:
        """Counts at this moment. Safe to call from any thread."""
        return self._session.statistics()

    def check_health(self, stalled_after: float | None = None) -> None:
        """Raise if closed, broken, or stuck on one launch for `stalled_after` seconds.

        Safe to call from any thread.
        """
        limit = None if stalled_after is None else options.seconds(stalled_after, "stalled_after")
        self._session.check_health(limit)

    async def wait_broken(self) -> DeviceFault:
        """Wait for a fault, and return it. Raises `SchedulerClosed` if closing comes first."""
        self._session.client.check_thread()
        fault = renewed(await self._session.broken.result())
        assert isinstance(fault, DeviceFault)
        return fault

    def __repr__(self) -> str:
        session = self._opened
        if session is None:
            return "<Scheduler not open>"
        now = self.statistics()
        state = f"{now.queued} queued, {now.in_flight} in flight"
        if session.engine.refusal is not None:
            state = "closed" if session.fault is None else "broken"
        return f"<Scheduler {self.backend_name} device {self._settings.device}: {state}>"
