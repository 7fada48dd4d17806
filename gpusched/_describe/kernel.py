"""`Kernel` and `Module`: inert descriptions of code, which a scheduler compiles and loads."""

from __future__ import annotations

import copy
import hashlib
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from . import from_cupy, includes
from .attributes import LaunchAttributes
from .dimensions import as_dim3, as_integer
from .errors import require_instance
from .image import JitOptions
from .signature import parse_signature
from .sources import (
    Compiler,
    Language,
    bad_option,
    bad_source,
    check_compiler,
    check_name,
    checked_code,
    checked_options,
    checked_paths,
    jit_option,
    read_file,
)
from .tokens import token_for
from .triton_function import TritonFunction

_NO_JIT_OPTIONS = JitOptions()
_RELOCATION = re.compile(r"\s*(?:-rdc|--relocatable-device-code|-dc|--device-c)(?:[=\s]|$)")


class Module:
    """Kernels that share one compile, and their `__device__` and `__constant__` variables.

    `source` is CUDA C++ and `options` are its compiler's. "auto" is NVRTC or, for what that cannot
    take, nvcc. Nothing is compiled until a scheduler needs it.
    """

    def __init__(
        self, source: str, *, options: Sequence[str] = (), compiler: Compiler = "auto"
    ) -> None:
        self._describe("C++", source, options=options, compiler=compiler)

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
            jit_option("optimization_level", optimization_level, 0, 4),
            jit_option("max_registers", max_registers, 1, 255),
            jit_option("target", target, 50, 999),
        )
        return cls.__new__(cls)._describe("PTX", text, jit=jit)

    @classmethod
    def from_cubin(cls, data: bytes | bytearray | memoryview) -> Self:
        """Describe machine code that was compiled for the device's architecture, or a fatbin."""
        return cls.__new__(cls)._describe("cubin", data)

    @classmethod
    def from_file(
        cls,
        path: str | os.PathLike[str],
        *,
        options: Sequence[str] = (),
        compiler: Compiler = "auto",
    ) -> Self:
        """Read a .cu, .cuh, .ptx, .cubin or .fatbin file now. `#include "x.h"` looks beside it."""
        language, code, file = read_file(path)
        return cls.__new__(cls)._describe(
            language, code, options=options, compiler=compiler, path=file
        )

    @classmethod
    def from_files(
        cls,
        paths: Iterable[str | os.PathLike[str]],
        *,
        options: Sequence[str] = (),
        compiler: Compiler = "auto",
    ) -> Self:
        """Read several files now, to be linked. `options` and `compiler` are for the C++ ones."""
        options = checked_options(options)
        relocatable = [*(o for o in options if not _RELOCATION.match(o)), "-rdc=true"]
        parts = [
            Module.__new__(Module)._describe(
                language, code, options=relocatable if language == "C++" else (), path=file
            )
            for language, code, file in map(read_file, checked_paths(paths))
        ]
        return cls.__new__(cls)._describe("linked", b"", compiler=compiler, parts=parts)

    def kernel(self, name: str, *, signature: str | None = None) -> Kernel:
        """One of this module's kernels. `name` may be C++, as in "ns::scale<float>"."""
        return Kernel.__new__(Kernel)._describe(self, name, signature)

    def _describe(
        self,
        language: Language,
        code: object,
        *,
        options: Sequence[str] = (),
        compiler: Compiler = "auto",
        jit: JitOptions = _NO_JIT_OPTIONS,
        path: str | None = None,
        parts: Sequence[Module] = (),
        instances: Sequence[str] = (),
    ) -> Self:
        check_compiler(compiler)
        self._language = language
        self._code = checked_code(language, code, path)
        self._options = checked_options(options)
        if (self._options or compiler != "auto") and language not in ("C++", "linked"):
            raise bad_option(
                f"`options` and `compiler` are for C++, but {path} is {language}. Leave them out."
            )
        self._compiler = compiler
        self._jit = jit
        self._path = path
        self._file = path or "kernel.cu"
        self._parts = tuple(parts)
        self._instances = tuple(instances)  # of templates, to compile whatever is asked for
        self._requested: list[str] = []
        self._values: Mapping[str, bytes] = {}  # for variables to start with, by symbol

        facts: list[object] = [language, self._options, compiler, jit, self._instances]
        facts += (part._key for part in parts)
        if language == "C++":
            # C++ read again after a header has changed is another module. The times count too, as
            # this one may have been compiled between an edit and its undoing.
            headers = self._headers()
            facts += path, headers.digests(), headers.edited_at
        self._set_key(_digest(facts, self._code))
        return self

    def _set_key(self, key: str) -> None:
        self._key = key
        self._token = token_for(key)

    def _headers(self) -> includes.Headers:
        return includes.scan(self._code, Path(self._file).parent, self._options)

    def _texts(self) -> list[bytes]:
        """The code, and the user's headers that it may include."""
        return [self._code, *(self._headers().contents.values() if self._language == "C++" else ())]

    def __eq__(self, other: object) -> bool:
        return self._key == other._key if isinstance(other, Module) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return f"<Module of {self._origin()}>"

    def _origin(self) -> str:
        if len(self._parts) > 1:
            return f"{self._parts[0]._origin()} and {len(self._parts) - 1} more"
        if self._parts:
            return self._parts[0]._origin()
        return Path(self._path).name if self._path else f"{self._language} {self._key[:8]}"


