"""The conformance suite itself: it catches mistakes, and says so to whoever misuses it."""

import inspect
import subprocess
import sys

import pytest

from gpusched._compile import Target, build
from gpusched.testing import BackendConformance
from gpusched.testing._conformance import kernels, rig

pytest.importorskip("llvmlite")

from testing import broken

FAILURE = (AssertionError, pytest.fail.Exception)


def run_one(name, factory):
    test = getattr(BackendConformance(), f"test_{name}")
    if "rig" not in inspect.signature(test).parameters:
        return test(factory)
    with rig.open_rig(factory) as opened:
        return test(opened)


@pytest.mark.parametrize(
    ("backend", "name"),
    [
        (broken.EarlyEvent, "an_event_completes_only_after_the_work_before_it"),
        (broken.DroppedWait, "a_wait_holds_a_stream_for_another"),
        (broken.DroppedWait, "a_wait_is_unaffected_by_the_reuse_of_its_event"),
        (broken.DroppedWait, "a_scheduler_holds_launches_for_their_producers"),
        (broken.SwallowedFault, "a_fault_is_raised_by_every_later_query"),
        (broken.SwallowedFault, "a_fault_fails_every_waiter"),
        (broken.Milliseconds, "timing_is_in_seconds_if_declared_and_refused_if_not"),
        (broken.ShortZeroing, "zeroing_clears_exactly_its_bytes"),
        (broken.FlatGrid, "every_thread_of_a_three_dimensional_launch_runs"),
        (broken.IgnoredLaunchEvents, "a_launch_event_fires_only_once_its_kernel_starts"),
        (broken.FalseAbort, "abort_claims_success_only_if_nothing_runs_afterwards"),
    ],
)
def test_a_broken_backend_fails(backend, name):
    with pytest.raises(FAILURE):
        run_one(name, backend)


def test_the_wrong_kind_of_error_fails():
    with pytest.raises(broken.GpuSchedError, match=r"^no$"):
        run_one("running_out_of_memory_harms_nothing_else", broken.VagueAboutMemory)


def test_a_backend_that_would_hang_fails_instead(monkeypatch):
    monkeypatch.setattr(rig, "PATIENCE", 1)
    with pytest.raises(AssertionError, match="in vain for the fault"):
        run_one("a_fault_is_raised_by_every_later_query", broken.FaultThatNeverEnds)


def test_a_fault_that_ruins_its_process_is_tried_in_another():
    with pytest.raises(FAILURE, match=r"(?s)process that ran the fault.*reported complete"):
        run_one("a_fault_is_raised_by_every_later_query", broken.SwallowedFaultOfTheProcess)


def test_a_factory_that_cannot_reach_another_process_is_explained():
    with pytest.raises(FAILURE, match=r"cannot be pickled.*functools\.partial"):
        run_one("a_fault_fails_every_waiter", lambda: broken.SwallowedFaultOfTheProcess())


def test_an_instance_in_place_of_a_factory_is_explained():
    with pytest.raises(FAILURE, match="must give a callable that makes a fresh Backend"):
        run_one("ordinary_memory_is_unregistered", broken.CpuBackend())


def test_the_suite_needs_no_pytest_plugin_and_asks_for_its_fixture(run_pytest):
    output = run_pytest(
        """
        import pytest
        from gpusched.testing import BackendConformance

        class TestComplete(BackendConformance):
            @pytest.fixture
            def backend_factory(self):
                return "cpu"

        class TestForgetful(BackendConformance):
            pass
        """,
        *("-k", "stages_host_arrays", "-W", "error"),
    )
    assert "TestForgetful must define the fixture backend_factory" in output
    assert "1 passed" in output and "1 error" in output


def test_the_rest_of_the_package_imports_without_pytest():
    program = """
import sys
sys.modules["pytest"] = None
from gpusched.testing import FaultyBackend, ScriptedBackend, Work, stub_kernel
print("imported")
from gpusched.testing import BackendConformance
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout == "imported\n"
    assert "BackendConformance needs pytest" in result.stderr


@pytest.mark.parametrize("kernel", [kernels.MIX, kernels.CLUSTER], ids=lambda kernel: kernel.name)
def test_nvidias_assembler_accepts_the_suites_ptx(kernel):
    built = build(kernel.module, Target((9, 0), None, False), [kernel.name])
    if not built.log:
        pytest.skip("needs nvJitLink")
    assert built.image.usage[kernel.name].registers
