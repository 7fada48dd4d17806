"""Compiling a source with NVRTC, which is given the C library's headers and names on demand."""

from __future__ import annotations

import re
from collections.abc import Sequence

from .._describe.includes import Headers
from .._describe.kernel import Module
from . import c_library, reflection
from .architectures import choose_architecture, split_architecture
from .cache import Output
from .jobs import NAME_MAP, OUR_PREFIX, Rejected
from .logs import errors_in, missing_header
from .records import Target
from .toolkit import Nvrtc

_NAMES_HEADER = f"{OUR_PREFIX}_names.h"
_UNDEFINED = re.compile(r'identifier "(\w+)" is undefined|namespace "std" has no member "(\w+)"')
# NVRTC quotes a name expression under its complaint, respaced.
_QUOTED_EXPRESSION = re.compile(rf"^{NAME_MAP}\(\d+\): error.*?_mangled_name([^\n]*)", re.S | re.M)


class NvrtcJob:
    def __init__(self, nvrtc: Nvrtc, module: Module, target: Target, headers: Headers) -> None:
        asked, options = split_architecture(module._options)
        title = "NVRTC {}.{}".format(*nvrtc.version)
        architecture = choose_architecture(title, nvrtc.architectures, target, asked)
        ours = [f"-arch={architecture}", "--ptxas-options=-v"]
        if nvrtc.version >= (12, 9):
            # A hit in NVRTC's own cache has no ptxas log, and an unseeded anonymous namespace is
            # named after the process.
            ours += ["--no-cache", "--frandom-seed=0"]
        # The user's folders come first, so that they can bring a newer CUB.
        self._options = *ours, *options, *(f"-I{folder}" for folder in nvrtc.include_folders)
        self._nvrtc = nvrtc
        self._module = module
        self._users_headers = headers.by_name
        self._headers = headers.stand_ins()
        self._has_c_headers = False
        self._definitions: list[str] = []

    def compile(self, expressions: Sequence[str], *, reflecting: bool) -> Output:
        while True:
            first = {reflection.HEADER_NAME: reflection.HEADER} if reflecting else {}
            if self._definitions:
                first[_NAMES_HEADER] = "".join(self._definitions).encode()
            options = *(f"--pre-include={name}" for name in first), *self._options
            code, file = self._module._code, self._module._file
            try:
                return self._nvrtc.compile(code, file, options, expressions, first | self._headers)
            except Rejected as rejected:
                if not (self._supply_headers(rejected.log) or self._supply_names(rejected.log)):
                    raise Rejected(rejected.log, _blamed(rejected.log, expressions)) from None

    def _supply_headers(self, log: str) -> bool:
        if self._has_c_headers or missing_header(log) not in c_library.HEADERS:
            return False
        supplied = {
            name: f"#pragma once\n{text}".encode() for name, text in c_library.HEADERS.items()
        }
        if driver_header := c_library.driver_header(self._nvrtc.include_folders):
            supplied["cuda.h"] = driver_header
        self._headers |= {n: text for n, text in supplied.items() if n not in self._users_headers}
        self._has_c_headers = True
        return True

    def _supply_names(self, log: str) -> bool:
        matches = filter(None, (_UNDEFINED.match(error.message) for error in errors_in(log)))
        names = (found[1] or f"std::{found[2]}" for found in matches)
        definitions = dict.fromkeys(filter(None, map(c_library.definition_of, names)))
        new = [definition for definition in definitions if definition not in self._definitions]
        self._definitions += new
        return bool(new)


def _blamed(log: str, expressions: Sequence[str]) -> list[str]:
    quoted = {"".join(text.split()) for text in _QUOTED_EXPRESSION.findall(log)}
    return [expression for expression in expressions if "".join(expression.split()) in quoted]
