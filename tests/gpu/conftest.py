import pytest

import gpusched
from gpu.support import make_backend


@pytest.fixture
def anyio_backend():
    """Event loops are compared without a GPU. Tests that need to repeat that override this."""
    return "asyncio"


@pytest.fixture(autouse=True)
def _chosen_backend(request, monkeypatch):
    monkeypatch.setenv("GPUSCHED_TEST_BACKEND", request.config.getoption("--gpu-backend"))


@pytest.fixture
async def sched(anyio_backend, _chosen_backend):
    async with gpusched.Scheduler(make_backend()) as scheduler:
        yield scheduler
