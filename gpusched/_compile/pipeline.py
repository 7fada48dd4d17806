"""`build`: a module's files are compiled or checked, linked if need be, and then described."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from .._describe.cubin import Declaration, parse_cubin
from .._describe.errors import CompileError
from .._describe.image import Image, ResourceUsage
from .._describe.kernel import Module
from .._describe.needs import needs_in, needs_of_cubin
from .._describe.parameters import CType, Parameter
from .._describe.ptx import cuda_version_for, parse_ptx
from . import reflection
from .cache import Output
from .linking import ambiguous_symbols, assemble, link
from .logs import parse_log, parse_usage
from .mangling import portable, source_name
from .records import Build, Entry, Target, in_several_files, not_found, symbols_named
from .resources import resources_in
from .units import needs_linking, units_of
from .variables import starting_values


def build(module: Module, target: Target, kernels: Sequence[str]) -> Build:
    """Make an image of `module` for `target`, and describe `kernels`. Blocks, on any thread.

    One name that is wrong fails the whole build.
    """
    units = units_of(module, target, kernels)
    files = {part._file: unit for part, unit in units.items()}
    code = next(iter(units.values()))
    if len(units) > 1 or needs_linking(code):
        code = link(files, target)
        usage = _usage_once_linked(code)
    else:
        code = _loadable(code, module, target)
        usage = parse_usage(code.log)

    if target.cubin and code.cubin:
        image = Image("cubin", code.cubin, usage=usage)
        declared = parse_cubin(code.cubin).kernels
    else:
        # A driver that compiles the PTX anew does not arrive at these figures.
        image = Image("ptx", code.text.encode(), module._jit, {} if target.cubin else usage)
        declared = parse_ptx(code.text, target.parameter_base).kernels

    # Linking adds the device runtime's own kernels and variables.
    own = [parse_cubin(u.cubin) if u.cubin else parse_ptx(u.text) for u in units.values()]
    own_kernels = {symbol for found in own for symbol in found.kernels}
    declared = {symbol: kernel for symbol, kernel in declared.items() if symbol in own_kernels}
    variables = tuple(dict.fromkeys(symbol for found in own for symbol in found.variables))

    names = _source_names([*declared, *variables])
    entries = _entries(kernels, declared, code, image.usage)
    ambiguous = ambiguous_symbols(files)
    for name, entry in entries.items():
        if entry.symbol in ambiguous:
            raise in_several_files("kernel", name)
    return Build(
        replace(image, names=names),
        entries,
        tuple(sorted(declared.keys() - ambiguous)),
        variables,
        code.log,
        parse_log(code.log),
        ambiguous,
        starting_values(module, code, variables),
    )


def _loadable(code: Output, module: Module, target: Target) -> Output:
    """Assemble PTX that the driver cannot read or, for its log, that no driver will read."""
    if code.cubin:
        return code
    if not target.cubin:
        assembled = None if code.log else assemble(code, module._jit, target)
        return replace(code, log=assembled.log) if assembled else code

    major, minor = version = parse_ptx(code.text).version
    needed = cuda_version_for(version)
    if not target.driver_version or needed <= target.driver_version:
        return code
    # A driver takes the cubins of later compilers of its own major version, but not their PTX.
    may_assemble = module._language != "PTX" and target.loads(needed // 1000)
    if may_assemble and (assembled := assemble(code, module._jit, target)):
        return replace(code, cubin=assembled.cubin, log=f"{code.log}\n{assembled.log}".strip())
    raise CompileError(
        f"PTX {major}.{minor} needs a driver for CUDA {_dotted(needed)}, but this one is for CUDA "
        f"{_dotted(target.driver_version)}. Update the driver, make the PTX with an older toolkit, "
        "or give the kernel as C++ or a cubin."
    )


def _dotted(cuda_version: int) -> str:
    return f"{cuda_version // 1000}.{cuda_version % 1000 // 10}"


def _usage_once_linked(code: Output) -> dict[str, ResourceUsage]:
    """A kernel needs what the functions that it calls in other files do."""
    alone, linked = parse_usage(code.log), resources_in(Image("cubin", code.cubin))
    return {
        symbol: replace(
            alone.get(symbol, found.usage),
            registers=found.usage.registers,
            shared_bytes=found.usage.shared_bytes,
            local_bytes=found.usage.local_bytes,
        )
        for symbol, found in linked.items()
        if found.usage
    }


def _source_names(symbols: Iterable[str]) -> dict[str, str]:
    return {symbol: name for symbol in symbols if (name := source_name(symbol)) != symbol}


def _entries(
    names: Sequence[str],
    declared: Mapping[str, Declaration],
    code: Output,
    usage: Mapping[str, ResourceUsage],
) -> dict[str, Entry]:
    symbols = {name: _symbol(name, declared, code) for name in names}
    needs = needs_in(code.text, symbols.values()) if code.ptx else {}
    in_ptx = functools.cache(lambda: parse_ptx(code.text).kernels if code.ptx else {})
    return {
        name: Entry(
            symbol,
            _parameters(declared[symbol], _reflected(name, code) or _types(in_ptx().get(symbol))),
            declared[symbol].required_block,
            declared[symbol].max_cluster_rank,
            usage.get(symbol),
            needs.get(symbol) or needs_of_cubin(code.cubin),
        )
        for name, symbol in symbols.items()
    }


def _symbol(name: str, declared: Mapping[str, Declaration], code: Output) -> str:
    symbols = symbols_named(code.lowered.get(name, name), declared)
    if len(symbols) > len(set(map(portable, symbols))):
        raise in_several_files("kernel", name)
    if len(symbols) > 1:
        raise CompileError(f"{name} is overloaded. Name one of {', '.join(sorted(symbols))}.")
    if not symbols:
        message = not_found("kernel", name, map(source_name, declared))
        if name in code.lowered:
            message = f"{name} is a variable, or is declared but never defined. {message}"
        raise CompileError(message)
    return symbols[0]


def _reflected(name: str, code: Output) -> list[CType] | None:
    return reflection.parameter_types(name, code.lowered.get(reflection.probe(name), ""))


def _types(kernel: Declaration | None) -> list[CType]:
    return [parameter.type for parameter in kernel.parameters] if kernel else []


def _parameters(declared: Declaration, types: Sequence[CType]) -> tuple[Parameter, ...]:
    """Better known types at the image's offsets, which can depend on the architecture."""
    if len(types) != len(declared.parameters):
        return declared.parameters
    return tuple(
        replace(parameter, type=ctype)
        for parameter, ctype in zip(declared.parameters, types, strict=True)
    )
