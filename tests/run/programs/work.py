"""The kinds of submission. Each says which steps it stands for, and how the scheduler gets it."""

import dataclasses

import numpy as np

import gpusched
from run.programs.history import LENGTH, Step, View

ACCESS = {"mix": gpusched.readwrite, "set": gpusched.write, "sum": gpusched.accumulate}
KERNEL_MODES = ("mix", "mix", "set", "set", "sum")


class Work:
    methods = ("launch", "launch", "submit", "submit", "submit_nowait")
    """The scheduler's methods that take it. Those whose names begin `submit` give a handle."""

    copies_host_inputs = True
    """Whether the caller may change its host inputs once the method has returned."""

    def __init__(self, program):
        self.program = program
        self.steps = self.choose_steps()

    @classmethod
    def is_possible(cls, program):
        return True

    def choose_steps(self):
        return [self.new_step()]

    def arguments(self):
        """The method's positional arguments, in a new list. Keep no reference to them."""
        raise NotImplementedError

    def keywords(self):
        return {}

    def new_step(self, modes=KERNEL_MODES, is_allowed=lambda source, target: True):
        random, steps = self.program.random, self.program.steps
        while True:
            length = random.choice([1, 2, 4, LENGTH])
            source, target = (
                View(random.choice(list(self.program.arrays)), start, length)
                for start in random.choices(range(LENGTH - length + 1), k=2)
            )
            if is_allowed(source, target):
                steps.append(Step(len(steps), random.choice(modes), source, target))
                return steps[-1]

    def part(self, view):
        return self.program.arrays[view.array].part(view)

    def launch_arguments(self, step, number):
        kernel = self.program.random.choices(self.program.kernels, [20, 2, 1])[0]
        source = self.program.arrays[step.source.array].source(step)
        return [kernel, source, ACCESS[step.mode](self.part(step.target)), number]

    def grid(self, step):
        return step.target.length * self.program.width


class Launch(Work):
    def arguments(self):
        return self.launch_arguments(self.steps[0], self.steps[0].number)

    def keywords(self):
        return {"grid": self.grid(self.steps[0])}


class OnDevice(Launch):
    def choose_steps(self):
        return [self.new_step(is_allowed=lambda *views: not any(view.is_host for view in views))]


class Paged(OnDevice):
    """Its target is unordered, and is ordered through `touches` alone."""

    def arguments(self):
        kernel, source, target, number = super().arguments()
        return [kernel, source, gpusched.unordered(target), number]

    def keywords(self):
        (step,) = self.steps
        return {**super().keywords(), "touches": [ACCESS[step.mode](self.part(step.target))]}


class HostReader(Launch):
    """It reads host rows, of which some, all or none may have a writer ahead of it."""

    def choose_steps(self):
        return [self.new_step(is_allowed=lambda source, target: source.is_host)]


class Copy(Work):
    methods = ("copy",)

    def choose_steps(self):
        def is_allowed(source, target):
            on_host = [view.is_host or view.array == "pinned" for view in (source, target)]
            return source.array != target.array and not all(on_host)

        return [self.new_step(["copy"], is_allowed)]

    def arguments(self):
        return [self.part(self.steps[0].target), self.part(self.steps[0].source)]


class Batch(Work):
    @classmethod
    def is_possible(cls, program):
        return program.width == 1  # the replay cannot follow a copy-back that was cut in two

    def choose_steps(self):
        def reads_the_first(source, target):
            return source.cells() <= first.target.cells()

        first = self.new_step()
        if self.program.random.random() < 0.5:
            return [first, self.new_step(is_allowed=reads_the_first)]
        return [first, *(self.new_step() for _ in range(self.program.random.randint(1, 2)))]

    def arguments(self):
        batch, number = gpusched.Batch(), np.zeros((), "int32")
        for step in self.steps:
            number[...] = step.number  # a batch takes the value that a number has now
            batch.launch(*self.launch_arguments(step, number), grid=self.grid(step))
        self.program.batches[batch] = self.steps
        return [batch]


class BatchWithParameters(Batch):
    """One of a few long-lived batches. Its arrays, numbers and sizes all come with each run."""

    def arguments(self):
        kernels, values = [], []
        for step in self.steps:
            kernel, source, target, number = self.launch_arguments(step, step.number)
            kernels.append((kernel, step.mode))
            values += source, target.target, number, self.grid(step)
        return [self.program.open_batches.get(tuple(kernels)) or self._new_batch(kernels), *values]

    def _new_batch(self, kernels):
        batch = self.program.open_batches[tuple(kernels)] = gpusched.Batch()
        for index, (kernel, mode) in enumerate(kernels):
            source, target, number, grid = (
                batch.parameter(f"{name} {index}") for name in ("source", "target", "step", "grid")
            )
            batch.launch(kernel, source, ACCESS[mode](target), number, grid=grid)
        return batch


class RenumberedBatch(Batch):
    """It holds its arrays, and its runs differ in their numbers. So several may be in flight."""

    def choose_steps(self):
        program = self.program
        if program.numbered is None or program.random.random() < 0.2:
            program.numbered = None
            return super().choose_steps()
        first, earlier = len(program.steps), program.numbered[1]
        for number, step in enumerate(earlier, first):
            program.steps.append(Step(number, step.mode, step.source, step.target))
        return program.steps[first:]

    def arguments(self):
        batch, _ = self.program.numbered or (self._new_batch(), None)
        return [batch, *(step.number for step in self.steps)]

    def _new_batch(self):
        batch = gpusched.Batch()
        for step in self.steps:
            number = batch.parameter(f"step {step.number}")
            batch.launch(*self.launch_arguments(step, number), grid=self.grid(step))
        self.program.numbered = batch, self.steps
        return batch


class RepeatedBatch(Work):
    """A batch that has run before, since when its arrays may have changed or moved."""

    @staticmethod
    def candidates(program):
        done = [each.steps for each in program.submissions if each.record and each.is_done]
        return [batch for batch, steps in program.batches.items() if any(steps is s for s in done)]

    @classmethod
    def is_possible(cls, program):
        return bool(cls.candidates(program))

    def choose_steps(self):
        program = self.program
        self._batch = program.random.choice(self.candidates(program))
        steps = [dataclasses.replace(step, runs=[]) for step in program.batches[self._batch]]
        program.batches[self._batch] = steps
        for step in steps:
            program.steps[step.number] = step
        return steps

    def arguments(self):
        return [vars(self).pop("_batch")]


KINDS = {
    Launch: 12,
    Paged: 1,
    Copy: 2,
    Batch: 4,
    RepeatedBatch: 1,
    BatchWithParameters: 2,
    RenumberedBatch: 3,
}
"""How often each is chosen, when it is possible."""
