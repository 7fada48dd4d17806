"""Building CUDA C++: the options, the cache, and saying whose fault a failure is."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from .._describe.cubin import Declaration, parse_cubin
from .._describe.errors import BackendUnavailable, CompileError, UnsupportedFeature
from .._describe.image import Image
from .._describe.kernel import Module
from .._describe.parameters import Parameter
from .._describe.ptx import parse_ptx
from . import cache, includes, reflection, toolkit
from .cache import Output
from .logs import failure, parse_log, parse_usage
from .mangling import source_name
from .records import Build, Entry, Target, not_found, symbols_named
from .toolkit import INSTALL_HINT, Nvrtc, Rejected

_NAME_MAP = "__nv_name_map"  # the file that NVRTC says name expressions are in
_ARCHITECTURE = re.compile(r"\s*(?:-arch|--gpu-architecture)(?:[=\s]+(.*))?")
_TEMPLATE_KERNEL = re.compile(
    rb"\btemplate\s*<[^;{}]{0,500}?\b__global__\b[^;{}]{0,200}?\b(?!__)(\w++)\s*\("
)


def build_cpp(module: Module, target: Target, kernels: Sequence[str]) -> Build:
    nvrtc = toolkit.find_nvrtc()
    asked, options = _split_architecture(module._options)
    architecture, as_cubin = _choose_architecture(nvrtc, target, asked)
    job = _Job(
        nvrtc,
        module._code,
        module._path or "kernel.cu",
        _full_options(nvrtc, architecture, options),
        users_options=options,
        names=tuple(sorted(set(kernels))),
    )
    output = job.cached_output()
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


@dataclass(frozen=True, slots=True)
class _Job:
    nvrtc: Nvrtc
    code: bytes
    file: str
    options: tuple[str, ...]
    users_options: tuple[str, ...]
    names: tuple[str, ...]

    def cached_output(self) -> Output:
        key = self._key()
        if key and (output := cache.load(key)):
            return output
        output = self._output()
        if key and key == self._key():  # else a header was edited meanwhile
            cache.store(key, output)
        return output

    def _key(self) -> str | None:
        headers = includes.fingerprint(self.code, Path(self.file).parent, self.users_options)
        if headers is None:
            return None
        code = hashlib.sha256(self.code).hexdigest()
        return cache.key_of(
            self.nvrtc.identity,
            reflection.HEADER,
            code,
            self.file,
            self.options,
            self.names,
            headers,
        )

    def _output(self) -> Output:
        if self.names:
            try:
                return self._compile_with_reflection()
            except Rejected:
                pass  # The log may speak of our code. Compile again without it.
        try:
            return self._compile(self.names)
        except Rejected as rejected:
            raise self._blame(rejected.log) from None

    def _compile(self, names: Sequence[str]) -> Output:
        return self.nvrtc.compile(self.code, self.file, self.options, names, {})

    def _compile_with_reflection(self) -> Output:
        output = self.nvrtc.compile(
            self.code,
            self.file,
            (f"--pre-include={reflection.HEADER_NAME}", *self.options),
            (*self.names, *map(reflection.probe, self.names)),
            {reflection.HEADER_NAME: reflection.HEADER},
        )
        # Warnings are set apart by blank lines.
        paragraphs = [part for part in output.log.split("\n\n") if "__gpusched" not in part]
        return replace(output, log="\n\n".join(paragraphs))

    def _blame(self, log: str) -> CompileError:
        """Tell a fault in the source from a fault in a kernel's name."""
        errors = [found for found in parse_log(log) if found.severity == "error"]
        if not any(error.file == _NAME_MAP for error in errors):
            return self._bad_source(log)
        try:
            bare = self._compile(())
        except Rejected as rejected:
            return self._bad_source(rejected.log)

        # NVRTC quotes the name under its complaint, respaced.
        first = next(error for error in errors if error.file == _NAME_MAP)
        quoted = re.search(
            rf"{_NAME_MAP}\({first.line}\): error.*?_mangled_name([^\n]*)", log, re.S
        )
        written = "".join(quoted[1].split()) if quoted else ""
        name = next(
            (n for n in self.names if "".join(n.split()) == written), " or ".join(self.names)
        )
        symbols = list(parse_ptx(bare.ptx.decode("ascii", "replace")).kernels)
        message = self._bad_name(name, symbols, first.message)
        return CompileError(message, log=log, diagnostics=parse_log(log))

    def _bad_source(self, log: str) -> CompileError:
        summary = f"{Path(self.file).name} does not compile."
        if re.search(rb"^\.version \d", self.code, re.MULTILINE):
            summary += " It looks like PTX: use from_ptx."
        elif re.fullmatch(rb"[^\n]{1,4096}\.(?:cuh?|ptx|cubin)", self.code):
            summary += " The source looks like a file's name: use from_file."
        elif "open source file" in log:
            summary += (
                ' Add the folder of a missing header with options=["-I/its/folder"]. The host\'s '
                "headers cannot be used: write <cuda/std/cstdint> for <cstdint>, and so on."
            )
        return failure(summary, log)

    def _bad_name(self, name: str, symbols: list[str], complaint: str) -> str:
        templates = [found.decode() for found in _TEMPLATE_KERNEL.findall(self.code)]
        if name.rpartition("::")[2] in templates and "undefined" not in complaint:
            return f'{name} is a template. Give its arguments too, as in "{name}<float>".'
        if len(symbols_named(name, symbols)) > 1:
            return (
                f"{name} is overloaded. Choose one by its parameter types, as in "
                f'"static_cast<void (*)(float*, int)>({name})".'
            )
        existing = [*map(source_name, symbols), *(f"{template}<...>" for template in templates)]
        return f"{not_found('kernel', name, existing)} The compiler says: {complaint}"
