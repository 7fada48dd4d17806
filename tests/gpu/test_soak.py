"""A thousand tasks, mixed launches, a tenth cancelled, and every result accounted for.

GPUSCHED_SOAK_LAUNCHES=1000000 gives the long form. Free memory is read for the whole device, so
nothing else may be using it: run this file without xdist.
"""

import gc
import os
import re
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from time import perf_counter

import anyio
import numpy as np
import pytest

import gpusched

LAUNCHES = int(os.environ.get("GPUSCHED_SOAK_LAUNCHES", "20000"))
WAVES = 5
MASK = 0xFFFFFFFF
MIB = 1 << 20

MODULE = gpusched.Module(r"""
// A launch that is lost, repeated or out of order changes the state for good.
__global__ void fold(unsigned* state, unsigned value) { *state = *state * 31u + value; }
__global__ void fold_from(unsigned* state, const unsigned* value) {
    *state = *state * 31u + *value;
}
__global__ void count(unsigned* total) { atomicAdd(total, 1u); }
""")
fold, fold_from, count = (
    MODULE.kernel(name).with_defaults(block=1) for name in ("fold", "fold_from", "count")
)


class Client:
    """One task's state on the device, and what that must be. Each action is one submission."""

    def __init__(self, soak, number):
        self.soak, self.sched, self.number = soak, soak.sched, number
        self.state = soak.states[number : number + 1]
        self.expected = 0
        self.turn = 37 * number
        self.batch = gpusched.Batch()
        for value in 1, 2, 3:
            self.batch.launch(fold, self.state, value, grid=1)

    async def run(self, actions):
        for _ in range(actions):
            self.turn += 1
            await MIX[self.turn * 7 % len(MIX)](self)

    def ran(self, *values):
        self.soak.known_to_have_run += 1
        for value in values:
            self.expected = (self.expected * 31 + value) & MASK

    async def launch(self):
        await self.sched.launch(fold, self.state, self.turn, grid=1, tenant=self.number % 4)
        self.ran(self.turn)

    async def launch_urgently(self):
        await self.sched.launch(fold, self.state, self.turn, grid=1, priority=1)
        self.ran(self.turn)

    async def submit(self):
        await self.sched.submit(fold, self.state, self.turn, grid=1)
        self.ran(self.turn)

    async def read_shared_memory(self):
        await self.sched.launch(fold_from, self.state, self.soak.seven, grid=1)
        self.ran(7)

    async def accumulate(self):
        await self.sched.launch(count, self.soak.total, grid=1)
        self.soak.expected_total += 1
        self.ran()

    async def run_a_batch(self):
        await self.sched.launch(self.batch)
        self.ran(1, 2, 3)

    async def check_through_numpy(self):
        result = np.ones(1, "uint32")
        await self.sched.launch(fold_from, result, self.state, grid=1)
        assert int(result[0]) == (31 + self.expected) & MASK
        self.ran()

    async def drop_a_temporary(self):
        value = self.turn
        box = [await self.sched.to_device(np.array([value], "uint32"))]
        self.ran()
        await self.sched.submit(fold_from, self.state, box.pop(), grid=1)
        self.ran(value)

    async def cancel_a_handle(self):
        launch = await self.sched.submit(fold, self.state, self.turn, grid=1)
        if launch.cancel():
            with suppress(gpusched.LaunchCancelled):
                await launch
        else:
            self.ran(self.turn)

    async def disconnect(self):
        """Its caller cannot know whether it ran, so the device counts those that did."""
        with anyio.move_on_after(self.turn % 7 * 0.001):
            await self.sched.launch(count, self.soak.survivors, grid=1)


MIX = [
    *[Client.launch] * 52,
    *[Client.launch_urgently] * 5,
    *[Client.submit] * 15,
    *[Client.read_shared_memory] * 7,
    *[Client.accumulate] * 7,
    *[Client.run_a_batch] * 2,
    Client.check_through_numpy,
    Client.drop_a_temporary,
    *[Client.cancel_a_handle] * 6,
    *[Client.disconnect] * 4,
]


