"""Requests to a batcher, among a program's other work.

Their items must stay unchanged, so each has its own: on the host, or written by a launch.
"""

import numpy as np

import gpusched
from run.support import Call, kernel

label = kernel("label", "unsigned* item, unsigned value")


class Requests:
    def __init__(self, program):
        self._program = program
        self._infer = program.sched.batched(lambda items: items, max_size=3, to_host=True)
        self.calls, self.answers = [], []
        program.device.implement(
            label.name, lambda launch: launch.array(0, "uint32", 2).fill(launch.scalar(1, "uint32"))
        )

    async def start_some(self):
        random = self._program.random
        for _ in range(random.randint(1, 4)):
            options = {
                "tenant": random.randrange(3),
                "priority": random.choice([0, 0, 0, 1]),
                "queue_timeout": random.choice([None] * 6 + [0, 0.002]),
            }
            self.calls.append(Call(self._ask(len(self.calls) + 1, random.random() < 0.5, options)))
            await self._program.tasks.start(self.calls[-1].run)

    def cancel_one(self):
        random = self._program.random
        if waiting := [call for call in self.calls if not call.has_ended]:
            call = random.choice(waiting)
            call.cancel(random.choice(call.ways_to_cancel()))

    async def _ask(self, value, is_on_device, options):
        sched, item = self._program.sched, np.full(2, value, "uint32")
        try:
            if is_on_device:
                item = await sched.empty(2, "uint32")
                await sched.submit(label, gpusched.write(item), value, grid=1)
            row = await self._infer(item, **options)
        except gpusched.GpuSchedError as error:
            assert not isinstance(error, gpusched.ValidationError), error
        else:
            self.answers.append((value, row.tolist()))

    def check(self):
        for value, row in self.answers:
            assert row == [value] * 2, "a request was not given its own row"
