"""A benchmark run's figures go into the manual whole, or not at all."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MANUAL = """\
Before.

|  | images/s | a lone image, µs |
| --- | --- | --- |
| two batching workers by hand | 1 |  |
| gpusched | 2 | 3 |

After.
"""


@pytest.fixture
def publish(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONSAFEPATH", raising=False)  # the script imports its neighbour
    shutil.copytree(ROOT / "benchmarks", tmp_path / "benchmarks")
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/performance.md").write_text(MANUAL, "utf-8")

    def run(results):
        (tmp_path / "results.json").write_text(json.dumps({"machine": {}, "results": results}))
        command = [sys.executable, "benchmarks/publish.py", "."]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")

    return run


def test_a_run_replaces_the_figures_and_the_scorecard(publish, tmp_path):
    rates = {"gpusched": 15_000, "two batching workers by hand": 20_000}
    ended = publish({"images/s": rates, "a lone image, µs": {"gpusched": 9.876}, "new": {"a": 1}})

    assert ended.stdout == 'The manual has no table of "new".\n'
    expected = MANUAL.replace("| 1 |", "| 20,000 |").replace("| 2 | 3 |", "| 15,000 | 9.88 |")
    assert (tmp_path / "docs/performance.md").read_text("utf-8") == expected
    before, after = [(at / "benchmarks/README.md").read_text("utf-8") for at in (ROOT, tmp_path)]
    assert after.partition("| Measure |")[0] == before.partition("| Measure |")[0]
    assert after.endswith(
        "--- |\n| images/s | gpusched / two batching workers by hand | 0.75 | ≥ 1 | MISSED |\n"
    )


def test_a_run_that_lacks_a_figure_changes_nothing(publish, tmp_path):
    ended = publish({"images/s": {"gpusched": 5, "two batching workers by hand": 6}})

    assert ended.returncode == 1
    assert 'no "a lone image, µs" for "gpusched"' in ended.stderr
    assert (tmp_path / "docs/performance.md").read_text("utf-8") == MANUAL
    page = "benchmarks/README.md"
    assert (tmp_path / page).read_bytes() == (ROOT / page).read_bytes()
