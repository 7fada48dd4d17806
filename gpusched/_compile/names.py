"""Compiling a source so as to learn the symbols and types of the things named in it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from .._describe.errors import CompileError
from .._describe.kernel import Module
from .._describe.ptx import parse_ptx
from . import reflection
from .cache import Output
from .jobs import NAME_MAP, OUR_PREFIX, Job, Rejected, without_our_code
from .logs import errors_in, parse_log
from .mangling import demangle, kernel_expression, portable, source_name
from .records import not_found, symbols_named

_TEMPLATE_KERNEL = re.compile(
    rb"\btemplate\s*<[^;{}]{0,500}?\b__global__\b[^;{}]{0,200}?\b(?!__)(\w++)\s*\("
)


def templates_in(code: bytes) -> list[str]:
    """The names of the kernel templates that the text appears to define."""
    return [found.decode() for found in _TEMPLATE_KERNEL.findall(code)]


def kernels_in(output: Output) -> list[str]:
    return list(parse_ptx(output.text).kernels)


def variable_probe(name: str) -> str:
    """The expression whose symbol describes one parameter: a pointer to the variable."""
    return reflection.probe(f"(void (*)(decltype(&::{name})))0")


def compile_for_variables(job: Job, names: Sequence[str]) -> Output:
    """`lowered` has the `variable_probe` of each variable whose type the compiler could tell."""
    output = _compile(job, [], [variable_probe(name) for name in names])
    return replace(output, ptx=b"", cubin=b"")


def compile_for_kernels(job: Job, module: Module, names: Sequence[str]) -> Output:
    """`lowered` has the symbol of each name and, where it can be had, that of its probe.

    A fault in the source raises `Rejected`, and one in a name `CompileError`.
    """
    # A symbol is no C++, and says nothing of which templates to instantiate.
    written = [name for name in names if not demangle(portable(name))]
    if written == list(names):
        try:
            return _compile(job, [*module._instances, *names], list(map(reflection.probe, names)))
        except Rejected as rejected:
            if NAME_MAP not in rejected.log:
                raise

    # The name of a kernel can be ambiguous in C++, as when a host function shares it.
    symbols = kernels_in(job.compile(module._instances, reflecting=False))
    found = {n: matches[0] for n in names if len(matches := symbols_named(n, symbols)) == 1}
    others = [name for name in names if name not in found]
    spelled = {name: text for name, symbol in found.items() if (text := kernel_expression(symbol))}
    wanted = [*spelled.values(), *map(reflection.probe, [*spelled.values(), *others])]
    try:
        output = _compile(job, [*module._instances, *others], wanted)
    except Rejected as rejected:
        if not any(error.file == NAME_MAP for error in errors_in(rejected.log)):
            raise
        name = next(iter(rejected.blamed), " or ".join(others))
        message = _bad_name(name, module, symbols, rejected.log)
        raise CompileError(message, log=rejected.log, diagnostics=parse_log(rejected.log)) from None
    return _renamed(output, found, spelled)


def _compile(job: Job, required: Sequence[str], optional: Sequence[str]) -> Output:
    """Give up the optional expressions that the compiler objects to, or all of them if need be."""
    while optional:
        try:
            output = job.compile(list(dict.fromkeys([*required, *optional])), reflecting=True)
            return replace(output, log=without_our_code(output.log))
        except Rejected as rejected:
            if OUR_PREFIX not in rejected.log and NAME_MAP not in rejected.log:
                raise
            accepted = [text for text in optional if text not in rejected.blamed]
            is_progress = len(accepted) < len(optional) and not set(required) & set(rejected.blamed)
            optional = accepted if is_progress else []
    return job.compile(list(dict.fromkeys(required)), reflecting=False)


def _renamed(output: Output, found: Mapping[str, str], spelled: Mapping[str, str]) -> Output:
    """File what was learnt of each kernel's own spelling under the name that was asked for."""
    lowered, symbols = dict(output.lowered), kernels_in(output)
    for name, earlier in found.items():
        (symbol,) = symbols_named(earlier, symbols)
        text = spelled.get(name, "")
        if lowered.get(text) == symbol and reflection.probe(text) in lowered:
            lowered[reflection.probe(name)] = lowered[reflection.probe(text)]
        lowered[name] = symbol
    return replace(output, lowered=lowered)


def _bad_name(name: str, module: Module, symbols: list[str], log: str) -> str:
    complaint = next(error.message for error in errors_in(log) if error.file == NAME_MAP)
    templates = templates_in(module._code)
    existing = list(map(source_name, symbols))
    instances = [other for other in existing if other.startswith(f"{name}<")]
    if instances or (name.rpartition("::")[2] in templates and "undefined" not in complaint):
        example = min(instances, default=f"{name}<float>")
        return f'{name} is a template. Give its arguments too, as in "{example}".'
    if len(overloads := symbols_named(name, symbols)) > 1:
        casts = [(kernel_expression(symbol) or symbol).replace("(::", "(") for symbol in overloads]
        choices = " or ".join(f'"{cast}"' for cast in sorted(casts)[:8])
        return f"{name} is overloaded. Choose one by its parameter types: {choices}."
    existing += (f"{template}<...>" for template in templates)
    return f"{not_found('kernel', name, existing)} The compiler says: {complaint}"
