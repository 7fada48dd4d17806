"""What the driver would say of a kernel once it was loaded, read from the image instead."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

from .._describe import cubin, ptx
from .._describe.errors import CompileError
from .._describe.image import Image, ResourceUsage
from .._describe.info import Dim3
from .._describe.ptx_statements import without_comments

# Records of a cubin's .nv.info section, for all its functions, and of each kernel's own.
_STACK_BYTES, _REGISTERS = 0x12, 0x2F
_MAX_BLOCK, _CLUSTER, _EXPLICIT_CLUSTER = 0x05, 0x3D, 0x3E

_RESERVED_SHARED_BYTES = 1024  # from sm_90 on, a kernel's shared section starts with these


@dataclass(frozen=True, slots=True)
class Resources:
    """`usage` is `None` for PTX that ptxas has not seen."""

    usage: ResourceUsage | None
    max_threads: int | None  # `__launch_bounds__`
    required_cluster: Dim3 | None
    cluster_required: bool


def resources_in(image: Image) -> dict[str, Resources]:
    """By symbol, for every kernel of an image that has been built, and so is well formed."""
    return dict(_in_ptx(image) if image.format == "ptx" else _in_cubin(image.code))


def _in_ptx(image: Image) -> Iterator[tuple[str, Resources]]:
    text = without_comments(image.code.decode())
    for entry in ptx._ENTRY.finditer(text):
        if entry["end"] != "{":
            continue
        directives = entry["directives"]
        bounds = ptx._directive("maxntid", directives)
        cluster = ptx._directive("reqnctapercluster", directives)
        x, y, z, *_ = *cluster, 1, 1, 1
        resources = Resources(
            usage=image.usage.get(entry["name"]),
            max_threads=prod(bounds) if bounds else None,
            required_cluster=(x, y, z) if cluster else None,
            cluster_required=".explicitcluster" in directives,
        )
        yield entry["name"], resources


def _in_cubin(code: bytes) -> Iterator[tuple[str, Resources]]:
    declared = cubin.parse_cubin(code)
    try:
        sections = _sections(code)
        figures = _figures(code, sections)
        for symbol in declared.kernels:
            own = dict(_records(code[sections[f".nv.info.{symbol}"]]))
            shared = sections.get(f".nv.shared.{symbol}", slice(0, 0))
            reserved = _RESERVED_SHARED_BYTES if declared.architecture >= 90 else 0
            usage = ResourceUsage(
                registers=figures[symbol, _REGISTERS],
                shared_bytes=max(shared.stop - shared.start - reserved, 0),
                local_bytes=figures.get((symbol, _STACK_BYTES), 0),
            )
            bounds, cluster = _dim3(own.get(_MAX_BLOCK)), _dim3(own.get(_CLUSTER))
            max_threads = prod(bounds) if bounds else None
            yield symbol, Resources(usage, max_threads, cluster, _EXPLICIT_CLUSTER in own)
    except (struct.error, LookupError, ValueError) as error:
        raise CompileError(
            f"The cubin does not say what its kernels need ({error!r}). Build it again, or check "
            "its source instead."
        ) from error


def _sections(code: bytes) -> dict[str, slice]:
    """Where each lies in the file. Shared memory is not stored, but its section has a size."""
    _, _, _, table, _, _, _, entry_size, count, names_index = cubin._HEADER.unpack_from(code)
    headers = list(cubin._SECTION.iter_unpack(code[table : table + count * entry_size]))
    _, _, names_at, _, _ = headers[names_index]
    return {
        cubin._string(code, names_at + name_at): slice(start, start + size)
        for name_at, _, start, size, _ in headers
    }


def _figures(code: bytes, sections: dict[str, slice]) -> dict[tuple[str, int], int]:
    """The registers and the stack of each function, by its symbol and the record's number."""
    names = code[sections[".strtab"]]
    symbols = list(cubin._SYMBOL.iter_unpack(code[sections[".symtab"]]))
    figures = {}
    for attribute, value in _records(code[sections[".nv.info"]]):
        if attribute in (_REGISTERS, _STACK_BYTES):
            index, figure = struct.unpack("<Ii", value)
            # A recursive function's stack has no bound, which is written as -1.
            figures[cubin._string(names, symbols[index][0]), attribute] = max(figure, 0)
    return figures


def _records(info: bytes) -> Iterator[tuple[int, bytes]]:
    """The attribute and value of every record, including those that are mere flags."""
    at = 0
    while at < len(info):
        form, attribute, size = struct.unpack_from("<BBH", info, at)
        start, at = at + 4, at + 4 + (size if form == cubin._SIZED else 0)
        yield attribute, info[start:at]


def _dim3(value: bytes | None) -> Dim3 | None:
    return None if value is None else struct.unpack("<III", value)
