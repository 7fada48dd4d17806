"""CUDA's `printf`, whose arguments come packed in a buffer, each aligned to its own size."""

from __future__ import annotations

import ctypes
import re
import struct
from collections.abc import Callable
from typing import Any

from ._ptx.syntax import align

_CONVERSION = re.compile(r"%([-+ #0]*)(\*|\d*)(\.\*|\.\d*|)(hh?|ll?|[zjt]|)([%cdiouxXpeEfFgGaAs])")
_LONGEST_FIELD = 1 << 16

_snprintf = ctypes.CDLL(None).snprintf
_snprintf.argtypes = ctypes.c_char_p, ctypes.c_size_t, ctypes.c_char_p  # the rest are variadic


def format_message(
    template: int, values: int, read: Callable[[int, int], bytes], read_text: Callable[[int], str]
) -> tuple[str, int]:
    """Return the text and the number of arguments used. A bad address raises `LookupError`."""
    offset = count = 0

    def take(code: str) -> Any:
        nonlocal offset, count
        size = struct.calcsize(code)
        start = align(offset, size)
        offset, count = start + size, count + 1
        return struct.unpack(code, read(values + start, size).ljust(size, b"\0"))[0]

    def convert(match: re.Match[str]) -> str:
        flags, width, precision, length, kind = match.groups()
        if kind == "%":
            return "%"
        width = str(take("i")) if width == "*" else width
        if precision == ".*":
            digits = take("i")
            precision = f".{digits}" if digits >= 0 else ""
        value: object
        if kind == "s":
            address = take("Q")
            length, value = "", (read_text(address) if address else "(null)").encode()
        elif kind in "eEfFgGaA":
            length, value = "", ctypes.c_double(take("d"))
        elif kind == "p" or (kind != "c" and length not in ("", "h", "hh")):
            length, value = "" if kind == "p" else "ll", ctypes.c_int64(take("q"))
        else:
            length, value = "" if kind == "c" else length, ctypes.c_int32(take("i"))
        # The C library sees one conversion that was rebuilt here, never the kernel's own text.
        field = ctypes.create_string_buffer(_LONGEST_FIELD)
        _snprintf(field, len(field), f"%{flags}{width}{precision}{length}{kind}".encode(), value)
        return field.value.decode(errors="replace")

    return _CONVERSION.sub(convert, read_text(template)), count
