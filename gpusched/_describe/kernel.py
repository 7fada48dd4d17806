"""`Kernel` and `Module`: inert descriptions of code, which a scheduler compiles and loads."""

from __future__ import annotations

import codecs
import copy
import hashlib
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, Self

from .attributes import LaunchAttributes
from .dimensions import as_dim3, as_integer
from .errors import UnsupportedFeature, ValidationCode, ValidationError, require_instance, shown
from .image import JitOptions
from .signature import parse_signature
from .tokens import token_for

Language = Literal["C++", "PTX", "cubin"]

MAX_BYTES: dict[Language, int] = {"C++": 16 << 20, "PTX": 64 << 20, "cubin": 256 << 20}
MAX_NAME_LENGTH = 16384

_SUFFIXES: dict[str, Language] = {".cu": "C++", ".cuh": "C++", ".ptx": "PTX", ".cubin": "cubin"}
_NO_JIT_OPTIONS = JitOptions()


class Module:
    """Kernels that share one compile, and their `__device__` and `__constant__` variables.

    `source` is CUDA C++ and `options` are NVRTC's. Nothing is compiled until a scheduler needs it.
    """

    def __init__(self, source: str, *, options: Sequence[str] = ()) -> None:
        self._describe("C++", source, options=options)

    @classmethod
    def from_ptx(
        cls,
        text: str | bytes,
        *,
        optimization_level: int | None = None,
        max_registers: int | None = None,
        target: int | None = None,
    ) -> Self:
        """Describe PTX. The keywords steer the driver's compiler; `target=90` means sm_90."""
        jit = JitOptions(
            _jit_option("optimization_level", optimization_level, 0, 4),
            _jit_option("max_registers", max_registers, 1, 255),
            _jit_option("target", target, 50, 999),
        )
        return cls.__new__(cls)._describe("PTX", text, jit=jit)

    @classmethod
    def from_cubin(cls, data: bytes | bytearray | memoryview) -> Self:
        """Describe machine code that was compiled for the device's architecture."""
        return cls.__new__(cls)._describe("cubin", data)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], *, options: Sequence[str] = ()) -> Self:
        """Read a .cu, .cuh, .ptx or .cubin file now. `#include "x.h"` looks beside it."""
        if not isinstance(path, str | os.PathLike):
            raise _bad_source(f"from_file takes a path, not {type(path).__name__}.")
        file = Path(os.fsdecode(path)).absolute()
        language = _SUFFIXES.get(file.suffix.lower())
        if language is None:
            raise _bad_source(
                f"Cannot tell what {shown(file.name)} holds: from_file reads "
                f"{', '.join(_SUFFIXES)}. Rename it, or read it yourself and pass its contents."
            )
        code = _read(file, MAX_BYTES[language] + 1)
        return cls.__new__(cls)._describe(language, code, options=options, path=str(file))

    def kernel(self, name: str, *, signature: str | None = None) -> Kernel:
        """One of this module's kernels. `name` may be C++, as in "ns::scale<float>"."""
        return Kernel.__new__(Kernel)._describe(self, name, signature)

    def _describe(
        self,
        language: Language,
        code: object,
        *,
        options: Sequence[str] = (),
        jit: JitOptions = _NO_JIT_OPTIONS,
        path: str | None = None,
    ) -> Self:
        self._language = language
        self._code = _checked_code(language, code, path)
        self._options = _checked_options(options)
        if self._options and language != "C++":
            raise _bad_option(f"`options` are for the C++ compiler, but {path} is {language}.")
        self._jit = jit
        self._path = path
        self._requested: list[str] = []
        # Only C++ depends on where it lies, through what it includes.
        place = path if language == "C++" else None
        self._key = _digest((language, self._options, jit, place), self._code)
        self._token = token_for(self._key)
        return self

    def __eq__(self, other: object) -> bool:
        return self._key == other._key if isinstance(other, Module) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return f"<Module of {self._origin()}>"

    def _origin(self) -> str:
        return Path(self._path).name if self._path else f"{self._language} {self._key[:8]}"


