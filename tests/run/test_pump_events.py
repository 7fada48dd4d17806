"""CuPy holds the GIL while it creates an event, so the pump must meet no stall there."""

import itertools

import pytest

from gpusched.backend import Capability
from run.support import Device, mark

pytestmark = pytest.mark.anyio


async def test_the_pump_creates_an_event_only_right_after_recording_one(open_scheduler):
    calls = []

    class Watched(Device):
        runs_in_real_time = True

        def create_event(self, *, timing=False):
            calls.append("create")
            return super().create_event(timing=timing)

        def record(self, stream, event):
            calls.append("record")
            super().record(stream, event)

        def launch(self, stream, plan, arguments):
            calls.append("launch")
            super().launch(stream, plan, arguments)

    device = Watched(capabilities=[Capability.GPU])
    sched = await open_scheduler(device)
    await sched.launch(mark, 0, grid=1, stream=7)
    device.hold()
    for label in range(1, 5):
        await sched.submit(mark, label, grid=1, stream=7)
    await device.holding(4)
    before_each = [before for before, call in itertools.pairwise(calls) if call == "create"]
    assert len(before_each) > 3 and set(before_each) == {"record"}
