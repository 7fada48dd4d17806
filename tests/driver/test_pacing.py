"""When the native pump looks at the device, played on a made-up clock."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

HERE = Path(__file__).parent
NATIVE = HERE.parents[1] / "plugins/gpusched_driver/native"


@pytest.fixture(scope="module")
def play(tmp_path_factory):
    if not shutil.which("g++"):
        pytest.skip("needs g++")
    program = tmp_path_factory.mktemp("pacing") / "pacing"
    subprocess.run(
        ["g++", "-std=c++17", "-I", NATIVE, HERE / "pacing.cpp", "-o", program], check=True
    )

    def play(lengths, oversleep=40, launches=1):
        words = map(str, [oversleep, launches, *lengths])
        output = subprocess.check_output([program, *words], text=True)
        return np.loadtxt(output.splitlines()).T

    return play


@pytest.mark.parametrize("oversleep", [0, 40, 150])
def test_a_steady_kernel_is_seen_promptly_for_few_wakes_and_little_spinning(play, oversleep):
    late, wakes, spun = (row[10:] for row in play([5000] * 100, oversleep))
    assert late.mean() <= 80
    assert wakes.mean() <= 2
    assert spun.mean() <= 100


@pytest.mark.parametrize("short", [10, 300, 2000])
def test_a_kernel_that_turns_short_is_soon_learnt_again(play, short):
    late, _, _ = play([5000] * 20 + [short] * 30)
    assert (late[20:] > 1100).sum() <= 2
    assert late[-15:].mean() <= 80


def test_a_kernel_that_turns_long_costs_no_spinning_and_is_at_most_a_nap_late(play):
    late, _, spun = play([10] * 20 + [2_000_000])
    assert late[-1] <= 1040
    assert spun[-1] <= 50


@pytest.mark.parametrize("length", [120, 500, 4000])
def test_a_long_run_of_instant_launches_is_seen_promptly(play, length):
    late, _, spun = (row[5:] for row in play([length] * 50, oversleep=10, launches=400))
    assert late.mean() <= 2
    assert spun.mean() <= 100


@pytest.mark.parametrize("launches", [4, 32])
def test_one_slow_run_of_instant_launches_misleads_only_the_next(play, launches):
    late, _, _ = play([launches] * 5 + [14 * launches] + [launches] * 10, launches=launches)
    assert not late[7:].any()
