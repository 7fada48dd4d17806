import anyio
import pytest

import gpusched
from run.support import KERNELS, Call, Device


@pytest.fixture
def device():
    return Device()


@pytest.fixture
async def open_scheduler(anyio_backend, device):
    """Opens schedulers with the kernels loaded. Afterwards, no place may still be taken."""
    opened = []

    async def open_one(backend=device, **settings):
        sched = await gpusched.Scheduler(backend, **settings).__aenter__()
        opened.append((sched, backend))
        for kernel in KERNELS:
            await sched.load(kernel)
        return sched

    yield open_one
    for sched, backend in opened:
        backend.release()
        await sched.aclose(grace=5)
        now = sched.statistics()
        assert (now.waiting, now.queued, now.in_flight) == (0, 0, 0)


@pytest.fixture
async def sched(open_scheduler):
    return await open_scheduler()


@pytest.fixture
async def narrow(open_scheduler):
    """A scheduler that keeps work queued while one launch is held."""
    return await open_scheduler(max_in_flight=1)


@pytest.fixture
async def start(anyio_backend):
    """Runs a coroutine in a new task, up to its first wait."""
    async with anyio.create_task_group() as tasks:

        async def start_one(coroutine):
            call = Call(coroutine)
            await tasks.start(call.run)
            return call

        yield start_one
        tasks.cancel_scope.cancel()


@pytest.fixture(params=["scope", "task"])
def how(request):
    """The two ways to cancel: anyio's, and `asyncio.Task.cancel()`."""
    return request.param


def pytest_collection_modifyitems(items):
    def is_impossible(item):
        params = item.callspec.params if hasattr(item, "callspec") else {}
        return params.get("how") == "task" and params.get("anyio_backend") == "trio"

    items[:] = [item for item in items if not is_impossible(item)]
