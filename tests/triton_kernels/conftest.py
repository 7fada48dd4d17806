"""Each test runs on the cpu backend and, where there is one, on the GPU."""

from importlib.util import find_spec

import pytest

import gpusched
from gpu.support import make_backend

collect_ignore_glob = [] if find_spec("triton") else ["*.py"]


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def gpu(anyio_backend, request, monkeypatch):
    monkeypatch.setenv("GPUSCHED_TEST_BACKEND", request.config.getoption("--gpu-backend"))
    async with gpusched.Scheduler(make_backend()) as scheduler:
        yield scheduler


@pytest.fixture
async def cpu(anyio_backend):
    pytest.importorskip("llvmlite")
    async with gpusched.Scheduler("cpu") as scheduler:
        yield scheduler


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def sched(anyio_backend, request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def compiles(monkeypatch):
    """Triton's own record of each compile, whether or not its disk cache had the answer."""
    import threading

    import triton

    seen = []

    def listen(*, src, **_):
        seen.append((src, threading.current_thread()))

    monkeypatch.setattr(triton.knobs.compilation, "listener", listen)
    return seen
