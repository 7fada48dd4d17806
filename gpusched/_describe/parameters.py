"""A kernel's parameters, as the compiler, a signature or an image describes them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import NamedTuple


class Kind(StrEnum):
    """The family of a C type. An enum has the kind of its underlying integer."""

    BOOL = auto()
    INT = auto()
    UINT = auto()
    CHAR = auto()  # plain `char` and `std::byte`: one byte, of either signedness
    FLOAT = auto()
    BFLOAT = auto()
    COMPLEX = auto()
    POINTER = auto()
    STRUCT = auto()
    NARROW_FLOAT = auto()  # as a member only: a float of 16 bits or fewer, named as its dtype is
    FUNCTION = auto()  # as a pointee only
    VOID = auto()  # as a pointee only; incomplete types too
    INTEGER_BITS = auto()  # from PTX: an integer of unknown sign or, at 8 bytes, a pointer
    BITS = auto()  # from an image: only the size is known


UNTYPED = (Kind.BITS, Kind.INTEGER_BITS)


@dataclass(frozen=True, slots=True)
class CType:
    """A C type. A vector such as `float4` has its element's kind, and `size` covers all lanes.

    A struct has those of its `members` that are known, which may be none.
    """

    name: str
    kind: Kind
    size: int
    alignment: int
    lanes: int = 1
    pointee: CType | None = None
    const: bool = False
    members: tuple[Member, ...] = field(default=(), hash=False, repr=False)

    @property
    def is_function_pointer(self) -> bool:
        return self.pointee is not None and self.pointee.kind is Kind.FUNCTION

    def __str__(self) -> str:
        return self.name


class Member(NamedTuple):
    """Members of one type that follow one another, as an array's elements do."""

    offset: int
    type: CType
    length: int = 1


@dataclass(frozen=True, slots=True)
class Parameter:
    """One parameter, and where it lies in the packed arguments.

    `extent` is the number of pointees that a signature states, as written there ("m*k").
    """

    type: CType
    offset: int
    name: str | None = None
    extent: str | None = None

    @property
    def takes_arrays(self) -> bool:
        """Whether it is a pointer, or could be one for all that the image says."""
        if self.type.is_function_pointer:
            return False
        return self.type.kind is Kind.POINTER or (self.type.kind in UNTYPED and self.type.size == 8)

    @property
    def is_const(self) -> bool:
        """Whether it points to `const`, so that its array is only read."""
        return self.type.pointee is not None and self.type.pointee.const


def lay_out(types: Iterable[CType]) -> list[int]:
    """The offset of each of `types` in a kernel's parameter block."""
    offsets, end = [], 0
    for ctype in types:
        offsets.append(end + -end % ctype.alignment)
        end = offsets[-1] + ctype.size
    return offsets
