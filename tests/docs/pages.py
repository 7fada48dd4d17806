"""Reading the manual."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]

FENCED = re.compile(r"(?ms)^(?:<!-- ([^\n]*) -->\n)?```(\w*)\n(.*?)^```$")


class Block(NamedTuple):
    marker: str | None  # the comment on the line before it
    language: str
    code: str
    line: int


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page):
    text = read(page)
    return [
        Block(*found.groups(), line=text.count("\n", 0, found.start(3)) + 1)
        for found in FENCED.finditer(text)
    ]


def prose(page):
    return FENCED.sub("", read(page))


def section(page, heading):
    """The text under a second-level heading."""
    return prose(page).split(f"\n## {heading}\n")[1].partition("\n## ")[0]


def names_in(text):
    """The last part of each dotted name that begins a piece of inline code."""
    pieces = re.findall(r"`([^`]+)`", text)
    return {re.match(r"[\w.]*", piece)[0].rpartition(".")[2] for piece in pieces}
