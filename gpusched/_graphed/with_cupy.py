"""What CuPy needs of a capture, of which its pool, its FFT plans and its seeds know nothing."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .._guard.imported import loaded
from .cuda import capture_mode


@contextmanager
def own_pool() -> Iterator[Any]:
    """Allocate from a new pool on this thread. A replay uses blocks that look free to that pool."""
    cupy = sys.modules.get("cupy")
    if cupy is None:
        yield None
        return

    pool = cupy.cuda.MemoryPool()

    def allocate(nbytes: int) -> Any:
        with capture_mode("RELAXED"):
            return pool.malloc(nbytes)

    with cupy.cuda.using_allocator(allocate):
        yield pool


@contextmanager
def own_fft_plans() -> Iterator[list[Any]]:
    """Make new plans on this thread, and leave them in the list rather than in CuPy's cache.

    A plan has one work area, which a graph can share with nothing, and which must outlive it.
    """
    plans: list[Any] = []
    cupy = sys.modules.get("cupy")
    if cupy is None:
        yield plans
        return

    cache = cupy.fft.config.get_plan_cache()
    limits = cache.get_size(), cache.get_memsize()
    earlier = [(key, node.plan) for key, node in cache]
    cache.clear()
    cache.set_size(-1)
    cache.set_memsize(-1)
    try:
        yield plans
    finally:
        plans += [node.plan for _, node in cache]
        cache.clear()
        cache.set_size(limits[0])
        cache.set_memsize(limits[1])
        for key, plan in reversed(earlier):
            cache[key] = plan


def has_fft_plans() -> bool:
    """Whether any has been made so far inside `own_fft_plans`."""
    cupy = sys.modules.get("cupy")
    return cupy is not None and cupy.fft.config.get_plan_cache().get_curr_size() > 0


def random_state(device: int) -> object:
    """The seed that `cupy.random` passes to its own kernels by value, and then advances."""
    states = loaded("cupy.random._generator", "_random_states") or {}
    return getattr(states.get(device), "_rk_seed", None)
