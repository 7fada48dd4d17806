"""Each file of a module as code for the target: a cubin that runs there, PTX, or both."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from .._describe import fatbin
from .._describe.cubin import is_relocatable, parse_cubin
from .._describe.errors import BackendUnavailable, CompileError, UnsupportedFeature
from .._describe.kernel import Module
from .._describe.ptx import parse_ptx
from .._describe.sources import Compiler
from .architectures import suits
from .cache import Output
from .cpp import compile_kernels
from .names import kernels_in, templates_in
from .records import Target, symbols_named

_CALLS_DEVICE_RUNTIME = re.compile(rb"\.extern\s+\.func\s*(?:\([^()]*\))?\s*(?:__)?cuda[A-Z]")


def units_of(module: Module, target: Target, kernels: Sequence[str]) -> dict[Module, Output]:
    """A unit for each file, in which those of `kernels` that it has are described."""
    if not module._parts:
        return {module: _unit(module, target, module._compiler, kernels)}

    # The two compilers mangle types such as int64_t differently, so one takes all the files.
    compiler = module._compiler
    units: dict[Module, Output] = {}
    while pending := [part for part in module._parts if part not in units]:
        unit = _unit(pending[0], target, compiler, [])
        if unit.compiler == "nvcc" and compiler == "auto":
            compiler = "nvcc"
            units.clear()
        else:
            units[pending[0]] = unit

    names: dict[Module, list[str]] = {}
    for name in kernels:
        if home := _home_of(name, units):
            names.setdefault(home, []).append(name)
    return units | {part: _unit(part, target, compiler, names[part]) for part in names}


def needs_linking(unit: Output) -> bool:
    return (
        is_relocatable(unit.cubin) if unit.cubin else bool(_CALLS_DEVICE_RUNTIME.search(unit.ptx))
    )


def _home_of(name: str, units: dict[Module, Output]) -> Module | None:
    """The C++ file to ask about a kernel. `None` leaves the name to be looked for in the image."""
    sources = {part: kernels_in(unit) for part, unit in units.items() if unit.compiler}
    homes = [part for part, symbols in sources.items() if symbols_named(name, symbols)]
    if homes:
        is_ambiguous = len(homes) > 1 and "<" not in name  # an instance may be in several files
        return None if is_ambiguous else homes[0]
    # A template's instance, or a cast that picks an overload.
    words = set(re.findall(r"\w+", name))
    for part, symbols in sources.items():
        templates = (found for text in part._texts() for found in templates_in(text))
        if words.intersection(templates) or (
            "(" in name and any(symbols_named(word, symbols) for word in words)
        ):
            return part
    return None


def _unit(module: Module, target: Target, compiler: Compiler, kernels: Sequence[str]) -> Output:
    if module._language == "C++":
        unit = compile_kernels(module, target, compiler, kernels)
        if not unit.cubin:
            raise UnsupportedFeature(
                f"With {' '.join(module._options)} the compiler gives no machine code."
            )
        return (
            unit if target.runs(parse_cubin(unit.cubin).architecture) else replace(unit, cubin=b"")
        )
    if module._language == "PTX":
        return _from_ptx(module._code, target)
    if module._language == "fatbin" or module._code.startswith(fatbin.MAGIC):
        return _from_fatbin(module._code, target)
    return _from_cubin(module._code, target)


def _from_ptx(code: bytes, target: Target) -> Output:
    text = Output("", ptx=code).text
    ptx = parse_ptx(text)
    if not suits(ptx.target, ptx.target_suffix if target.cubin else "", target):
        only = "only " if ptx.target > target.architecture else ""
        raise CompileError(
            f"The PTX has .target sm_{ptx.target}{ptx.target_suffix}, but the device is {only}"
            f"sm_{target.architecture}. gpusched.ptx_header(device_info) gives a header that loads."
        )
    return Output("", ptx=text.encode())


def _from_cubin(code: bytes, target: Target) -> Output:
    if not target.cubin:
        raise _only_machine_code("a cubin")
    architecture = parse_cubin(code).architecture
    if not target.runs(architecture):
        raise CompileError(
            f"The cubin is for sm_{architecture}, but the device is sm_{target.architecture}. "
            f"Build it with -arch=sm_{target.architecture}, or give the kernel as C++ or PTX."
        )
    return Output("", cubin=code)


def _from_fatbin(code: bytes, target: Target) -> Output:
    members = fatbin.parse_fatbin(code)
    usable = [
        member
        for member in sorted(members, key=lambda member: (member.architecture, member.exact))
        if suits(member.architecture, "a" if member.exact else "", target)
        and (member.is_ptx or target.runs(member.architecture))
    ]
    best = {member.is_ptx: member for member in usable}
    ptx, cubin = best.get(True), best.get(False) if target.cubin else None
    if not usable:
        raise CompileError(
            f"The fatbin has code for {', '.join(map(str, members)) or 'no architecture'}, but the "
            f"device is sm_{target.architecture}. Build it with -arch=sm_{target.architecture}."
        )
    if cubin is None:
        if ptx is None:
            raise _only_machine_code("this fatbin")
        return _from_ptx(ptx.code(), target)
    # PTX tells more of a kernel than its cubin does, if the one was made from the other.
    try:
        text = ptx.code() if ptx and ptx.architecture == cubin.architecture else b""
    except BackendUnavailable:
        text = b""
    return replace(_from_cubin(cubin.code(), target), ptx=text)


def _only_machine_code(what: str) -> UnsupportedFeature:
    return UnsupportedFeature(
        f"This backend runs PTX, and {what} holds only machine code for a GPU. Give the kernel "
        "as CUDA C++ or PTX, or use a GPU backend."
    )
