import ctypes
import weakref

import numpy as np
import pytest

from gpusched import ArgumentError
from gpusched import ValidationCode as Code
from gpusched._describe.access import READ, read
from gpusched._guard.adapters import dlpack
from gpusched._guard.arrays import BFLOAT16, NeedsExport, inspect
from gpusched._guard.deferred import capture, export
from guard.array_fakes import CPU, DEVICE, GPU, as_tuples, bind, binder, refusal, touched

STREAM = 0x50

new_capsule = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)(("PyCapsule_New", ctypes.pythonapi))


class OnlyDlpack:
    """A NumPy array that shows nothing but DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class OldDlpack(OnlyDlpack):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


class DeviceDlpack:
    """A capsule filled in by hand, for eight floats on the device unless told otherwise."""

    NAME = b"dltensor_versioned"

    def __init__(self, device=(dlpack.CUDA, 0), major=1, flags=0, length=8, **fields):
        self.device, self.streams = device, []
        self.shape = (ctypes.c_int64 * 1)(length)
        usual = {"data": DEVICE, "ndim": 1, "code": 2, "bits": 32, "lanes": 1, "shape": self.shape}
        usual["device_type"], usual["device_id"] = device
        tensor = dlpack.Tensor(**usual | fields)
        self.managed = dlpack.VersionedTensor(major=major, flags=flags, tensor=tensor)

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, *, stream, max_version, copy):
        self.streams.append(stream)
        return new_capsule(ctypes.addressof(self.managed), self.NAME, None)


def exported(source, place=GPU):
    return export((source,), place, STREAM)[0]


def test_dlpack_is_never_called_where_it_could_hold_the_loop():
    source = DeviceDlpack()
    assert capture((source,), GPU) == (source,)
    with pytest.raises(NeedsExport):
        binder("float*").bind((source,))
    with pytest.raises(NeedsExport):
        inspect(source, GPU, "x")
    with pytest.raises(NeedsExport):
        touched([source], GPU, "touches")
    assert source.streams == []


def test_an_exported_array_follows_the_stream_that_it_was_given():
    source, host = DeviceDlpack(byte_offset=64), np.zeros(2, "f4")
    args = export((read(source), host, 3), GPU, STREAM)
    bound = bind("float*, float*, int", *args)
    assert args[1] is host
    assert source.streams == [STREAM]
    assert bound.producers == ((STREAM, None),)
    assert as_tuples(bound.spans)[0][:3] == (DEVICE + 64, DEVICE + 96, READ)


@pytest.mark.parametrize("wrap", [OnlyDlpack, OldDlpack])
@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i8", "f2", "f4", "c16"])
def test_host_memory_is_shared_with_its_layout(wrap, dtype):
    array = np.arange(24).reshape(4, 6).astype(dtype)[::-1, 1::2]
    view = exported(wrap(array), CPU)
    np.testing.assert_array_equal(view.host, array, strict=True)
    assert (view.address, view.strides, view.producer) == (array.ctypes.data, array.strides, None)


@pytest.mark.parametrize("wrap", [OnlyDlpack, OldDlpack])
def test_the_deleter_runs_when_the_owner_goes_and_not_before(wrap):
    source = wrap(np.zeros(4))
    watch = weakref.ref(source.array)
    owner = exported(source).owner
    source.array = None
    assert watch() is not None
    del owner
    assert watch() is None


def test_a_read_only_export_or_a_copy_cannot_be_written():
    frozen = np.zeros(4, "f4")
    frozen.flags.writeable = False
    for source in (OnlyDlpack(frozen), DeviceDlpack(flags=1), DeviceDlpack(flags=2)):
        assert refusal("float*", exported(source)).code is Code.ARRAY_READ_ONLY


def test_bfloat16_and_lanes_are_understood():
    assert exported(DeviceDlpack(code=4, bits=16)).dtype == BFLOAT16
    assert bind("float4*", exported(DeviceDlpack(lanes=4))).spans[0].end == DEVICE + 128


@pytest.mark.parametrize(
    ("device", "place"), [((dlpack.CUDA, 1), GPU), ((dlpack.CUDA, 0), CPU), ((10, 0), GPU)]
)
def test_another_devices_producer_is_never_given_our_stream(device, place):
    source = DeviceDlpack(device)
    with pytest.raises(ArgumentError) as caught:
        exported(source, place)
    assert (caught.value.code, source.streams) == (Code.ARRAY_MEMORY, [])


@pytest.mark.parametrize(
    "fields",
    [
        {"major": 2},
        {"bits": 4},
        {"ndim": -1},
        {"shape": None},
        {"length": -1},
        {"data": None},
        {"device_type": dlpack.CPU},
    ],
)
def test_a_capsule_that_makes_no_sense_is_refused(fields):
    with pytest.raises(ArgumentError, match="could not be read"):
        exported(DeviceDlpack(**fields))


def test_a_used_capsule_is_refused():
    source = DeviceDlpack()
    source.NAME = b"used_dltensor_versioned"
    with pytest.raises(ArgumentError, match="unused DLPack capsule"):
        exported(source)
