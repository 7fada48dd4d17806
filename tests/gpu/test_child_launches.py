"""Kernels that launch kernels. Loading one changes its whole process, so each test has its own."""

import pytest

from compile.samples import require_nvcc
from gpu.support import run_program

pytestmark = pytest.mark.gpu


def counts_from(function, arguments=""):
    done = run_program(f"""
        from pathlib import Path
        from gpu.child_launches import {function}
        print(*anyio.run({function}, {arguments}))
    """)
    assert done.returncode == 0, done.stderr
    return [int(count) for count in done.stdout.split()]


@pytest.mark.parametrize("compiler", ["nvrtc", "nvcc"])
def test_a_launch_ends_after_its_children(compiler):
    if compiler == "nvcc":
        require_nvcc()
    assert counts_from("count_children", repr(compiler)) == [6, 1400]


@pytest.mark.parametrize("suffix", ["cubin", "ptx"])
def test_relocatable_code_from_the_users_own_build_is_linked(tmp_path, suffix):
    require_nvcc()
    assert counts_from("count_children_of_own_build", f"Path({str(tmp_path)!r}), {suffix!r}") == [6]


def test_a_tenants_part_gains_two_multiprocessors_on_hopper():
    before, after, major = counts_from("count_a_parts_multiprocessors")
    assert (before, after) == (16, 18 if major == 9 else 16)
