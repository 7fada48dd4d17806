"""Compiling a source with nvcc, which takes host code and the host's headers.

nvcc has no name expressions. Each becomes the initial value of a variable that is added to the
source, and the PTX then shows its symbol. Those are taken out again before ptxas sees the PTX.
"""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from .._describe.errors import CompileError
from .._describe.kernel import Module
from . import cache, reflection
from .architectures import choose_architecture, split_architecture
from .cache import Output
from .jobs import NAME_MAP, OUR_PREFIX, Rejected
from .locations import header_folders
from .logs import errors_in
from .nvcc_options import as_argument_file, require_plain_path, split_options
from .nvcc_search import Nvcc
from .records import Target
from .subprocesses import run_limited

ENVIRONMENT = (
    "NVCC_PREPEND_FLAGS",
    "NVCC_APPEND_FLAGS",
    "NVCC_CCBIN",
    "CPATH",
    "CPLUS_INCLUDE_PATH",
)
"""The variables that change what nvcc makes."""

_STEM = "gpusched-source"  # of our copy, which must hide no file that the source includes

# nvcc keeps private and unnamed types from a kernel's template arguments, but not a function's.
_REFLECTION = (
    reflection.HEADER.replace(
        b"__global__ void __gpusched_probe", b"__device__ void __gpusched_probe"
    )
    + b"template <class> __device__ void __gpusched_probe() {}\n"
)
_OUR_PTX = re.compile(
    rb"^(?:\.\w+ )?(?:\.global \.align 8 \.u64 __gpusched_[^;]*;"
    rb"|\.func \w*?__gpusched_probe\w*\s*\(\s*\)\s*(?:;|\{[^{}]*\}))",
    re.MULTILINE,
)
_ENTERED_FILE = re.compile(rb'^# 1 "(/(?:[^"\\\n]|\\.)++)" 1', re.MULTILINE)


class NvccJob:
    def __init__(self, nvcc: Nvcc, module: Module, target: Target) -> None:
        asked, options = split_architecture(module._options)
        title = "nvcc {}.{}".format(*nvcc.version)
        architecture = choose_architecture(title, nvcc.architectures, target, asked)
        direct, preprocessor = split_options(options)
        self._command = [str(nvcc.path), f"-arch={architecture}", *direct]
        self._folder = Path(module._file).absolute().parent
        self._preprocessor = [
            *("-iquote", str(self._folder)),
            *("-include", "cuda_runtime.h"),  # nvcc would put it after the user's own -include
            *preprocessor,
        ]
        # The libraries' headers may be in other wheels or toolkits. CPATH comes after nvcc's own.
        folders = [os.environ.get("CPATH"), *map(str, header_folders(nvcc.version[0]))]
        self._environment = {**os.environ, "CPATH": ":".join(filter(None, folders)), "LC_ALL": "C"}
        self._nvcc = nvcc
        self._module = module
        # Unlike that of any other file that this one may be linked with.
        self._variable = f"{OUR_PREFIX}_{cache.key_of(module._file)[:12]}_"

    def compile(self, expressions: Sequence[str], *, reflecting: bool) -> Output:
        try:
            with tempfile.TemporaryDirectory(prefix="gpusched-") as name:
                folder = Path(name).resolve()
                require_plain_path(str(folder), "The temporary folder", "Set TMPDIR to another.")
                return self._compile_in(folder, expressions, reflecting)
        except OSError as error:
            raise CompileError(
                f"nvcc could not be run ({error}). It needs a temporary folder with room in it: "
                "set TMPDIR to one."
            ) from error

    def _compile_in(self, folder: Path, expressions: Sequence[str], reflecting: bool) -> Output:
        # As deep as the real file, so that `#include "../x.h"` cannot find a stranger's x.h.
        source = Path(*["d"] * len(self._folder.parts), f"{_STEM}.cu")
        (folder / source.parent).mkdir(parents=True)
        (folder / source).write_bytes(self._code(expressions, reflecting))
        (folder / "arguments").write_bytes(as_argument_file(self._preprocessor))
        started = (folder / "arguments").stat().st_mtime_ns
        try:
            log, ptx = self._run(folder, "ptx", "-Xcompiler=@arguments", "--keep", str(source))
        except Rejected as rejected:
            lines = {error.line for error in errors_in(rejected.log) if error.file == NAME_MAP}
            rejected.blamed = [text for line, text in enumerate(expressions, 1) if line in lines]
            raise
        values = dict(re.findall(rf"{self._variable}(\d+) = ([^;]*);", ptx.decode("latin-1")))
        lowered = {text: values.get(str(line), "") for line, text in enumerate(expressions, 1)}
        stamps = self._stamps((folder / f"{_STEM}.cpp1.ii").read_bytes(), started)

        if b".debug_info" not in ptx:  # which refers to them
            ptx = _OUR_PTX.sub(b"", ptx)
            (folder / f"{_STEM}.ptx").write_bytes(ptx)
        ptxas_log, cubin = self._run(folder, "cubin", "-Xptxas=-v", f"{_STEM}.ptx")
        return Output(f"{log}\n\n{ptxas_log}".strip(), lowered, ptx, cubin, "nvcc", stamps)

    def _run(self, folder: Path, kind: str, *arguments: str) -> tuple[str, bytes]:
        """Return the log, and the file of that kind that was made."""
        environment = {**self._environment, "TMPDIR": str(folder)}
        status, log = run_limited([*self._command, f"-{kind}", *arguments], folder, environment)
        log = re.sub(rf"(?:d/)*{_STEM}\.cu", lambda _: self._module._file, log)
        if status or not (folder / f"{_STEM}.{kind}").exists():
            raise Rejected(log or f"nvcc error: it ended with status {status} and no {kind}")
        return log, (folder / f"{_STEM}.{kind}").read_bytes()

    def _code(self, expressions: Sequence[str], reflecting: bool) -> bytes:
        parts = []
        if reflecting:
            parts += [_from(reflection.HEADER_NAME), _REFLECTION]
        parts += [_from(self._module._file), self._module._code, b"\n", _from(NAME_MAP)]
        parts += (
            f"__device__ void (*{self._variable}{line})() = (void (*)())({text});\n".encode()
            for line, text in enumerate(expressions, 1)
        )
        return b"".join(parts)

    def _stamps(self, preprocessed: bytes, started: int) -> dict[str, str]:
        """Of nvcc and of every header that it read. One edited meanwhile will never match."""
        names = set(_ENTERED_FILE.findall(preprocessed))
        files = [os.fsdecode(re.sub(rb"\\(.)", rb"\1", name)) for name in sorted(names)]
        return {
            file: "edited" if _edited_since(file, started) else cache.stamp(file)
            for file in [str(self._nvcc.path), *files]
        }


def _edited_since(file: str, started: int) -> bool:
    try:
        return os.stat(file).st_ctime_ns > started
    except OSError:
        return True


def _from(file: str) -> bytes:
    """The directive that says which file the next line is the first of."""
    escaped = re.sub(rb'["\\\n?]', lambda found: b"\\%03o" % found[0][0], os.fsencode(file))
    return b'\n#line 1 "%b"\n' % escaped
