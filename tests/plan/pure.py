"""The planning layer from its .py files, since a compiled one hides its state and its lines."""

import importlib
import sys
import types
from importlib.util import spec_from_file_location
from pathlib import Path

import gpusched

ROOT = Path(gpusched.__file__).parent
ALIAS = "uncompiled_gpusched"


class SourceFinder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        package, *parts = name.split(".")
        if package != ALIAS:
            return None
        stem = ROOT.joinpath(*parts)
        return spec_from_file_location(
            name, stem / "__init__.py" if stem.is_dir() else stem.with_suffix(".py")
        )


sys.modules[ALIAS] = types.ModuleType(ALIAS)
sys.modules[ALIAS].__path__ = []
sys.meta_path.insert(0, SourceFinder)


def load(name):
    return importlib.import_module(f"{ALIAS}.{name}")


def lines_run(function, *args):
    count, earlier = 0, sys.gettrace()

    def trace(frame, event, argument):
        nonlocal count
        count += 1
        return trace

    sys.settrace(trace)
    try:
        function(*args)
    finally:
        sys.settrace(earlier)
    return count
