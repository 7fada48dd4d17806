"""Our plugins have no privileges, which proves that an outsider needs none."""

import ast
import re
import subprocess
import sys
from importlib import import_module
from importlib.metadata import distribution
from importlib.util import find_spec
from pathlib import Path

import pytest

PLUGINS = {"gpusched_cpu", "gpusched_cupy", "gpusched_driver"}
PUBLIC_MODULES = {"gpusched", "gpusched.backend", "gpusched.testing", "gpusched.validation"}
HEAVY = {"cuda", "cupy", "cupy_backends", "jax", "llvmlite", "nvidia", "torch"}


def imports_in(source):
    """Each absolute import, at any depth, as a module and a name from it or `None`."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from ((alias.name, None) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from ((node.module, alias.name) for alias in node.names)


def trespasses(source, plugin):
    for module, name in imports_in(source):
        package = module.partition(".")[0]
        if package == "gpusched":
            # A bare `import gpusched` could reach anything by attribute, unseen by this check.
            if module not in PUBLIC_MODULES or name not in import_module(module).__all__:
                yield module, name
        elif package in PLUGINS - {plugin}:
            yield module, name


def sources_of(package):
    files = sorted(Path(find_spec(package).origin).parent.rglob("*.py"))
    assert len(files) > 3
    return {str(file): file.read_text(encoding="utf-8") for file in files}


def test_our_plugins_register_as_anyone_elses_do():
    points = distribution("gpusched-cuda").entry_points.select(group="gpusched")
    assert {point.value for point in points} == PLUGINS


@pytest.mark.parametrize("plugin", sorted(PLUGINS))
def test_a_plugin_imports_only_public_names_and_no_other_plugin(plugin):
    found = {file: list(trespasses(text, plugin)) for file, text in sources_of(plugin).items()}
    assert not {file: names for file, names in found.items() if names}


def test_the_ray_pool_uses_only_public_names():
    for file, text in sources_of("gpusched.ray").items():
        absolute = re.sub(r"from \.\.(\w)", r"from gpusched.\1", text)
        assert not list(trespasses(absolute.replace("from .. ", "from gpusched "), None)), file
        private = re.findall(r"\b(?!self\b|ctypes\b)\w+\._[a-z]\w*", text)
        assert not private, file


@pytest.mark.parametrize(
    "source",
    [
        "from gpusched._run.plugins.choice import Plugins",
        "from gpusched.backend import _hooks",
        "from gpusched.backend._base import Backend",
        "import gpusched._describe",
        "def late():\n    import gpusched_driver",
        "from gpusched_cpu import CpuBackend",
    ],
)
def test_the_check_catches(source):
    assert list(trespasses(source, "gpusched_cupy"))


def test_the_core_imports_no_plugin():
    imported = {
        (file, module)
        for file, text in sources_of("gpusched").items()
        for module, _ in imports_in(text)
        if module.partition(".")[0] in PLUGINS
    }
    assert not imported


@pytest.mark.parametrize(
    "program",
    [
        "import gpusched, gpusched.backend, gpusched.validation",
        "from gpusched._run.plugins.choice import Plugins; Plugins()",
    ],
    ids=["importing", "finding plugins"],
)
def test_no_cuda_package_is_loaded_by(program):
    # Some releases of cuda-bindings import themselves from a .pth file as Python starts.
    script = f"import sys; old = set(sys.modules); {program}; print(*set(sys.modules) - old)"
    output = subprocess.check_output([sys.executable, "-P", "-c", script], text=True)
    loaded = {module.partition(".")[0] for module in output.split()}
    assert "gpusched" in loaded
    assert not loaded & HEAVY
