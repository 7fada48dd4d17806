import pytest

SERVICE_TESTS = """
import asyncio, pytest, gpusched
from gpusched.testing import stub_kernel

pytest_plugins = ["gpusched.testing.fixtures"]
pytestmark = MARKS
kernel = stub_kernel("kernel", "int n")

async def test_it_launches(scheduler, scripted_backend):
    await scheduler.launch(kernel, 7, grid=1, block=1)
    assert [work.scalar(0, "int32") for work in scripted_backend.issued] == [7]

async def test_work_left_held_does_not_hang_the_teardown(scheduler, scripted_backend):
    scripted_backend.hold()
    await scheduler.submit(kernel, 7, grid=1, block=1)
    assert scheduler.statistics().in_flight == 1

async def test_a_broken_device_does_not_fail_the_teardown(scheduler, scripted_backend):
    scripted_backend.fault()
    with pytest.raises(gpusched.DeviceFault):
        await scheduler.launch(kernel, 7, grid=1, block=1)

@pytest.mark.parametrize("scheduler_options", [{"memory_limit": 0}])
async def test_options_reach_it(scheduler):
    with pytest.raises(gpusched.OutOfMemory):
        await scheduler.empty(1, "uint8")
"""

ANYIO = "-p", "anyio.pytest_plugin"
ASYNCIO = "-p", "pytest_asyncio.plugin", "-o", "asyncio_default_fixture_loop_scope=session"


@pytest.mark.parametrize(
    ("marks", "options", "count"),
    [
        pytest.param("pytest.mark.anyio", ANYIO, 8, id="anyio, on asyncio and trio"),
        pytest.param("pytest.mark.anyio", ANYIO + ASYNCIO, 8, id="anyio beside pytest-asyncio"),
        pytest.param("pytest.mark.asyncio", ANYIO + ASYNCIO, 4, id="pytest-asyncio beside anyio"),
        pytest.param("[]", (*ASYNCIO, "--asyncio-mode=auto"), 4, id="pytest-asyncio, auto"),
        pytest.param("pytest.mark.asyncio(loop_scope='module')", ASYNCIO, 4, id="a shared loop"),
    ],
)
def test_the_scheduler_fixture_runs_on_the_tests_own_loop(run_pytest, marks, options, count):
    output = run_pytest(SERVICE_TESTS.replace("MARKS", marks), *options)
    assert output.splitlines()[-1].startswith(f"{count} passed in"), output


def test_a_synchronous_test_is_told_that_it_needs_a_loop(run_pytest):
    output = run_pytest("def test_it(scheduler): pass", "-p", "gpusched.testing.fixtures")
    assert "needs an event loop" in output
