"""Linking relocatable code, and assembling PTX where no driver will. Both are nvJitLink's work."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence

from .._describe.cubin import is_relocatable, parse_cubin
from .._describe.errors import BackendUnavailable, CompileError
from .._describe.image import JitOptions
from .._describe.ptx import cuda_version_for, parse_ptx
from .._describe.ptx_statements import statements
from . import cache, toolkit
from .advice import bad_link
from .cache import Output
from .jobs import Rejected
from .locations import find_device_runtime
from .logs import failure
from .mangling import source_name
from .merging import merge_ptx
from .records import Target
from .toolkit import INSTALL_HINT, LinkInput, NvJitLink

_DEVICE_RUNTIME = ("cuda", "__cuda")  # what its functions' names start with
_IN_THE_DRIVER = {"vprintf", "malloc", "free", "__assertfail"}


def link(units: Mapping[str, Output], target: Target) -> Output:
    """Make one module of several, which are given by their files' names."""
    linker = toolkit.find_nvjitlink()
    if linker is None or not target.loads(linker.version[0]):
        raise BackendUnavailable(
            f"Linking needs an nvJitLink that suits the driver. {INSTALL_HINT}"
        )

    _check_linkable(units)
    inputs = [
        LinkInput("CUBIN", unit.cubin, name) if unit.cubin else LinkInput("PTX", unit.ptx, name)
        for name, unit in units.items()
    ]
    # The linker takes from this library only if something calls it, as a child launch does.
    if library := find_device_runtime(linker.version[0]):
        inputs.append(LinkInput("LIBRARY", library.read_bytes(), library.name))
    options = [f"-arch=sm_{_architecture(list(units.values()), target)}"]
    try:
        linked = _run(linker, inputs, options)
    except Rejected as rejected:
        undefined = _undefined(units)
        if library is None and any(symbol.startswith(_DEVICE_RUNTIME) for symbol in undefined):
            raise BackendUnavailable(
                "Launching from a kernel needs libcudadevrt.a, which was not found. For CUDA 12, "
                'run `pip install "cuda-toolkit[cccl,cudart,nvjitlink,nvrtc]>=12.9,<13"`.'
            ) from None
        own = [symbol for symbol in undefined if not symbol.startswith(_DEVICE_RUNTIME)]
        raise bad_link(rejected.log, own) from None

    texts = [unit.text for unit in units.values()]
    return Output(
        log="\n".join(filter(None, [*(unit.log for unit in units.values()), linked.log])),
        lowered={name: symbol for unit in units.values() for name, symbol in unit.lowered.items()},
        ptx=(texts[0] if len(texts) == 1 else merge_ptx(texts)).encode() if all(texts) else b"",
        cubin=linked.cubin,
    )


def ambiguous_symbols(units: Mapping[str, Output]) -> frozenset[str]:
    """Those that are `static` in several files. NVRTC does not set them apart, as nvcc does."""
    return frozenset(_repeated(units, "") if len(units) > 1 else ())


def assemble(unit: Output, jit: JitOptions, target: Target) -> Output | None:
    """Run ptxas on a unit's PTX. `None` if nvJitLink is missing, or is older than the PTX."""
    linker, ptx = toolkit.find_nvjitlink(), parse_ptx(unit.text)
    if linker is None:
        return None
    major, minor = linker.version
    if cuda_version_for(ptx.version) > major * 1000 + minor * 10:
        return None

    options = [f"-arch=sm_{jit.target or _architecture([unit], target)}"]
    if jit.optimization_level is not None:
        options.append(f"-Xptxas=-O{jit.optimization_level}")
    if jit.max_registers is not None:
        options.append(f"-maxrregcount={jit.max_registers}")
    try:
        return _run(linker, [LinkInput("PTX", unit.ptx, "kernel.ptx")], options)
    except Rejected as rejected:
        raise failure("The PTX does not compile.", rejected.log) from None


def _check_linkable(units: Mapping[str, Output]) -> None:
    """The linker reports success after either of these mistakes."""
    for name, unit in units.items():
        if unit.cubin and not is_relocatable(unit.cubin):
            raise CompileError(f"{name} cannot be linked. Build it with `nvcc -rdc=true`.")
    for symbol, (first, second, *_) in _repeated(units, "visible").items():
        raise CompileError(
            f"Both {first} and {second} define {source_name(symbol)}. Keep one definition, or "
            "make each `static`."
        )


def _undefined(units: Mapping[str, Output]) -> set[str]:
    """As far as their PTX tells. Before 12.9, the linker's log does not name them."""
    used = {
        found.name
        for unit in units.values()
        for found in statements(unit.text)
        if found.linkage == "extern" and found.kind != "shared"
    }
    defined = {
        symbol
        for unit in units.values()
        for symbol, linkage in _linkages(unit).items()
        if linkage in ("visible", "weak", "common")
    }
    return used - defined - _IN_THE_DRIVER


def _repeated(units: Mapping[str, Output], linkage: str) -> dict[str, list[str]]:
    """The symbols that several files define with this linkage, and those files."""
    files = defaultdict(list)
    for name, unit in units.items():
        for symbol, found in _linkages(unit).items():
            if found == linkage:
                files[symbol].append(name)
    return {symbol: names for symbol, names in files.items() if len(names) > 1}


def _linkages(unit: Output) -> Mapping[str, str]:
    if unit.cubin:
        return parse_cubin(unit.cubin).linkages
    defined = (found for found in statements(unit.text) if found.body or not found.is_function)
    return {found.name: found.linkage for found in defined}


def _architecture(units: Sequence[Output], target: Target) -> str:
    for ptx in (parse_ptx(unit.text) for unit in units if unit.ptx):
        if ptx.target_suffix:
            return f"{ptx.target}{ptx.target_suffix}"
    # The cubins run on the target, which may itself be too new for the linker to know.
    built_for = [parse_cubin(unit.cubin).architecture for unit in units if unit.cubin]
    return str(max(built_for, default=target.architecture))


def _run(linker: NvJitLink, inputs: Sequence[LinkInput], options: Sequence[str]) -> Output:
    digests = [(found.name, hashlib.sha256(found.code).hexdigest()) for found in inputs]
    key = cache.key_of("nvJitLink", linker.version, options, digests)
    output = cache.load(key)
    if output is None:
        output = linker.link(inputs, [*options, "-no-cache", "-Xptxas=-v"])
        cache.store(key, output)
    return output
