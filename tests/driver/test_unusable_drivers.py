"""Machines whose libcuda.so.1 is absent, damaged or too old for cuda-bindings to load."""

import ctypes.util

import pytest

import gpusched
from driver import fake

LIST_DEVICES = """
import sys, gpusched
sys.modules["cupy"] = None
try:
    print("chose", gpusched.list_devices("auto")[0].name)
except gpusched.BackendUnavailable as error:
    print(error)
"""

NO_DRIVER = pytest.mark.skipif(
    bool(ctypes.util.find_library("cuda")), reason="this machine has an NVIDIA driver"
)


def what_auto_says(library):
    return fake.run_python(library, "-c", LIST_DEVICES, capture_output=True, text=True).stdout


@NO_DRIVER
@pytest.mark.parametrize("backend", ["driver", "gpu"])
def test_no_driver_is_named_with_the_way_to_get_one(backend):
    with pytest.raises(gpusched.BackendUnavailable, match=r"no NVIDIA driver.*--gpus all"):
        gpusched.list_devices(backend)


@NO_DRIVER
def test_only_with_no_driver_does_the_cpu_stand_in():
    pytest.importorskip("llvmlite")
    with pytest.warns(RuntimeWarning, match="no NVIDIA driver, so kernels will run on the CPU"):
        assert gpusched.list_devices("auto") == gpusched.list_devices("cpu")


def test_a_driver_from_before_cuda_12_is_called_too_old(compiler, tmp_path):
    pytest.importorskip("cuda.bindings")
    library = fake.build(tmp_path, fake.HERE / "libcuda" / "ancient.cpp")
    assert "supports CUDA 11.8, and gpusched needs 12.0" in what_auto_says(library)


def test_a_damaged_driver_is_an_error_and_not_the_lack_of_one(compiler, tmp_path):
    library = tmp_path / "libcuda.so.1"
    library.touch()  # as in an image that was committed from a container with a GPU
    assert "file too short" in what_auto_says(library)
