"""NVIDIA's compilers and headers: finding them, and one run of each.

The bindings release the GIL while a compiler runs.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._describe.errors import BackendUnavailable, GpuSchedError
from .cache import Output
from .logs import parse_log

INSTALL_HINT = (
    'In a gpusched checkout, run `pip install ".[cu13]"`, or ".[cu12]" with a CUDA 12 driver.'
)

# One header from each of the packages that the toolkit's headers are split between.
_LANDMARKS = ("cuda_fp16.h", "cub/version.cuh", "nv/target", "crt/mma.h")


class Rejected(Exception):
    """A compiler refused its input."""

    def __init__(self, log: str) -> None:
        super().__init__(log)
        self.log = log


@dataclass(frozen=True, slots=True)
class Nvrtc:
    """The C++ compiler. `identity` changes whenever it or its headers are replaced."""

    api: Any
    version: tuple[int, int]
    architectures: tuple[int, ...]
    include_folders: tuple[Path, ...]
    identity: tuple[object, ...]

    def compile(
        self,
        code: bytes,
        file: str,
        options: Sequence[str],
        names: Sequence[str],
        headers: Mapping[str, bytes],
    ) -> Output:
        """Compile to PTX and a cubin, finding the symbols of `names`. Raises `Rejected`."""
        api = self.api
        contents, paths = list(headers.values()), _encoded(list(headers))
        program = _value(
            api.nvrtcCreateProgram(code, os.fsencode(file), len(paths), contents, paths)
        )

        def fetch(size_of: Callable[..., Any], copy: Callable[..., Any]) -> bytes:
            buffer = bytearray(_value(size_of(program)))
            if buffer:
                _value(copy(program, buffer))
            return bytes(buffer)

        try:
            for name in names:
                _value(api.nvrtcAddNameExpression(program, name.encode()))
            (status,) = api.nvrtcCompileProgram(program, len(options), _encoded(options))
            log = _text(fetch(api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog))
            if status:
                raise Rejected(log or status.name)
            lowered = {
                name: _text(_value(api.nvrtcGetLoweredName(program, name.encode())))
                for name in names
            }
            ptx = fetch(api.nvrtcGetPTXSize, api.nvrtcGetPTX).rstrip(b"\0")
            return Output(log, lowered, ptx, fetch(api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN))
        finally:
            api.nvrtcDestroyProgram(program)


@dataclass(frozen=True, slots=True)
class NvJitLink:
    """The linker, which is how ptxas is reached with no driver."""

    api: Any
    version: tuple[int, int]

    def assemble(self, ptx: bytes, options: Sequence[str]) -> Output:
        """Run ptxas for the sake of its log. Raises `Rejected`."""
        api = self.api
        try:
            handle = api.create(len(options), list(options))
        except api.nvJitLinkError as error:
            raise Rejected(f"error: nvJitLink refuses {' '.join(options)} ({error})") from error

        def fetch(size_of: Callable[..., int], copy: Callable[..., None]) -> str:
            buffer = bytearray(size_of(handle) + 1)
            copy(handle, buffer)
            return _text(buffer)

        try:
            refusal = ""
            try:
                api.add_data(handle, api.InputType.PTX, ptx + b"\0", len(ptx) + 1, "kernel.ptx")
                api.complete(handle)
            except api.nvJitLinkError as error:
                refusal = str(error)
            errors = fetch(api.get_error_log_size, api.get_error_log)
            # An undefined function is logged, but the link is called a success.
            if refusal or any(found.severity == "error" for found in parse_log(errors)):
                raise Rejected(errors or refusal)
            return Output(f"{errors}\n{fetch(api.get_info_log_size, api.get_info_log)}".strip())
        finally:
            api.destroy(handle)


@functools.cache
def find_nvrtc() -> Nvrtc:
    """Load NVRTC, or raise `BackendUnavailable`."""
    try:
        from cuda import pathfinder
        from cuda.bindings import nvrtc as api
    except ImportError as error:
        raise BackendUnavailable(
            "Compiling CUDA C++ needs the cuda-bindings and cuda-pathfinder packages, which cannot "
            f"be imported ({error}). {INSTALL_HINT}"
        ) from error
    try:
        _, major, minor = api.nvrtcVersion()
        library = Path(pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path).resolve()
    except (RuntimeError, OSError) as error:
        raise BackendUnavailable(
            "Compiling CUDA C++ needs the NVRTC library, which was not found or does not load. "
            f"{INSTALL_HINT}"
        ) from error

    candidates = list(_header_candidates(pathfinder, library))
    folders, stamps = [], [_stamp(library)]
    for landmark in _LANDMARKS:
        if folder := next((place for place in candidates if (place / landmark).is_file()), None):
            folders.append(folder)
            stamps.append(_stamp(folder / landmark))
    architectures = tuple(_value(api.nvrtcGetSupportedArchs()))
    identity = (major, minor, *stamps)
    return Nvrtc(api, (major, minor), architectures, tuple(dict.fromkeys(folders)), identity)


@functools.cache
def find_nvjitlink() -> NvJitLink | None:
    """Load nvJitLink, if it is installed."""
    try:
        from cuda.bindings import nvjitlink as api

        major, minor = api.version()
    except Exception:  # the bindings' errors for a missing library have no common base
        return None
    return NvJitLink(api, (major, minor))


def _header_candidates(pathfinder: Any, library: Path) -> Iterator[Path]:
    """Where headers may be, starting with those that came with this very NVRTC."""
    folders = [library.parent.parent / "include"]
    for package in ("cudart", "cccl", "nvcc"):
        # An older pathfinder knows fewer packages.
        with suppress(AttributeError, RuntimeError):
            if found := pathfinder.find_nvidia_header_directory(package):
                folders.append(Path(found))
    toolkits = os.environ.get("CUDA_PATH"), os.environ.get("CUDA_HOME"), "/usr/local/cuda"
    folders += [Path(toolkit, "include") for toolkit in toolkits if toolkit]
    for folder in folders:
        yield folder / "cccl"
        yield folder


def _stamp(file: Path) -> tuple[str, int, int]:
    status = file.stat()
    return str(file), status.st_size, status.st_mtime_ns


def _value(result: tuple[Any, ...]) -> Any:
    status, *values = result
    if status:
        raise GpuSchedError(f"NVRTC failed with {status.name}.")
    return values[0] if values else None


def _encoded(strings: Sequence[str]) -> list[bytes]:
    return [os.fsencode(string) for string in strings]


def _text(data: bytes | bytearray) -> str:
    return data.replace(b"\0", b"").decode(errors="replace").strip()
