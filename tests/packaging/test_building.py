"""Builds from the sdist, on a machine that seems to have no compiler."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

pytest.importorskip("scikit_build_core", reason="needs the build backend. Run `tox -e packaging`.")

ROOT = Path(__file__).parents[2]
NO_COMPILER = {"CC": "no-such-compiler", "CXX": "no-such-compiler"}


def build(kind, source, output, **variables):
    inherited = {k: v for k, v in os.environ.items() if k != "GPUSCHED_REQUIRE_NATIVE"}
    program = f"import sys, scikit_build_core.build as b; b.build_{kind}(sys.argv[1])"
    return subprocess.run(
        [sys.executable, "-c", program, output],
        cwd=source,
        env=inherited | variables,
        capture_output=True,
        text=True,
    )


def files(folder, *patterns):
    return {path.relative_to(folder) for pattern in patterns for path in folder.glob(pattern)}


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    built = build("sdist", ROOT, folder)
    assert built.returncode == 0, built.stderr
    [archive] = folder.glob("*.tar.gz")
    subprocess.run(["tar", "xf", archive], cwd=folder, check=True)
    return folder / archive.name.removesuffix(".tar.gz")


def test_the_sdist_has_all_that_a_native_build_reads_and_nothing_built(sdist):
    sources = ["CMakeLists.txt", "cmake/*.*", "gpusched/**/*.py", "gpusched/**/*.pxd"]
    sources += ["plugins/*/native/*"]
    assert files(sdist, *sources) == files(ROOT, *sources)
    assert not files(sdist, "**/*.so", "**/*.pyc", ".tox", ".venv")


@pytest.mark.parametrize("value", [None, "", "0"])
def test_with_no_compiler_the_wheel_is_pure_python(sdist, tmp_path, value):
    setting = {} if value is None else {"GPUSCHED_REQUIRE_NATIVE": value}
    built = build("wheel", sdist, tmp_path, **NO_COMPILER, **setting)
    assert built.returncode == 0, built.stderr

    [wheel] = tmp_path.glob("*-py3-none-any.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = {Path(name) for name in archive.namelist() if ".dist-info/" not in name}
    modules = files(ROOT, "gpusched/**/*.py") | files(ROOT / "plugins", "**/*.py")
    assert {name for name in names if name.suffix not in (".pyi", ".typed")} == modules


def test_requiring_a_native_build_forbids_that(sdist, tmp_path):
    built = build("wheel", sdist, tmp_path, **NO_COMPILER, GPUSCHED_REQUIRE_NATIVE="1")
    assert built.returncode != 0
    assert "no-such-compiler" in built.stdout + built.stderr
    assert not files(tmp_path, "*.whl")
