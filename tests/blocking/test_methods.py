"""Each method does what the scheduler's own does, from any number of threads."""

import inspect
import weakref

import numpy as np
import pytest

import gpusched
from blocking.support import eventually, plug
from gpusched import BlockingScheduler, Scheduler
from run.support import LARGE, add, fill, host, is_gone, mark, mix


def public(cls):
    return {name for name in dir(cls) if not name.startswith("_")}


def test_it_has_every_member_of_the_scheduler_and_none_is_awaited():
    assert public(BlockingScheduler) == public(Scheduler) - {"aclose"} | {"close", "over"}
    assert not inspect.getmembers(BlockingScheduler, inspect.iscoroutinefunction)
    assert inspect.signature(BlockingScheduler) == inspect.signature(Scheduler)
    assert inspect.signature(BlockingScheduler.launch) == inspect.signature(Scheduler.launch)


def test_a_handle_has_every_member_of_a_launch(sched):
    assert public(sched.launch(mark, 1, grid=1)) == public(gpusched.Launch) | {"wait"}


def test_arrays_make_the_round_trip(sched):
    x, y, answer = sched.to_device(host(1, 2)), sched.zeros(2, "uint32"), host(0, 0)
    sched.submit(mix, x, y, grid=2)
    sched.submit_nowait(mix, x, y, grid=2)
    sched.launch(gpusched.Batch().launch(add, y[1:], 100, grid=1))
    assert sched.copy(answer, y).state == "done"
    assert sched.to_host(y).tolist() == answer.tolist() == [11, 122]
    assert sched.pointer_info(sched.empty(1, "uint8")).kind == gpusched.MemoryKind.DEVICE


def test_a_thread_may_export_an_array_once_it_is_written(sched, device):
    x = sched.zeros(2, "uint32")
    device.hold()
    launch = sched.submit(fill, x, 7, grid=2)
    with pytest.raises(BufferError, match="not finished"):
        np.from_dlpack(x)
    device.release()
    launch.wait()
    assert np.from_dlpack(x[1:]).tolist() == [7]


def test_threads_slice_release_and_drop_arrays_while_the_loop_uses_others(opening, threads):
    def work(number):
        for _ in range(10):
            x = sched.zeros(4, "uint32")
            launch = sched.submit(mix, host(number), x[1:2], grid=1)
            if number % 2:
                x.release()
            else:
                assert sched.to_host(x).tolist() == [0, number, 0, 0]
            del x
            launch.wait()

    with opening() as sched:
        list(threads.map(work, range(8)))
        eventually(lambda: sched.statistics().device_bytes == 0)


def test_it_describes_its_scheduler(sched):
    sched.submit(mark, 1, grid=1)
    sched.drain()
    sched.check_health()
    assert (sched.backend_name, sched.device_info.name) == ("scripted", "scripted")
    assert sched.statistics().done == 1
    assert repr(sched) == "<BlockingScheduler scripted device 0: 0 queued, 0 in flight>"


def test_a_real_kernel_and_its_variable():
    module = gpusched.Module("__device__ int n = 6; __global__ void times(int k) { n *= k; }")
    with BlockingScheduler("cpu") as sched:
        n = sched.symbol(module, "n", "int32")
        sched.launch(module.kernel("times"), 7, grid=1, block=1, touches=[n])
        assert sched.to_host(n).tolist() == [42]


def test_each_of_many_threads_gets_its_own_results_in_its_own_order(opening, threads):
    def work(digit):
        source, target = host(0), sched.zeros(1, "uint32")
        for step in range(5):
            source[0] = (digit + step) % 10
            (sched.launch if step % 2 else sched.submit)(mix, source, target, grid=1)
            sched.launch(add, total, 1, grid=1)
        return f"{sched.to_host(target)[0]:05}"

    with opening(max_queued=8) as sched:
        total = host(0)
        results = list(threads.map(work, range(40)))
    assert results == [("0123456789" * 2)[digit % 10 :][:5] for digit in range(40)]
    assert total[0] == 200


def test_a_waiting_thread_holds_up_no_other(sched, device, threads):
    device.hold()
    waiting = [threads.submit(sched.launch, mark, label, grid=1) for label in range(50)]
    eventually(lambda: (now := sched.statistics()).queued + now.in_flight == 50)
    assert sched.empty(1, "uint8").nbytes == 1
    assert not any(each.done() for each in waiting)
    device.release()
    assert {each.result().state for each in waiting} == {"done"}


