"""Which of the user's headers a compile may read, so that the cache can be keyed on them."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

_MOST_BYTES = 64 << 20

_BLANK = rb"(?:[ \t]|/\*[^\n]{0,200}?\*/)*+"
_INCLUDE = re.compile(
    rb"(?:#%b(?:include_next|include|embed)\b|__has_include(?:_next)?%b\()%b"
    rb'(?:["<](?P<name>[^">\n]{1,4096})[">]|(?P<macro>\w))' % (_BLANK, _BLANK, _BLANK)
)
_COMMENT_LINE = re.compile(rb"^[ \t]*//[^\n]*", re.MULTILINE)
_CLOCK = re.compile(rb"__(?:DATE|TIME|TIMESTAMP)__")


def fingerprint(code: bytes, folder: Path, options: Sequence[str]) -> dict[str, str] | None:
    """A digest of each header that `code`, which lies in `folder`, might reach outside the toolkit.

    Conditions are ignored and every match on the search path is taken, so it errs towards too many.
    `None` means that the result cannot be known beforehand, as when a macro names a header.
    """
    search = [Path(value).absolute() for value in _values(options, "-I", "--include-path")]
    first = _values(options, "-include", "--pre-include")
    preamble = "".join(f'#include "{name}"\n' for name in first) + " ".join(options)
    pending = [(code, folder), (os.fsencode(preamble), Path())]

    digests: dict[str, str] = {}
    visited: set[Path] = set()
    budget = _MOST_BYTES
    try:
        while pending:
            text, beside = pending.pop()
            names = _included(text)
            if names is None:
                return None
            for path in [place / name for name in names for place in (beside, folder, *search)]:
                if not path.is_file():
                    continue
                # "../x.h" reaches one file by endless names.
                path = path.parent.resolve() / path.name
                if path in visited:
                    continue
                visited.add(path)
                budget -= path.stat().st_size
                if budget < 0:
                    return None
                header = path.read_bytes()
                digests[str(path)] = hashlib.sha256(header).hexdigest()
                pending.append((header, path.parent))
    except (OSError, ValueError):
        return None
    return digests


def _included(text: bytes) -> list[str] | None:
    text = _COMMENT_LINE.sub(b"", text.replace(b"\\\r\n", b"").replace(b"\\\n", b""))
    found = list(_INCLUDE.finditer(text))
    if any(include["macro"] for include in found) or _CLOCK.search(text):
        return None
    return [os.fsdecode(include["name"]) for include in found]


def _values(options: Sequence[str], short: str, long: str) -> Iterator[str]:
    """The values of an option, in each of the ways that NVRTC lets it be written."""
    remaining = (option.strip() for option in options)
    for option in remaining:
        if option in (short, long):
            yield next(remaining, "")
        elif found := re.fullmatch(rf"(?:{long}|{short})[=\s]*(.*)", option):
            yield found[1].strip('"')
