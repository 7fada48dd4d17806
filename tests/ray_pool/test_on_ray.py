"""Starts the tests in confined/, which share one real Ray, in a network namespace of their own."""

import contextlib
import os
import shlex
import signal
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import pytest

from ray_pool.confinement import ROOT, confined, environment, why_not_confinable

LIMIT = 900


@pytest.mark.timeout(LIMIT + 60)
def test_the_pool_and_the_serve_recipe_work_on_a_local_ray():
    run_confined("-m", "not gpu")


@pytest.mark.gpu
@pytest.mark.timeout(LIMIT + 60)
def test_the_pool_works_on_a_gpu():
    run_confined("-m", "gpu", "--require-gpu")


def run_confined(*selection):
    if find_spec("ray") is None:
        pytest.skip('needs Ray. In a gpusched checkout, run `pip install ".[ray]"`.')
    if reason := why_not_confinable():
        pytest.skip(f"Ray runs only where it can reach nothing but loopback, and {reason}")

    arguments = *selection, *shlex.split(os.environ.get("RAY_POOL_PYTEST_ARGS", ""))
    tests = str(Path(__file__).with_name("confined"))
    command = [sys.executable, "-m", "pytest", tests, "-ra", "-p", "no:cacheprovider", *arguments]
    # Not pytest's folder, whose path is too long for Ray's sockets.
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as home:
        run = subprocess.Popen(
            confined(*command), cwd=ROOT, env=environment(Path(home)), start_new_session=True
        )
        try:
            run.wait(LIMIT)
        finally:
            # Ray's agents can outlive a run that did not get as far as ray.shutdown().
            with contextlib.suppress(ProcessLookupError):
                os.killpg(run.pid, signal.SIGKILL)
            run.wait()
    assert run.returncode == 0, "the confined run failed: its report is in the captured output"
