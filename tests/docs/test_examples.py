"""The Python blocks of each page run in order, as one script.

Blocks marked `needs: ray` are run by tests/ray_pool, and those marked `file:` by tests/plugins.
"""

import os
import re
import subprocess
import sys
from importlib.util import find_spec

import pytest

from docs.pages import PAGES, blocks, read

GPU = "needs: gpu"
OPTIONAL_PACKAGES = {"cupy", "jax", "nvtx", "prometheus_client", "torch", "triton"}

# The examples catch errors to print them, and would pass just as well if none were raised.
PRINTED = {
    "docs/arguments.md": ["but the array holds only 100"],
    "docs/cpu-backend.md": ["offset 4,000 from argument 1", "the device has 1048576"],
    "docs/errors.md": ["to_host did not run, as it depends on fill"],
    "docs/getting-started.md": ["argument 2 (x) is `const float*` but the array holds float64"],
    "docs/memory.md": ["would exceed this scheduler's memory_limit"],
    "docs/testing.md": ["an illegal memory access"],
    "docs/triton.md": ["with n=128 is 128, but the array holds only 100"],
}


def examples(page, *markers):
    return [b for b in blocks(page) if b.language == "python" and b.marker in markers]


def as_script(chosen):
    """Each block stays on its own lines, so a traceback's line numbers are the page's."""
    script = ""
    for block in chosen:
        script += "\n" * (block.line - 1 - script.count("\n")) + block.code
    return script


def skip_without_its_packages(script):
    needed = set(re.findall(r"(?m)^(?:import|from) (\w+)", script))
    if "NvtxRanges" in script:
        needed.add("nvtx")
    if missing := sorted(name for name in needed & OPTIONAL_PACKAGES if not find_spec(name)):
        pytest.skip(f"needs {', '.join(missing)}")


def run(page, chosen, backend, folder):
    script = as_script(chosen)
    skip_without_its_packages(script)
    file = folder / "example.py"
    file.write_text(script, encoding="utf-8")

    # The script runs in another folder, where a relative entry would find nothing.
    path = map(os.path.abspath, filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)))
    environment = {
        **os.environ,
        "GPUSCHED_BACKEND": backend,
        "PYTHONPATH": os.pathsep.join(path),
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }
    result = subprocess.run(
        [sys.executable, file], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, f"{page}:\n{result.stderr}"
    for expected in PRINTED.get(page, ()):
        assert expected in result.stdout


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page, None)])
def test_a_page_runs_on_the_cpu(page, tmp_path):
    run(page, examples(page, None), "cpu", tmp_path)


@pytest.mark.gpu
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page, GPU)])
def test_a_page_runs_whole_on_a_gpu(page, tmp_path):
    run(page, examples(page, None, GPU), "gpu", tmp_path)


@pytest.mark.parametrize("page", PAGES)
def test_no_example_escapes_being_run(page):
    found = [block for block in blocks(page) if block.language == "python"]
    assert len(found) == len(re.findall(r"(?i)``` *py", read(page)))
    for block in found:
        compile(as_script([block]), page, "exec")
        assert (
            block.marker in (None, GPU)
            or (page, block.marker) == ("docs/ray.md", "needs: ray")
            or (page == "docs/writing-a-backend.md" and block.marker.startswith("file: "))
        )
