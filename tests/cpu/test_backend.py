"""Streams, events and memory, as the contract describes them."""

import ctypes
import gc
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import gpusched_cpu
from cpu.direct import evaluate, finish, launch, ptx, recorded, word
from gpusched import BackendUnavailable, DeviceFault, GpuSchedError, MemoryKind, OutOfMemory

GATE = ptx("again: ld.volatile.u64 %d0, [%p]; setp.eq.u64 %q0, %d0, 0; @%q0 bra again;")
INCREMENT = ptx("red.add.u64 [%p], 1;")


@pytest.fixture
def held(backend):
    """A stream, held by a running kernel until the returned word is set."""
    gate, stream = word(backend), backend.create_stream()
    launch(backend, stream, GATE, ctypes.addressof(gate))
    return stream, gate


def test_event_is_complete_until_recorded_and_then_follows_its_work(backend, held):
    stream, gate = held
    event = backend.create_event()
    assert backend.query(event)
    backend.record(stream, event)
    assert not backend.query(event)
    gate.value = 1
    finish(backend, stream)
    assert backend.query(event)


def test_kernel_on_another_stream_can_release_a_running_one(backend, held):
    stream, gate = held
    launch(backend, backend.create_stream(), INCREMENT, ctypes.addressof(gate))
    finish(backend, stream)
    assert gate.value == 1


def test_wait_holds_for_the_recording_at_the_time(backend, held):
    stream, gate = held
    follower, idle, count = backend.create_stream(), backend.create_stream(), word(backend)
    event = recorded(backend, stream)
    backend.wait(follower, event)
    backend.record(idle, event)
    backend.destroy_event(event)
    launch(backend, follower, INCREMENT, ctypes.addressof(count))
    assert evaluate(backend, "st.u64 [%p], 1;") == 1  # time enough for it to run, if it could
    assert count.value == 0
    gate.value = 1
    finish(backend, follower)
    assert count.value == 1


def test_atomics_are_atomic_between_streams(backend):
    count, streams = word(backend), [backend.create_stream() for _ in range(3)]
    body = "again: red.add.u64 [%p], 1; add.u32 %r0, %r0, 1; setp.lt.u32 %q0, %r0, 2000000;"
    for stream in streams:
        launch(
            backend, stream, ptx(f"mov.u32 %r0, 0; {body} @%q0 bra again;"), ctypes.addressof(count)
        )
    for stream in streams:
        finish(backend, stream)
    assert count.value == 6_000_000


def test_elapsed_time_covers_the_kernel(backend):
    stream = backend.create_stream()
    start = recorded(backend, stream)
    launch(backend, stream, ptx("nanosleep.u32 1000000;"))
    assert backend.elapsed(start, finish(backend, stream)) >= 0.001


def test_fault_stops_other_streams_and_fails_every_query(backend, held):
    stream, _ = held
    launch(backend, backend.create_stream(), ptx("trap;"))
    with pytest.raises(DeviceFault, match="trapped"):
        finish(backend, stream)
    with pytest.raises(DeviceFault, match="trapped"):
        backend.zero(stream, backend.allocate(8), 8)


def test_aborted_work_is_never_reported_as_finished(backend, held):
    stream, _ = held
    count = word(backend)
    launch(backend, stream, INCREMENT, ctypes.addressof(count))
    event = recorded(backend, stream)
    assert backend.abort()
    assert count.value == 0
    with pytest.raises(DeviceFault, match="stopped"):
        backend.query(event)


def test_stream_has_no_thread_until_it_has_work(backend):
    before = set(threading.enumerate())
    for _ in range(20):
        finish(backend, backend.create_stream())
    assert set(threading.enumerate()) <= before


