"""Random programs: tasks that submit, cancel and wait, on a device that finishes in any order."""

import ctypes
import itertools
import os
import random
import threading
import weakref
from contextlib import ExitStack
from time import perf_counter

import anyio
import anyio.lowlevel
import numpy as np

import gpusched
from gpusched.backend import Observer
from gpusched.testing import ScriptedBackend
from run import sequential
from run.sequential import LENGTH, Step, Submission, View
from run.support import Call, kernel

ACTIONS = 70
WIDE = 24_000
"""With rows of so many elements, most views are staged on a worker thread."""
SIGNATURE = "const unsigned* source, unsigned* target, int step"
WRAPPERS = {"mix": gpusched.readwrite, "set": gpusched.write, "sum": gpusched.accumulate}
ENDINGS = ["drain", "drain", "close", "fault"]


class Tenant(int):
    """Equal to others of its number, and tells an observer which submission it is."""


class Temporary:
    """The owner of memory that only the scheduler keeps alive."""


class Program(Observer):
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.ending = ENDINGS[seed % len(ENDINGS)]
        self.width = WIDE if seed % 5 == 4 else 1
        self.settings = {
            "max_queued": [64, 1, 3][seed % 3],
            "max_queued_per_tenant": 2 if seed % 7 > 4 else None,
            "max_in_flight": self.random.choice([1, 4, 64, 64]),
            "max_staged_bytes": self.random.choice([1 << 30, 64 * self.width]),
            "streams": self.random.choice([1, 2, 8]),
        }
        self.device = ScriptedBackend()
        self.kernels = [kernel(name, SIGNATURE) for name in ("warm", "cold", "colder")]
        for each in self.kernels:
            self.device.implement(each.name, self._execute)
        self.submissions, self.steps, self.dangling = [], [], []
        self.stalls = ExitStack()
        self.clock = itertools.count()

    # What the device and the scheduler report

    def _execute(self, work):
        step = self.steps[work.scalar(2, "int32")]
        if step.temporary is not None and step.temporary() is None:
            self.dangling.append(step)
        source, target = (work.array(i, "uint32", work.spec.grid[0]) for i in (0, 1))
        step.runs.append(sequential.rows(source, self.width))
        step.apply(source, target)

    def finished(self, scheduler, launch):
        if isinstance(launch.tenant, Tenant):
            submission = self.submissions[launch.tenant.index]
            assert submission.record is None
            submission.record, submission.finished_at = launch, next(self.clock)

    # Running

    async def run(self):
        descriptors, threads = set(os.listdir("/dev/fd")), set(threading.enumerate())
        async with gpusched.Scheduler(self.device, plugins=[self], **self.settings) as self.sched:
            await self._make_arrays()
            self.device.hold()
            async with anyio.create_task_group() as self.tasks:
                with self.stalls:
                    for _ in range(ACTIONS):
                        await self._choose_action()()
                await self._end()

        for each in self.submissions:
            if each.handle is not None:
                await self._wait_for(each)
        assert not self.dangling, "an argument was dropped before its kernel ran"
        sequential.check(self.submissions, self.initial, self.final, self.width > 1)
        self._check_nothing_is_left()
        assert set(os.listdir("/dev/fd")) <= descriptors, "a descriptor is left"
        for thread in set(threading.enumerate()) - threads:
            if thread.name.startswith("gpusched"):
                thread.join(1)
                assert not thread.is_alive(), "a thread is left"

    async def _make_arrays(self):
        self.initial = {
            name: np.arange(LENGTH, dtype="uint32") + 100 * number
            for number, name in enumerate(["device0", "device1", "host0", "host1"])
        }
        self.arrays = {}
        for name, column in self.initial.items():
            array = np.repeat(column, self.width)
            self.arrays[name] = array if "host" in name else await self.sched.to_device(array)
        self.addresses = {
            name: self.sched.pointer_info(array).device_address
            for name, array in self.arrays.items()
            if "device" in name
        }
        await self.sched.load(self.kernels[0])

    def _choose_action(self):
        weights = {
            self._submit: 30,
            self._finish_some_work: 10,
            self._let_threads_run: 8,
            anyio.lowlevel.checkpoint: 5,
            self._cancel_a_call: 7,
            self._cancel_a_handle: 3,
            self._await_a_handle: 2,
            self._refuse: 1,
            self._run_out_of_memory: 0.5,
            self._stall: 2,
        }
        return self.random.choices(list(weights), list(weights.values()))[0]

    async def _end(self):
        if self.ending == "fault":
            self.device.fault()
        elif self.ending == "close":
            await self.tasks.start(Call(self.sched.aclose(grace=0)).run)

        with anyio.move_on_after(10) as patience:
            while self.sched.statistics().in_flight or not all(
                each.call.has_ended and (each.handle is None or each.record is not None)
                for each in self.submissions
            ):
                await self._finish_some_work()
                await self._let_threads_run()
        self.device.release()
        if patience.cancelled_caught:
            self.tasks.cancel_scope.cancel()
            raise AssertionError(f"a waiter has not ended: {self.sched.statistics()}")

        names = [name for name in self.arrays if "host" in name or self.ending == "drain"]
        self.final = {name: sequential.rows(self._memory(name), self.width) for name in names}

    def _memory(self, name):
        if name not in self.addresses:
            return self.arrays[name]
        elements = ctypes.c_uint32 * (LENGTH * self.width)
        return np.array(elements.from_address(self.addresses[name]))

    def _check_nothing_is_left(self):
        now = self.sched.statistics()
        assert (now.waiting, now.queued, now.in_flight) == (0, 0, 0), "a slot is left"
        assert now.device_bytes == now.pinned_bytes == 0, "a buffer is left"
        assert now.spare_device_bytes == now.spare_pinned_bytes == 0, "a buffer is left"
        if self.ending != "fault":  # a faulted device is not asked to destroy events
            assert self.device.resources() == 0, "something is left on the device"
        held = [step for step in self.steps if step.temporary and step.temporary() is not None]
        assert not held, "an argument is still held"

    # Actions

    async def _submit(self):
        way = self.random.choice(["launch"] * 3 + ["submit"] * 3 + ["submit_nowait", "copy"])
        is_batch = way != "copy" and self.width == 1 and self.random.random() < 0.15
        steps = [self._new_step(way == "copy") for _ in range(1 + is_batch)]
        handles = [each for each in self.submissions[-8:] if each.handle is not None]
        after = self.random.sample(handles, 1) if handles and self.random.random() < 0.1 else []
        submission = Submission(steps, after, started_at=next(self.clock))
        tenant = Tenant(self.random.randrange(3))
        tenant.index = len(self.submissions)
        self.submissions.append(submission)
        options = {
            "tenant": tenant,
            "priority": self.random.choice([-1, 0, 0, 0, 1, 5]),
            "queue_timeout": self.random.choice([None] * 12 + [0, 0.002]),
            "after": [each.handle for each in after],
        }
        submission.call = Call(self._call(submission, way, is_batch, options))
        await self.tasks.start(submission.call.run)

    async def _call(self, submission, way, is_batch, options):
        steps = submission.steps
        # In a list that is emptied by the call, so that this frame holds no temporary.
        if way == "copy":
            box = [self._slice(steps[0].target), self._slice(steps[0].source)]
        elif is_batch:
            box = [self._batch(steps)]
        else:
            box = self._arguments(steps[0])
            options["grid"] = steps[0].target.length * self.width
        try:
            method = getattr(self.sched, way)
            launch = method(*(box.pop(0) for _ in range(len(box))), **options)
            if way != "submit_nowait":
                launch = await launch
        except gpusched.GpuSchedError as error:
            assert not isinstance(error, gpusched.ValidationError), error
            submission.heard.append(perf_counter())
        except anyio.get_cancelled_exc_class():
            submission.abandoned_at = next(self.clock)
            raise
        else:
            submission.returned_at = next(self.clock)
            submission.handle = launch if way.startswith("submit") else None

    def _new_step(self, is_copy):
        while True:
            length = self.random.choice([1, 2, 4, LENGTH])
            source, target = (
                View(self.random.choice(list(self.arrays)), start, length)
                for start in self.random.choices(range(LENGTH - length + 1), k=2)
            )
            if not is_copy or (
                source.array != target.array and not source.is_host & target.is_host
            ):
                break
        mode = "copy" if is_copy else self.random.choice(["mix", "mix", "set", "set", "sum"])
        self.steps.append(Step(len(self.steps), mode, source, target))
        return self.steps[-1]

    def _slice(self, view):
        return self.arrays[view.array][view.start * self.width :][: view.length * self.width]

    def _arguments(self, step):
        source = self._slice(step.source)
        if not step.source.is_host and self.random.random() < 0.5:
            owner = Temporary()
            step.temporary = weakref.ref(owner)
            address = self.addresses[step.source.array] + 4 * self.width * step.source.start
            source = gpusched.pointer(address, source.nbytes, owner=owner)
        chosen = self.random.choices(self.kernels, [20, 2, 1])[0]
        return [chosen, source, WRAPPERS[step.mode](self._slice(step.target)), step.number]

    def _batch(self, steps):
        batch = gpusched.Batch()
        for step in steps:
            batch.launch(*self._arguments(step), grid=step.target.length * self.width)
        return batch

    async def _finish_some_work(self):
        for _ in range(self.random.randint(1, 4)):
            if ready := self.device.ready():
                self.device.release(self.random.choice([ready[-1], self.random.choice(ready)]))

    async def _let_threads_run(self):
        await anyio.sleep(0.0002)

    def _recent(self, condition):
        """Up to one submission, from those that are likely to be unfinished."""
        candidates = [each for each in self.submissions if condition(each)][-6:]
        return self.random.sample(candidates, min(len(candidates), 1))

    async def _cancel_a_call(self):
        for each in self._recent(lambda each: not each.call.has_ended and not each.cancelled_at):
            each.cancelled_at = next(self.clock)
            each.call.cancel(self.random.choice(each.call.ways_to_cancel()))

    async def _cancel_a_handle(self):
        for each in self._recent(lambda each: each.handle and each.handle.state == "queued"):
            assert each.handle.cancel()

    async def _await_a_handle(self):
        for each in self._recent(lambda each: each.handle):
            self.tasks.start_soon(self._wait_for, each)

    async def _wait_for(self, submission):
        try:
            await submission.handle
        except gpusched.GpuSchedError:
            submission.heard.append(perf_counter())
        assert submission.handle.state == submission.record.state

    async def _refuse(self):
        self.device.fail_next("launch", gpusched.GpuSchedError("an injected refusal"))

    async def _run_out_of_memory(self):
        for _ in range(2):  # the pool tries again
            self.device.fail_next("allocate", gpusched.OutOfMemory("an injected shortage"))

    async def _stall(self):
        self.stalls.close()
        if method := self.random.choice([None, None, "launch", "allocate", "load_module"]):
            self.stalls.enter_context(self.device.stall(method))


async def run_seeds(seeds):
    """Return the submissions of all the programs."""
    submissions = []
    for seed in seeds:
        program = Program(seed)
        try:
            await program.run()
        except Exception as error:
            error.add_note(f"Seed {seed}, {program.ending}, {program.settings}")
            raise
        submissions += program.submissions
    return submissions
