"""Requests from threads are merged as those from tasks are."""

import contextvars
import threading

import numpy as np
import pytest

import gpusched
from blocking.support import eventually
from run.support import host

SERVICE = contextvars.ContextVar("service")


def test_threads_that_come_while_it_is_busy_share_a_call(sched, threads):
    def model(stack):
        rows = np.from_dlpack(stack)
        seen.append((len(rows), SERVICE.get()))
        assert go.wait(20)
        return 2 * rows

    seen, go = [], threading.Event()
    SERVICE.set("classifier")
    infer = sched.batched(model, max_size=16, to_host=True)
    requests = [threads.submit(infer, host(0))]
    eventually(lambda: seen)
    requests += [threads.submit(infer, host(n), tenant=n) for n in range(1, 9)]
    eventually(lambda: "9 unanswered" in repr(infer))
    go.set()
    assert [request.result().tolist() for request in requests] == [[2 * n] for n in range(9)]
    assert seen == [(1, "classifier"), (8, "classifier")]


def test_a_bad_request_fails_on_its_own_thread(sched):
    infer = sched.batched(np.from_dlpack, max_size=4, to_host=True)
    with pytest.raises(gpusched.ArgumentError):
        infer("no array")
    assert infer(host(3)).tolist() == [3]


def test_a_request_keeps_its_threads_pytorch_modes(sched):
    torch = pytest.importorskip("torch")

    def model(stack):
        return np.from_dlpack(stack) + torch.is_grad_enabled()

    infer = sched.batched(model, max_size=4, to_host=True)
    with torch.no_grad():
        assert infer(host(0)).tolist() == [0]
    assert infer(host(0)).tolist() == [1]
