"""A PTX module, cut into its functions and variables."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

NAME = r"[A-Za-z_$%][\w$]*+"

_COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?(?:\*/|\Z)|"[^"\n]*"', re.DOTALL)
_LINE_DIRECTIVE = re.compile(r"\.(?:version|target|address_size|file|loc)\s[^\n]*")
_PUNCTUATION = re.compile(r"[{};]")
_DECLARATION = re.compile(
    r"\s*+(?:\.(?P<linkage>extern|visible|weak|common)\s++)?"
    r"\.(?P<kind>entry|func|global|const|shared)\b"
    r"(?:\s++|\.align\s++\w++|\.\w++|\((?:[^()]|\([^()]*+\))*+\))*+"
    rf"(?P<name>{NAME})"
)


@dataclass(frozen=True, slots=True)
class Statement:
    """`head` is all of a variable or a prototype but its semicolon, or what precedes a `body`."""

    linkage: str  # "" for a name that only its own file knows
    kind: str  # "entry", "func" or a variable's state space
    name: str
    head: str
    body: str

    @property
    def is_function(self) -> bool:
        return self.kind in ("entry", "func")


def without_comments(text: str) -> str:
    """Strings are emptied too. Lines keep their numbers."""
    return _COMMENT_OR_STRING.sub(_blank, text)


def statements(text: str) -> Iterator[Statement]:
    """The declarations, in order. Debugging information is left out."""
    text = _LINE_DIRECTIVE.sub("", without_comments(text))
    start = opened = depth = 0
    for mark in _PUNCTUATION.finditer(text):
        at = mark.start()
        if mark[0] == "{":
            opened = opened if depth else at
            depth += 1
            continue
        depth -= mark[0] == "}"
        if depth or (mark[0] == "}" and "=" in text[start:opened]):  # an initializer goes on
            continue
        head, body = text[start:at], ""
        if mark[0] == "}":
            head, body = text[start:opened], text[opened : at + 1]
        start = at + 1
        if found := _DECLARATION.match(head):
            yield Statement(
                found["linkage"] or "", found["kind"], found["name"], head.strip(), body
            )


def _blank(match: re.Match[str]) -> str:
    return '""' if match[0][0] == '"' else " " + "\n" * match[0].count("\n")
