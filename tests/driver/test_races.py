"""The native pump under ThreadSanitizer."""

import os
import shutil
import subprocess

import pytest

from driver import fake

SANITIZE = "-fsanitize=thread"


def run(program, *arguments):
    # The sanitizer's memory layout does not survive the address randomisation of newer kernels.
    fixed_addresses = ["setarch", "-R"]
    can_fix = shutil.which("setarch") and not subprocess.call([*fixed_addresses, "true"])
    return subprocess.run(
        [*(fixed_addresses if can_fix else []), program, *arguments],
        env={**os.environ, "TSAN_OPTIONS": "halt_on_error=1"},
        capture_output=True,
        text=True,
        timeout=90,
    )


@pytest.fixture(scope="module")
def harness(compiler, tmp_path_factory):
    directory = tmp_path_factory.mktemp("races")
    probe = directory / "probe"
    command = ["g++", SANITIZE, "-x", "c++", "-", "-o", probe]
    built = subprocess.run(command, input=b"int main() {}", capture_output=True)
    if built.returncode or run(probe).returncode:
        pytest.skip("ThreadSanitizer does not work on this machine")

    # The pump is one unit with its harness, so that the standard headers are compiled once.
    pump = [f"-include{fake.NATIVE / name}" for name in ("device.cpp", "pump.cpp")]
    options = [SANITIZE, "-g1", f"-I{fake.NATIVE}"]
    unit = fake.compile_cpp(directory / "races.o", *options, "-c", *pump, fake.HERE / "races.cpp")
    return fake.compile_cpp(directory / "races", *options, unit, fake.HERE / "libcuda/libcuda.cpp")


def test_the_native_pump_has_no_data_race(harness):
    result = run(harness)
    assert (result.returncode, result.stdout) == (0, "finished\n"), result.stderr


def test_a_race_with_the_pumps_thread_would_be_caught(harness):
    result = run(harness, "race")
    assert "ThreadSanitizer: data race" in result.stderr
    assert "gpusched::Device::" in result.stderr
