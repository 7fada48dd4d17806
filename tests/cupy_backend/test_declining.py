"""Why the backend cannot run, on a machine with the real packages and no device."""

import ctypes
import subprocess
import sys

import pytest

from gpusched import BackendUnavailable
from gpusched.backend import NoDriver
from gpusched_cupy import create_backend


@pytest.fixture
def driver_is(monkeypatch):
    load = ctypes.CDLL

    def driver_is(*, present):
        def cdll(name, *arguments, **options):
            if name != "libcuda.so.1":
                return load(name, *arguments, **options)
            if not present:
                raise OSError("cannot open shared object file")
            return None

        monkeypatch.setattr(ctypes, "CDLL", cdll)

    return driver_is


def test_with_no_driver_it_declines_without_importing_cupy():
    program = """
import ctypes, sys, gpusched_cupy
from gpusched.backend import NoDriver

def no_library(name): raise OSError(name)
ctypes.CDLL = no_library
try:
    gpusched_cupy.create_backend()
except NoDriver:
    print("cupy" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-P", "-c", program], text=True) == "False\n"


@pytest.mark.parametrize("present", [True, False])
def test_without_cupy_it_names_the_extra_and_blames_the_driver_only_if_that_is_missing(
    driver_is, monkeypatch, present
):
    driver_is(present=present)
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(BackendUnavailable, match=r"\.\[cupy-cu13\].*\.\[cupy-cu12\]") as caught:
        create_backend()
    assert isinstance(caught.value, NoDriver) != present


def test_without_cuda_bindings_it_names_the_extra(driver_is, monkeypatch):
    pytest.importorskip("cupy")
    driver_is(present=True)
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", None)
    with pytest.raises(BackendUnavailable, match=r"did not import.*cupy-cu13"):
        create_backend()


def test_a_cupy_that_would_pass_wrong_arguments_is_refused(driver_is, monkeypatch):
    monkeypatch.setattr(pytest.importorskip("cupy"), "__version__", "13.6.0")
    driver_is(present=True)
    with pytest.raises(BackendUnavailable, match=r"needs CuPy 14, but found 13\.6\.0"):
        create_backend()


def test_the_installed_cupy_is_accepted(driver_is):
    pytest.importorskip("cupy")
    driver_is(present=True)
    assert create_backend().name == "cupy"
