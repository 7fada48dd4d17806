"""Library calls, as a kind of submission."""

import numpy as np

import gpusched
from run.programs.arrays import OnDevice
from run.programs.work import ACCESS, KINDS, Work


class Call(Work):
    """A function that launches on its stream, or that does the step itself on host arrays."""

    methods = ("call", "submit_call", "submit_call")
    copies_host_inputs = False

    def choose_steps(self):
        def is_allowed(source, target):
            return source.is_host == target.is_host

        step = self.new_step(is_allowed=is_allowed)
        if step.source.is_host and step.mode == "sum":  # NumPy's additions are not atomic
            step.mode = "mix"
        step.is_in_place = step.source.is_host
        return [step]

    def arguments(self):
        program, (step,) = self.program, self.steps
        kernel, source, target, number = self.launch_arguments(step, step.number)
        grid, access = self.grid(step), ACCESS[step.mode]

        def launch(source, target):
            gpusched.current_stream().launch(kernel, source, access(target), number, grid=grid)

        def compute(*arrays):
            program.execute(step, *map(np.asarray, arrays))

        return [compute if step.source.is_host else launch, gpusched.read(source), target]


class GraphedCall(Call):
    """With no GPU it is only called, but its arguments take the way of a graph's."""

    def choose_steps(self):
        def is_allowed(*views):
            return all(type(self.program.arrays[view.array]) is OnDevice for view in views)

        return [self.new_step(is_allowed=is_allowed)]

    def arguments(self):
        function, *arrays = super().arguments()
        return [gpusched.graphed(function), *arrays]


KINDS[Call] = 4
KINDS[GraphedCall] = 1
