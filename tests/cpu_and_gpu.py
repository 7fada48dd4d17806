"""Fixtures for tests that run on the cpu backend and, where there is one, on the GPU."""

import pytest

import gpusched
from gpu.support import make_backend

__all__ = ["anyio_backend", "backend", "cpu", "gpu", "sched"]


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def backend(request, monkeypatch):
    monkeypatch.setenv("GPUSCHED_TEST_BACKEND", request.config.getoption("--gpu-backend"))
    return make_backend()


@pytest.fixture
async def gpu(anyio_backend, backend):
    async with gpusched.Scheduler(backend) as scheduler:
        yield scheduler


@pytest.fixture
async def cpu(anyio_backend):
    pytest.importorskip("llvmlite")
    async with gpusched.Scheduler("cpu") as scheduler:
        yield scheduler


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def sched(anyio_backend, request):
    return request.getfixturevalue(request.param)
