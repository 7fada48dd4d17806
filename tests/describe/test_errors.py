"""The family of errors, and their trip to another process."""

import pickle
import threading

import pytest

import gpusched
from gpusched._describe import errors

ERRORS = [
    value
    for value in vars(errors).values()
    if isinstance(value, type) and issubclass(value, Exception)
]


def round_trip(error):
    return pickle.loads(pickle.dumps(error))


@pytest.mark.parametrize("kind", ERRORS)
def test_every_error_is_public_ours_and_picklable(kind):
    assert getattr(gpusched, kind.__name__) is kind
    clone = round_trip(kind("what went wrong"))
    assert isinstance(clone, gpusched.GpuSchedError)
    assert (type(clone), str(clone), clone.__cause__) == (kind, "what went wrong", None)


@pytest.mark.parametrize(
    ("kind", "base"),
    [
        (gpusched.ValidationError, ValueError),
        (gpusched.ArgumentError, gpusched.ValidationError),
        (gpusched.QueueFull, gpusched.Overloaded),
        (gpusched.QueueTimeout, gpusched.Overloaded),
    ],
)
def test_related_errors_are_caught_together(kind, base):
    assert issubclass(kind, base)


def test_a_refusal_keeps_its_facts():
    code = gpusched.ValidationCode.REQUIRED_BLOCK
    clone = round_trip(gpusched.ArgumentError("no", code=code, requested=(1, 1, 1), limit=128))
    assert clone.code is code
    assert (clone.requested, clone.limit) == ((1, 1, 1), 128)


def test_a_compile_error_keeps_its_log_and_diagnostics():
    diagnostics = (gpusched.Diagnostic("error", "expected a ;", line=3),)
    clone = round_trip(gpusched.CompileError("no", log="the log", diagnostics=diagnostics))
    assert (clone.log, clone.diagnostics) == ("the log", diagnostics)


def test_a_vendors_unpicklable_cause_travels_as_text():
    vendors = RuntimeError("CUDA_ERROR_ILLEGAL_ADDRESS")
    vendors.handle = threading.Lock()
    error = gpusched.DeviceFault("faulted")
    error.__cause__ = vendors

    assert str(round_trip(error).__cause__) == "RuntimeError: CUDA_ERROR_ILLEGAL_ADDRESS"
    assert error.__cause__ is vendors


def test_a_cause_of_ours_keeps_its_type():
    error = gpusched.DependencyFailed("its input was never written")
    error.__cause__ = gpusched.QueueTimeout("too late")
    assert type(round_trip(error).__cause__) is gpusched.QueueTimeout


def test_codes_are_plain_strings_for_logs_and_metrics():
    assert all(code == code.name.lower() for code in gpusched.ValidationCode)
