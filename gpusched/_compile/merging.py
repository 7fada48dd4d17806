"""Joining the PTX of several files into one module, for a backend that runs only PTX."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from .._describe.ptx import parse_ptx
from .._describe.ptx_statements import Statement, statements

_WORD = re.compile(r"(?<![\w$%.])[A-Za-z_$%][\w$]*+")
_STRENGTHS = {"extern": 0, "weak": 1, "common": 1}


def merge_ptx(texts: Sequence[str]) -> str:
    """It checks nothing: the linker has already accepted these files."""
    files = [list(statements(text)) for text in texts]
    taken = {found.name for file in files for found in file if found.linkage}
    chosen: dict[str, Statement] = {}
    for number, file in enumerate(files):
        private = {found.name for found in file if not found.linkage}
        renamed = {name: f"{name}${number}" for name in private & taken}
        taken |= private
        for found in file:
            found = _with_names(found, renamed)
            if found.name not in chosen or _strength(found) > _strength(chosen[found.name]):
                # A variable comes after those whose addresses it starts with, as in its own file.
                chosen.pop(found.name, None)
                chosen[found.name] = found

    headers = [parse_ptx(text) for text in texts]
    major, minor = max(header.version for header in headers)
    target, suffix = max((header.target, header.target_suffix) for header in headers)
    functions = [found for found in chosen.values() if found.is_function]
    return "\n".join(
        [
            f".version {major}.{minor}\n.target sm_{target}{suffix}\n.address_size 64",
            *(f"{_prototype(found)};" for found in functions),
            *(f"{found.head};" for found in chosen.values() if not found.is_function),
            *(f"{found.head}\n{found.body}" for found in functions if found.body),
        ]
    )


def _strength(found: Statement) -> tuple[bool, int]:
    return bool(found.body), _STRENGTHS.get(found.linkage, 2)


def _prototype(function: Statement) -> str:
    """A kernel's directives, such as `.maxntid`, belong to its definition alone."""
    if function.kind == "entry" and ")" in function.head:
        return function.head[: function.head.rindex(")") + 1]
    return function.head


def _with_names(found: Statement, renamed: dict[str, str]) -> Statement:
    def rename(text: str) -> str:
        return _WORD.sub(lambda word: renamed.get(word[0], word[0]), text) if renamed else text

    return replace(found, name=rename(found.name), head=rename(found.head), body=rename(found.body))
