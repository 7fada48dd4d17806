"""Random programs keep every promise, and would not on a device that broke its own."""

import gc
import os
from collections import Counter

import anyio
import pytest

from gpusched.testing import ScriptedBackend
from run.programs.program import Program, run_seeds

SEEDS = int(os.environ.get("GPUSCHED_TEST_PROGRAMS", "30"))


@pytest.mark.anyio
async def test_random_programs_give_the_sequential_result_and_leave_nothing(caplog, request):
    first = SEEDS * ["asyncio", "uvloop", "trio"].index(request.node.callspec.id)
    submissions = await run_seeds(range(first, first + SEEDS))
    assert "observer" not in caplog.text

    records = [each.record for each in submissions if each.record]
    outcomes = Counter(type(record.error).__name__ for record in records)
    assert outcomes["NoneType"] > len(records) / 4, "too little ran for this to prove much"
    assert set(outcomes) >= {
        "DependencyFailed",
        "DeviceFault",
        "GpuSchedError",
        "LaunchCancelled",
        "OutOfMemory",
        "QueueTimeout",
        "SchedulerClosed",
    }
    del submissions
    gc.collect()  # so that failures which nobody awaited are logged here, and not at exit


class InRealTime(ScriptedBackend):
    runs_in_real_time = True


@pytest.mark.parametrize("queues", [1, 8])
def test_random_programs_keep_the_promises_when_shared_by_time(queues, monkeypatch, caplog):
    """With one hardware queue, every wait is on the host and every job goes in pieces."""
    monkeypatch.setenv("CUDA_DEVICE_MAX_CONNECTIONS", str(queues))
    monkeypatch.setattr("gpusched._run.device.quiet.LIMIT", 0.001)  # a held device is never quiet
    for seed in range(queues * SEEDS, (queues + 1) * SEEDS):
        anyio.run(Program(seed, InRealTime).run)
    assert "internal error" not in caplog.text
    gc.collect()


class Leaky(ScriptedBackend):
    def free(self, address, *, host=False):
        pass


class Unordered(ScriptedBackend):
    def wait(self, stream, event):
        pass


class Hasty(Leaky):
    """It says that work has finished before it has run, so it must keep its memory."""

    def query(self, event):
        super().query(event)
        return True


@pytest.mark.parametrize(
    ("backend", "complaint"),
    [
        (Unordered, "not the sequential result"),
        (Hasty, "an argument was dropped"),
        (Leaky, "something is left on the device"),
    ],
)
def test_random_programs_notice_a_broken_promise(backend, complaint, caplog):
    caplog.set_level("CRITICAL", "gpusched")

    def complaint_of(seed):
        try:
            anyio.run(Program(seed, backend).run)
        except AssertionError as error:
            return str(error)
        return ""

    assert any(complaint in complaint_of(seed) for seed in range(0, 600, 12))
    gc.collect()
