import os
import subprocess
import sys

from gpusched import BackendUnavailable
from gpusched._cli import demo
from gpusched.backend import NoDriver

VERIFIED = "All 1,024 elements are correct."


def test_the_demo_runs_as_a_module_from_any_folder(tmp_path):
    command = [sys.executable, "-m", "gpusched", "demo", "--backend", "cpu"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("Device 0: CPU emulation")
    assert "Compiling entry function 'vector_add'" in done.stdout
    assert done.stdout.count(VERIFIED) == 4
    assert "They ran as 4 batches." in done.stdout
    assert "Ran on the cpu backend." in done.stdout


def test_with_no_driver_it_takes_the_cpu_and_says_so(gpusched_command, driver_raises, recwarn):
    driver_raises(NoDriver("there is no NVIDIA driver."))
    status, out, _ = gpusched_command("demo")
    assert (status, out.count(VERIFIED)) == (0, 4)
    assert "No GPU was used." in out
    assert not [warning for warning in recwarn if warning.category is RuntimeWarning]


def test_a_driver_that_cannot_be_used_is_an_error_with_both_ways_out(
    gpusched_command, driver_raises
):
    driver_raises(BackendUnavailable('It is for CUDA 12. Run `pip install ".[cu12]"`.'))
    status, out, err = gpusched_command("demo")
    assert (status, out) == (3, "")
    assert 'pip install ".[cu12]"' in err
    assert "`gpusched demo --backend cpu`" in err


def test_with_no_nvrtc_the_ptx_runs_and_the_cpp_is_said_to_be_left_out(
    gpusched_command, without_compilers
):
    status, out, _ = gpusched_command("demo", "--backend", "cpu")
    assert (status, out.count(VERIFIED)) == (0, 3)
    assert "CUDA C++: saxpy\n  Left out. Compiling CUDA C++ needs" in out


def test_one_wrong_element_fails_the_demo(gpusched_command, monkeypatch):
    monkeypatch.setattr(demo, "SAXPY", demo.SAXPY.replace("i < n", "i < n - 1"))
    status, out, err = gpusched_command("demo", "--backend", "cpu")
    assert status == 1
    assert "saxpy got 1 of 1,024 elements wrong. Element 1023" in err
    assert "Ran on" not in out


def test_a_missing_device_is_named_with_no_advice_about_backends(gpusched_command):
    status, _, err = gpusched_command("demo", "--backend", "cpu", "--device", 7)
    assert status == 3
    assert "There is no device 7" in err
    assert "--backend" not in err


def test_a_reader_that_has_gone_causes_no_traceback():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as closed_pipe:
        command = [sys.executable, "-m", "gpusched", "demo", "--backend", "cpu"]
        done = subprocess.run(command, stdout=closed_pipe, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (1, b"")


def test_no_command_is_a_usage_error(gpusched_command):
    status, _, err = gpusched_command()
    assert status == 2
    assert "{demo,info,check}" in err
