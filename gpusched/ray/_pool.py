"""The pool, as its users see it."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from functools import partial
from threading import get_ident
from typing import Any, Self, SupportsIndex, TypeVar

from .. import (
    BackendUnavailable,
    GpuSchedError,
    Kernel,
    LaunchAttributes,
    Scheduler,
    SchedulerClosed,
    UnsupportedFeature,
    ValidationCode,
    ValidationError,
)
from . import _messages as messages
from . import _options as options
from ._calls import Caller, Terms
from ._cluster import RESERVED_OPTIONS, Cluster
from ._errors import renewed
from ._fleet import Fleet

T = TypeVar("T")
Dimensions = SupportsIndex | Sequence[SupportsIndex]

MOST_WORKERS = 4096
MOST_CALLS_PER_WORKER = 10_000


class Pool:
    """Runs kernels and jobs on Ray actors, each with one `Scheduler` on one GPU.

    Call `ray.init()`, then use it as `async with Pool() as pool`. docs/ray.md has the settings.
    """

    def __init__(
        self,
        backend: str | None = None,
        workers: int | None = None,
        *,
        max_calls_per_worker: int = 16,
        start_timeout: float = 120,
        stalled_after: float | None = None,
        scheduler_options: Mapping[str, Any] | None = None,
        actor_options: Mapping[str, Any] | None = None,
    ) -> None:
        if backend is None:
            backend = os.environ.get("GPUSCHED_BACKEND") or "gpu"
        if not isinstance(backend, str):
            raise ValidationError(
                f"backend must be a name, not {backend!r}: each worker makes its own. To choose "
                "how many there are, write Pool(workers=...)."
            )
        if workers is not None:
            workers = options.integer(workers, "workers", 1, MOST_WORKERS)
        if stalled_after is not None:
            stalled_after = options.seconds(stalled_after, "stalled_after")

        self._workers = workers
        self._stalled_after = stalled_after
        self._start_timeout = options.seconds(start_timeout, "start_timeout")
        self._calls_per_worker = options.integer(
            max_calls_per_worker, "max_calls_per_worker", 1, MOST_CALLS_PER_WORKER
        )
        self._make_scheduler = _scheduler_maker(backend, scheduler_options)
        self._actor_options = _actor_options(backend, actor_options)
        self._thread: int | None = None
        self._caller: Caller | None = None

    async def __aenter__(self) -> Self:
        if self._thread is not None:
            raise SchedulerClosed("A pool can be entered only once. Make a new one.")
        self._thread = get_ident()
        cluster = Cluster()
        await cluster.connect(self._actor_options)
        fleet = Fleet(
            cluster,
            self._workers or await self._one_for_each_gpu(cluster),
            self._calls_per_worker,
            messages.request(self._make_scheduler, ()),
            self._start_timeout,
            self._stalled_after,
        )
        await fleet.open()
        self._caller = Caller(cluster, fleet)
        return self

    async def _one_for_each_gpu(self, cluster: Cluster) -> int:
        share = self._actor_options["num_gpus"]
        if not share:
            return 1
        gpus = await cluster.count_gpus()
        if gpus < share:
            raise BackendUnavailable(
                f"The Ray cluster has {gpus:g} GPUs, and a worker needs {share:g}. Give workers= "
                'if the cluster will grow to fit, or use Pool("cpu").'
            )
        # Ray never makes up a share from the leftovers of two GPUs.
        return int(gpus * int(1 / share) if share < 1 else gpus // share)

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        await self.aclose(grace=None if error_type is None else 0)

    async def aclose(self, *, grace: float | None = None) -> None:
        """Refuse calls that have no worker yet, wait for the others, and end the workers.

        After `grace` seconds, the unfinished calls fail with `SchedulerClosed`.
        """
        limit = None if grace is None else options.seconds(grace, "grace")
        if self._caller is not None:
            await self._on_its_thread().fleet.close(limit)

    async def launch(
        self,
        kernel: Kernel,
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
        retries: int = 0,
    ) -> None:
        """Like `Scheduler.launch` on NumPy arrays: those that it writes are updated in place.

        If its worker faults or is lost, it is sent again at most `retries` times.
        """
        caller = self._on_its_thread()
        if not isinstance(kernel, Kernel):
            raise ValidationError(
                f"pool.launch takes a Kernel, not {type(kernel).__name__}. For several steps, "
                "write `async def job(sched, ...)` and give it to pool.run().",
                code=ValidationCode.ARGUMENT_TYPE,
            )
        if kernel.is_triton:
            raise UnsupportedFeature(
                f"{kernel.name} is a Triton kernel, whose parameters depend on its arguments. "
                "Launch it in a job, with pool.run()."
            )
        options.check_tenant(tenant)
        terms = Terms.checked(kernel.name, priority, queue_timeout, retries, finish_within)
        how = {
            "grid": grid,
            "block": block,
            "total_threads": total_threads,
            "shared_bytes": shared_bytes,
            "attrs": attrs,
            "tenant": tenant,
        }
        await caller.launch(kernel, args, how, terms)

    async def run(
        self,
        job: Callable[..., Awaitable[T]],
        /,
        *args: object,
        priority: int = 0,
        queue_timeout: float | None = None,
        retries: int = 0,
    ) -> T:
        """Return `await job(sched, *args)` from the least-loaded worker. It gets copies of `args`.

        If its worker faults or is lost, it is run again at most `retries` times.
        """
        caller = self._on_its_thread()
        if not callable(job):
            raise ValidationError(
                f"pool.run takes an async function, not {type(job).__name__}. Write "
                "pool.run(job, x), and not pool.run(job(x)).",
                code=ValidationCode.ARGUMENT_TYPE,
            )
        terms = Terms.checked(getattr(job, "__name__", "The job"), priority, queue_timeout, retries)
        result: T = await caller.run(job, args, terms)
        return result

    def check_health(self) -> None:
        """Raise if closed, or if no worker is left and none could be started.

        Safe to call from any thread.
        """
        if (refusal := self._open().fleet.balancer.refusal) is not None:
            raise renewed(refusal)

    def _open(self) -> Caller:
        if self._caller is None:
            raise SchedulerClosed("The pool is not open. Use `async with Pool() as pool:`.")
        return self._caller

    def _on_its_thread(self) -> Caller:
        caller = self._open()
        if get_ident() != self._thread:
            raise GpuSchedError(
                "A pool may be used only on its event loop's thread. From another, go through "
                "anyio.from_thread.run() or asyncio.run_coroutine_threadsafe()."
            )
        return caller

    def __repr__(self) -> str:
        if self._caller is None:
            return "<Pool not open>"
        fleet = self._caller.fleet
        if fleet.is_closing:
            return "<Pool closed>"
        loads = list(fleet.balancer.loads.values())
        return (
            f"<Pool {len(loads)} of {fleet.size} workers: {sum(loads)} running, "
            f"{fleet.balancer.waiting} waiting>"
        )


def _scheduler_maker(backend: str, given: object) -> Callable[[], Scheduler]:
    make = partial(Scheduler, backend, **_keywords(given, "scheduler_options"))
    try:
        make()  # it opens nothing, but checks its settings
    except TypeError as error:
        raise ValidationError(f"scheduler_options does not fit Scheduler: {error}.") from error
    return make


def _actor_options(backend: str, given: object) -> dict[str, Any]:
    chosen = _keywords(given, "actor_options")
    if reserved := sorted(RESERVED_OPTIONS.intersection(chosen)):
        raise ValidationError(
            f"actor_options sets {', '.join(reserved)}, but the pool starts, limits and replaces "
            "its actors by itself. Leave that out."
        )
    return {"num_cpus": 0, "num_gpus": 0 if backend == "cpu" else 1, **chosen}


def _keywords(given: object, name: str) -> dict[str, Any]:
    if given is None:
        return {}
    if not isinstance(given, Mapping) or not all(isinstance(key, str) for key in given):
        raise ValidationError(f"{name} must be a dict of keyword arguments, not {given!r}.")
    return dict(given)
