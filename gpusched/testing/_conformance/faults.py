"""A kernel that faults. Where that would ruin the process, it runs in one of its own."""

from __future__ import annotations

import pickle
import subprocess
import sys
from collections.abc import Callable

import numpy as np
import pytest

from ... import DeviceFault, Scheduler
from . import kernels, scheduled
from .rig import PATIENCE, Factory, Gate, Rig, create, eventually, noise, open_rig

# The path comes first, since unpickling imports the factory's module.
CHILD = """\
import pickle, sys
sys.path[:] = pickle.load(sys.stdin.buffer)
scenario, factory = pickle.load(sys.stdin.buffer)
scenario(factory)
"""


class FaultTests:
    def test_a_fault_is_raised_by_every_later_query(self, backend_factory: Factory) -> None:
        _run_safely(query_after_a_fault, backend_factory)

    def test_a_fault_fails_every_waiter(self, backend_factory: Factory) -> None:
        _run_safely(await_after_a_fault, backend_factory)


def query_after_a_fault(factory: Factory) -> None:
    backend = create(factory)
    device = backend.open(0)
    with backend.attached():
        rig = Rig(backend, device)
        behind, elsewhere = rig.event(), rig.event()
        with rig.blocked(rig.first):  # so that all this is queued before the fault
            rig.launch(rig.first, "trap")
            backend.record(rig.first, behind)
            backend.wait(rig.second, behind)
            backend.record(rig.second, elsewhere)

        for event in behind, elsewhere, behind:
            try:
                eventually(lambda: backend.query(event), "the fault")  # noqa: B023
            except DeviceFault:
                continue
            raise AssertionError("An event behind a faulted kernel was reported complete.")
    backend.close()


def await_after_a_fault(factory: Factory) -> None:
    backend = create(factory)

    async def body(sched: Scheduler) -> None:
        array = await sched.to_device(noise(1))
        await (await scheduled.mix(sched, array, array, 0))
        await sched.load(kernels.TRAP)
        with backend.attached():  # never freed, as a faulted device may refuse that
            gate = Gate(backend.allocate(8, host=True))
        try:
            first = await sched.submit(kernels.GATE, *gate.arguments, grid=1)
            trap = await sched.submit(kernels.TRAP, grid=1, after=first)
            later = [await scheduled.mix(sched, array, array, n, after=trap) for n in range(3)]
        finally:
            gate.open()
        for launch in trap, *later:
            with pytest.raises(DeviceFault, match="conformance_trap"):
                await launch
        with pytest.raises(DeviceFault):
            sched.check_health()

    scheduled.run(backend, body)
    if backend.fault_domain is None:  # which promises that the fault went with the backend
        with open_rig(factory) as rig:
            assert np.array_equal(rig.download(rig.upload(noise(2))), noise(2))


def _run_safely(scenario: Callable[[Factory], None], factory: Factory) -> None:
    probe = create(factory)
    probe.open(0)
    probe.close()
    if probe.fault_domain is None:
        scenario(factory)
        return

    try:
        job = pickle.dumps(sys.path) + pickle.dumps((scenario, factory))
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise pytest.fail.Exception(
            "This backend has a fault_domain, so faults are tested in another process, but "
            f"backend_factory cannot be pickled: {error}. Give a class, a function or a "
            "functools.partial from an importable module, or the backend's name.",
            pytrace=False,
        ) from None
    child = subprocess.run(
        [sys.executable, "-c", CHILD], input=job, capture_output=True, timeout=5 * PATIENCE
    )
    if child.returncode:
        pytest.fail(
            f"The process that ran the fault ended with {child.returncode}:\n"
            + child.stderr.decode(errors="replace"),
            pytrace=False,
        )
