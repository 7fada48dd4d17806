"""What the functions of one kernel share while they are translated."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto

from .._ptx.syntax import Declaration, Function, Instruction, Module, align, lay_out
from .code import Unit
from .records import SHARED_START

FRAME_ALIGNMENT = 64

# Stack for each thread, beyond one frame of each function. CUDA's default is 1 KiB in all.
_RECURSION_BYTES = 32 * 1024


class Trouble(Enum):
    ACCESS = auto()
    TRAP = auto()
    ASSERTION = auto()
    STACK = auto()
    TARGET = auto()
    PRINTF = auto()


@dataclass(frozen=True, slots=True)
class Site:
    """A place where a thread can fault. An access has a `space` and a `size` too."""

    trouble: Trouble
    instruction: Instruction
    space: str = ""
    size: int = 0


class Program:
    """One kernel and all that it calls. `addresses` places the module's variables and functions."""

    def __init__(
        self,
        module: Module,
        kernel: Function,
        addresses: Mapping[Declaration | Function, int],
        names: Mapping[str, str],
    ) -> None:
        self.name = names.get(kernel.name, kernel.name)  # as the source has it
        self.module, self.kernel, self.addresses = module, kernel, addresses
        self.unit = Unit()
        self.functions = [kernel]
        self.sites: list[Site] = []
        self.argument_offsets, self.argument_bytes = lay_out(kernel.parameters)
        self.shared_end = SHARED_START
        self.dynamic_alignment = 1
        self.frames: dict[Function, tuple[int, int]] = {}  # the bytes of locals, and of saves
        self.spans = 0
        self.prints = self.pauses = self.may_recurse = False
        self._shared: dict[Declaration, int] = {}

    def symbol(self, function: Function) -> str:
        """The function's name in the unit. Asking for it has the function translated."""
        if function not in self.functions:
            self.functions.append(function)
        return f"ptx{self.functions.index(function)}"

    def shared_address(self, variable: Declaration) -> int:
        if variable not in self._shared:
            self._shared[variable] = align(self.shared_end, variable.alignment)
            self.shared_end = self._shared[variable] + variable.size
        return self._shared[variable]

    def stack_sizes(self) -> tuple[int, int]:
        """The bytes of locals and of saves to give each thread."""
        spare = _RECURSION_BYTES if self.may_recurse else 0
        local_bytes, save_bytes = map(sum, zip(*self.frames.values(), strict=True))
        local_bytes += FRAME_ALIGNMENT  # for the arguments of a failed assertion
        return local_bytes + spare, align(save_bytes + spare, FRAME_ALIGNMENT)
