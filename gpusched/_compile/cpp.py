"""One compile of C++: from the cache if it can be, and otherwise by the compiler that takes it."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable, Sequence

from .._describe.errors import BackendUnavailable, CompileError, UnsupportedFeature
from .._describe.kernel import Module
from .._describe.sources import Compiler
from . import c_library, cache, names, nvcc, reflection, toolkit
from .advice import bad_source, needs_nvcc, tells_more
from .cache import Output
from .jobs import Job, Rejected
from .nvcc_search import find_nvcc, nvcc_candidates
from .nvrtc import NvrtcJob
from .records import Target

_NO_MACHINE_CODE = ("dlto", "dlink-time-opt", "optix-ir")
_TELLS_COMPILERS_APART = re.compile(rb"__NVCC__|__CUDACC_RTC__")


def compile_kernels(
    module: Module, target: Target, compiler: Compiler, kernels: Sequence[str]
) -> Output:
    """Compile, finding the symbol and the parameters' types of each of `kernels`."""
    ordered = sorted(set(kernels))
    request = _Request(module, target, compiler, ("kernels", module._instances, ordered))
    return request.output(lambda job: names.compile_for_kernels(job, module, ordered))


def compile_variables(
    module: Module, target: Target, compiler: Compiler, variables: Sequence[str]
) -> Output:
    """Compile only to find the types of `variables`."""
    request = _Request(module, target, compiler, ("variables", variables))
    return request.output(lambda job: names.compile_for_variables(job, variables))


class _Request:
    def __init__(self, module: Module, target: Target, compiler: Compiler, asked: object) -> None:
        for option in module._options:
            if option.strip().lstrip("-") in _NO_MACHINE_CODE:
                raise UnsupportedFeature(
                    f"With {option} the compiler gives no machine code. Drop it: "
                    "Module.from_files links without it."
                )
        self._module = module
        self._target = target
        self._compiler = compiler
        self._nvrtc = None if compiler == "nvcc" else toolkit.nvrtc_for(target)
        self._headers = self._module._headers()
        self._key = cache.key_of(
            self._nvrtc and (self._nvrtc.identity, c_library.HEADERS),
            reflection.HEADER,
            hashlib.sha256(module._code).hexdigest(),
            (module._file, module._options, target.architecture, asked),
            self._headers.digests(),
        )

    def output(self, compile_with: Callable[[Job], Output]) -> Output:
        # An entry of nvcc's records the headers that it read, so it does not need the scan.
        by_nvrtc = self._nvrtc and self._headers.complete and cache.load(self._key)
        if output := by_nvrtc or (self._compiler != "nvrtc" and cache.load(self._nvcc_key())):
            return output
        output = self._compile(compile_with)
        if self._module._headers() == self._headers:  # else one was edited meanwhile
            if output.compiler == "nvcc":
                cache.store(self._nvcc_key(), output)
            elif self._headers.complete:
                cache.store(self._key, output)
        return output

    def _nvcc_key(self) -> str:
        return cache.key_of(
            self._key,
            nvcc_candidates(),
            self._target.loads(13),
            [os.environ.get(name) for name in nvcc.ENVIRONMENT],
            self._headers.complete or os.getcwd(),
        )

    def _compile(self, compile_with: Callable[[Job], Output]) -> Output:
        module, target, nvrtc = self._module, self._target, self._nvrtc
        if nvrtc is None:
            return self._by_nvcc(compile_with)
        job = NvrtcJob(nvrtc, module, target, self._headers)
        try:
            return compile_with(job)
        except Rejected as rejected:
            log = rejected.log
        except CompileError:  # no such kernel
            if self._nvcc_may_see_more():
                return self._by_nvcc(compile_with)
            raise

        way_to_nvcc = 'Use compiler="auto".'
        if self._compiler == "auto":
            try:
                return self._by_nvcc(compile_with)
            except BackendUnavailable as missing:
                way_to_nvcc = str(missing)
            except CompileError as error:
                if tells_more(error.log, log):
                    raise
                way_to_nvcc = ""
        note = f"NVRTC cannot take it, but nvcc may. {way_to_nvcc}"
        raise bad_source(
            module, target, nvrtc.version[0], log, note if way_to_nvcc and needs_nvcc(log) else ""
        )

    def _by_nvcc(self, compile_with: Callable[[Job], Output]) -> Output:
        found = find_nvcc(self._target)
        try:
            return compile_with(nvcc.NvccJob(found, self._module, self._target))
        except Rejected as rejected:
            raise bad_source(self._module, self._target, found.version[0], rejected.log) from None

    def _nvcc_may_see_more(self) -> bool:
        if self._compiler != "auto" or not nvcc_candidates():
            return False
        return any(map(_TELLS_COMPILERS_APART.search, self._module._texts()))
