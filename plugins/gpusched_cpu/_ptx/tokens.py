"""A cursor over the words of PTX, and the literals among them."""

from __future__ import annotations

import re
import struct

from gpusched import CompileError, Diagnostic

from .._gil import politely
from .syntax import WIDTHS, Number

_TOKEN = re.compile(
    r"""
      (?P<blank> (?: \s+ | //[^\n]* | /\*.*?\*/ | \.(?:loc|file)\b[^\n]* )+ )
    | "(?:[^"\\]|\\.)*"
    | 0[xXfFdDbB][0-9a-fA-F]+U? | \d+\.?\d*(?:[eE][-+]?\d+)?U?
    | \.\w+
    | [%$\w](?:[\w$.]|::)*
    | .
    """,
    re.VERBOSE | re.DOTALL,
)


def malformed(line: int, problem: str) -> CompileError:
    """The error for PTX that makes no sense. Where ptxas is installed, it objects first."""
    message = f"PTX line {line}: {problem}."
    return CompileError(
        message, log=message, diagnostics=(Diagnostic("error", problem, line=line),)
    )


class Tokens:
    """`next` is the word that `take` will return, and is empty at the end."""

    def __init__(self, text: str) -> None:
        self._matches = politely(_TOKEN.finditer(text), every=500)
        self.line = 1
        self._advance()

    def _advance(self) -> None:
        for match in self._matches:
            if not match.lastgroup:
                self.next: str = match[0]
                return
            self.line += match[0].count("\n")
        self.next = ""

    def take(self) -> str:
        token = self.next
        if not token:
            raise malformed(self.line, "the text ends too soon")
        self._advance()
        return token

    def accept(self, token: str) -> bool:
        found = self.next == token
        if found:
            self._advance()
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise malformed(self.line, f"expected {token!r}, not {self.next!r}")

    def skip_past(self, token: str) -> None:
        while self.take() != token:
            pass

    def number(self) -> Number:
        text = self.take().lower().removesuffix("u")
        try:
            if text.startswith(("0f", "0d")):
                raw = bytes.fromhex(text[2:])
                (value,) = struct.unpack(f">{text[1]}", raw)
                return Number(value, int.from_bytes(raw), 8 * len(raw))
            if text.startswith(("0x", "0b")):
                return Number(int(text, 0))
            if text.isdigit():
                return Number(int(text, 8 if text.startswith("0") else 10))
            return Number(float(text))
        except (ValueError, struct.error):
            raise malformed(self.line, f"expected a number, not {text!r}") from None

    def integer(self) -> int:
        return int(self.number().value)


def encode(number: Number, type_: str) -> int:
    """The bits of a literal, as an operand or an initializer of this type."""
    width = WIDTHS[type_]
    if number.bits is not None and number.width == width:
        return number.bits
    if type_ in ("f32", "f64") or isinstance(number.value, float):
        return int.from_bytes(struct.pack({16: ">e", 32: ">f", 64: ">d"}[width], number.value))
    return int(number.value != 0) if type_ == "pred" else number.value % (1 << width)
