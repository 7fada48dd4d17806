"""NVIDIA's compilers and headers: finding them, and one run of each.

The bindings release the GIL while a compiler runs.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from .._describe.errors import BackendUnavailable, GpuSchedError
from .cache import Output, stamp
from .jobs import Rejected
from .locations import header_folders, prefer_wheel
from .logs import errors_in
from .records import Target

INSTALL_HINT = (
    'In a gpusched checkout, run `pip install ".[cu13]"`, or ".[cu12]" with a CUDA 12 driver.'
)

# One header from each of the packages that the toolkit's headers are split between.
_LANDMARKS = ("cuda_fp16.h", "cub/version.cuh", "nv/target", "crt/mma.h", "curand_kernel.h")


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
            cubin = fetch(api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN)
            return Output(log, lowered, ptx, cubin, "nvrtc")
        finally:
            api.nvrtcDestroyProgram(program)


class LinkInput(NamedTuple):
    kind: Literal["PTX", "CUBIN", "LIBRARY"]
    code: bytes
    name: str


@dataclass(frozen=True, slots=True)
class NvJitLink:
    """The linker, which is also how ptxas is reached with no driver."""

    api: Any
    version: tuple[int, int]

    def link(self, inputs: Sequence[LinkInput], options: Sequence[str]) -> Output:
        """Make a cubin. Raises `Rejected`."""
        api = self.api
        try:
            handle = api.create(len(options), list(options))
        except api.nvJitLinkError as error:
            raise Rejected(f"error: nvJitLink refuses {' '.join(options)} ({error})") from error

        def fetch(size_of: Callable[..., int], copy: Callable[..., None]) -> bytes:
            buffer = bytearray(size_of(handle) + 1)
            copy(handle, buffer)
            return bytes(buffer[:-1])

        try:
            refusal = ""
            try:
                for kind, code, name in inputs:
                    data = code + b"\0" if kind == "PTX" else code
                    input_type = getattr(api.InputType, kind)
                    api.add_data(handle, input_type, data, len(data), ascii(name)[1:-1])
                api.complete(handle)
            except api.nvJitLinkError as error:
                refusal = str(error)
            errors = _text(fetch(api.get_error_log_size, api.get_error_log))
            # An undefined function may be logged although the link is called a success.
            if refusal or errors_in(errors):
                raise Rejected(errors or refusal)
            log = f"{errors}\n{_text(fetch(api.get_info_log_size, api.get_info_log))}".strip()
            return Output(log, cubin=fetch(api.get_linked_cubin_size, api.get_linked_cubin))
        finally:
            api.destroy(handle)


def nvrtc_for(target: Target) -> Nvrtc:
    """NVRTC, if the target's driver loads its code. Raises `BackendUnavailable`."""
    nvrtc = find_nvrtc()
    major, minor = nvrtc.version
    if not target.loads(major):
        raise BackendUnavailable(
            f"NVRTC is from CUDA {major}.{minor}, and a CUDA 12 driver cannot load its code. "
            'Update the driver or, in a gpusched checkout, run `pip install ".[cu12]"`.'
        )
    return nvrtc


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
        prefer_wheel("nvrtc")
        _, major, minor = api.nvrtcVersion()
        library = Path(pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path).resolve()
    except (RuntimeError, OSError) as error:
        raise BackendUnavailable(
            "Compiling CUDA C++ needs the NVRTC library, which was not found or does not load. "
            f"{INSTALL_HINT}"
        ) from error

    candidates = [library.parent.parent / "include", *header_folders(major)]
    candidates = [place for folder in candidates for place in (folder / "cccl", folder)]
    folders, stamps = [], [str(library), stamp(library)]
    for landmark in _LANDMARKS:
        if folder := next((place for place in candidates if (place / landmark).is_file()), None):
            folders.append(folder)
            stamps += str(folder), stamp(folder / landmark)
    architectures = tuple(_value(api.nvrtcGetSupportedArchs()))
    identity = (major, minor, *stamps)
    return Nvrtc(api, (major, minor), architectures, tuple(dict.fromkeys(folders)), identity)


@functools.cache
def find_nvjitlink() -> NvJitLink | None:
    """Load nvJitLink, if it is installed."""
    try:
        from cuda.bindings import nvjitlink as api

        prefer_wheel("nvJitLink")
        major, minor = api.version()
    except Exception:  # the bindings' errors for a missing library have no common base
        return None
    return NvJitLink(api, (major, minor))


def _value(result: tuple[Any, ...]) -> Any:
    status, *values = result
    if status:
        raise GpuSchedError(f"NVRTC failed with {status.name}.")
    return values[0] if values else None


def _encoded(strings: Sequence[str]) -> list[bytes]:
    return [os.fsencode(string) for string in strings]


def _text(data: bytes | bytearray) -> str:
    return data.replace(b"\0", b"").decode(errors="replace").strip()
