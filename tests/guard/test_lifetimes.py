"""What is known of memory must last as long as that memory, whatever wrapper it came in."""

import array
import ctypes
import mmap
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from gpusched import pointer
from gpusched._guard import lifetimes
from gpusched._guard.arrays import export_capsule, inspect, lifetime_of
from gpusched._guard.deferred import export
from guard.array_fakes import CPU, DEVICE, GPU, CupyArray, Interface, OwnArray, install_frameworks
from guard.test_dlpack import OnlyDlpack


def lifetime(wrapper, place=CPU):
    return lifetime_of(inspect(export((wrapper,), place, 0x50)[0], place, "x").owner)


class Described:
    def __init__(self, source):
        self.source, self.unrelated = source, np.zeros(4)
        self.__array_interface__ = source.__array_interface__


def as_array(buffer):
    return np.frombuffer(buffer, "u1")


@pytest.mark.parametrize(
    "wrap",
    [
        lambda buffer: buffer,
        lambda buffer: memoryview(buffer)[8:],
        as_array,
        lambda buffer: as_array(memoryview(as_array(buffer)[8:]))[8:],
        lambda buffer: np.ndarray(4, "f4", buffer),
        lambda buffer: as_strided(as_array(buffer), (4,), (2,)),
        lambda buffer: np.asarray(Described(as_array(buffer))),
        lambda buffer: OnlyDlpack(as_array(buffer)),
    ],
)
@pytest.mark.parametrize(
    "make",
    [
        lambda: np.zeros(64, "u1"),
        lambda: bytearray(64),
        lambda: array.array("B", bytes(64)),
        lambda: mmap.mmap(-1, 64),
        lambda: memoryview((ctypes.c_uint8 * 64)()).cast("B"),
    ],
)
def test_a_lifetime_is_the_memorys_and_not_its_wrappers(make, wrap):
    memory = make()
    first, second = lifetime(wrap(memory)), lifetime(wrap(memory))
    assert first() is not None
    assert second() is not None
    del memory
    assert (first(), second()) == (None, None)


def test_memory_ends_when_its_buffer_is_closed_or_moves():
    mapped, growing = mmap.mmap(-1, 64), bytearray(64)
    watches = [lifetime(mapped), lifetime(growing)]
    mapped.close()
    growing.extend(bytes(1 << 24))
    assert [watch() for watch in watches] == [None, None]


def test_cupy_arrays_share_the_lifetime_of_their_block(monkeypatch):
    install_frameworks(monkeypatch)
    whole = CupyArray()
    watches = [
        lifetime(CupyArray(memory=whole.data.mem), GPU),
        lifetime(CupyArray(memory=SimpleNamespace(_owner=whole)), GPU),
        lifetime(pointer(DEVICE, 4, owner=CupyArray(memory=whole.data.mem)), GPU),
    ]
    assert all(watch() is not None for watch in watches)
    del whole
    assert [watch() for watch in watches] == [None] * 3


def test_a_wrapper_of_a_device_array_has_the_lifetime_of_its_allocation():
    own, wrapper = OwnArray(), Interface()
    wrapper.source = own
    watch = lifetime(wrapper, GPU)
    del wrapper
    assert watch() is own._view.owner
    del own
    assert watch() is None


def test_a_consumer_of_our_capsule_has_the_lifetime_of_its_allocation():
    memory = np.zeros(8, "f4")
    own = OwnArray(address=memory.ctypes.data)
    source = SimpleNamespace(
        __dlpack__=lambda view=own._view, **_: export_capsule(view, (1, 0), (1, 0))
    )
    watch = lifetime(np.from_dlpack(source))
    assert watch() is own._view.owner
    del own, source
    assert watch() is None


@pytest.mark.parametrize("owner", [None, (1, 2)])
def test_memory_that_cannot_be_watched_counts_as_never_freed(owner):
    assert lifetime(pointer(DEVICE, 4, owner=owner), GPU)() is not None


def test_a_tensors_memory_ends_when_its_storage_is_emptied():
    torch = pytest.importorskip("torch")
    tensor = torch.zeros(8)
    watch = lifetime(tensor[2:])
    assert watch() is not None
    tensor.untyped_storage().resize_(0)
    assert watch() is None


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_a_wrapper_that_hides_its_owner_is_kept_so_that_the_address_is_not_reused(library):
    wrap = pytest.importorskip(library).from_dlpack
    memory = np.zeros(8)
    watch, alive = lifetime(wrap(memory)), weakref.ref(memory)
    del memory
    assert watch() is not None
    assert alive() is not None
    del watch
    assert alive() is None


@pytest.mark.parametrize(("limit", "value"), [("MOST_KEPT_WRAPPERS", 3), ("MOST_KEPT_BYTES", 200)])
def test_only_the_newest_wrappers_are_kept_and_the_rest_count_as_never_freed(
    monkeypatch, limit, value
):
    monkeypatch.setattr(lifetimes, limit, value)
    arrays = [np.zeros(8) for _ in range(10)]
    alive = [weakref.ref(each) for each in arrays]
    watches = [lifetime(np.from_dlpack(each)) for each in arrays]
    del arrays
    assert [each() is not None for each in alive] == [False] * 7 + [True] * 3
    assert all(watch() is not None for watch in watches)
