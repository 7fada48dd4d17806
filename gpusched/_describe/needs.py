"""What a kernel's instructions need of its launch, as far as its PTX tells."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from .ptx_statements import NAME, Statement, statements

PRINTF = "vprintf"

# Cooperative groups find the grid's barrier through these registers, and trap if there is none.
_BARRIER_REGISTER = re.compile(r"%envreg[12]\b")
_TRAP = re.compile(r"\btrap\s*;")
_WAIT = "griddepcontrol.wait"
_CLUSTER_SIZE = re.compile(r"%cluster_nctarank|%cluster_nctaid|%is_explicit_cluster")
_RANK_OF_BLOCK = re.compile(r"\bmapa[\w.:]*+\s[^,;]++,[^,;]++,\s*+([%\w]++)")
_WITH_CONSTANT = re.compile(
    r"\b(mov|xor|and|rem)\.[bsu]32\s++(%\w++),(?:[^,;]++,)?\s*+(\d{1,9})\s*+;"
)
_CALL = re.compile(rf"\bcall(?:\.uni)?\s*+(?:\([^()]*\)\s*,\s*)?({NAME})")


@dataclass(frozen=True, slots=True)
class CodeNeeds:
    """The defaults are for code that cannot be read, such as a cubin's: its launch is trusted."""

    grid_barrier: bool = False
    least_cluster: int = 1  # in blocks
    never_waits: bool = False  # it has no `griddepcontrol.wait`, so it must not start early
    prints: bool = False


def needs_in(ptx: str, kernels: Iterable[str]) -> dict[str, CodeNeeds]:
    """The needs of each of `kernels`, by symbol, with those of all that it may call."""
    if not any(word in ptx for word in ("%envreg", "mapa", _WAIT, PRINTF)):
        return dict.fromkeys(kernels, CodeNeeds(never_waits=True))
    functions = {found.name: found for found in statements(ptx) if found.body}
    return {symbol: _needs(_reachable(symbol, functions)) for symbol in kernels}


def _reachable(kernel: str, functions: dict[str, Statement]) -> list[str]:
    bodies, pending = {}, [kernel]
    while pending:
        name = pending.pop()
        if name in bodies:
            continue
        if name in functions:
            bodies[name] = functions[name].body
            pending += _CALL.findall(bodies[name])
        elif name.startswith("%"):  # a call through a pointer may lead to any function
            bodies[name] = ""
            pending += [other for other, found in functions.items() if found.kind == "func"]
    return list(bodies.values())


def _needs(bodies: list[str]) -> CodeNeeds:
    code = "".join(bodies)
    # Code that asks how large its cluster is may be right at any size.
    ranks = [] if _CLUSTER_SIZE.search(code) else [rank for b in bodies for rank in _ranks(b)]
    return CodeNeeds(
        grid_barrier=bool(_BARRIER_REGISTER.search(code) and _TRAP.search(code)),
        least_cluster=max(ranks, default=0) + 1,
        never_waits=_WAIT not in code,
        prints=PRINTF in code,
    )


def _ranks(body: str) -> Iterator[int]:
    """Ranks of blocks whose shared memory a function reaches, where its constants tell."""
    operands = set(_RANK_OF_BLOCK.findall(body))
    yield from (int(operand[:9]) for operand in operands if operand.isdecimal())
    for opcode, register, constant in _WITH_CONSTANT.findall(body) if operands else ():
        if register in operands:
            # A mask or a remainder bounds the rank. All that it proves is a second block.
            yield int(constant) if opcode in ("mov", "xor") else min(int(constant), 1)
