"""Building CUDA C++: choosing the options, and describing what the compiler gives."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from .._describe.cubin import Declaration, parse_cubin
from .._describe.errors import BackendUnavailable, CompileError, UnsupportedFeature
from .._describe.image import Image
from .._describe.kernel import Module
from .._describe.parameters import Parameter
from .._describe.ptx import parse_ptx
from . import reflection, toolkit
from .cache import Output
from .compiling import compile_source
from .logs import parse_log, parse_usage
from .mangling import source_name
from .records import Build, Entry, Target, not_found
from .toolkit import INSTALL_HINT, Nvrtc

_ARCHITECTURE = re.compile(r"\s*(?:-arch|--gpu-architecture)(?:[=\s]+(.*))?")


def build_cpp(module: Module, target: Target, kernels: Sequence[str]) -> Build:
    nvrtc = toolkit.find_nvrtc()
    asked, options = _split_architecture(module._options)
    architecture, as_cubin = _choose_architecture(nvrtc, target, asked)
    full_options = _full_options(nvrtc, architecture, options)
    output = compile_source(nvrtc, module, full_options, sorted(set(kernels)))
    if not output.cubin:
        raise UnsupportedFeature(
            f"With {' '.join(options)} NVRTC gives no machine code, and gpusched has no link step. "
            "Drop -dlto or --optix-ir."
        )

    cubin = parse_cubin(output.cubin)
    declared = cubin.kernels
    usage = parse_usage(output.log)
    if as_cubin:
        image = Image("cubin", output.cubin, usage=usage)
    else:
        # A driver that compiles the PTX anew does not arrive at these figures.
        usage = {} if target.cubin else usage
        ptx = output.ptx.decode("ascii", "replace").encode("ascii", "replace")
        image = Image("ptx", ptx, usage=usage)
        declared = parse_ptx(ptx.decode(), target.parameter_base).kernels

    entries = {}
    for name in kernels:
        symbol = output.lowered[name]
        if symbol not in declared:
            raise CompileError(
                f"{name} is a variable, or is declared but never defined. "
                + not_found("kernel", name, map(source_name, declared))
            )
        entries[name] = Entry(
            symbol,
            _parameters(name, declared[symbol], output),
            declared[symbol].required_block,
            declared[symbol].max_cluster_rank,
            usage.get(symbol),
        )
    return Build(
        image, entries, tuple(sorted(declared)), cubin.variables, output.log, parse_log(output.log)
    )


def _parameters(name: str, declared: Declaration, output: Output) -> tuple[Parameter, ...]:
    """The compiler's types at the image's offsets, which can depend on the architecture."""
    types = reflection.parameter_types(name, output.lowered.get(reflection.probe(name), ""))
    if types is None or len(types) != len(declared.parameters):
        types = [
            parameter.type
            for parameter in parse_ptx(output.ptx.decode("ascii", "replace"))
            .kernels[output.lowered[name]]
            .parameters
        ]
    return tuple(
        replace(parameter, type=ctype)
        for parameter, ctype in zip(declared.parameters, types, strict=True)
    )


def _split_architecture(options: Sequence[str]) -> tuple[str | None, tuple[str, ...]]:
    """The user's own -arch, if any, and their other options."""
    asked, others = None, []
    remaining = iter(options)
    for option in remaining:
        if found := _ARCHITECTURE.fullmatch(option):
            asked = (found[1] or next(remaining, "")).strip()
        else:
            others.append(option)
    return asked, tuple(others)


def _choose_architecture(nvrtc: Nvrtc, target: Target, asked: str | None) -> tuple[str, bool]:
    """What to compile for, such as "sm_90a", and whether the cubin is used rather than the PTX."""
    major, minor = nvrtc.version
    if target.cubin and target.driver_version and target.driver_version // 1000 < major:
        driver = target.driver_version // 1000
        raise BackendUnavailable(
            f"NVRTC is from CUDA {major}.{minor}, and a CUDA {driver} driver cannot load its code. "
            f'Update the driver or, in a gpusched checkout, run `pip install ".[cu{driver}]"`.'
        )
    if asked is None:
        number = max((n for n in nvrtc.architectures if n <= target.architecture), default=None)
        if number is None:
            raise UnsupportedFeature(
                f"The device is sm_{target.architecture}, and NVRTC {major}.{minor} compiles only "
                f"for sm_{min(nvrtc.architectures)} and later. {INSTALL_HINT}"
            )
        return f"sm_{number}", target.cubin and target.runs(number)

    found = re.fullmatch(r"(?:sm|compute)_(\d{2,3})([af]?)", asked)
    if found:
        number, suffix = int(found[1]), found[2]
        fits = {"": number <= target.architecture, "a": number == target.architecture}
        if fits.get(suffix, target.runs(number)):
            return f"sm_{number}{suffix}", target.cubin and target.runs(number)
    raise CompileError(
        f"The option -arch={asked} does not suit the device, which is sm_{target.architecture}. "
        "Leave it out, and the device's own architecture is used."
    )


def _full_options(nvrtc: Nvrtc, architecture: str, options: Sequence[str]) -> tuple[str, ...]:
    ours = [f"-arch={architecture}", "--ptxas-options=-v"]
    if nvrtc.version >= (12, 9):
        # A hit in NVRTC's own cache has no ptxas log, and an unseeded anonymous namespace is named
        # after the process.
        ours += ["--no-cache", "--frandom-seed=0"]
    # The user's folders come first, so that they can bring a newer CUB.
    return *ours, *options, *(f"-I{folder}" for folder in nvrtc.include_folders)