class TritonModule(Module):
    """Stands for code that Triton is yet to make. Two are equal if their `identity` is."""

    def __init__(self, name: str, identity: str) -> None:
        self._describe("PTX", "", path=name)
        self._set_key(_digest(["Triton", identity]))


class Kernel:
    """A `__global__` function. Describing one makes no CUDA call, so it is safe at import.

    `name` may be C++, as in "ns::scale<float>". `options` and `compiler` are those of `Module`.
    `signature` is a C parameter list, which may state extents: "const float x[n], int n".
    """

    def __init__(
        self,
        source: str,
        name: str,
        *,
        options: Sequence[str] = (),
        compiler: Compiler = "auto",
        signature: str | None = None,
    ) -> None:
        self._describe(Module(source, options=options, compiler=compiler), name, signature)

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
        compiler: Compiler = "auto",
        signature: str | None = None,
    ) -> Self:
        """A kernel of a .cu, .cuh, .ptx, .cubin or .fatbin file, which is read now."""
        module = Module.from_file(path, options=options, compiler=compiler)
        return cls.__new__(cls)._describe(module, name, signature)

    @classmethod
    def from_cupy(cls, raw_kernel: Any, *, signature: str | None = None) -> Self:
        """Take over a `cupy.RawKernel`: its code, its options and what its variables hold now."""
        kernel = cls.__new__(cls)._describe(_cupy_module(raw_kernel), raw_kernel.name, signature)
        if raw_kernel.enable_cooperative_groups:
            return kernel.with_defaults(attrs=LaunchAttributes().cooperative())
        return kernel

    @classmethod
    def from_triton(
        cls, jit_function: Any, /, *, signature: str | None = None, **constexprs_and_options: Any
    ) -> Self:
        """A `@triton.jit` function, with keywords such as `BLOCK=1024, num_warps=8`.

        Launches give its other parameters and a `grid`. It is compiled for each kind of arguments.
        """
        function = TritonFunction(jit_function, constexprs_and_options, signature)
        module = TritonModule(function.name, function.identity)
        kernel = cls.__new__(cls)._describe(module, function.name, signature)
        kernel._triton = function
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

    @property
    def is_triton(self) -> bool:
        """Whether it came from `from_triton`, so that its code depends on its arguments."""
        return self._triton is not None

    def _describe(self, module: Module, name: str, signature: str | None) -> Self:
        check_name(name)
        self._module = module
        self._name = name
        self._signature = signature
        self._declared = None if signature is None else parse_signature(signature)
        self._key = _digest((module._key, name, signature))
        self._block: int | Sequence[int] | None = None
        self._shared_bytes = 0
        self._attrs: LaunchAttributes | None = None
        self._triton: TritonFunction | None = None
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


def _digest(facts: Sequence[object], code: bytes = b"") -> str:
    digest = hashlib.sha256(ascii(facts).encode())
    digest.update(code)
    return digest.hexdigest()


def _cupy_module(raw: Any) -> Module:
    if not any(base.__name__ == "RawKernel" for base in type(raw).__mro__):
        raise bad_source(
            f"from_cupy takes a cupy.RawKernel, not {type(raw).__name__}. For a RawModule, pass "
            "one of its kernels: raw.get_function(name)."
        )
    state = raw.__getstate__()  # some settings are not attributes
    if state.get("file_path"):
        module = Module.from_file(state["file_path"])
    else:
        module = Module.__new__(Module)._describe(
            "C++",
            raw.code,
            options=from_cupy.options_of(raw),
            compiler="nvcc" if raw.backend == "nvcc" else "auto",
            instances=state.get("name_expressions") or (),
        )
    if values := from_cupy.variables_of(raw, module._texts()):
        module._values = values
        module._set_key(
            _digest([module._key, *map(len, values.values()), *values], b"".join(values.values()))
        )
    return module
