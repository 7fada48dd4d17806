"""A module's variables: their types, where its code tells them, and their first values."""

from __future__ import annotations

import re
from collections.abc import Collection
from contextlib import suppress

from .._describe.errors import CompileError
from .._describe.kernel import Module
from .._describe.parameters import CType, Kind
from .._describe.ptx import parse_ptx
from .._describe.ptx_statements import statements
from .._describe.sources import Compiler
from . import reflection
from .cache import Output
from .cpp import compile_variables
from .mangling import source_name
from .names import variable_probe
from .records import Target, symbols_named, users_variables
from .units import units_of

# Compilers declare arrays and structs as bytes, and integers with no regard for their sign.
_PTX_FLOAT = re.compile(r"\.f(16|32|64)\b")
_ADDRESS = re.compile(r"(?<![\w.])[A-Za-z_$]")  # in an initializer, where all else is a number
_RELOCATES_VARIABLES = re.compile(rb"\.rela?\.nv\.(?:global\.init|constant3)")


def starting_values(module: Module, code: Output, symbols: Collection[str]) -> dict[str, bytes]:
    """Those from CuPy, less any that the code starts with an address: that of CuPy's own copy."""
    values = {symbol: value for symbol, value in module._values.items() if symbol in symbols}
    if values and not code.ptx:
        return {} if _RELOCATES_VARIABLES.search(code.cubin) else values
    for found in statements(code.text) if values else ():
        if _ADDRESS.search(found.head.partition("=")[2]):
            values.pop(found.name, None)
    return values


def element_type(module: Module, target: Target, kernels: list[str], symbol: str) -> CType | None:
    """The type of a variable, or of its elements. Blocks.

    `kernels` are those that the module was built for, so that the cache has that build.
    """
    with suppress(CompileError):  # its headers may have gone since it was loaded
        return _element_type(module, target, kernels, symbol)
    return None


def _element_type(module: Module, target: Target, kernels: list[str], symbol: str) -> CType | None:
    for part, unit in units_of(module, target, kernels).items():
        declared = parse_ptx(unit.text).variables if unit.ptx else ()
        if not symbols_named(symbol, declared):
            continue
        if not unit.compiler:
            return _type_in_ptx(unit.text, symbol)
        # One compile tells the types of them all.
        compiler: Compiler = "nvcc" if unit.compiler == "nvcc" else "nvrtc"
        output = compile_variables(part, target, compiler, sorted(users_variables(declared)))
        name = source_name(symbol)
        types = reflection.parameter_types(name, output.lowered.get(variable_probe(name), ""))
        return types[0].pointee if types else None
    return None


def _type_in_ptx(text: str, symbol: str) -> CType | None:
    for found in statements(text):
        if found.name == symbol and (scalar := _PTX_FLOAT.search(found.head.partition("=")[0])):
            size = int(scalar[1]) // 8
            return CType(scalar[0], Kind.FLOAT, size, size)
    return None
