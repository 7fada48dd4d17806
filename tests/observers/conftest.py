import pytest


@pytest.fixture
def anyio_backend():
    """An observer never sees the event loop, so one kind is enough."""
    return "asyncio"


@pytest.fixture(autouse=True)
def _no_observer_is_dropped(caplog):
    """The scheduler only logs an observer's exception, which a test could miss."""
    yield
    assert not [record for record in caplog.get_records("call") if "dropped" in record.message]