def test_a_full_queue_makes_threads_wait_by_priority_or_refuses_them(opening, device, threads):
    with opening(max_in_flight=1, max_queued=1) as sched:
        plug(sched, device)
        sched.submit(mark, 0, grid=1)
        waiting = [threads.submit(sched.launch, mark, n, grid=1, priority=-n) for n in (3, 1, 2)]
        eventually(lambda: sched.statistics().waiting == 3)
        with pytest.raises(gpusched.QueueFull):
            sched.submit_nowait(mark, 9, grid=1)
        with pytest.raises(gpusched.QueueTimeout):
            sched.launch(mark, 9, grid=1, priority=-9, queue_timeout=0)
        device.release()
        for each in waiting:
            each.result()
    assert device.marks == [0, 1, 2, 3]


def test_an_error_goes_to_its_own_caller(sched):
    with pytest.raises(gpusched.ArgumentError, match="fill"):
        sched.launch(fill, np.zeros(1), 1, grid=1)
    with pytest.raises(TypeError, match="colour"):
        sched.launch(mark, 1, grid=1, colour="red")
    assert sched.launch(mark, 1, grid=1).state == "done"


@pytest.mark.parametrize("method", ["launch", "submit", "submit_nowait"])
def test_a_kept_error_holds_no_argument(sched, method):
    box = [host(1)]
    reference = weakref.ref(box[0])
    with pytest.raises(gpusched.ValidationError) as caught:
        getattr(sched, method)(add, box.pop(), 1, grid=0.5)
    eventually(lambda: is_gone(reference))
    assert caught.value.__traceback__


def test_nothing_is_kept_of_a_call_that_has_returned(sched):
    box = [np.ones(LARGE, "uint32")]
    source = weakref.ref(box[0])
    result = weakref.ref(sched.to_host(sched.to_device(box.pop())))
    eventually(lambda: source() is result() is None and sched.statistics().device_bytes == 0)


def test_a_fault_reaches_every_thread(sched, device, threads):
    device.hold()
    waiting = [threads.submit(sched.launch, mark, 1, grid=1) for _ in range(5)]
    watcher = threads.submit(sched.wait_broken)
    eventually(lambda: device.issued)
    device.fault()
    for error in watcher.result(), *(each.exception() for each in waiting):
        assert isinstance(error, gpusched.DeviceFault)
    with pytest.raises(gpusched.DeviceFault):
        sched.check_health()


# Handles


def test_a_wait_that_times_out_cancels_nothing(narrow, device):
    plug(narrow, device)
    launch = narrow.submit(mark, 1, grid=1)
    for timeout in 0, 0.001:
        with pytest.raises(TimeoutError, match="mark"):
            launch.wait(timeout)
    assert launch.state == "queued"
    device.release()
    assert launch.wait(timeout=20) is launch.wait(0) is launch
    assert (device.marks, repr(launch)) == ([1], "<Launch mark done>")


@pytest.mark.parametrize("timeout", [-1, "1", float("nan"), True])
def test_a_bad_timeout_is_refused(sched, timeout):
    with pytest.raises(gpusched.ValidationError, match="timeout"):
        sched.launch(mark, 1, grid=1).wait(timeout)


def test_every_thread_that_waits_for_a_cancelled_launch_is_told(narrow, device, threads):
    plug(narrow, device)
    launch = narrow.submit(mark, 1, grid=1)
    waiting = [threads.submit(launch.wait, float("inf")) for _ in range(3)]
    assert launch.cancel()
    assert not launch.cancel()
    for each in *waiting, threads.submit(launch.wait, 0):
        assert isinstance(each.exception(), gpusched.LaunchCancelled)


def test_only_an_error_that_a_wait_has_raised_counts_as_heard(narrow, device):
    x = narrow.zeros(1, "uint32")
    plug(narrow, device)
    first, second = narrow.submit(mark, 1, grid=1), narrow.submit(fill, x, 1, grid=1)
    with pytest.raises(TimeoutError):
        second.wait(0)
    assert first.cancel() and second.cancel()
    with pytest.raises(gpusched.LaunchCancelled):
        first.wait()
    device.release()
    narrow.launch(mark, 2, grid=1, after=first)
    with pytest.raises(gpusched.DependencyFailed):
        narrow.to_host(x)


@pytest.mark.parametrize("several", [lambda launch: launch, lambda launch: [launch], lambda x: {x}])
def test_after_takes_its_handles(narrow, device, several):
    plug(narrow, device)
    first = narrow.submit(mark, 1, grid=1)
    second = narrow.submit(mark, 2, grid=1, priority=5, after=several(first))
    device.release()
    second.wait()
    assert device.marks == [1, 2]
