"""A driver is there, but something is wrong. The error says what, and the CPU never stands in."""

import sys

import pytest

import gpusched
from gpusched import BackendUnavailable, Scheduler
from gpusched_driver import _devices, create_backend

pytestmark = pytest.mark.anyio

DRIVER_MISMATCH = 803


def no_device(fake, monkeypatch):
    fake["devices"] = 0
    return r"sees no device.*CUDA_VISIBLE_DEVICES"


def failure_to_start(fake, monkeypatch):
    fake.fail("cuInit", DRIVER_MISMATCH)
    return r"did not start: CUDA_ERROR_SYSTEM_DRIVER_MISMATCH.*nvidia-smi"


def unknown_failure_to_start(fake, monkeypatch):
    fake.fail("cuInit", 12345)
    return "12345"  # cuda-bindings itself raises on a code that it does not know


def old_driver(fake, monkeypatch):
    fake["version"] = 11080
    return r"supports CUDA 11\.8, and gpusched needs 12\.0\. Upgrade"


def bindings_newer_than_the_driver(fake, monkeypatch):
    fake["version"] = 12040
    monkeypatch.setattr(_devices, "version", lambda package: "13.0.1")
    return r'supports CUDA 12\.4, but cuda-bindings is for CUDA 13.*pip install "\.\[cu12\]"'


def no_bindings(fake, monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", None)
    return r'cuda-bindings is not installed.*pip install "\.\[cu13\]"'


@pytest.fixture(autouse=True)
def _no_cupy(monkeypatch):
    """It cannot run on the fake, and would use up the failures that are meant for `driver`."""
    monkeypatch.setitem(sys.modules, "cupy", None)


@pytest.mark.parametrize("backend", ["auto", "gpu", "driver"])
@pytest.mark.parametrize(
    "trouble",
    [
        no_device,
        failure_to_start,
        unknown_failure_to_start,
        old_driver,
        bindings_newer_than_the_driver,
        no_bindings,
    ],
)
async def test_a_broken_gpu_is_an_error_that_says_what_to_do(fake, monkeypatch, trouble, backend):
    with pytest.raises(BackendUnavailable, match=trouble(fake, monkeypatch)):
        async with Scheduler(backend):
            pass


async def test_auto_takes_the_driver_where_it_works():
    async with Scheduler() as sched:
        assert sched.backend_name == "driver"


async def test_a_missing_device_lists_those_that_exist():
    with pytest.raises(BackendUnavailable, match=r"no device 2.*0 \(Fake GPU 0\), 1 \(Fake GPU 1"):
        async with Scheduler(device=2):
            pass


def test_listing_devices_makes_no_context(fake):
    assert [device.name for device in gpusched.list_devices()] == ["Fake GPU 0", "Fake GPU 1"]
    assert not fake["cuCtxPushCurrent"] + fake["cuDevicePrimaryCtxRetain"]


async def test_a_failure_half_way_through_opening_leaves_nothing(fake):
    before = fake.resources()
    fake.fail("cuStreamCreateWithPriority", 2, after=5)
    with pytest.raises(gpusched.OutOfMemory):
        async with Scheduler("driver"):
            pass
    assert fake.resources() == before


def test_an_unknown_pump_is_refused():
    with pytest.raises(gpusched.ValidationError, match='"native" or "threaded"'):
        create_backend(pump="fast")


def test_without_the_extension_the_threaded_pump_is_used(monkeypatch):
    monkeypatch.setitem(sys.modules, "gpusched_driver._native", None)
    backend = create_backend()
    backend.open(0)
    assert backend.create_pump(timing=False) is None
    with pytest.raises(BackendUnavailable, match=r"not built.*C\+\+17 compiler"):
        create_backend(pump="native")
