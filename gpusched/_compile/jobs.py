"""What NVRTC and nvcc have in common: a source, compiled with some name expressions."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Protocol

from .cache import Output

NAME_MAP = "__nv_name_map"  # the file that name expressions are said to be in
OUR_PREFIX = "__gpusched"  # of all that is added to a source


class Rejected(Exception):
    """A compiler refused its input. `blamed` has the name expressions that it found fault with."""

    def __init__(self, log: str, blamed: Collection[str] = ()) -> None:
        super().__init__(log)
        self.log = log
        self.blamed = blamed


class Job(Protocol):
    def compile(self, expressions: Sequence[str], *, reflecting: bool) -> Output:
        """Compile, and find the symbol of each expression. Raises `Rejected`.

        With `reflecting`, the expressions may include those of `reflection.probe`.
        """
        ...


def without_our_code(log: str) -> str:
    """Warnings are set apart by blank lines."""
    paragraphs = log.split("\n\n")
    return "\n\n".join(
        text
        for text in paragraphs
        if text.startswith("ptxas") or (OUR_PREFIX not in text and NAME_MAP not in text)
    )