class Soak:
    async def prepare(self, sched, tasks):
        self.sched = sched
        for kernel in fold, fold_from, count:
            await sched.load(kernel)
        self.states = await sched.zeros(tasks, "uint32")
        self.seven = await sched.to_device(np.array([7], "uint32"))
        self.counters = await sched.zeros(2, "uint32")
        self.total, self.survivors = (gpusched.accumulate(self.counters[n:][:1]) for n in (0, 1))
        self.known_to_have_run = sched.statistics().done
        self.expected_total = 0
        self.clients = [Client(self, number) for number in range(tasks)]
        async with anyio.create_task_group() as first_runs:  # or they would look like growth
            for client in self.clients:
                first_runs.start_soon(client.run_a_batch)

    async def wave(self, actions):
        async with anyio.create_task_group() as tasks:
            for client in self.clients:
                tasks.start_soon(client.run, actions)
        await self.sched.drain()

        now = self.sched.statistics()
        states = await self.sched.to_host(self.states)
        total, survivors = (await self.sched.to_host(self.counters)).tolist()
        assert states.tolist() == [client.expected for client in self.clients]
        assert total == self.expected_total
        assert now.done == self.known_to_have_run + survivors
        assert (now.waiting, now.queued, now.in_flight, now.failed, now.timed_out) == (0,) * 5
        assert (now.device_bytes, now.pinned_bytes) == (self.states.nbytes + 12, 0)
        self.known_to_have_run += 2  # the downloads


async def soak(sched, launches, tasks, measure=lambda: None):
    """Return what `measure` gave after each wave."""
    run, measurements = Soak(), []
    await run.prepare(sched, tasks)
    for _ in range(WAVES):
        await run.wave(max(launches // (WAVES * tasks), 1))
        measurements.append(measure())
    assert sched.statistics().cancelled > launches // 100
    return measurements


@contextmanager
def pytorch_at_work(device):
    import torch

    def multiply():
        matrix = torch.ones(128, 128, device=device)
        assert (matrix @ matrix).sum().item() == 128**3

    def keep_working():
        rounds = 0
        while not stop.wait(0.002):
            multiply()
            rounds += 1
        return rounds

    stop = threading.Event()
    with ThreadPoolExecutor(1) as thread:
        thread.submit(multiply).result()  # its libraries and workspaces are no leak of ours
        rounds = thread.submit(keep_working)
        try:
            yield
        finally:
            stop.set()
    assert rounds.result() > 0


def host_memory():
    """Python's blocks, and resident bytes."""
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return sys.getallocatedblocks(), pages * os.sysconf("SC_PAGE_SIZE")


async def soak_beside_pytorch(sched, device, free_on_device):
    with pytorch_at_work(device):
        started = perf_counter()
        waves = await soak(sched, LAUNCHES, 1000, lambda: (*host_memory(), -free_on_device()))
        seconds = perf_counter() - started

    # Pools and caches fill in the first waves.
    blocks, resident, on_device = (last - second for second, last in zip(*waves[1::3], strict=True))
    print(f"{LAUNCHES} in {seconds:.1f} s. {sched.statistics()}")
    print(f"Growth: {blocks} blocks, {resident} bytes resident, {on_device} on the device.")
    assert blocks < 20_000
    assert resident < 32 * MIB
    assert on_device <= 64 * MIB


@pytest.mark.gpu
@pytest.mark.anyio
@pytest.mark.timeout(60 + LAUNCHES // 5000)
async def test_a_soak_gives_exact_results_in_flat_memory(sched):
    import torch

    await soak_beside_pytorch(sched, "cuda", lambda: torch.cuda.mem_get_info()[0])


@pytest.mark.anyio
async def test_a_short_soak_gives_exact_results_on_the_cpu_backend():
    pytest.importorskip("llvmlite")
    async with gpusched.Scheduler("cpu", max_queued=64, max_in_flight=8) as sched:
        await soak(sched, 2000, 100)


SHORT_FORM = """
import anyio, gpusched
from gpu.support import make_backend
from gpu.test_soak import soak

async def main():
    async with gpusched.Scheduler(make_backend(), max_in_flight=8) as sched:
        await soak(sched, 2000, 100)
    print("soaked")

anyio.run(main)
"""
REFUSAL = r"^=+ (?:Error|Warning): .*(?:not supported|unsupported|failed to initialize|unable to).*"


@pytest.mark.gpu
def test_compute_sanitizer_finds_nothing_in_a_short_soak():
    tool = shutil.which("compute-sanitizer") or shutil.which(
        "/usr/local/cuda/bin/compute-sanitizer"
    )
    if tool is None:
        pytest.skip("compute-sanitizer is not installed")
    # Asking about an address or an entry point that may not exist is an API error, and no bug.
    options = ["--tool", "memcheck", "--report-api-errors", "no", "--error-exitcode", "99"]
    path = os.pathsep.join([str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")])
    result = subprocess.run(
        [tool, *options, sys.executable, "-P", "-c", SHORT_FORM],
        env={**os.environ, "PYTHONPATH": path},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=100,
    )
    if refusal := re.search(REFUSAL, result.stdout, re.IGNORECASE | re.MULTILINE):
        pytest.skip(f"compute-sanitizer refuses this machine: {refusal[0]}")
    assert result.returncode == 0, result.stdout
    assert "soaked" in result.stdout
    assert "ERROR SUMMARY: 0 errors" in result.stdout
