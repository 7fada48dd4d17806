"""Joining what a signature declares with what the compiler or the image found."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from .errors import ValidationCode, ValidationError
from .extents import parse_extent
from .parameters import CType, Kind, Parameter

_INTEGERS = (Kind.INT, Kind.UINT, Kind.CHAR)


def reconcile(
    kernel_name: str, declared: tuple[Parameter, ...] | None, found: tuple[Parameter, ...]
) -> tuple[tuple[Parameter, ...], tuple[str, ...]]:
    """Return the parameters to bind and, in words, what cannot be checked about them."""
    parameters = found if declared is None else _merge_all(kernel_name, declared, found)
    unchecked = tuple(
        f"{argument_label(index, parameter)}: {gap}"
        for index, parameter in enumerate(parameters)
        if (gap := _unchecked(parameter))
    )
    return parameters, unchecked


def argument_label(index: int, parameter: Parameter) -> str:
    """How messages refer to a parameter. People count from 1."""
    return f"argument {index + 1}" + (f" ({parameter.name})" if parameter.name else "")


def integer_positions(parameters: Sequence[Parameter]) -> dict[str, int]:
    """The parameters that an extent may name. An unknown type may yet prove to be an integer."""
    return {
        parameter.name: index
        for index, parameter in enumerate(parameters)
        if parameter.name and (_is_integer(parameter.type) or _is_unknown(parameter.type))
    }


def _is_integer(ctype: CType) -> bool:
    return ctype.kind in (*_INTEGERS, Kind.INTEGER_BITS) and ctype.lanes == 1 and ctype.size <= 8


def _is_unknown(ctype: CType) -> bool:
    return ctype.kind is Kind.BITS and ctype.size == 0


def _merge_all(
    kernel_name: str, declared: tuple[Parameter, ...], found: tuple[Parameter, ...]
) -> tuple[Parameter, ...]:
    if len(declared) != len(found):
        raise ValidationError(
            f"{kernel_name}: the signature has {len(declared)} parameters, but the kernel has "
            f"{len(found)}: ({', '.join(p.type.name for p in found)}). Correct the signature.",
            code=ValidationCode.SIGNATURE,
            requested=len(declared),
            limit=len(found),
        )

    merged = []
    for index, (ours, theirs) in enumerate(zip(declared, found, strict=True)):
        ctype = _merge(ours, theirs.type)
        if ctype is None:
            raise _contradiction(kernel_name, argument_label(index, ours), ours.type, theirs.type)
        merged.append(Parameter(ctype, theirs.offset, ours.name or theirs.name, ours.extent))

    integers = integer_positions(merged)
    for parameter in merged:
        if parameter.extent is not None:
            try:
                parse_extent(parameter.extent, integers)
            except ValidationError as error:
                raise ValidationError(f"{kernel_name}: {error}", code=error.code) from None
    return tuple(merged)


def _merge(parameter: Parameter, found: CType) -> CType | None:
    """The better informed of a declared type and a found one, or None if they disagree."""
    declared = parameter.type
    if _is_unknown(declared):
        vague = found.kind in (Kind.BITS, Kind.INTEGER_BITS, Kind.STRUCT)
        return replace(found, name=declared.name) if vague else found
    if declared.pointee is None or found.pointee is None:
        return declared if _agree(declared, found) else None

    ours, theirs = declared.pointee, found.pointee
    if theirs.kind is Kind.FUNCTION:
        return found if ours.kind in (Kind.VOID, Kind.FUNCTION) else None
    if theirs.kind is Kind.VOID:
        return replace(declared, pointee=replace(ours, const=ours.const or theirs.const))
    if ours.const and not theirs.const:
        return None
    if ours.kind is Kind.VOID:
        # The extent of `void x[n]` is in bytes, and must not come to mean anything else.
        return None if ours.name == "void" and parameter.extent else found
    if not _agree(ours, theirs):
        return None
    if theirs.kind is Kind.STRUCT:
        pointee = replace(ours, const=theirs.const, alignment=theirs.alignment)
        return replace(found, pointee=pointee)
    return found


def _agree(declared: CType, found: CType) -> bool:
    if declared.size != found.size:
        return False
    if found.kind is Kind.BITS:
        return True
    if declared.kind is Kind.STRUCT:  # an 8-bit float, which code may also take as a byte
        is_byte = found.kind in (*_INTEGERS, Kind.INTEGER_BITS, Kind.STRUCT)
        narrow = [member for member in found.members if member.type.kind is Kind.NARROW_FLOAT]
        return is_byte and narrow in ([], list(declared.members))
    if found.kind is Kind.STRUCT:
        return _is_struct_in_c(declared)
    if found.kind is Kind.INTEGER_BITS:
        # PTX has no parameter type for a 16-bit float, so compilers pass those as integers too.
        return declared.size == 2 or (
            declared.lanes == 1 and declared.kind in (*_INTEGERS, Kind.BOOL, Kind.POINTER)
        )
    if Kind.CHAR in (declared.kind, found.kind):
        return declared.kind in _INTEGERS and found.kind in _INTEGERS
    return _lanes(declared) == _lanes(found)


def _is_struct_in_c(ctype: CType) -> bool:
    is_half = ctype.kind is Kind.FLOAT and ctype.size == 2
    return is_half or ctype.lanes > 1 or ctype.kind in (Kind.BFLOAT, Kind.COMPLEX)


def _lanes(ctype: CType) -> tuple[Kind, int]:
    """`cuComplex` is another name for `float2`."""
    return (Kind.FLOAT, 2) if ctype.kind is Kind.COMPLEX else (ctype.kind, ctype.lanes)


def _contradiction(kernel_name: str, label: str, declared: CType, found: CType) -> ValidationError:
    def described(ctype: CType) -> str:
        return f"`{ctype}`" + (f" ({ctype.size} bytes)" if declared.size != found.size else "")

    advice = "Correct the signature"
    if declared.pointee and found.pointee and declared.pointee.const > found.pointee.const:
        advice += ", and pass read(x) if the kernel only reads it"
    return ValidationError(
        f"{kernel_name}: the signature gives {label} as {described(declared)}, but the kernel "
        f"takes {described(found)}. {advice}.",
        code=ValidationCode.SIGNATURE,
        requested=declared.name,
        limit=found.name,
    )


def _unchecked(parameter: Parameter) -> str | None:
    ctype, pointee = parameter.type, parameter.type.pointee
    if ctype.kind is Kind.BITS:
        return f"its type; only its size, {ctype.size} bytes, is known"
    if ctype.kind is Kind.INTEGER_BITS and ctype.size == 8:
        return "whether it is an integer or a pointer, and to what"
    if ctype.kind is Kind.INTEGER_BITS:
        return "whether it is signed"
    if ctype.kind is Kind.STRUCT and not _has_known_members(ctype):
        return f"its fields; only its size, {ctype.size} bytes, is known"
    if pointee and pointee.kind is Kind.STRUCT and not _has_known_members(pointee):
        return f"the fields of its elements; only their size, {pointee.size} bytes, is known"
    if pointee and pointee.kind is Kind.VOID:
        counted = "; its extent is counted in bytes" if parameter.extent else ""
        return f"the type and alignment of its elements{counted}"
    return None


def _has_known_members(struct: CType) -> bool:
    if not struct.members:
        return False
    offset, last, length = struct.members[-1]
    return struct.size - (offset + length * last.size) < struct.alignment and all(
        member.type.kind is not Kind.STRUCT or _has_known_members(member.type)
        for member in struct.members
    )
