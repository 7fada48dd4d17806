"""Library calls, as a kind of submission."""

import numpy as np

import gpusched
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


KINDS[Call] = 4
