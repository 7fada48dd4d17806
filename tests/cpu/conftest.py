import pytest

import gpusched
from gpusched_cpu import CpuBackend


@pytest.fixture
def anyio_backend():
    """The backend never sees the event loop, so one kind is enough."""
    return "asyncio"


@pytest.fixture
async def sched():
    async with gpusched.Scheduler("cpu") as scheduler:
        yield scheduler


@pytest.fixture
def backend():
    """An open backend with no scheduler, and so no ptxas, in front of it."""
    opened = CpuBackend()
    opened.open(0)
    yield opened
    opened.close()
