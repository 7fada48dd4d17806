"""LLVM functions, written as text: blocks, variables, structured control flow and liveness."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from .._gil import politely
from .values import Like, Value


class Unit:
    """One LLVM module: the text of each function that it defines or declares."""

    def __init__(self) -> None:
        self.functions: dict[str, str] = {}

    def __str__(self) -> str:
        return "\n".join(self.functions.values())


@dataclass(eq=False, slots=True)
class Block:
    """A basic block. `reads`, `writes` and `live` are sets of variables, one bit each."""

    label: str
    lines: list[str] = field(default_factory=list)
    ending: str = ""
    successors: tuple[Block, ...] = ()
    reads: int = 0
    writes: int = 0
    live: int = 0


class Variable:
    """A mutable integer. LLVM turns it into a machine register."""

    def __init__(self, code: Code, width: int) -> None:
        self.code, self.width, self.index = code, width, len(code.variables)
        code.variables.append(self)
        code.entry.lines.append(f"%v{self.index} = alloca i{width}")

    def get(self) -> Value:
        self.code.block.reads |= 1 << self.index & ~self.code.block.writes
        return self.code.emit(f"i{self.width}", f"load i{self.width}, ptr %v{self.index}")

    def set(self, value: Like) -> None:
        if not isinstance(value, Value):
            value = self.code.integer(int(value), self.width)
        self.code.block.writes |= 1 << self.index
        self.code.do(f"store {value.resize(self.width)}, ptr %v{self.index}")


class Code:
    """A function being written. Instructions go to the end of `block`."""

    def __init__(self, unit: Unit, name: str, parameters: list[str]) -> None:
        self.unit, self.name = unit, name
        self.arguments = [Value(self, type_, f"%a{i}") for i, type_ in enumerate(parameters)]
        self.blocks: list[Block] = []
        self.variables: list[Variable] = []
        self._numbers = itertools.count()
        self.entry = self.block = self.new_block()

    def finish(self, result: str, *, exported: bool = False, inline: bool = False) -> None:
        head = f"{result} @{self.name}({', '.join(map(str, self.arguments))})"
        attributes = "alwaysinline" if inline else "noinline"
        lines = [f"define {'' if exported else 'internal'} {head} nounwind {attributes} {{"]
        for block in politely(self.blocks, every=500):
            lines.append("\n  ".join([f"{block.label}:", *block.lines, block.ending]))
        self.unit.functions[self.name] = "\n".join([*lines, "}"])

    # Instructions

    def do(self, text: str) -> None:
        self.block.lines.append(text)

    def emit(self, type_: str, text: str, signed: bool = False) -> Value:
        name = f"%t{next(self._numbers)}"
        self.block.lines.append(f"{name} = {text}")
        return Value(self, type_, name, signed)

    def integer(self, value: int, width: int = 32) -> Value:
        return Value(self, f"i{width}", str(value % (1 << width)))

    def variable(self, initial: Value) -> Variable:
        variable = Variable(self, initial.width)
        variable.set(initial)
        return variable

    def call(self, result: str, function: str | Value, *arguments: Value) -> Value:
        """Call by address or by name. A name that the unit never defines is the C library's."""
        if isinstance(function, str):
            types = ", ".join(argument.type for argument in arguments)
            self.unit.functions.setdefault(function, f"declare {result} @{function}({types})")
        callee = f"@{function}" if isinstance(function, str) else function.pointer().text
        text = f"call {result} {callee}({', '.join(map(str, arguments))})"
        if result == "void":
            self.do(text)
            return self.integer(0)
        return self.emit(result, text)

    def outlined(self, name: str, result: str, body: Callable[..., Value], *values: Value) -> Value:
        """`body(*values)`, compiled once as a function, to keep a long sequence out of line."""
        if name not in self.unit.functions:
            helper = Code(self.unit, name, [value.type for value in values])
            helper.leave(body(*helper.arguments))
            helper.finish(result)
        return self.call(result, name, *values)

    # Control flow

    def new_block(self) -> Block:
        self.blocks.append(Block(f"b{len(self.blocks)}", ending="unreachable"))
        return self.blocks[-1]

    def _end(self, ending: str, successors: tuple[Block, ...], then: Block | None) -> None:
        self.block.ending, self.block.successors = ending, successors
        self.block = then or self.new_block()

    def jump(self, target: Block, then: Block | None = None) -> None:
        """End the block. Writing goes on in `then`, or in a block that nothing reaches."""
        self._end(f"br label %{target.label}", (target,), then)

    def jump_if(self, condition: Value, target: Block, otherwise: Block | None = None) -> None:
        """Writing goes on where the condition is false."""
        otherwise = otherwise or self.new_block()
        ending = f"br {condition}, label %{target.label}, label %{otherwise.label}"
        self._end(ending, (target, otherwise), otherwise)

    def switch(self, value: Value, cases: Mapping[int, Block]) -> None:
        """Writing goes on where no case matches."""
        default = self.new_block()
        arms = " ".join(f"{value.like(key)}, label %{case.label}" for key, case in cases.items())
        ending = f"switch {value}, label %{default.label} [{arms}]"
        self._end(ending, (default, *cases.values()), default)

    def leave(self, result: Value) -> None:
        self._end(f"ret {result}", (), None)

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        previous, self.block = self.block, block
        yield
        self.block = previous

    @contextmanager
    def when(self, condition: Value, *, rarely: bool = False) -> Iterator[None]:
        test, after = self.block, self.new_block()
        self.jump_if(~condition, after)
        if rarely:
            test.ending += ', !prof !{!"branch_weights", i32 2000, i32 1}'
        yield
        self.jump(after, then=after)

    @contextmanager
    def loop(self, condition: Callable[[], Value]) -> Iterator[None]:
        top, after = self.new_block(), self.new_block()
        self.jump(top, then=top)
        self.jump_if(~condition(), after)
        yield
        self.jump(top, then=after)

    @contextmanager
    def each_below(self, count: Value) -> Iterator[Value]:
        index = self.variable(count.like(0))
        with self.loop(lambda: index.get() < count):
            yield index.get()
            index.set(index.get() + 1)

    @contextmanager
    def each_bit(self, mask: Value) -> Iterator[Value]:
        """Loop over the positions of the set bits, from the lowest."""
        rest = self.variable(mask)
        with self.loop(lambda: rest.get().ne(0)):
            bits = rest.get()
            rest.set(bits & (bits - 1))
            yield bits.count_zeros(leading=False)

    # Liveness

    def find_live_variables(self) -> None:
        """Set each block's `live`: the variables that may be read before they are next written."""
        predecessors: dict[Block, list[Block]] = {block: [] for block in self.blocks}
        for block in politely(self.blocks, every=1000):
            for successor in block.successors:
                predecessors[successor].append(block)
        stale = dict.fromkeys(self.blocks)
        for _ in politely(itertools.count(), every=300):
            if not stale:
                return
            block = stale.popitem()[0]
            live = block.reads
            for successor in block.successors:
                live |= successor.live & ~block.writes
            if live != block.live:
                block.live = live
                stale.update(dict.fromkeys(predecessors[block]))

    def live_in(self, block: Block) -> Iterator[Variable]:
        rest = block.live
        while rest:
            yield self.variables[(rest & -rest).bit_length() - 1]
            rest &= rest - 1
