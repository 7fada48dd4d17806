from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import anyio.from_thread
import pytest

from gpusched import BlockingScheduler, Scheduler
from run.support import KERNELS, Device


@pytest.fixture
def device():
    return Device()


@contextmanager
def over(library, backend, **settings):
    options = {"use_uvloop": True} if library == "uvloop" else {}
    with (
        anyio.from_thread.start_blocking_portal(library.replace("uvloop", "asyncio"), options) as p,
        p.wrap_async_context_manager(Scheduler(backend, **settings)) as sched,
    ):
        yield BlockingScheduler.over(sched)


@pytest.fixture(params=["its own loop", "asyncio", "uvloop", "trio"])
def opening(request, device):
    """Opens a `BlockingScheduler` with the kernels loaded, on each kind of loop."""

    @contextmanager
    def open_one(backend=device, **settings):
        if request.param == "its own loop":
            manager = BlockingScheduler(backend, **settings)
        else:
            manager = over(request.param, backend, **settings)
        with manager as sched:
            try:
                for kernel in KERNELS:
                    sched.load(kernel)
                yield sched
            finally:
                device.release()

    return open_one


@pytest.fixture
def sched(opening):
    with opening() as opened:
        yield opened


@pytest.fixture
def narrow(opening):
    with opening(max_in_flight=1) as opened:
        yield opened


@pytest.fixture
def threads(device):
    with ThreadPoolExecutor(64) as pool:
        yield pool
        device.release()
