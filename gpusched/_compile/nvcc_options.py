"""Giving options to nvcc, which pastes them into shell commands and splits them at commas.

Macros and paths bypass it: they go in a file of arguments that the host's preprocessor reads. Any
other option must be one that a shell leaves alone.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence

from .._describe.errors import CompileError

_PREPROCESSOR = re.compile(
    r"(?P<flag>-D|-U|-I|-isystem|-include|--define-macro|--undefine-macro|--include-path"
    r"|--system-include|--pre-include)[=\s]*(?P<value>.*)"
)
_HOST_FLAGS = {
    "--define-macro": "-D",
    "--undefine-macro": "-U",
    "--include-path": "-I",
    "--system-include": "-isystem",
    "--pre-include": "-include",
}
_PLAIN_WORD = re.compile(r"[\w=,.+:/%-]+", re.ASCII)
_NVRTC_ONLY = re.compile(r"--?(?:device-as-default-execution-space|default-device|device-int128)")

# What is special to a shell between double quotes, where nvcc puts the paths of its own files.
_SPECIAL_IN_QUOTES = re.compile(r'[$`"\\\n]')


def split_options(options: Sequence[str]) -> tuple[list[str], list[str]]:
    """The arguments for nvcc, and those for the preprocessor."""
    direct, preprocessor = [], []
    remaining = (option.strip() for option in options)
    for option in remaining:
        if found := _PREPROCESSOR.fullmatch(option):
            flag, value = _HOST_FLAGS.get(found["flag"], found["flag"]), found["value"]
            value = value or next(remaining, "")
            if flag in ("-I", "-isystem"):
                value = os.path.abspath(value.removeprefix('"').removesuffix('"'))
            elif flag == "-include" and os.path.exists(value):
                value = os.path.abspath(value)
            elif value.startswith("@"):  # which the preprocessor takes for another such file
                raise _not_plain(option)
            preprocessor += [flag, value]
        elif not all(map(_PLAIN_WORD.fullmatch, option.split())):
            raise _not_plain(option)
        elif not _NVRTC_ONLY.fullmatch(option):
            direct += option.split()
    return direct, preprocessor


def as_argument_file(arguments: Iterable[str]) -> bytes:
    """As gcc and clang read `@file`: a backslash makes any character plain."""
    return b"\n".join(re.sub(rb"(\W)", rb"\\\1", os.fsencode(text)) for text in arguments)


def require_plain_path(path: str, what: str, way_out: str) -> None:
    if found := _SPECIAL_IN_QUOTES.search(path):
        raise CompileError(
            f"{what}, {path}, has {found[0]!r} in its path, which nvcc would hand to a shell. "
            f"{way_out}"
        )


def _not_plain(option: str) -> CompileError:
    return CompileError(
        f"nvcc would hand the option {option!r} to a shell. Only -D, -U, -I, -isystem and -include "
        "can hold any text. Write other options with letters, digits and _=,.+:/%- alone."
    )
