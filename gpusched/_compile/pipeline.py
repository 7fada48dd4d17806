"""`build`, and its two short paths: PTX and cubins are checked rather than compiled."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence

from .._describe.cubin import Declaration, parse_cubin
from .._describe.errors import CompileError, UnsupportedFeature
from .._describe.image import Image, JitOptions
from .._describe.kernel import Module
from .._describe.ptx import Ptx, cuda_version_for, parse_ptx
from . import cache, toolkit
from .cpp import build_cpp
from .logs import failure, parse_log, parse_usage
from .mangling import source_name
from .records import Build, Entry, Target, not_found, symbols_named


def build(module: Module, target: Target, kernels: Sequence[str]) -> Build:
    """Make an image of `module` for `target`, and describe `kernels`. Blocks, on any thread.

    One name that is wrong fails the whole build.
    """
    paths = {"C++": build_cpp, "PTX": _build_ptx, "cubin": _build_cubin}
    return paths[module._language](module, target, tuple(kernels))


def _build_cubin(module: Module, target: Target, kernels: Sequence[str]) -> Build:
    if not target.cubin:
        raise UnsupportedFeature(
            "This backend runs PTX, and a cubin holds only machine code for a GPU. Give the kernel "
            "as CUDA C++ or PTX, or use a GPU backend."
        )
    cubin = parse_cubin(module._code)
    if not target.runs(cubin.architecture):
        raise CompileError(
            f"The cubin is for sm_{cubin.architecture}, but the device is "
            f"sm_{target.architecture}. Build it with -arch=sm_{target.architecture}, or give "
            "the kernel as C++ or PTX."
        )
    image = Image("cubin", module._code)
    entries = _entries(kernels, cubin.kernels, image)
    return Build(image, entries, tuple(sorted(cubin.kernels)), cubin.variables)


def _build_ptx(module: Module, target: Target, kernels: Sequence[str]) -> Build:
    # ptxas refuses what is not ASCII even in a comment. Elsewhere it will refuse the "?" too.
    code = module._code.decode("ascii", "replace").encode("ascii", "replace")
    ptx = parse_ptx(code.decode(), target.parameter_base)
    _check_ptx(ptx, target)
    log = "" if target.cubin else _assemble(code, ptx, module._jit, target)
    image = Image("ptx", code, module._jit, parse_usage(log))
    entries = _entries(kernels, ptx.kernels, image)
    return Build(image, entries, tuple(sorted(ptx.kernels)), ptx.variables, log, parse_log(log))


def _check_ptx(ptx: Ptx, target: Target) -> None:
    needed = cuda_version_for(ptx.version)
    if target.cubin and target.driver_version and needed > target.driver_version:
        raise CompileError(
            f"PTX {ptx.version[0]}.{ptx.version[1]} needs a driver for CUDA {_dotted(needed)}, but "
            f"this one is for CUDA {_dotted(target.driver_version)}. Update the driver, make the "
            "PTX with an older toolkit, or give the kernel as C++ or a cubin."
        )
    if ptx.target > target.architecture:
        raise CompileError(
            f"The PTX has .target sm_{ptx.target}{ptx.target_suffix}, but the device is only "
            f"sm_{target.architecture}. gpusched.ptx_header(device_info) gives a header that loads."
        )


def _dotted(cuda_version: int) -> str:
    return f"{cuda_version // 1000}.{cuda_version % 1000 // 10}"


def _assemble(code: bytes, ptx: Ptx, jit: JitOptions, target: Target) -> str:
    """The log of ptxas, for a backend with no driver to run it. Empty if it is not to be had."""
    linker = toolkit.find_nvjitlink()
    if linker is None:
        return ""
    major, minor = linker.version
    if cuda_version_for(ptx.version) > major * 1000 + minor * 10:
        return ""

    architecture = f"{ptx.target}{ptx.target_suffix}" if ptx.target_suffix else target.architecture
    options = [f"-arch=sm_{jit.target or architecture}", "-no-cache", "-Xptxas=-v"]
    if jit.optimization_level is not None:
        options.append(f"-Xptxas=-O{jit.optimization_level}")
    if jit.max_registers is not None:
        options.append(f"-maxrregcount={jit.max_registers}")

    key = cache.key_of("nvJitLink", linker.version, options, hashlib.sha256(code).hexdigest())
    output = cache.load(key)
    if output is None:
        try:
            output = linker.assemble(code, options)
        except toolkit.Rejected as rejected:
            raise failure("The PTX does not compile.", rejected.log) from None
        cache.store(key, output)
    return output.log


def _entries(
    names: Sequence[str], declared: Mapping[str, Declaration], image: Image
) -> dict[str, Entry]:
    entries = {}
    for name in names:
        symbols = symbols_named(name, declared)
        if not symbols:
            raise CompileError(not_found("kernel", name, map(source_name, declared)))
        if len(symbols) > 1:
            raise CompileError(f"{name} is overloaded. Name one of {', '.join(sorted(symbols))}.")
        kernel = declared[symbols[0]]
        entries[name] = Entry(
            symbols[0],
            kernel.parameters,
            kernel.required_block,
            kernel.max_cluster_rank,
            image.usage.get(symbols[0]),
        )
    return entries
