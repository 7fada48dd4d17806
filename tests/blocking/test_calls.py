"""A call from a thread runs as that thread would have run it."""

import contextvars
from concurrent.futures import ThreadPoolExecutor

import pytest

import gpusched
from gpusched import BlockingScheduler, GpuSchedError
from gpusched.backend import Capability
from run.support import Device, add, host, mark

USER = contextvars.ContextVar("user")


def test_it_is_ordered_with_launches_and_gives_its_value(sched):
    x = host(1)
    sched.submit(add, x, 1, grid=1)
    assert sched.call(lambda x: int(x[0]), x) == 2
    assert sched.submit_call(divmod, 7, 2).wait().result == (3, 1)


@pytest.mark.parametrize("error", [ZeroDivisionError(), TimeoutError("its own"), SystemExit(3)])
def test_its_exception_reaches_its_caller_as_it_is(sched, error):
    def fail():
        raise error

    for use in lambda: sched.call(fail), lambda: sched.submit_call(fail).wait(20):
        with pytest.raises(type(error)) as caught:
            use()
        assert caught.value is error
    assert sched.call(int) == 0


def test_each_sees_its_own_threads_context_and_changes_nobodys(sched, threads):
    def swap():
        former = USER.get()
        USER.set("changed")
        return former

    def handle(name):
        USER.set(name)
        return sched.call(swap), sched.submit_call(swap).wait().result, USER.get()

    assert list(threads.map(handle, range(20))) == [(name,) * 3 for name in range(20)]


def test_each_runs_in_its_own_threads_pytorch_modes(sched, threads):
    torch = pytest.importorskip("torch")
    weights = torch.ones(2, 2, requires_grad=True)

    def product():
        result = weights @ weights
        return result.dtype, result.requires_grad, result.is_inference()

    def handle(mode):
        with mode():
            return sched.call(product) == product()

    modes = [torch.enable_grad, torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")]
    assert all(threads.map(handle, modes * 3))


def test_waiting_on_its_own_scheduler_raises_and_does_not_deadlock(sched):
    done = sched.launch(mark, 1, grid=1)

    def from_a_helper_thread():
        with ThreadPoolExecutor(1) as helper:
            helper.submit(contextvars.copy_context().run, sched.drain).result()

    for use in sched.drain, done.wait, sched.close, lambda: sched.call(int), from_a_helper_thread:
        with pytest.raises(GpuSchedError, match="inside one of its own calls"):
            sched.call(use)
    assert sched.call(sched.statistics).done == 1


def test_it_may_wait_on_another_scheduler(sched):
    with BlockingScheduler(Device()) as other:
        launch = sched.call(lambda: other.launch(mark, 1, grid=1))
        assert launch.wait().state == "done"


def test_a_thread_waits_for_a_stream_and_fills_pinned_memory():
    with BlockingScheduler(Device(capabilities=[Capability.GPU])) as sched:
        sched.wait_for(0xABC)
        with pytest.raises(gpusched.ArgumentError, match="stream or event"):
            sched.wait_for("now")
        x = sched.pinned(2, "uint32")
        sched.launch(add, x, 3, grid=2)
        assert x.tolist() == [3, 3]
