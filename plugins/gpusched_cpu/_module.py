"""A loaded module: its variables, and the kernels compiled from it so far."""

from __future__ import annotations

import ctypes
import threading
from dataclasses import dataclass

from gpusched import CompileError, GpuSchedError, UnsupportedFeature
from gpusched.backend import Image

from ._gil import politely
from ._instructions import translate
from ._jit import MachineCode
from ._lower.blocks import KERNEL_ENTRY, define_entry
from ._lower.program import Program
from ._memory import MEMORY, Allocation
from ._ptx.parser import parse
from ._ptx.syntax import WIDTHS, Declaration, Function, Name, Number
from ._ptx.tokens import encode


@dataclass(frozen=True, slots=True)
class CompiledKernel:
    program: Program
    code: MachineCode
    variables: dict[str, Allocation]  # by their names in the source


class LoadedModule:
    """Kernels are compiled one by one, so one that cannot run here does not bar its neighbours."""

    def __init__(self, image: Image, device: int) -> None:
        if image.format != "ptx":
            raise UnsupportedFeature(
                "The cpu backend cannot run a cubin. Give it the kernel's CUDA C++ or PTX."
            )
        self.image = image
        self.syntax = parse(image.code.decode(errors="replace"))
        self.variables: dict[str, Allocation] = {}
        self._allocations: list[Allocation] = []
        self._kernels: dict[str, CompiledKernel] = {}
        self._lock = threading.Lock()
        # A function's address is a token that no memory has.
        self._addresses: dict[Declaration | Function, int] = {
            function: 16 * number
            for number, function in enumerate(self.syntax.functions.values(), 1)
        }
        try:
            for variable in self.syntax.variables:
                allocation = self.variables[variable.name] = MEMORY.allocate(variable.size, device)
                self._allocations.append(allocation)
                self._addresses[variable] = allocation.address
            for variable in self.syntax.variables:
                self._initialize(variable)
        except GpuSchedError:
            self.close()
            raise

    def _initialize(self, variable: Declaration) -> None:
        size = WIDTHS[variable.type] // 8
        data = b"".join(
            (self._bits(item, variable.type) % (1 << 8 * size)).to_bytes(size, "little")
            for item in politely(variable.initial, every=500)
        )
        if len(data) > variable.size:
            raise CompileError(f"The PTX variable {variable.name} has too many initial values.")
        ctypes.memmove(self._addresses[variable], data, len(data))

    def _bits(self, item: Name | Number, type_: str) -> int:
        if isinstance(item, Number):
            try:
                return encode(item, type_)
            except (OverflowError, KeyError):
                raise CompileError(f"{item.value} cannot initialize a PTX .{type_}.") from None
        found = self.syntax.scope.find(item.text)
        if not isinstance(found, Declaration | Function) or found not in self._addresses:
            raise UnsupportedFeature(
                f"The cpu backend cannot take the address of `{self._name(item.text)}`, which "
                "this module does not define in global or constant memory."
            )
        return self._addresses[found] + item.offset >> 8 * (item.byte or 0)

    def kernel(self, symbol: str) -> CompiledKernel:
        functions = self.syntax.functions
        names = [name for name, f in functions.items() if f.is_kernel and f.body is not None]
        if symbol not in names:
            raise CompileError(
                f"The module has no kernel {symbol}. Its kernels: {', '.join(names) or 'none'}."
            )
        with self._lock:
            if symbol not in self._kernels:
                program = Program(self.syntax, functions[symbol], self._addresses, self.image.names)
                translate(program)
                define_entry(program)
                code = MachineCode(str(program.unit), KERNEL_ENTRY)
                program.unit.functions.clear()
                variables = {self._name(name): at for name, at in self.variables.items()}
                self._kernels[symbol] = CompiledKernel(program, code, variables)
            return self._kernels[symbol]

    def _name(self, symbol: str) -> str:
        return self.image.names.get(symbol, symbol)

    def drop_code(self) -> None:
        with self._lock:
            while self._kernels:
                self._kernels.popitem()[1].code.close()

    def close(self) -> None:
        self.drop_code()
        while self._allocations:
            MEMORY.free(self._allocations.pop())
