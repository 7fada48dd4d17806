"""What PTX text declares: its version, its target, its kernels and its variables."""

from __future__ import annotations

import re
from dataclasses import dataclass

from .cubin import Declaration
from .errors import CompileError, Diagnostic, require_instance
from .info import DeviceInfo
from .parameters import CType, Kind, Parameter
from .ptx_statements import NAME, without_comments

# Every device runs PTX written for an earlier one. Each target comes with a version of PTX that
# any CUDA 12 or later driver for such a device reads.
_TARGETS = {
    **dict.fromkeys((50, 60, 70, 75, 80, 86, 89, 90), "8.0"),
    100: "8.6",
    120: "8.7",
}

_NUMBER = r"(?:0[xX][0-9a-fA-F]{1,8}|0[bB][01]{1,32}|0[0-7]{0,11}|[1-9][0-9]{0,9})(?![0-9])"
_HEADER = re.compile(
    r"\.version\s+(\d{1,3})\.(\d{1,3})\s+\.target\s[\w\s,]{0,80}?(?:sm|compute)_(\d{2,3})([af]?)"
)
_ENTRY = re.compile(
    rf"\.entry\s+(?P<name>{NAME})\s*+(?:\((?P<parameters>[^()]*+)\))?"
    r'(?P<directives>(?:\.pragma[\s",]*+;|(?!\.entry\b)[^{;()])*+)(?P<end>.?)'
)
_PARAMETER = re.compile(
    rf"\s*\.param(?P<words>(?:\s*\.align\s+{_NUMBER}|\s*\.\w++)++)\s+{NAME}"
    rf"\s*(?:\[\s*(?P<count>{_NUMBER})\s*\]\s*)?"
)
_VARIABLE = re.compile(
    r"\.(?<![\w$:]\.)(?:global|const)\s*"
    r"(?:\.attribute\s*\([^;]{0,80}?\)+\s*|\.align\s+\w++\s*|\.\w++\s*){1,8}+"
    rf"(?P<names>{NAME}[^;=()]{{0,4096}}+)[;=]"
)
_SCALAR = re.compile(r"\.(b|u|s|f|bf)(8|16|32|64|128)(x2)?\b")

_VOID = CType("void", Kind.VOID, 0, 1)


@dataclass(frozen=True, slots=True)
class Ptx:
    """The declarations of one PTX module. For sm_90a, `target` is 90 and its suffix is "a"."""

    version: tuple[int, int]
    target: int
    target_suffix: str
    kernels: dict[str, Declaration]
    variables: tuple[str, ...]


def ptx_header(device_info: DeviceInfo) -> str:
    """The first three lines of a PTX module that loads on this device and on every later one."""
    require_instance(device_info, DeviceInfo, "device_info", "Pass sched.device_info.")
    major, minor = device_info.compute_capability
    target = max((known for known in _TARGETS if known <= major * 10 + minor), default=50)
    return f".version {_TARGETS[target]}\n.target sm_{target}\n.address_size 64\n"


def cuda_version_for(ptx_version: tuple[int, int]) -> int:
    """The first CUDA that can read this version of PTX, as 12080 for 12.8."""
    major, minor = ptx_version
    if major == 8 and minor > 5:  # CUDA 12.6 brought no new PTX
        minor += 1
    return (major + 4) * 1000 + minor * 10


def parse_ptx(text: str, parameter_base: int = 0) -> Ptx:
    """Read the declarations. Whether the instructions make sense is for ptxas to say.

    Parameters are aligned in the device's constant bank, where they start at `parameter_base`.
    """
    text = without_comments(text)
    header = _HEADER.search(text)
    if header is None:
        raise _error(
            "PTX must begin with .version and .target lines. gpusched.ptx_header(device_info) "
            "gives them; for C++ use Kernel(source, name), and for a file from_file",
            line=1,
        )
    kernels = {}
    for entry in _ENTRY.finditer(text):
        if entry["end"] == ";":  # only a declaration
            continue
        try:
            kernels[entry["name"]] = _declaration(entry, parameter_base)
        except ValueError as error:
            line = text.count("\n", 0, entry.start()) + 1
            raise _error(f"{entry['name']} {error}", line=line, kernel=entry["name"]) from None

    variables = [
        name
        for declared in _VARIABLE.finditer(text)
        for name in re.findall(rf"(?:^|,)\s*({NAME})", declared["names"])
    ]
    major, minor, target = map(int, header.group(1, 2, 3))
    return Ptx((major, minor), target, header[4], kernels, tuple(variables))


def _error(message: str, *, line: int, kernel: str | None = None) -> CompileError:
    diagnostic = Diagnostic("error", message, kernel=kernel, line=line)
    return CompileError(f"PTX, line {line}: {message}.", diagnostics=(diagnostic,))


def _integer(literal: str) -> int:
    return int(literal, 8) if literal.isdigit() and literal[0] == "0" else int(literal, 0)


def _declaration(entry: re.Match[str], parameter_base: int) -> Declaration:
    if entry["end"] != "{":
        raise ValueError("has no body. Check its parentheses, and that the text is complete")
    listed = (entry["parameters"] or "").strip()
    parameters, end = [], 0
    for text in listed.split(",") if listed else ():
        ctype = _parameter_type(text)
        offset = end + -(parameter_base + end) % ctype.alignment
        parameters.append(Parameter(ctype, offset))
        end = offset + ctype.size

    block = _directive("reqntid", entry["directives"])
    rank = _directive("maxclusterrank", entry["directives"])
    x, y, z, *_ = *block, 1, 1, 1
    return Declaration(tuple(parameters), (x, y, z) if block else None, rank[0] if rank else None)


def _directive(name: str, directives: str) -> list[int]:
    found = re.search(rf"\.{name}\s+({_NUMBER}(?:\s*,\s*{_NUMBER}){{0,2}})", directives)
    return [_integer(number.strip()) for number in found[1].split(",")] if found else []


def _parameter_type(text: str) -> CType:
    parameter = _PARAMETER.fullmatch(text)
    # After `.ptr`, an alignment is that of the pointee.
    own, pointer, _ = parameter["words"].partition(".ptr") if parameter else ("", "", "")
    if handle := re.search(r"\.(?:tex|surf|sampler)ref", own):
        return CType(handle[0], Kind.BITS, 8, 8)
    scalar = _SCALAR.search(own)
    if parameter is None or scalar is None:
        raise ValueError(
            f"has a parameter that cannot be read, {' '.join(text.split())[:80]!r}. "
            "Write it as in `.param .u64 x`, with commas between parameters"
        )
    name, family, size = scalar[0], scalar[1], int(scalar[2]) // 8 * (2 if scalar[3] else 1)
    stated = re.search(rf"\.align\s+({_NUMBER})", own)
    alignment = max(size, _integer(stated[1]) if stated else 1)

    if parameter["count"]:
        count = _integer(parameter["count"])
        return CType(f"{name}[{count}]", Kind.BITS, size * count, alignment)
    if pointer:
        return CType("void*", Kind.POINTER, size, alignment, pointee=_VOID)
    if family == "f" and not scalar[3]:
        return CType(name, Kind.FLOAT, size, alignment)
    # LLVM declares every scalar as .b32 or the like, floats included.
    return CType(name, Kind.INTEGER_BITS if family in ("u", "s") else Kind.BITS, size, alignment)