class Kernel:
    """A `__global__` function. Describing one makes no CUDA call, so it is safe at import.

    `name` may be C++, as in "ns::scale<float>". `options` are NVRTC's. `signature` is a C parameter
    list, which may state extents: "const float x[n], float y[n], int n".
    """

    def __init__(
        self, source: str, name: str, *, options: Sequence[str] = (), signature: str | None = None
    ) -> None:
        self._describe(Module(source, options=options), name, signature)

    @classmethod
    def from_ptx(
        cls,
        text: str | bytes,
        name: str,
        *,
        signature: str | None = None,
        optimization_level: int | None = None,
        max_registers: int | None = None,
        target: int | None = None,
    ) -> Self:
        """An entry of some PTX. The last three keywords are those of `Module.from_ptx`."""
        module = Module.from_ptx(
            text, optimization_level=optimization_level, max_registers=max_registers, target=target
        )
        return cls.__new__(cls)._describe(module, name, signature)

    @classmethod
    def from_cubin(
        cls, data: bytes | bytearray | memoryview, name: str, *, signature: str | None = None
    ) -> Self:
        """A kernel of a cubin, which tells only the sizes of parameters: give a `signature`."""
        return cls.__new__(cls)._describe(Module.from_cubin(data), name, signature)

    @classmethod
    def from_file(
        cls,
        path: str | os.PathLike[str],
        name: str,
        *,
        options: Sequence[str] = (),
        signature: str | None = None,
    ) -> Self:
        """A kernel of a .cu, .cuh, .ptx or .cubin file, which is read now."""
        return cls.__new__(cls)._describe(Module.from_file(path, options=options), name, signature)

    @classmethod
    def from_cupy(cls, raw_kernel: Any, *, signature: str | None = None) -> Self:
        """Take over the code, name and options of a `cupy.RawKernel`."""
        kernel = cls.__new__(cls)._describe(_cupy_module(raw_kernel), raw_kernel.name, signature)
        if raw_kernel.enable_cooperative_groups:
            return kernel.with_defaults(attrs=LaunchAttributes().cooperative())
        return kernel

    def with_defaults(
        self,
        *,
        block: int | Sequence[int] | None = None,
        shared_bytes: int | None = None,
        attrs: LaunchAttributes | None = None,
    ) -> Self:
        """A copy whose launches use these unless they say otherwise. Earlier defaults remain."""
        kernel = copy.copy(self)
        if block is not None:
            kernel._block = as_dim3(block, f"{self.name}: block")
        if shared_bytes is not None:
            kernel._shared_bytes = as_integer(shared_bytes, f"{self.name}: shared_bytes")
        if attrs is not None:
            require_instance(attrs, LaunchAttributes, "attrs", "Start from LaunchAttributes().")
            kernel._attrs = attrs
        return kernel

    @property
    def name(self) -> str:
        """The name, as it was given."""
        return self._name

    @property
    def module(self) -> Module:
        """The module that holds this kernel and its variables."""
        return self._module

    @property
    def signature(self) -> str | None:
        """The signature, as it was given."""
        return self._signature

    def _describe(self, module: Module, name: str, signature: str | None) -> Self:
        _check_name(name)
        self._module = module
        self._name = name
        self._signature = signature
        self._declared = None if signature is None else parse_signature(signature)
        self._key = _digest((module._key, name, signature))
        self._block: int | Sequence[int] | None = None
        self._shared_bytes = 0
        self._attrs: LaunchAttributes | None = None
        # For a kernel whose code depends on its arguments: turns a launch into an ordinary one.
        self._specializer: Callable[..., tuple[Any, ...]] | None = None
        if name not in module._requested:
            module._requested.append(name)
        return self

    def _value(self) -> tuple[object, ...]:
        return self._key, self._block, self._shared_bytes, self._attrs

    def __eq__(self, other: object) -> bool:
        return self._value() == other._value() if isinstance(other, Kernel) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        name = self._name if len(self._name) <= 60 else f"{self._name[:57]}..."
        return f"<Kernel {name} of {self._module._origin()}>"


def _digest(facts: tuple[object, ...], code: bytes = b"") -> str:
    digest = hashlib.sha256(ascii(facts).encode())
    digest.update(code)
    return digest.hexdigest()


def _bad_source(message: str, **details: int) -> ValidationError:
    return ValidationError(message, code=ValidationCode.SOURCE, **details)


def _bad_option(message: str) -> ValidationError:
    return ValidationError(message, code=ValidationCode.OPTION)


def _read(file: Path, at_most: int) -> bytes:
    try:
        if file.exists() and not file.is_file():  # opening a pipe would wait for its writer
            raise OSError("it is not a regular file")
        with file.open("rb") as stream:
            return stream.read(at_most)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise _bad_source(f"Cannot read {file}: {reason}.") from error


