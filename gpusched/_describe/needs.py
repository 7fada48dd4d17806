"""What a kernel's instructions need of its launch, as far as its PTX tells."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from .ptx_statements import NAME, Statement, statements

_PRINTF = "vprintf"
_CHILD_LAUNCHES = ("__cudaCDP", "cudaLaunchDevice")  # parts of the device runtime's symbols

# Cooperative groups find the grid's barrier through these registers, and trap if there is none.
_BARRIER_REGISTER = re.compile(r"%envreg[12]\b")
_TRAP = re.compile(r"\btrap\s*;")
_WAIT = "griddepcontrol.wait"
_USES_MEMORY = re.compile(r"\b(?:ldu?|st|atom|red|cp|tex|tld4|suld|sust|wmma|multimem)\.(?!param)")
_CLUSTER_SIZE = re.compile(r"%cluster_nctarank|%cluster_nctaid|%is_explicit_cluster")
_RANK_OF_BLOCK = re.compile(r"\bmapa[\w.:]*+\s[^,;]++,[^,;]++,\s*+([%\w]++)")
_WITH_CONSTANT = re.compile(
    r"\b(mov|xor|and|rem)\.[bsu]32\s++(%\w++),(?:[^,;]++,)?\s*+(\d{1,9})\s*+;"
)
_DECLARES_SHARED = re.compile(r"\s\.shared\s")
_SHARED_ACCESS = re.compile(r"(?:ld|st|atom|red)(?:\.\w+)*?\.shared\b")
_INSTRUCTION = re.compile(rf"[\s{{}}]*+(?:({NAME}):(?!:)|(@\S++\s++)?([^;]*+);)")
_CALL = re.compile(rf"\bcall(?:\.uni)?\s*+(?:\([^()]*\)\s*,\s*)?({NAME})")


@dataclass(frozen=True, slots=True)
class CodeNeeds:
    """The defaults are for code that cannot be read, such as a cubin's: its launch is trusted."""

    grid_barrier: bool = False
    least_cluster: int = 1  # in blocks
    must_not_start_early: bool = False  # it uses memory, and has no `griddepcontrol.wait`
    dynamic_shared: bool = False  # every thread uses its `extern __shared__` array
    prints: bool = False
    launches_kernels: bool = False


def needs_of_cubin(cubin: bytes) -> CodeNeeds:
    """All that its symbols tell, which is the same for each of its kernels."""
    return CodeNeeds(
        prints=_PRINTF.encode() in cubin,
        launches_kernels=any(word.encode() in cubin for word in _CHILD_LAUNCHES),
    )


def needs_in(ptx: str, kernels: Iterable[str]) -> dict[str, CodeNeeds]:
    """The needs of each of `kernels`, by symbol, with those of all that it may call."""
    if not any(
        word in ptx
        for word in ("%envreg", "mapa", ".extern .shared", _WAIT, _PRINTF, *_CHILD_LAUNCHES)
    ):
        plain = CodeNeeds(must_not_start_early=bool(_USES_MEMORY.search(ptx)))
        return dict.fromkeys(kernels, plain)
    declared = list(statements(ptx))
    functions = {found.name: found for found in declared if found.body}
    shared = [found for found in declared if found.kind == "shared"]
    return {symbol: _needs(_reachable(symbol, functions), shared) for symbol in kernels}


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


def _needs(bodies: list[str], shared: list[Statement]) -> CodeNeeds:
    """`bodies` starts with the kernel's own, and `shared` has the module's shared variables."""
    code = "".join(bodies)
    # Code that asks how large its cluster is may be right at any size.
    ranks = [] if _CLUSTER_SIZE.search(code) else [rank for b in bodies for rank in _ranks(b)]
    linkages = {found.linkage for found in shared if found.name in code}
    only_dynamic = linkages == {"extern"} and not _DECLARES_SHARED.search(code)
    return CodeNeeds(
        grid_barrier=bool(_BARRIER_REGISTER.search(code) and _TRAP.search(code)),
        least_cluster=max(ranks, default=0) + 1,
        must_not_start_early=_WAIT not in code and bool(_USES_MEMORY.search(code)),
        dynamic_shared=only_dynamic and _always_uses_shared(bodies[0]),
        prints=_PRINTF in code,
        launches_kernels=any(word in code for word in _CHILD_LAUNCHES),
    )


def _ranks(body: str) -> Iterator[int]:
    """Ranks of blocks whose shared memory a function reaches, where its constants tell."""
    operands = set(_RANK_OF_BLOCK.findall(body))
    yield from (int(operand[:9]) for operand in operands if operand.isdecimal())
    for opcode, register, constant in _WITH_CONSTANT.findall(body) if operands else ():
        if register in operands:
            # A mask or a remainder bounds the rank. All that it proves is a second block.
            yield int(constant) if opcode in ("mov", "xor") else min(int(constant), 1)


def _always_uses_shared(body: str) -> bool:
    """Whether no way through a function avoids shared memory."""
    steps = _INSTRUCTION.findall(body)
    labels = {label: at for at, (label, _, _) in enumerate(steps) if label}
    seen, pending = set(), [0]
    while pending:
        at = pending.pop()
        if at >= len(steps):
            return False
        _, guard, instruction = steps[at]
        if at in seen or (_SHARED_ACCESS.match(instruction) and not guard):
            continue
        seen.add(at)
        if instruction.startswith(("ret", "exit", "trap", "brx", "call")):  # a callee may exit
            return False
        if instruction.startswith("bra"):
            pending.append(labels.get(instruction.split()[-1], len(steps)))
        if guard or not instruction.startswith("bra"):
            pending.append(at + 1)
    return any(_SHARED_ACCESS.match(instruction) for _, _, instruction in steps)
