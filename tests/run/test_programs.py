"""Random programs keep every promise, and would not if the scheduler were broken."""

import gc
import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import gpusched
from run.programs import run_seeds

SEEDS = int(os.environ.get("GPUSCHED_TEST_PROGRAMS", "30"))


@pytest.mark.anyio
async def test_random_programs_give_the_sequential_result_and_leave_nothing(caplog):
    submissions = await run_seeds(range(SEEDS))
    assert "observer" not in caplog.text

    records = [each.record for each in submissions if each.record]
    outcomes = Counter(type(record.error).__name__ for record in records)
    assert outcomes["NoneType"] > len(records) / 4, "too little ran for this to prove much"
    assert set(outcomes) >= {
        "DependencyFailed",
        "DeviceFault",
        "GpuSchedError",
        "LaunchCancelled",
        "OutOfMemory",
        "QueueTimeout",
        "SchedulerClosed",
    }
    del submissions
    gc.collect()  # so that failures which nobody awaited are logged here, and not at exit


MUTATIONS = {  # the file, the text, its replacement, and what must then be noticed
    "event wait": ("_run/engine.py", "waits(op, stream)", "()", "not the sequential result"),
    "held reference": (
        "_run/composer.py",
        "op.spans = bound.spans",
        "op.spans = [new_span(s.start, s.end, s.access, None) for s in bound.spans]",
        "an argument was dropped",
    ),
    "slot release": ("_run/engine.py", "self.door.leave(op.tenant)", "pass", "a slot is left"),
}


@pytest.mark.parametrize("removed", MUTATIONS)
def test_random_programs_fail_without(removed, tmp_path):
    file, text, replacement, complaint = MUTATIONS[removed]
    package = Path(gpusched.__file__).parent
    compiled = shutil.ignore_patterns("*.so", "*.pyd", "__pycache__")
    path = shutil.copytree(package, tmp_path / "gpusched", ignore=compiled) / file
    source = path.read_text()
    assert source.count(text) == 1, f"{file} has changed. Update this mutation."
    path.write_text(source.replace(text, replacement))

    # -S, since an editable install's import hook would take precedence over the copy.
    search_path = [str(tmp_path), str(Path(__file__).parents[1]), *filter(None, sys.path)]
    code = "import anyio, run.programs; anyio.run(run.programs.run_seeds, range(0, 600, 3))"
    program = subprocess.run(
        [sys.executable, "-S", "-P", "-c", code],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(search_path)},
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert program.returncode == 1
    assert complaint in program.stderr.rpartition("AssertionError: ")[2], program.stderr
