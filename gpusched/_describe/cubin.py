"""What a cubin declares. The driver is given no length, so a short one must be caught here."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from .errors import CompileError
from .info import Dim3
from .parameters import CType, Kind, Parameter

_ELF_MAGIC = b"\x7fELF"
_MACHINE_CUDA = 190
_RELOCATABLE = b"\x01\x00"  # the type of an ELF file, which is at its byte 16

_HEADER = struct.Struct("<8xB9xH12xQQI2xHHHHH")
_SEGMENT = struct.Struct("<8xQ16xQ16x")
_SECTION = struct.Struct("<II16xQQI20x")
_SYMBOL = struct.Struct("<IBBH16x")

_SYMBOL_TABLE, _NO_BITS = 2, 8
_OBJECT, _FUNCTION, _CUDA_OBJECT = 1, 2, 13
_LINKAGES = {0: "", 1: "visible"}
_IS_KERNEL = 0x10
_VARIABLE_SECTIONS = (".nv.global", ".nv.global.init", ".nv.constant3")

# The records of a kernel's .nv.info section
_SIZED = 4
_REQUIRED_BLOCK, _PARAMETER, _MAX_CLUSTER_RANK, _LARGE_PARAMETER = 0x10, 0x17, 0x3F, 0x45


@dataclass(frozen=True, slots=True)
class Declaration:
    """What an image says of one kernel."""

    parameters: tuple[Parameter, ...]
    required_block: Dim3 | None
    max_cluster_rank: int | None


@dataclass(frozen=True, slots=True)
class Cubin:
    """The declarations of one cubin. `architecture` is 90 for sm_90."""

    architecture: int
    kernels: dict[str, Declaration]
    variables: tuple[str, ...]
    linkages: dict[str, str]  # of each function and variable, in the words of PTX


class _Section(NamedTuple):
    name: str
    type: int
    data: bytes
    link: int


def parse_cubin(data: bytes) -> Cubin:
    """Read the declarations, having checked that all that the file points to lies within it."""
    if not _ELF_MAGIC.startswith(data[:4]):
        raise CompileError(
            f"This is not a cubin: it starts with {data[:8]!r}, not an ELF header. Build one with "
            "`nvcc -cubin`, or give PTX to from_ptx."
        )
    try:
        return _parse(data)
    except (struct.error, LookupError, ValueError) as error:
        raise CompileError(
            f"The cubin is corrupt ({error}). Build it again, and copy it as binary data."
        ) from error


def is_relocatable(cubin: bytes) -> bool:
    """Whether it must be linked before it can be loaded."""
    return cubin[16:18] == _RELOCATABLE


def _parse(data: bytes) -> Cubin:
    _require(data, 0, _HEADER.size)
    abi, machine, segments_at, sections_at, flags, *tables, names_index = _HEADER.unpack_from(data)
    segment_size, segment_count, section_size, section_count = tables
    if machine != _MACHINE_CUDA or data[4:6] != b"\x02\x01":
        raise CompileError(
            "This ELF file is not a cubin: it is not 64-bit code for an NVIDIA GPU. Build one with "
            "`nvcc -cubin`."
        )
    if section_size != _SECTION.size or (segment_count and segment_size != _SEGMENT.size):
        raise ValueError("its tables have entries of the wrong size")

    segments = _slice(data, segments_at, segment_count * segment_size)
    for start, size in _SEGMENT.iter_unpack(segments):
        _require(data, start, size)
    sections = _sections(data, _slice(data, sections_at, section_count * section_size), names_index)
    by_name = {section.name: section for section in sections}

    kernels, variables, linkages = {}, [], {}
    for name, info, other, section in _symbols(sections):
        binding, kind = divmod(info, 16)
        is_variable = kind in (_OBJECT, _CUDA_OBJECT) and section.name in _VARIABLE_SECTIONS
        if kind == _FUNCTION and other & _IS_KERNEL:
            kernels[name] = _declaration(by_name[f".nv.info.{name}"].data)
        elif is_variable:
            variables.append(name)
        if is_variable or kind == _FUNCTION:
            linkages[name] = _LINKAGES.get(binding, "weak")
    # The architecture moved up a byte in version 8 of the format.
    architecture = (flags >> 8 if abi >= 8 else flags) & 0xFF
    return Cubin(architecture, kernels, tuple(variables), linkages)


def _require(data: bytes, start: int, size: int) -> None:
    if start + size > len(data):
        raise CompileError(
            f"The cubin is truncated: it has {len(data)} bytes but needs at least {start + size}. "
            "Build it or copy it again."
        )


def _slice(data: bytes, start: int, size: int) -> bytes:
    _require(data, start, size)
    return data[start : start + size]


def _string(table: bytes, start: int) -> str:
    return table[start : table.index(b"\0", start)].decode()


def _sections(data: bytes, table: bytes, names_index: int) -> list[_Section]:
    headers = list(_SECTION.iter_unpack(table))
    _, _, start, size, _ = headers[names_index]
    names = _slice(data, start, size)
    sections = []
    for name_at, kind, start, size, link in headers:
        name = _string(names, name_at)
        # Zeroed memory takes no room in the file, and relocatable code has its own types for it.
        unstored = kind == _NO_BITS or name.endswith(".nv.global") or _is_scratch(name)
        sections.append(_Section(name, kind, b"" if unstored else _slice(data, start, size), link))
    return sections


def _is_scratch(section_name: str) -> bool:
    return section_name.replace(".nv.merc", "").startswith((".nv.shared", ".nv.local"))


def _symbols(sections: list[_Section]) -> Iterator[tuple[str, int, int, _Section]]:
    """Each defined symbol's name, binding and type, flags and section."""
    table = next((section for section in sections if section.type == _SYMBOL_TABLE), None)
    if table is None:
        raise ValueError("it has no symbol table")
    names = sections[table.link].data
    for name_at, info, other, index in _SYMBOL.iter_unpack(table.data):
        if 0 < index < len(sections):
            yield _string(names, name_at), info, other, sections[index]


def _declaration(info: bytes) -> Declaration:
    parameters: dict[int, Parameter] = {}
    required_block = max_cluster_rank = None
    for attribute, value in _records(info):
        if attribute in (_PARAMETER, _LARGE_PARAMETER):
            position, offset, packed = struct.unpack("<4xHHI", value)
            size = packed >> 18 if attribute == _PARAMETER else packed & 0xFFFF
            bits = offset | size | 8  # its lowest bit is the most that the alignment need be
            ctype = CType(f"{size}-byte value", Kind.BITS, size, bits & -bits)
            parameters[position] = Parameter(ctype, offset)
        elif attribute == _REQUIRED_BLOCK:
            required_block = struct.unpack("<III", value)
        elif attribute == _MAX_CLUSTER_RANK:
            (max_cluster_rank,) = struct.unpack("<I", value)

    ordered, end = [], 0
    for position in range(len(parameters)):
        parameter = parameters.get(position)
        if parameter is None or parameter.offset < end:
            raise ValueError("a kernel's parameters are missing or overlap")
        ordered.append(parameter)
        end = parameter.offset + parameter.type.size
    return Declaration(tuple(ordered), required_block, max_cluster_rank)


def _records(info: bytes) -> Iterator[tuple[int, bytes]]:
    """The attribute and value of each record that has a length. The others are of no use to us."""
    at = 0
    while at < len(info):
        form, attribute, size = struct.unpack_from("<BBH", info, at)
        at += 4
        if form == _SIZED:
            yield attribute, info[at : at + size]
            at += size
