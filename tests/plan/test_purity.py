import ast

import pytest

from plan.pure import ROOT

CONTAINERS = {"bisect", "collections", "heapq", "sortedcontainers"}
LANGUAGE = {"__future__", "cython", "sys", "typing"}
ALLOWED = CONTAINERS | LANGUAGE | {"functools", "itertools", "math", "operator"}


@pytest.mark.parametrize("path", sorted(ROOT.glob("_plan/*.py")), ids=lambda path: path.name)
def test_planning_imports_no_event_loop_thread_or_clock(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            assert {alias.name.partition(".")[0] for alias in node.names} <= ALLOWED
        elif isinstance(node, ast.ImportFrom) and node.level != 1:
            layers = {"_describe", "_guard"} if node.level else ALLOWED
            assert node.module.partition(".")[0] in layers
