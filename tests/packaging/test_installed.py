"""What pyproject.toml declares, and what an installation therefore has."""

import re
import subprocess
import sys
import tomllib
from importlib import metadata, resources
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import gpusched

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
EXTRAS = PROJECT["optional-dependencies"]
PACKAGES = ["gpusched", "gpusched_cpu", "gpusched_cupy", "gpusched_driver"]


def requirements():
    return [
        Requirement(line) for lines in (PROJECT["dependencies"], *EXTRAS.values()) for line in lines
    ]


def without_markers(extra):
    return {line.partition(";")[0] for line in EXTRAS[extra]}


def test_no_requirement_sends_an_installer_to_an_index_for_gpusched():
    assert not [each for each in requirements() if each.name.startswith("gpusched")]


def test_every_requirement_has_a_floor():
    assert not [each for each in requirements() if ">=" not in str(each.specifier)]


@pytest.mark.parametrize(
    ("extra", "included"),
    [
        ("cpu", "cu13"),
        ("cupy-cu12", "cu12"),
        ("cupy-cu13", "cu13"),
        ("test", "nvtx"),
        ("test", "prometheus"),
    ],
)
def test_an_extra_that_repeats_another_repeats_it_exactly(extra, included):
    assert without_markers(included) < without_markers(extra)


def test_every_install_hint_names_extras_that_exist():
    patterns = ["README.md", "docs/*.md", "examples/*/*.md", "gpusched/**/*.py", "plugins/**/*.py"]
    texts = [file.read_text(encoding="utf-8") for each in patterns for file in ROOT.glob(each)]
    hints = re.findall(r'"\.\[([a-z0-9,-]+)\]', "\n".join(texts))
    named = {extra for hint in hints for extra in hint.split(",")}
    assert "cpu" in named
    assert named <= set(EXTRAS)


@pytest.mark.parametrize("package", PACKAGES)
def test_each_package_is_marked_as_typed(package):
    assert resources.files(package).joinpath("py.typed").is_file()


def test_the_backends_are_registered_as_plugins():
    points = metadata.distribution("gpusched-cuda").entry_points
    assert points.select(group="gpusched").names == {"cpu", "cupy", "driver"}


def test_a_child_process_tests_the_same_copy_of_gpusched():
    command = [sys.executable, "-c", "import gpusched; print(gpusched.__file__, end='')"]
    assert subprocess.check_output(command, cwd=ROOT, text=True) == gpusched.__file__
