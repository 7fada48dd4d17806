"""The grammar of PTX. Which instructions can run is decided later, one kernel at a time."""

from __future__ import annotations

import math
import re
from dataclasses import replace

from gpusched import UnsupportedFeature

from .syntax import (
    WIDTHS,
    Declaration,
    Function,
    Instruction,
    Label,
    Module,
    Name,
    Number,
    Operand,
    Scope,
)
from .tokens import Tokens, malformed

_SPACES = (".reg", ".param", ".local", ".shared", ".global", ".const")
_LINKAGES = (".visible", ".extern", ".weak", ".common")
_OPAQUE = ("texref", "surfref", "samplerref")
_CLOSERS = {"{": "}", "(": ")", "[": "]"}


def parse(text: str) -> Module:
    parser = _Parser(text)
    try:
        return parser.parse()
    except RecursionError:
        raise malformed(parser.tokens.line, "brackets are nested too deeply") from None
    except OverflowError:
        raise malformed(parser.tokens.line, "a number is too large") from None


class _Parser:
    def __init__(self, text: str) -> None:
        self.tokens = Tokens(text)
        self.module = Module()

    def parse(self) -> Module:
        tokens, module = self.tokens, self.module
        while tokens.next:
            external = tokens.next == ".extern"
            if tokens.next in _LINKAGES:
                tokens.take()
            if tokens.next in _SPACES:
                self.declarations(module.scope, external)
                continue
            match tokens.take():
                case ".entry" | ".func" as kind:
                    self.function(is_kernel=kind == ".entry")
                case ".version":
                    tokens.take()
                case ".target":
                    module.target = int(re.sub(r"\D", "", tokens.take()) or 0)
                    while tokens.accept(","):
                        tokens.take()
                case ".address_size":
                    if tokens.integer() != 64:
                        raise UnsupportedFeature("The cpu backend needs `.address_size 64`.")
                case ".pragma":
                    tokens.skip_past(";")
                case ".section":
                    tokens.skip_past("}")
                case ".alias":
                    raise UnsupportedFeature("The cpu backend cannot load PTX that has `.alias`.")
                case other:
                    raise malformed(tokens.line, f"expected a directive, not {other!r}")
        return module

    # Declarations

    def function(self, *, is_kernel: bool) -> None:
        tokens, scope = self.tokens, Scope(self.module.scope)
        results = self.parameters(scope)
        function = Function(tokens.take(), is_kernel, results, self.parameters(scope))
        while tokens.next.startswith("."):
            directive = tokens.take()
            values = function.directives[directive] = []
            if directive == ".pragma":
                tokens.skip_past(";")
            while tokens.next[:1].isdigit():
                values.append(tokens.integer())
                tokens.accept(",")
        if not tokens.accept(";"):
            tokens.expect("{")
            function.body = self.statements(function, scope)
        if function.body is not None or function.name not in self.module.functions:
            self.module.functions[function.name] = function
            self.module.scope.names[function.name] = function

    def parameters(self, scope: Scope) -> list[Declaration]:
        found = []
        if self.tokens.accept("("):
            while not self.tokens.accept(")"):
                found.append(self.declarator(scope, self.qualifiers()))
                self.tokens.accept(",")
        return found

    def declarations(self, scope: Scope, external: bool = False) -> list[Declaration]:
        template = replace(self.qualifiers(), external=external)
        found = [self.declarator(scope, template)]
        while self.tokens.accept(","):
            found.append(self.declarator(scope, template))
        self.tokens.expect(";")
        if template.space in ("global", "const") and template.type in WIDTHS and not external:
            self.module.variables += found
        return found

    def qualifiers(self) -> Declaration:
        """Read all that comes before a name, and return it as a nameless declaration."""
        tokens = self.tokens
        space, type_, alignment, lanes, pointee = tokens.take()[1:], "", 0, 1, False
        while tokens.next.startswith("."):
            word = tokens.take()[1:]
            if word == "align":
                stated = tokens.integer()
                alignment = alignment if pointee else stated
            elif word == "attribute":
                tokens.skip_past(")")
            elif word in ("v2", "v4"):
                lanes = int(word[1])
            elif word in WIDTHS or word in _OPAQUE:
                type_ = word
            pointee |= word == "ptr"
        if not type_:
            raise malformed(tokens.line, "a declaration has no known type")
        size = max(WIDTHS.get(type_, 64) // 8, 1) * lanes
        return Declaration("", space, type_, size, alignment or size, lanes)

    def declarator(self, scope: Scope, template: Declaration) -> Declaration:
        tokens = self.tokens
        declared = replace(template, name=tokens.take())
        if tokens.accept("<"):
            scope.families[declared.name] = declared.type, tokens.integer()
            tokens.expect(">")
            return declared
        shape = []
        while tokens.accept("["):
            shape.append(0 if tokens.next == "]" else tokens.integer())
            tokens.expect("]")
        declared.size *= math.prod(shape)
        if tokens.accept("="):
            declared.initial = _flatten(self.operand(), shape[1:])
            declared.size = declared.size or len(declared.initial) * template.size
        scope.names[declared.name] = declared
        return declared

    # Code

    def statements(self, function: Function, scope: Scope) -> list[Instruction | Label]:
        tokens = self.tokens
        body: list[Instruction | Label] = []
        while not tokens.accept("}"):
            if tokens.accept("{"):
                body += self.statements(function, Scope(scope))
            elif tokens.next in _SPACES:
                function.variables += self.declarations(scope)
            elif tokens.next in (".pragma", ".callprototype", ".calltargets", ";"):
                tokens.skip_past(";")
            else:
                body.append(self.statement(scope))
        return body

    def statement(self, scope: Scope) -> Instruction | Label:
        tokens, guard = self.tokens, None
        line = tokens.line
        if tokens.accept("@"):
            negated = tokens.accept("!")
            guard = Name(tokens.take(), negated=negated)
        word = tokens.take()
        if tokens.accept(":"):
            label = Label(self.operands(";") if tokens.accept(".branchtargets") else ())
            scope.names[word] = label
            return label
        while tokens.next.startswith("."):
            word += tokens.take()
        return Instruction(word, self.operands(";"), guard, scope, line)

    def operands(self, closer: str) -> tuple[Operand, ...]:
        tokens = self.tokens
        found: list[Operand] = []
        while not tokens.accept(closer):
            if found:
                if tokens.next in tuple("*/<>&^?~"):
                    raise UnsupportedFeature(
                        f"The cpu backend cannot evaluate the constant expression on PTX line "
                        f"{tokens.line}. Write its value instead."
                    )
                tokens.expect(",")
            operand = self.operand()
            found.append((operand, self.operand()) if tokens.accept("|") else operand)
        return tuple(found)

    def operand(self) -> Operand:
        tokens = self.tokens
        if tokens.next in _CLOSERS:
            opener = tokens.take()
            items = self.operands(_CLOSERS[opener])
            return items[0] if opener == "[" and len(items) == 1 else items
        operand = self.term()
        while tokens.next in ("+", "-"):
            tokens.accept("+")
            addend = self.term()
            if not isinstance(addend, Number):
                raise malformed(tokens.line, "an offset must be a number")
            if isinstance(operand, Name):
                operand = replace(operand, offset=operand.offset + int(addend.value))
            else:
                operand = Number(operand.value + addend.value)
        return operand

    def term(self) -> Name | Number:
        tokens = self.tokens
        if tokens.accept("-"):
            return Number(-tokens.number().value)
        if tokens.accept("!"):
            return Name(tokens.take(), negated=True)
        if tokens.accept("WARP_SZ"):
            return Number(32)
        term = tokens.number() if tokens.next[:1].isdigit() else Name(tokens.take())
        if not tokens.accept("("):
            return term
        # In an initializer: `generic(x)`, or one byte of an address, as in `0xFF00(x)`.
        match term, self.operands(")"):
            case Name("generic"), (Name() as inner,):
                return inner
            case Number(int(mask)), (Name() as inner,):
                return replace(inner, byte=mask.bit_length() // 8 - 1)
        raise malformed(tokens.line, "expected an address between the parentheses")


def _flatten(initial: Operand, row_shape: list[int]) -> list[Name | Number]:
    """An initializer's values in memory order, with short rows filled out by zeros."""
    if not isinstance(initial, tuple):
        return [initial]
    values = []
    for item in initial:
        row = _flatten(item, row_shape[1:])
        values += row
        if isinstance(item, tuple):
            values += [Number(0)] * (math.prod(row_shape) - len(row))
    return values
