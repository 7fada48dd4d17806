import json
import subprocess
import sys
from pathlib import Path

import pytest

import gpusched

pytestmark = [pytest.mark.gpu, pytest.mark.anyio]

RECORDED = Path(__file__).parents[1] / "data" / "launch-verdicts" / "kernels.json"


def output_of(*arguments):
    command = [sys.executable, "-P", "-m", "gpusched", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_demo_takes_the_gpu_and_prints_the_drivers_log_every_time():
    for _ in range(2):  # the second would find the PTX in the driver's cache
        out = output_of("demo")
        assert out.startswith(f"Device 0: {gpusched.list_devices('gpu')[0].name} (")
        assert "registers" in out.partition("JIT log:")[2].partition("CUDA C++")[0]
        assert out.count("All 1,024 elements are correct.") == 4
        assert out.endswith("Ran on the driver backend.\n")


def test_info_finds_the_gpu():
    report = json.loads(output_of("info", "--json"))
    driver = next(backend for backend in report["backends"] if backend["name"] == "driver")
    assert (report["default_backend"], driver["available"]) == ("driver", True)
    assert driver["pump"] in ("native", "threaded")
    assert driver["devices"][0]["name"] == gpusched.list_devices("gpu")[0].name
    assert driver["devices"][0]["driver_version"] is not None


@pytest.fixture
def checked(tmp_path):
    file = tmp_path / "k.cu"
    file.write_text(json.loads(RECORDED.read_text())["regs80_smem20k"]["source"])
    (report,) = json.loads(output_of("check", file, "--backend", "gpu", "--json"))["kernels"]
    return gpusched.Kernel.from_file(file, "k"), report


async def test_check_agrees_with_the_loaded_kernel(sched, checked):
    kernel, report = checked
    info = await sched.load(kernel)
    for figure in ("registers", "static_shared_bytes", "local_bytes", "max_threads_per_block"):
        assert report[figure] == getattr(info, figure), figure
