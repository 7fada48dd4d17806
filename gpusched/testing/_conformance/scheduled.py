"""Driving a backend through a scheduler, which brings in its own pump if it has one."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import anyio

from ... import Launch, Scheduler
from ...backend import Backend
from . import kernels
from .rig import BLOCK, PATIENCE, WORDS, Gate


def run(backend: Backend, body: Callable[[Scheduler], Awaitable[None]], **options: Any) -> None:
    async def main() -> None:
        with anyio.fail_after(3 * PATIENCE):
            async with Scheduler(backend, **options) as sched:
                await body(sched)

    anyio.run(main)


def run_counted(backend: Backend, body: Callable[[Scheduler], Awaitable[None]]) -> None:
    """For a test of the device's own waits.

    A scheduler that measures time holds what follows a long kernel on the host, which hides them.
    """
    backend.runs_in_real_time = False
    run(backend, body)


async def mix(
    sched: Scheduler, target: object, source: object, salt: int, **options: Any
) -> Launch:
    return await sched.submit(
        kernels.MIX, target, source, salt, WORDS, total_threads=WORDS, block=BLOCK, **options
    )


@asynccontextmanager
async def blocked(sched: Scheduler, backend: Backend) -> AsyncIterator[Launch]:
    """A launch that runs until the end of the block."""
    with backend.attached():
        address = backend.allocate(8, host=True)
    gate = Gate(address)
    try:
        launch = await sched.submit(kernels.GATE, *gate.arguments, grid=1)
        while not gate.has_started:  # noqa: ASYNC110  (the device sets it)
            await anyio.sleep(0.0005)
        yield launch
    finally:
        gate.open()
    await launch
    assert gate.has_ended, "A launch was reported finished while its kernel was running."
    with backend.attached():
        backend.free(address, host=True)
