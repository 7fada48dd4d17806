import pytest

from batching.support import Model, Poisoned
from calls.conftest import cpu  # noqa: F401
from run.conftest import device, open_scheduler, sched  # noqa: F401
from run.conftest import start as start_task  # noqa: F401


@pytest.fixture
def model():
    """It is let go at the end, so that no scheduler waits for it."""
    model = Model()
    yield model
    model.release()


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def start(start_task):  # noqa: F811
    """As the runtime's tests have it, but the model's own error counts as a result."""

    async def outcome_of(request):
        try:
            return await request
        except Poisoned as error:
            return error

    return lambda request: start_task(outcome_of(request))


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param
