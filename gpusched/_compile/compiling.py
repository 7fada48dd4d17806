"""One compile of C++: from the cache if it can be, and with a failure traced to its cause."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from .._describe.errors import CompileError
from .._describe.kernel import Module
from .._describe.ptx import parse_ptx
from . import cache, includes, reflection
from .cache import Output
from .logs import failure, parse_log
from .mangling import source_name
from .records import not_found, symbols_named
from .toolkit import Nvrtc, Rejected

_NAME_MAP = "__nv_name_map"  # the file that NVRTC says name expressions are in
_BUILTIN_HEADER = "__nv_nvrtc_builtin_header.h"
_TEMPLATE_KERNEL = re.compile(
    rb"\btemplate\s*<[^;{}]{0,500}?\b__global__\b[^;{}]{0,200}?\b(?!__)(\w++)\s*\("
)


def compile_source(
    nvrtc: Nvrtc, module: Module, options: Sequence[str], names: Sequence[str]
) -> Output:
    """Compile, finding the symbol of each of `names` and, where it can be had, of its probe."""
    file = module._path or "kernel.cu"

    def scan() -> includes.Headers:
        return includes.scan(module._code, Path(file).parent, module._options)

    headers = scan()
    job = _Job(nvrtc, module._code, file, options, names, headers.stand_ins())
    if not headers.complete:
        return job.run()

    code = hashlib.sha256(module._code).hexdigest()
    key = cache.key_of(
        nvrtc.identity, reflection.HEADER, code, file, options, names, headers.digests()
    )
    output = cache.load(key)
    if output is None:
        output = job.run()
        if scan() == headers:  # else one was edited meanwhile
            cache.store(key, output)
    return output


@dataclass(frozen=True, slots=True)
class _Job:
    nvrtc: Nvrtc
    code: bytes
    file: str
    options: Sequence[str]
    names: Sequence[str]
    headers: Mapping[str, bytes]

    def run(self) -> Output:
        if self.names:
            # The log of a failure here may speak of our code, so the user sees that of the next.
            with suppress(Rejected):
                return self._compile_with_reflection()
        try:
            return self._compile(self.names)
        except Rejected as rejected:
            raise self._blame(rejected.log) from None

    def _compile(self, names: Sequence[str]) -> Output:
        return self.nvrtc.compile(self.code, self.file, self.options, names, self.headers)

    def _compile_with_reflection(self) -> Output:
        output = self.nvrtc.compile(
            self.code,
            self.file,
            (f"--pre-include={reflection.HEADER_NAME}", *self.options),
            (*self.names, *map(reflection.probe, self.names)),
            {reflection.HEADER_NAME: reflection.HEADER, **self.headers},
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
        elif log.startswith(_BUILTIN_HEADER):
            summary += (
                " A -D option may have redefined a name that NVRTC itself uses, such as T: "
                "#define it in the source instead."
            )
        elif "unrecognized token" in log and "\N{NO-BREAK SPACE}" in log:
            summary += " It has no-break spaces, as text copied from a web page does: replace them."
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
