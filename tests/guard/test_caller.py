"""A thread's state, as another thread finds it while it acts for the first."""

import contextvars
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpusched._guard import caller

torch = pytest.importorskip("torch")


def elsewhere(function):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function).result()


@pytest.mark.parametrize(
    "mode",
    [
        torch.enable_grad,
        torch.no_grad,
        torch.inference_mode,
        lambda: torch.autocast("cpu", torch.float16),
    ],
)
def test_modes_give_the_same_tensors_on_another_thread(mode):
    weights = torch.ones(2, 2, requires_grad=True)

    def product():
        result = weights @ weights
        return result.dtype, result.requires_grad, result.is_inference()

    with mode():
        modes, expected = caller.torch_modes(), product()

    def in_those_modes():
        before = caller.torch_modes()
        found = modes.call(lambda: (product(), caller.torch_modes()), ())
        assert caller.torch_modes() == before
        return found

    assert elsewhere(in_those_modes) == (expected, modes)


def test_a_thread_that_acts_for_another_answers_with_that_ones_state():
    user = contextvars.ContextVar("user")
    user.set("Ada")
    with torch.no_grad():
        noted = caller.Caller(0, is_foreign=False, for_call=True)

    def act():
        caller.ACTING_FOR.set(noted)
        context = caller.context()
        return caller.torch_modes().is_grad, context[user], caller.ACTING_FOR in context

    assert elsewhere(act) == (False, "Ada", False)


def test_the_quick_reader_follows_every_change_of_modes():
    reader = caller.CallerReader(0)
    modes = torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu"), torch.enable_grad
    for outer in modes:
        for inner in modes:
            with outer():
                assert reader.torch_modes() == caller.torch_modes()
                with inner():
                    assert reader.torch_modes() == caller.torch_modes()


def test_the_quick_reader_answers_for_the_thread_that_is_acted_for():
    reader = caller.CallerReader(0)
    with torch.no_grad():
        noted = caller.Caller(0, is_foreign=False, for_call=True)
    noted.torch_stream, noted.cupy_stream = 7, "CuPy's"

    def act():
        assert reader.torch_modes().is_grad
        caller.ACTING_FOR.set(noted)
        return reader.torch_modes().is_grad, reader.torch_stream(), reader.cupy_stream()

    assert elsewhere(act) == (False, 7, "CuPy's")
