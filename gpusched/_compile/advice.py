"""What to tell the user about C++ that does not compile or link."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from .._describe.errors import CompileError
from .._describe.kernel import Module
from .jobs import NAME_MAP
from .logs import errors_in, failure, missing_header
from .mangling import source_name
from .records import Target

_BUILTIN_HEADER = "__nv_nvrtc_builtin_header.h"
_UNDEFINED = re.compile(r"(?:Undefined reference to|Unresolved extern \w+) '([^']+)'")
_UNKNOWN_OPTION = re.compile(r"Unknown option '([^'=]+)")
_HOST_CODE = re.compile(r"not allowed in JIT mode|compiling with NVRTC|unrecognized option")
# The C++ library's headers have no suffix. Of the system's, these are the usual ones.
_HOST_HEADER = re.compile(
    r"\w+|(?:sys|bits)/.*|(?:complex|ctype|errno|fcntl|omp|pthread|signal|strings|unistd)\.h"
)
_PACKAGES = {
    "curand": "nvidia-curand",
    "cublas": "nvidia-cublas",
    "cufft": "nvidia-cufft",
    "cusolver": "nvidia-cusolver",
    "cusparse": "nvidia-cusparse",
    "npp": "nvidia-npp",
    "nvtx3/": "nvidia-nvtx",
    "cuda_profiler_api": "nvidia-cuda-profiler-api",
}


def needs_nvcc(log: str) -> bool:
    """Whether NVRTC failed on something that only nvcc takes."""
    header = missing_header(log)
    if header is None:
        return bool(_HOST_CODE.search(log))
    return bool(_HOST_HEADER.fullmatch(header))


def tells_more(nvcc_log: str, nvrtc_log: str) -> bool:
    """Whether, of two failures on one source, nvcc's is the one that the user has to mend."""
    if unknown := _UNKNOWN_OPTION.search(nvcc_log):
        return needs_nvcc(nvrtc_log) and f"unrecognized option {unknown[1]}" not in nvrtc_log
    if needs_nvcc(nvrtc_log) or NAME_MAP in nvcc_log:  # the latter: the source itself was taken
        return True
    # Otherwise only if it got past the place where NVRTC stopped.
    places = {(error.file, error.line) for error in errors_in(nvcc_log) if error.file}
    first = next(iter(errors_in(nvrtc_log)), None)
    if first is None or first.file is None or first.file.startswith(_BUILTIN_HEADER):
        return False
    return bool(places) and (first.file, first.line) not in places


def bad_source(module: Module, target: Target, cuda: int, log: str, note: str = "") -> CompileError:
    """`cuda` is the major version of the compiler that wrote `log`."""
    advice = _about_the_text(module._code, log) or _about_the_options(target, cuda, log)
    summary = f"{Path(module._file).name} does not compile."
    return failure(" ".join(filter(None, [summary, advice, note])), log)


def bad_link(log: str, undefined: Sequence[str]) -> CompileError:
    advice = _about_symbols(log) or _about_undefined(undefined)
    if re.search(r"Unsupported \.version|newer than toolkit", log):
        advice = "A file is from a later CUDA than nvJitLink. Build it with one that is not."
    return failure(f"The module does not link. {advice}".rstrip(), log)


def _about_the_text(code: bytes, log: str) -> str:
    if re.search(rb"^\.version \d", code, re.MULTILINE):
        return "It looks like PTX: use from_ptx."
    if re.fullmatch(rb"[^\n]{1,4096}\.(?:cuh?|ptx|cubin|fatbin)", code):
        return "The source looks like a file's name: use from_file."
    if log.startswith(_BUILTIN_HEADER):
        return (
            "A -D option may have redefined a name that NVRTC itself uses, such as T: "
            "#define it in the source instead."
        )
    if "unrecognized token" in log and "\N{NO-BREAK SPACE}" in log:
        return "It has no-break spaces, as text copied from a web page does: replace them."
    return _about_symbols(log)


def _about_the_options(target: Target, cuda: int, log: str) -> str:
    header = missing_header(log)
    if header and not _HOST_HEADER.fullmatch(header):
        for prefix, package in _PACKAGES.items():
            if header.startswith(prefix):
                wheel = f"{package}-cu12" if cuda == 12 else package
                return f"{header} is in another of NVIDIA's packages: run `pip install {wheel}`."
        return f'Add the folder that holds {header}, with options=["-I/its/folder"].'
    if "separate compilation mode" in log or "device-side kernel launch" in log:
        return 'A kernel that launches kernels has to be linked: add options=["-rdc=true"].'
    if "--extended-lambda" in log or "--expt-relaxed-constexpr" in log:
        flag = "--extended-lambda" if "--extended-lambda" in log else "--expt-relaxed-constexpr"
        return f'Add options=["{flag}"].'
    own = f"sm_{target.architecture}"
    if own == "sm_90" and re.search(r"'(?:wgmma|setmaxnreg).*not supported on \.target", log):
        return f'It has instructions that only this architecture has: add options=["-arch={own}a"].'
    if re.search(r"host compiler properties|cannot execute 'cc1plus'", log):
        return "nvcc needs the host's C++ compiler: install g++."
    return ""


def _about_symbols(log: str) -> str:
    messages = "\n".join(error.message for error in errors_in(log))
    return _about_undefined(_UNDEFINED.findall(messages))


def _about_undefined(symbols: Sequence[str]) -> str:
    if not symbols:
        return ""
    names = ", ".join(sorted(set(map(source_name, symbols))))
    return f"Nothing defines {names}. Define it, or link the file that does with Module.from_files."