def _checked_code(language: Language, code: object, path: str | None) -> bytes:
    subject = path or ("The cubin" if language == "cubin" else f"The {language} source")
    if isinstance(code, str) and language != "cubin":
        code = code.encode(errors="replace")
    if not isinstance(code, bytes | bytearray | memoryview):
        raise _bad_source(
            f"{subject} must be {'bytes' if language == 'cubin' else 'a string'}, not "
            f"{type(code).__name__}. To read a file, use from_file."
        )
    size, limit = memoryview(code).nbytes, MAX_BYTES[language]
    if size > limit:
        raise _bad_source(
            f"{subject} exceeds the limit of {limit >> 20} MiB. Split it into several modules.",
            requested=size,
            limit=limit,
        )
    if language == "cubin":
        return bytes(code)

    # Compilers hand out PTX with its C terminator.
    text = bytes(code).removeprefix(codecs.BOM_UTF8).rstrip(b"\0")
    if b"\0" in text:
        line = text.count(b"\n", 0, text.index(b"\0")) + 1
        raise _bad_source(
            f"{subject} has a NUL character on line {line}, where the compiler would stop reading. "
            r"Write \0 in a raw string, save a UTF-16 file as UTF-8, or give a cubin to from_cubin."
        )
    return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _checked_options(options: Sequence[str]) -> tuple[str, ...]:
    if isinstance(options, str):
        raise _bad_option(
            f"`options` takes a string for each option. Write options={shown(options.split())}."
        )
    if not isinstance(options, Sequence):
        raise _bad_option(f"`options` must be a list of strings, not {type(options).__name__}.")
    for option in options:
        if not isinstance(option, str) or not option.isprintable():
            raise _bad_option(
                "Each compiler option must be a string with no NUL or other control character, "
                f'such as "-DTILE=16", but one is {shown(option)}.'
            )
    return tuple(options)


def _check_name(name: str) -> None:
    if not isinstance(name, str) or not name.strip():
        raise _bad_source(
            f"A kernel's name must be that of its __global__ function, not {shown(name)}."
        )
    if len(name) > MAX_NAME_LENGTH or not name.isprintable():
        fault = "a NUL character" if "\0" in name else "a line break or other control character"
        if len(name) > MAX_NAME_LENGTH:
            fault = f"more than {MAX_NAME_LENGTH} characters"
        raise _bad_source(
            f"The kernel name {shown(name)} has {fault}. Give the function's name alone, "
            "after the source."
        )


def _jit_option(name: str, value: object, least: int, most: int) -> int | None:
    if value is None:
        return None
    with suppress(ValidationError):
        if least <= (number := as_integer(value, name)) <= most:
            return number
    example = ", such as 90 for sm_90" if name == "target" else ""
    raise _bad_option(
        f"`{name}` must be an integer from {least} to {most}{example}, not {shown(value)}."
    )


def _cupy_module(raw: Any) -> Module:
    if not any(base.__name__ == "RawKernel" for base in type(raw).__mro__):
        raise _bad_source(
            f"from_cupy takes a cupy.RawKernel, not {type(raw).__name__}. For a RawModule, write "
            "Module(raw.code, options=raw.options)."
        )
    state = raw.__getstate__()  # some settings are not attributes
    if state.get("file_path"):
        return Module.from_file(state["file_path"])

    obstacle = None
    if raw.backend != "nvrtc":
        obstacle = "is compiled by nvcc. Build it with `nvcc -cubin` and use Kernel.from_cubin"
    elif state.get("jitify"):
        obstacle = "uses Jitify. Include <cuda/std/...> headers instead, and drop jitify=True"
    elif state.get("translate_cucomplex"):
        obstacle = "uses translate_cucomplex. Drop that: <cuComplex.h> works as it is"
    elif state.get("name_expressions") and raw.name.startswith("_Z"):
        obstacle = (
            "has only a mangled name. Use Kernel(raw.code, name, options=raw.options) with one of "
            + ", ".join(state["name_expressions"])
        )
    if obstacle:
        raise UnsupportedFeature(f"Cannot take over the CuPy kernel {raw.name}: it {obstacle}.")

    # CuPy adds these to every kernel's own options, so the same bits need them.
    options = [option for option in raw.options if not option.lstrip("-").startswith("ftz")]
    options += ["-ftz=true", "--device-as-default-execution-space"]
    cupy = sys.modules.get("cupy")
    if cupy and cupy.__file__ and "cupy/" in raw.code:
        options.append(f"-I{Path(cupy.__file__).parent / '_core' / 'include'}")
    return Module(raw.code, options=options)
