"""One PTX function while it is translated: its operands, its faults, and how it pauses.

It becomes `Status f(Launch*, Thread*, saves, locals)`. To pause, it writes the number of the place
and the registers live there to `saves`, and returns. Called again, it reads them back and goes on.
"""

from __future__ import annotations

from collections import defaultdict

from .._gil import politely
from .._ptx.syntax import (
    WIDTHS,
    Declaration,
    Function,
    Instruction,
    Label,
    Name,
    Number,
    Operand,
    align,
    lay_out,
)
from .._ptx.tokens import encode
from .code import Block, Code, Variable
from .program import FRAME_ALIGNMENT, Program, Site, Trouble
from .records import Launch, Record, Status, Thread, Warp
from .special import ABSENT, read_special
from .values import Value, join


class Refusal(Exception):
    """Valid PTX that this backend does not run. The text names it."""


class Frame(Code):
    """`op` is the instruction being translated.

    No `Value` survives a pause, but for those made here in the entry block. A `Variable` does.
    """

    op: Instruction
    program: Program
    launch: Record
    warp: Record
    lane: Value

    def __init__(self, program: Program, function: Function) -> None:
        super().__init__(program.unit, program.symbol(function), ["i64"] * 4)
        self.program, self.function = program, function
        launch, thread, self.saves, self.locals = self.arguments
        self.launch, self.thread = Record(Launch, launch), Record(Thread, thread)
        self.warp = Record(Warp, self.thread["warp"])
        self.lane = self.thread["lane"]

        # A caller leaves the arguments at the start of the frame, and finds the results there.
        passed = [] if function.is_kernel else function.results + function.parameters
        own = [v for space in ("param", "local") for v in function.variables if v.space == space]
        self.offsets, size = lay_out(passed + own)
        self.local_bytes = align(size + 1, FRAME_ALIGNMENT)
        self.callee_locals = self.locals + self.local_bytes
        self.callee_saves = Value(self, "i64", "%callee_saves")  # defined by `complete`

        # Where address zero of each space lies, and where what this function may touch ends.
        self.windows = {
            "shared": (self.launch["shared"], self.launch["shared_end"]),
            "local": (self.thread["locals"], self.locals + size),
            "param": (self.launch["arguments"], self.integer(program.argument_bytes, 64)),
        }
        self.carry = Variable(self, 1)
        self.labels: defaultdict[Label, Block] = defaultdict(self.new_block)
        self.passed_labels: set[Label] = set()
        self._registers: dict[tuple[Declaration, str], Variable] = {}
        self._pauses: list[tuple[Block, Value, Block]] = []
        self._site, self._address = Variable(self, 32), Variable(self, 64)
        self._ending = Variable(self, 32)
        self._faulted, self._ended = self.new_block(), self.new_block()
        self._start = self.block = self.new_block()

    # Operands

    def find(self, operand: Operand) -> Declaration | Label | Function | None:
        return self.op.scope.find(operand.text) if isinstance(operand, Name) else None

    def register(self, declaration: Declaration, component: str = "") -> Variable:
        key = declaration, component
        if key not in self._registers:
            self._registers[key] = Variable(self, WIDTHS[declaration.type])
        return self._registers[key]

    def _register_named(self, name: Name) -> Variable | None:
        stem, _, component = name.text.partition(".")
        found = self.op.scope.find(stem)
        if isinstance(found, Declaration) and found.space == "reg":
            return self.register(found, component.translate(str.maketrans("rgba", "xyzw")))
        return None

    def elements(self, operand: Operand) -> tuple[Operand, ...]:
        """The parts of `{a, b}` or of a vector register. Anything else is its own one part."""
        found = self.find(operand)
        if isinstance(found, Declaration) and found.space == "reg" and found.lanes > 1:
            return tuple(Name(f"{found.name}.{axis}") for axis in "xyzw"[: found.lanes])
        return operand if isinstance(operand, tuple) else (operand,)

    def read(self, operand: Operand, type_: str) -> Value:
        """An operand's bits, as an integer of this type's width and sign."""
        width, signed = WIDTHS[type_], type_.startswith("s")
        if isinstance(operand, Number):
            value = self.integer(encode(operand, type_), width)
        elif isinstance(operand, tuple):
            value = join([self.read(part, f"b{width // len(operand)}") for part in operand])
        else:
            register = self._register_named(operand)
            value = register.get() if register else self._symbol(operand)
            if operand.offset:
                value += operand.offset
            if operand.negated:
                value = ~value
        return value.resize(width).with_sign(signed)

    def sources(self, *types: str) -> list[Value]:
        """Read all operands but the first. The last of `types`, or `op`'s own, repeats."""
        types = types or (self.op.type,)
        operands = enumerate(self.op.operands[1:])
        return [self.read(operand, types[min(i, len(types) - 1)]) for i, operand in operands]

    def write(self, operand: Operand, value: Value) -> None:
        if isinstance(operand, tuple):
            for part, piece in zip(operand, value.split(value.width // len(operand)), strict=True):
                self.write(part, piece)
        elif operand != Name("_"):
            register = self._register_named(operand) if isinstance(operand, Name) else None
            if register is None:
                raise ValueError("its destination is not a declared register")
            register.set(value.as_bits())

    def _symbol(self, name: Name) -> Value:
        """A special register, or the address of something within its own space."""
        found, program = self.find(name), self.program
        if found is None and (special := read_special(self, name.text)) is not None:
            return special
        if found is None and name.text.startswith("%envreg"):
            raise Refusal(f"a grid sync, or whatever else reads `{name.text}`")
        if found is None and name.text.startswith(ABSENT):
            raise Refusal(f"the register `{name.text}`")
        if found is None or isinstance(found, Label):
            raise ValueError(f"{name.text} is not declared")
        if found in program.addresses:
            return self.integer(program.addresses[found], 64)
        if isinstance(found, Declaration):
            if found in self.offsets:
                return self.locals + self.offsets[found]
            if found in program.argument_offsets:
                return self.integer(program.argument_offsets[found], 64)
            if found.space == "shared" and found.external:
                program.dynamic_alignment = max(program.dynamic_alignment, found.alignment)
                return self.launch["dynamic_start"]
            if found.space == "shared":
                return self.integer(program.shared_address(found))
        raise Refusal(f"`{name.text}`, which this module does not define as memory or code")

    # Faults

    def require(self, condition: Value, site: Site | Trouble, address: Value | None = None) -> None:
        """Fault unless `condition` holds."""
        self._site.set(len(self.program.sites))
        self._address.set(0 if address is None else address)
        self.program.sites.append(site if isinstance(site, Site) else Site(site, self.op))
        self.jump_if(~condition, self._faulted)

    def fail(self, trouble: Trouble, address: Value | None = None) -> None:
        self.require(self.integer(0, 1), trouble, address)

    def heed_stop(self) -> None:
        """Every loop and call passes through this, so that no kernel is endless."""
        self.jump_if(self.launch["stop"].load(32, volatile=True).ne(0), self._faulted)

    # Pausing

    def pause(self, status: Status) -> None:
        """Let other threads run. Translation goes on from where this one resumes."""
        self.program.pauses = True
        resume = self.new_block()
        self.pause_until(resume, self.integer(status))
        self.block = resume

    def pause_until(self, resume: Block, status: Value) -> None:
        save = self.new_block()
        save.successors = (resume,)  # as far as liveness is concerned
        self._pauses.append((save, status, resume))
        self.jump(save)

    def end(self, status: Value) -> None:
        """Leave for good, so that the next call starts from the top."""
        self._ending.set(status)
        self.jump(self._ended)

    def complete(self) -> None:
        """Write the parts that depend on the whole body: saving, restoring and the entry."""
        self.find_live_variables()
        restores, save_bytes = {}, 8
        for number, (save, status, resume) in enumerate(self._pauses, 1):
            restore = restores[number] = self.new_block()
            offset = 8
            for variable in politely(self.live_in(resume), every=30):
                width = max(variable.width, 8)
                with self.inside(save):
                    (self.saves + offset).store(variable.get().resize(width))
                with self.inside(restore):
                    variable.set((self.saves + offset).load(width))
                offset += max(width // 8, 4)
            save_bytes = max(save_bytes, align(offset, 8))
            with self.inside(save):
                self.saves.store(self.integer(number))
                self.leave(status)
            with self.inside(restore):
                self.jump(resume)

        with self.inside(self._ended):
            if restores:
                self.saves.store(self.integer(0))
            self.leave(self._ending.get())
        with self.inside(self._faulted):
            self.launch["fault_site"] = self._site.get()
            self.launch["fault_address"] = self._address.get()
            self.leave(self.integer(Status.FAULTED))

        self.block = self.entry
        self.do(f"{self.callee_saves.text} = add {self.saves}, {save_bytes}")
        # LLVM may assume anything of an unset variable, even that it passes a bounds check.
        for variable in (*self.live_in(self._start), self._site, self._address):
            variable.set(0)
        if not self.function.is_kernel:
            room = self.thread["saves"] + self.launch["saves_size"]
            self.require(self.callee_saves + 8 <= room, Trouble.STACK)
            self.require(self.callee_locals <= self.launch["locals_size"], Trouble.STACK)
        if restores:
            self.switch(self.saves.load(32), restores)
        self.jump(self._start)
        self.program.frames[self.function] = self.local_bytes, save_bytes + 8
        self.finish("i32", inline=self.function.is_kernel)
