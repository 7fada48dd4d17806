"""Writes the API reference's signatures from the source: python tests/docs/signatures.py

It reads the syntax trees, since a compiled function has no signature to inspect.
"""

import ast
import importlib
import inspect
import re
import sys
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs/api.md"
BLOCK = re.compile(r"(?ms)^<!-- signatures: ([\w.]+) -->\n```text\n.*?^```$")
WIDTH = 100

# Users are given these and never make them.
NO_CONSTRUCTOR = {"Batcher", "DeviceArray", "Launch", "Work"}
# Its methods are tests, which pytest calls.
NO_MEMBERS = {"BackendConformance"}


def definition(thing):
    module = Path(sys.modules[thing.__module__].__file__)
    source = module.with_name(module.name.partition(".")[0] + ".py")
    tree = ast.parse(source.read_text(encoding="utf-8"))
    return [node for node in tree.body if getattr(node, "name", None) == thing.__name__][-1]


def decorators(node):
    return {ast.unparse(decorator) for decorator in node.decorator_list}


def wrapped(head, parameters, tail, indent):
    line = f"{indent}{head}({', '.join(parameters)}){tail}"
    if len(line) <= WIDTH:
        return [line]
    rows = [indent + "   "]
    for parameter in parameters:
        if len(rows[-1]) + len(parameter) + 2 > WIDTH:
            rows.append(indent + "   ")
        rows[-1] += f" {parameter},"
    return [f"{indent}{head}(", *rows, f"{indent}){tail}"]


def parameters_of(node):
    given = node.args
    positional = [*given.posonlyargs, *given.args]
    defaults = [None] * (len(positional) - len(given.defaults)) + given.defaults

    def shown(names, values):
        return [
            ast.unparse(name) + (f" = {ast.unparse(value)}" if value else "")
            for name, value in zip(names, values, strict=True)
        ]

    found = shown(positional, defaults)
    if given.posonlyargs:
        found.insert(len(given.posonlyargs), "/")
    if given.vararg or given.kwonlyargs:
        found.append("*" + (ast.unparse(given.vararg) if given.vararg else ""))
    found += shown(given.kwonlyargs, given.kw_defaults)
    if given.kwarg:
        found.append("**" + ast.unparse(given.kwarg))
    return [parameter for parameter in found if parameter not in ("self", "cls")]


def function(node, indent=""):
    returns = ast.unparse(node.returns)
    if decorators(node) & {"property", "cached_property"}:
        return [f"{indent}{node.name}: {returns}"]
    head = "async def" if isinstance(node, ast.AsyncFunctionDef) else "def"
    marks = sorted(decorators(node) & {"classmethod", "staticmethod"})
    lines = wrapped(f"{head} {node.name}", parameters_of(node), f" -> {returns}", indent)
    return [*(f"{indent}@{mark}" for mark in marks), *lines]


def members(cls):
    """A private base's members count as the class's own. A public base's are not repeated."""
    bases = [base for base in cls.__bases__ if base.__module__.startswith("gpusched")]
    hidden = [base for base in bases if not is_public(base)]
    found = {name: lines for base in hidden for name, lines in members(base).items()}
    shown = {"__call__"} if cls.__name__ in NO_CONSTRUCTOR else {"__call__", "__init__"}
    for node in definition(cls).body:
        if isinstance(node, ast.AnnAssign) and not node.target.id.startswith("_"):
            found[node.target.id] = [f"    {ast.unparse(node)}"]
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and (
            node.name in shown or not node.name.startswith("_")
        ):
            found[node.name] = function(node, "    ")
        elif cls.__name__ == "Backend" and isinstance(node, ast.Assign):  # its switches
            found[node.targets[0].id] = [f"    {ast.unparse(node)}"]
    inherited = {name for base in bases if base not in hidden for name in dir(base)} - shown
    return {name: lines for name, lines in found.items() if name not in inherited}


def is_public(cls):
    modules = map(importlib.import_module, BLOCK.findall(PAGE.read_text(encoding="utf-8")))
    return any(getattr(module, cls.__name__, None) is cls for module in modules)


def signatures(module_name):
    module = importlib.import_module(module_name)
    classes, functions = [], []
    for name in sorted(module.__all__):
        thing = getattr(module, name)
        if inspect.isclass(thing) and name not in NO_MEMBERS:
            if lines := [line for member in members(thing).values() for line in member]:
                classes.append("\n".join([f"class {name}", *lines]))
        elif inspect.isroutine(thing):
            functions += function(definition(thing))
    return "\n\n".join(filter(None, ["\n".join(functions), *classes]))


def up_to_date(text):
    return BLOCK.sub(
        lambda found: f"<!-- signatures: {found[1]} -->\n```text\n{signatures(found[1])}\n```", text
    )


if __name__ == "__main__":
    PAGE.write_text(up_to_date(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
