import pytest

import gpusched
from calls.support import Gate, StreamedDevice
from run.conftest import narrow, open_scheduler, sched, start  # noqa: F401
from run.support import Device


@pytest.fixture(params=[Device, StreamedDevice], ids=["on the host", "on a stream"])
def device(request):
    return request.param()


@pytest.fixture
async def cpu(anyio_backend):
    pytest.importorskip("llvmlite")
    async with gpusched.Scheduler("cpu") as scheduler:
        yield scheduler


@pytest.fixture
def gate():
    """A function that blocks its thread until the test opens it."""
    gates = []
    yield lambda: gates.append(Gate()) or gates[-1]
    for each in gates:
        each.open()
