import pytest

from driver.faked.bench import open_bench
from driver.faked.controls import NEEDS_NATIVE, Fake
from gpusched._run import process
from gpusched_driver import create_backend


@pytest.fixture(scope="session")
def _loaded_fake():
    fake = Fake()
    for device in range(2):  # each device keeps one stream for good, which is not a leak
        create_backend().open(device)
    return fake


@pytest.fixture(autouse=True)
def fake(_loaded_fake, monkeypatch):
    """Unlike a real device, the fake can be mended, so one process serves every test."""
    monkeypatch.setattr(process, "_faults", {})
    yield _loaded_fake
    misuses = _loaded_fake["misuses"]
    _loaded_fake.reset()
    assert not misuses, "the driver was called with a bad handle, or in the wrong context"


@pytest.fixture(params=[pytest.param("native", marks=NEEDS_NATIVE), "threaded"])
def pump_name(request):
    return request.param


@pytest.fixture
def bench(fake, pump_name):
    with open_bench(fake, pump_name) as opened:
        yield opened


@pytest.fixture
def anyio_backend():
    return "asyncio"
