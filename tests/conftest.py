import functools
import os

import pytest

import gpusched


def pytest_addoption(parser):
    parser.addoption(
        "--require-gpu", action="store_true", help="fail, rather than skip, if there is no GPU"
    )
    parser.addoption(
        "--gpu-backend",
        default="driver",
        choices=["driver", "driver-unfolded", "driver-threaded", "cupy"],
        help="what the GPU tests run on",
    )
    parser.addoption(
        "--require-passes",
        action="store_true",
        help="fail if a file or folder on the command line has no test that passed",
    )


@functools.cache
def why_no_gpu():
    try:
        gpusched.list_devices("gpu")
    except gpusched.BackendUnavailable as error:
        return " ".join(str(error).split())
    return None


def pytest_sessionstart(session):
    if session.config.getoption("--require-gpu") and why_no_gpu():
        raise pytest.UsageError(f"--require-gpu was given, but there is none. {why_no_gpu()}")


def pytest_sessionfinish(session):
    config = session.config
    if not config.getoption("--require-passes") or hasattr(config, "workerinput"):
        return
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    passed = {config.rootpath / report.fspath for report in reporter.getreports("passed")}
    for argument in config.args:
        path = config.invocation_params.dir / argument.partition("::")[0]
        if not any(file.is_relative_to(path) for file in passed):
            reporter.write_line(f"\nNo test passed in {argument}.", red=True)
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and why_no_gpu():
        pytest.skip(f"needs a GPU. {why_no_gpu()}")


@pytest.fixture(scope="session", autouse=True)
def _private_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        if "GPUSCHED_CACHE_DIR" not in os.environ:
            patch.setenv("GPUSCHED_CACHE_DIR", str(tmp_path_factory.mktemp("compile-cache")))
        patch.delenv("GPUSCHED_BACKEND", raising=False)
        # Or a child Python would import the checkout's gpusched, and not the installed one.
        patch.setenv("PYTHONSAFEPATH", "1")
        yield


@pytest.fixture(
    params=[
        pytest.param(("asyncio", {}), id="asyncio"),
        pytest.param(("asyncio", {"use_uvloop": True}), id="uvloop"),
        pytest.param("trio", id="trio"),
    ]
)
def anyio_backend(request):
    return request.param