def test_pointer_info_tells_device_pinned_and_other_memory_apart(backend):
    device, pinned = backend.allocate(70_000), backend.allocate(10, host=True)
    assert device % 256 == pinned % 256 == 0
    assert backend.pointer_info(device + 69_999).kind is MemoryKind.DEVICE
    assert backend.pointer_info(pinned + 9).host_address == pinned + 9
    backend.free(pinned, host=True)
    for address in 0, device - 1, device + 70_000, pinned, id(backend), 2**64 - 1:
        assert backend.pointer_info(address).kind is MemoryKind.UNREGISTERED


def test_freed_memory_faults(backend):
    address, stream = backend.allocate(8), backend.create_stream()
    backend.free(address)
    launch(backend, stream, INCREMENT, address)
    with pytest.raises(DeviceFault, match="has been freed"):
        finish(backend, stream)


def test_process_survives_memory_being_freed_under_a_running_kernel(backend):
    cell = word(backend)
    text = ptx("again: red.global.add.u64 [%p], 1; bra again;")
    launch(backend, backend.create_stream(), text, ctypes.addressof(cell))
    while not cell.value:
        pass
    backend.free(ctypes.addressof(cell), host=True)
    for _ in range(1000):
        backend.free(backend.allocate(8))
    assert backend.abort()


def test_bounds_hold_across_the_whole_of_a_huge_allocation(backend):
    size, stream = (5 << 30) + 8, backend.create_stream()
    try:
        address = backend.allocate(size)
    except OutOfMemory:
        pytest.skip("this host will not map 5 GiB")
    for offset in 0, 4 << 30, size - 8:
        launch(backend, stream, INCREMENT, address + offset)
    finish(backend, stream)
    launch(backend, stream, INCREMENT, address + size)
    with pytest.raises(DeviceFault, match="out-of-bounds"):
        finish(backend, stream)
    backend.free(address)


def test_fresh_memory_is_not_zero(backend):
    assert ctypes.string_at(backend.allocate(16), 16) == b"\xff" * 16
    body = ".shared .u64 cell; ld.shared.u64 %d0, [cell]; st.u64 [%p], %d0;"
    assert evaluate(backend, body) == 2**64 - 1


def test_copy_beyond_an_allocation_is_refused(backend):
    stream, small, large = backend.create_stream(), backend.allocate(8), backend.allocate(16)
    with pytest.raises(GpuSchedError, match="not all device or pinned memory"):
        backend.copy(stream, small, large, 16)


def test_memory_outlives_the_backend(backend):
    cell = word(backend, 5)
    backend.close()
    assert cell.value == 5
    backend.free(ctypes.addressof(cell), host=True)
    assert backend.pointer_info(ctypes.addressof(cell)).kind is MemoryKind.UNREGISTERED


def test_backend_is_not_shared_between_schedulers(backend):
    with pytest.raises(BackendUnavailable, match="Make one for each"):
        backend.open(0)


def test_many_threads_compile_and_unload_at_once():
    def use(number):
        backend = gpusched_cpu.CpuBackend()
        backend.open(0)
        result = evaluate(backend, f"st.u64 [%p], {number};")
        backend.close()
        return result

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(use, range(32))) == list(range(32))


def test_no_llvm_object_is_left_for_the_collector_to_free(backend, monkeypatch):
    # Its finalizer would wait for llvmlite's lock, perhaps on the event loop's thread.
    from llvmlite.binding.ffi import ObjectRef

    left_open = []

    def finalize(self):
        if not (self.closed or self._owned):
            left_open.append(type(self).__name__)

    gc.collect()
    monkeypatch.setattr(ObjectRef, "__del__", finalize)
    assert evaluate(backend, "st.u64 [%p], 3;") == 3
    backend.close()
    gc.collect()
    assert left_open == []


def test_offering_the_backend_does_not_import_llvm():
    program = (
        "import sys, gpusched_cpu; gpusched_cpu.gpusched_offer_backends();"
        "sys.exit('llvmlite' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_missing_llvmlite_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "llvmlite.binding", None)
    (offer,) = gpusched_cpu.gpusched_offer_backends()
    with pytest.raises(BackendUnavailable, match=r'pip install "\.\[cpu\]"'):
        offer.create()
