"""Whether memory stays flat over ten million launches. It takes a minute or two."""

from pathlib import Path

import anyio
import cupy
import watchdog
from workload import BLOCK, GRID, N, add, many_operands, verify

import gpusched

LAUNCHES = 10_000_000
READINGS = (1_000_000, 5_000_000, LAUNCHES)


def resident_mib():
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmRSS:")[2].split()[0]) / 1024


async def endure(results):
    triples = many_operands(250)
    async with gpusched.Scheduler("driver") as sched:
        await sched.load(add)
        for launched in range(len(triples), LAUNCHES + 1, len(triples)):
            for a, b, c in triples:
                last = sched.submit_nowait(add, a, b, c, N, grid=GRID, block=BLOCK)
            await last
            if launched % 100_000 == 0:
                watchdog.progress()
            if launched in READINGS:
                await sched.drain()
                free, total = cupy.cuda.runtime.memGetInfo()
                results["host memory, MiB"][f"after {launched:,}"] = resident_mib()
                results["device memory, MiB"][f"after {launched:,}"] = (total - free) / 2**20
    verify(*triples)


def measure(results):
    anyio.run(endure, results)
