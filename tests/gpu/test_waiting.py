"""Waiting costs the event loop nothing, and the machine next to nothing.

Both are counted against margins so wide that only a blocked loop or a spinning core misses them.
"""

import uuid

import anyio
import pytest

from gpu.support import MS, run_program, spin
from gpusched import Kernel

pytestmark = pytest.mark.gpu


@pytest.mark.anyio
async def test_a_heartbeat_keeps_its_beat_beside_a_long_kernel_and_a_cold_compile(sched):
    """Loading the new module waits for the running kernel, and stalls every launch meanwhile."""
    name = f"cold_{uuid.uuid4().hex}"  # in no cache
    cold = Kernel(f"__global__ void {name}() {{}}", name)
    await sched.launch(spin, 0, grid=1)
    slow = await sched.submit(spin, 1000 * MS, grid=1)

    async def keep_launching():
        while slow.state in ("queued", "running"):
            await sched.launch(spin, 0, grid=1)
            await anyio.sleep(0.01)

    beats = 0
    with anyio.fail_after(60):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(lambda: sched.launch(cold, grid=1, block=1))
            tasks.start_soon(keep_launching)
            while slow.state in ("queued", "running"):
                await anyio.sleep(0.01)
                beats += 1
        await slow
    assert beats >= 25  # of about 100


def test_no_core_spins_during_a_two_second_kernel():
    """In a process of its own, so that every thread's CPU time counts and no other test's does."""
    result = run_program("""
        import time

        async def main():
            async with gpusched.Scheduler(make_backend()) as sched:
                await sched.launch(spin, 0, grid=1)
                wall, cpu = time.monotonic(), time.process_time()
                await sched.launch(spin, 2000 * MS, grid=1)
                print(time.monotonic() - wall, time.process_time() - cpu)

        anyio.run(main)
    """)
    assert result.returncode == 0, result.stderr
    wall, cpu = map(float, result.stdout.split())
    assert wall > 1.9
    assert cpu < wall / 2
