"""Ray's client calls, made so that they neither block the event loop nor start a Ray."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

import anyio
import anyio.to_thread

from .. import BackendUnavailable, GpuSchedError, ValidationError
from ._actor import GpuschedWorker
from ._background import Background
from ._errors import WorkerLost
from ._messages import described

T = TypeVar("T")

THREADS = 8

# The pool replaces workers, repeats calls and limits them by itself.
FIXED_OPTIONS = {"max_restarts": 0, "max_task_retries": 0, "max_concurrency": 100_000}
RESERVED_OPTIONS = {*FIXED_OPTIONS, "get_if_exists", "lifetime", "max_pending_calls", "name"}


class Cluster:
    def __init__(self) -> None:
        self.background = Background()
        self._limiter = anyio.CapacityLimiter(THREADS)
        self._ray: Any = None
        self._actor_class: Any = None

    async def connect(self, actor_options: Mapping[str, Any]) -> None:
        self._ray = ray = await self.in_thread(_import_ray)
        if not ray.is_initialized():
            raise BackendUnavailable("Ray is not running. Call ray.init() before opening a pool.")
        try:
            self._actor_class = ray.remote(**actor_options, **FIXED_OPTIONS)(GpuschedWorker)
        except (TypeError, ValueError, AssertionError) as error:
            raise ValidationError(f"Ray refuses these actor_options: {error}") from error

    async def count_gpus(self) -> float:
        return float((await self.ask(self._ray.cluster_resources)).get("GPU", 0))

    async def start_actor(self) -> Any:
        return await self.ask(self._actor_class.remote)

    async def kill(self, actor: Any) -> None:
        await self.ask(partial(self._ray.kill, actor))

    async def in_thread(self, function: Callable[[], T]) -> T:
        """For work that makes nothing in Ray, which a cancelled caller can walk away from."""
        return await anyio.to_thread.run_sync(
            function, abandon_on_cancel=True, limiter=self._limiter
        )

    async def ask(self, function: Callable[[], T]) -> T:
        """A cancellation waits for it, so that no actor or call that it makes is lost."""

        def checked() -> T:
            # Most of Ray's calls would otherwise start a new cluster, with its defaults.
            if not self._ray.is_initialized():
                raise WorkerLost("Ray has been shut down. Close the pool before ray.shutdown().")
            return function()

        try:
            return await anyio.to_thread.run_sync(checked, limiter=self._limiter)
        except GpuSchedError:
            raise
        except Exception as error:
            raise self._translated(error) from error

    async def get(self, future: Future[Any]) -> Any:
        """Wait for an `ObjectRef.future()`. Only asyncio could await the reference itself."""
        done = anyio.Event()
        future.add_done_callback(lambda _: self.background.call_from_anywhere(done.set))
        await done.wait()
        if (error := future.exception()) is not None:
            raise self._translated(error) from error
        return future.result()

    def _translated(self, error: BaseException) -> GpuSchedError:
        kinds = self._ray.exceptions
        deaths = (
            kinds.RayActorError,
            kinds.LocalRayletDiedError,
            kinds.NodeDiedError,
            kinds.OutOfMemoryError,  # Ray killed the process to spare its machine
        )
        if isinstance(error, deaths):
            return WorkerLost(f"The worker's process has gone. Ray says: {error}")
        return GpuSchedError(f"Ray could not complete the call. {described(error)}")


def _import_ray() -> Any:
    try:
        import ray
    except ImportError as error:
        raise BackendUnavailable(
            f'A pool needs Ray ({error}). In a gpusched checkout, run `pip install ".[ray]"`.'
        ) from error
    return ray
