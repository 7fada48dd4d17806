import json
import os
import subprocess
import sys

import numpy as np
import pytest

from gpusched import BackendUnavailable
from gpusched._run.engine import engine
from gpusched.backend import NoDriver


def backends_in(report):
    return {backend["name"]: backend for backend in report["backends"]}


def test_each_backend_has_its_devices_and_pump_or_its_reason(gpusched_command, driver_raises):
    driver_raises(NoDriver("there is no NVIDIA driver."))
    result = gpusched_command("info", "--json")
    report = result.json()
    assert (result.status, report["default_backend"]) == (0, "cpu")

    driver, cpu = backends_in(report)["driver"], backends_in(report)["cpu"]
    assert (driver["available"], driver["reason"]) == (False, "there is no NVIDIA driver.")
    assert (cpu["available"], cpu["reason"], cpu["pump"]) == (True, None, "threaded")
    assert [device["architecture"] for device in cpu["devices"]] == ["sm_90"]
    assert report["versions"]["numpy"] == np.__version__
    assert report["failed_plugins"] == []


def test_a_broken_gpu_leaves_no_default_and_says_why(gpusched_command, driver_raises):
    driver_raises(BackendUnavailable("the NVIDIA driver sees no device."))
    status, out, _ = gpusched_command("info")
    assert status == 0
    assert out.startswith("Default backend: none")
    assert "driver  unavailable: the NVIDIA driver sees no device." in out
    assert "cpu     available, with the threaded pump" in out


def test_a_backend_that_lists_a_device_but_cannot_open_it_is_unavailable(
    gpusched_command, monkeypatch
):
    def refuse(self, device):
        raise RuntimeError("the device is busy")

    monkeypatch.setattr("gpusched_cpu.CpuBackend.open", refuse)
    cpu = backends_in(gpusched_command("info", "--json").json())["cpu"]
    assert (cpu["available"], len(cpu["devices"])) == (False, 1)
    assert "the device is busy" in cpu["reason"]


def test_missing_compilers_have_no_version(gpusched_command, without_compilers):
    versions = gpusched_command("info", "--json").json()["versions"]
    assert (versions["NVRTC"], versions["nvJitLink"]) == (None, None)


@pytest.mark.parametrize(("file", "is_compiled"), [("engine.py", False), ("engine.abi3.so", True)])
def test_it_says_whether_the_core_is_compiled(gpusched_command, monkeypatch, file, is_compiled):
    monkeypatch.setattr(engine, "__file__", file)
    assert gpusched_command("info", "--json").json()["core_compiled"] is is_compiled


def test_a_plugin_that_fails_is_listed_once_and_the_json_stays_clean(tmp_path):
    (tmp_path / "broken_plugin.py").write_text("raise RuntimeError('no licence file')")
    package = tmp_path / "broken-1.0.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Metadata-Version: 2.1\nName: broken\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text("[gpusched]\nbroken = broken_plugin\n")

    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    done = subprocess.run(
        [sys.executable, "-m", "gpusched", "info", "--json"],
        env={**os.environ, "PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    report = json.loads(done.stdout)
    (failure,) = report["failed_plugins"]
    assert "broken" in failure
    assert "no licence file" in failure
    assert backends_in(report)["cpu"]["available"]
