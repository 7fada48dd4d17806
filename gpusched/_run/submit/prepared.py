"""What a scheduler has made of a batch, for its later runs."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import groupby
from typing import Any

from ..memory.memory import Memory
from ..work.base import Work
from ..work.program import Program
from ..work.runs import new_run
from .checking import Checker
from .placements import Placements
from .request import Step
from .sections import Section, add_filled, has_fixed_memory


class PreparedBatch:
    """It holds neither its batch, whose death is what drops it, nor any array of a run's values.

    So a step that takes an array from the values is checked on every run. The others form sections.
    """

    def __init__(self, name: str, steps: Sequence[Step], checker: Checker, memory: Memory) -> None:
        self.length = len(steps)
        self._name = name
        self._checker = checker
        self._memory = memory
        self._parts: list[Section | Step] = []
        self._fixed: list[Step] = []
        self._placements: Placements | None = None
        for is_fixed, group in groupby(steps, partial(has_fixed_memory, checker=checker)):
            alike = list(group)
            self._parts += [Section(name, alike, checker)] if is_fixed else alike
            self._fixed += alike if is_fixed else []

    def first_run(self, values: tuple[Any, ...]) -> Work:
        program = self._program(values)
        self._placements = Placements(self._name, self._fixed, self._checker.place)
        return new_run(self._name, program, tuple(program.producers.items()), self._memory)

    def later_run(self, values: tuple[Any, ...]) -> Work | None:
        """None if an array that the batch holds has changed, so that it must be prepared again."""
        assert self._placements is not None
        producers = self._placements.producers()
        if producers is None:
            return None
        program = self._program(values)
        producers.update(program.producers)
        followed = tuple(producers.items()) if producers else ()
        return new_run(self._name, program, followed, self._memory)

    def _program(self, values: tuple[Any, ...]) -> Program:
        if len(self._parts) == 1 and isinstance(self._parts[0], Section):
            section = self._parts[0]
            return section.program(values)

        program = self._checker.new_program()
        for part in self._parts:
            if isinstance(part, Section):
                section = part
                program.add_program(section.program(values))
            else:
                add_filled(self._checker, program, self._name, part, values)
        return program.seal()
