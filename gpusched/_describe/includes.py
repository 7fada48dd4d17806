"""Which of the user's headers a compile may read, so that a change in them is noticed."""

from __future__ import annotations

import codecs
import hashlib
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

_MOST_BYTES = 64 << 20
_FOLDER_OPTIONS = ("-I", "--include-path"), ("-isystem", "--system-include")

_BLANK = rb"(?:[ \t]|/\*[^\n]{0,200}?\*/)*+"
_INCLUDE = re.compile(
    rb"(?:#%b(?:include_next|include|embed)\b|__has_include(?:_next)?%b\()%b"
    rb'(?:["<](?P<name>[^">\n]{1,4096})[">]|\w)' % (_BLANK, _BLANK, _BLANK)
)
_NAMING_MACRO = re.compile(rb'(?:#[ \t]*define[ \t]+\w++[ \t]+|-D ?\w++=)["<]([^">\n]{1,4096})[">]')
_COMMENT_LINE = re.compile(rb"^[ \t]*//[^\n]*", re.MULTILINE)
_HEADER_SUFFIX = re.compile(rb"\.(?:h|hh|hpp|hxx|cuh?|inc|inl)$")
_CLOCK = re.compile(rb"__(?:DATE|TIME|TIMESTAMP)__")


@dataclass(slots=True)
class Headers:
    """The headers outside the toolkit that some code might reach.

    Conditions are ignored and every match on the search path is taken, so it errs towards too many.
    `complete` is false if the code depends on more, as when a macro names a header.
    """

    contents: dict[Path, bytes] = field(default_factory=dict)
    by_name: dict[str, set[Path]] = field(default_factory=dict)
    edited_at: dict[Path, int] = field(default_factory=dict)
    complete: bool = True

    def digests(self) -> dict[str, str]:
        return {str(path): hashlib.sha256(text).hexdigest() for path, text in self.contents.items()}

    def stand_ins(self) -> dict[str, bytes]:
        """Headers to give NVRTC from memory, because it refuses a file that starts with a BOM."""
        stand_ins = {}
        for name, (path, *namesakes) in self.by_name.items():
            text = self.contents.get(path, b"")
            if text.startswith(codecs.BOM_UTF8) and not namesakes:
                # Under its full path it finds its neighbours, and `#pragma once` knows it again.
                stand_ins[name] = b'#include "%b"\n' % bytes(path)
                stand_ins[str(path)] = text.removeprefix(codecs.BOM_UTF8)
        return stand_ins


def scan(code: bytes, folder: Path, options: Sequence[str]) -> Headers:
    """Follow the includes of `code`, which lies in `folder` and is compiled with `options`."""
    search = [Path(value) for names in _FOLDER_OPTIONS for value in option_values(options, *names)]
    first = option_values(options, "-include", "--pre-include")
    preamble = "".join(f'#include "{name}"\n' for name in first) + " ".join(options)
    pending = [(code, folder), (os.fsencode(preamble), Path())]

    headers = Headers()
    budget = _MOST_BYTES
    tried: set[tuple[Path, str]] = set()
    try:
        while pending:
            text, beside = pending.pop()
            names, complete = _included(text)
            headers.complete &= complete
            for name, path in _matches(names, [beside, folder, *search], tried):
                headers.by_name.setdefault(name, set()).add(path)
                if path in headers.contents:
                    continue
                status = path.stat()
                budget -= status.st_size
                if budget < 0:
                    raise OSError("there is too much to read")
                headers.contents[path] = path.read_bytes()
                headers.edited_at[path] = status.st_mtime_ns
                pending.append((headers.contents[path], path.parent))
    except OSError:
        headers.complete = False
    return headers


def _included(text: bytes) -> tuple[list[str], bool]:
    """The headers that `text` may name, and whether they are all that it depends on."""
    text = _COMMENT_LINE.sub(b"", text.replace(b"\\\r\n", b"").replace(b"\\\n", b""))
    names = [include["name"] for include in _INCLUDE.finditer(text)]
    complete = all(names) and not _CLOCK.search(text)
    names += (name for name in _NAMING_MACRO.findall(text) if _HEADER_SUFFIX.search(name))
    return [os.fsdecode(name) for name in names if name], complete


def _matches(
    names: Sequence[str], folders: Sequence[Path], tried: set[tuple[Path, str]]
) -> Iterator[tuple[str, Path]]:
    for name, folder in itertools.product(names, folders):
        if (folder, name) not in tried:
            tried.add((folder, name))
            if os.path.isfile(path := folder / name):
                # Resolved, because "../x.h" reaches one file by endless names.
                yield name, path.parent.resolve() / path.name


def option_values(options: Sequence[str], short: str, long: str) -> Iterator[str]:
    """The values of an option, in each of the ways that the compilers let it be written."""
    remaining = (option.strip() for option in options)
    for option in remaining:
        if option in (short, long):
            yield next(remaining, "")
        elif found := re.fullmatch(rf"(?:{long}|{short})[=\s]*(.*)", option):
            yield found[1].strip('"')
