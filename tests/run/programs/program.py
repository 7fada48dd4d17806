"""One random program: its scheduler, its submissions, and the checks at its end."""

import itertools
import os
import random
import threading
from contextlib import ExitStack
from time import perf_counter

import anyio
import anyio.to_thread
import numpy as np

import gpusched
from gpusched.backend import Capability, Observer
from gpusched.testing import ScriptedBackend
from run.programs import actions, arrays, batcher, calls, sequential, work  # noqa: F401
from run.programs.history import LENGTH, Submission, rows
from run.support import Call, kernel

ACTIONS = 70
WIDE = 24_000
"""With rows of so many elements, most views are staged on a worker thread."""
SIGNATURE = "const unsigned* source, unsigned* target, int step"
ENDINGS = ["drain", "drain", "close", "fault"]


class Tenant(int):
    """Equal to others of its number, and tells an observer which submission it is."""


class Program(Observer):
    patience = 10
    """Seconds after which something that should happen at once counts as never happening."""

    def __init__(self, seed, backend=ScriptedBackend):
        self.random = random.Random(seed)
        self.ending = ENDINGS[seed % len(ENDINGS)]
        self.width = WIDE if seed % 5 == 4 else 1
        self.settings = {
            "max_queued": [64, 1, 3][seed % 3],
            "max_queued_per_tenant": 2 if seed % 7 > 4 else None,
            "max_in_flight": self.random.choice([1, 4, 64, 64]),
            "max_staged_bytes": self.random.choice([1 << 30, 64 * self.width, 192 * self.width]),
            "streams": self.random.choice([1, 2, 8]),
        }
        self.device = backend(capabilities=[Capability.GPU])
        self.device.runs_calls = seed % 2 == 0
        self.kernels = [kernel(name, SIGNATURE) for name in ("warm", "cold", "colder")]
        for each in self.kernels:
            self.device.implement(each.name, self._run_kernel)
        self.submissions, self.steps, self.changes, self.dangling = [], [], [], []
        self.batches = {}  # each with the steps of its latest submission
        self.open_batches = {}  # by their kernels and modes
        self.numbered = None  # a batch whose parameters are numbers, and its first steps
        self.stalls = ExitStack()
        self.clock = itertools.count()

    # What the device and the scheduler report

    def _run_kernel(self, launch):
        source, target = (launch.array(i, "uint32", launch.spec.grid[0]) for i in (0, 1))
        self.execute(self.steps[launch.scalar(2, "int32")], source, target)

    def execute(self, step, source, target):
        if step.temporary is not None and step.temporary() is None:
            self.dangling.append(step)
        step.runs.append(rows(source, self.width))
        step.apply(source, target)

    def handed_over(self, scheduler, launch):
        if isinstance(launch.tenant, Tenant):
            self.submissions[launch.tenant.index].was_handed_over = True

    def finished(self, scheduler, launch):
        if isinstance(launch.tenant, Tenant):
            submission = self.submissions[launch.tenant.index]
            assert submission.record is None
            submission.record, submission.finished_at = launch, next(self.clock)

    # Running

    async def run(self):
        self.arrays = {}
        try:
            await self._run()
        finally:  # or a program that failed would keep the thread that waits to free it
            self.arrays.pop("pinned", None)

    async def _run(self):
        descriptors, threads = set(os.listdir("/dev/fd")), set(threading.enumerate())
        async with gpusched.Scheduler(self.device, plugins=[self], **self.settings) as self.sched:
            self.blocking = gpusched.BlockingScheduler.over(self.sched)
            self.requests = batcher.Requests(self)
            initial = await self._make_arrays()
            await self.sched.load(self.kernels[0])
            self.device.hold()
            async with anyio.create_task_group() as self.tasks:
                try:
                    for _ in range(ACTIONS):
                        await self._choose(actions.WEIGHTS)(self)
                    final = await self._end()
                finally:
                    self.stalls.close()
                    self.device.release()

        for each in self.submissions:
            if each.handle is not None:
                await self.wait_for(each)
        assert not self.dangling, "an argument was dropped before its kernel ran"
        sequential.check(self.submissions, self.changes, initial, final, self.width > 1)
        self.requests.check()
        self._check_nothing_is_left()
        assert set(os.listdir("/dev/fd")) <= descriptors, "a descriptor is left"
        for thread in set(threading.enumerate()) - threads:
            if thread.name.startswith("gpusched"):
                thread.join(self.patience)
                assert not thread.is_alive(), "a thread is left"

    def _choose(self, weights):
        return self.random.choices(list(weights), list(weights.values()))[0]

    async def _make_arrays(self):
        self.arrays, initial = {}, {}
        for number, (name, kind) in enumerate(arrays.ARRAYS.items()):
            self.arrays[name] = kind(self)
            initial[name] = np.arange(LENGTH, dtype="uint32") + 100 * number
            await self.arrays[name].fill(np.repeat(initial[name], self.width))
        return initial

    async def _end(self):
        for _ in range(5):  # so that the ending finds some work unfinished
            await self.submit()
        if self.ending == "fault":
            self.device.fault()
        elif self.ending == "close":
            await self.tasks.start(Call(self.sched.aclose(grace=0)).run)
            await self.device.until(lambda: not self.sched.statistics().queued)
        await self.finish_everything()
        names = [name for name in self.arrays if "host" in name or self.ending == "drain"]
        return {name: rows(self.arrays[name].memory(), self.width) for name in names}

    def _check_nothing_is_left(self):
        self.batches.clear()
        self.numbered = None
        for array in self.arrays.values():
            array.close()
        now = self.sched.statistics()
        assert (now.waiting, now.queued, now.in_flight) == (0, 0, 0), "a slot is left"
        assert now.device_bytes == now.pinned_bytes == 0, "a buffer is left"
        assert now.spare_device_bytes == now.spare_pinned_bytes == 0, "a buffer is left"
        if self.ending != "fault":  # a faulted device is not asked to destroy events
            assert self.device.resources() == 0, "something is left on the device"
        held = [step for step in self.steps if step.temporary and step.temporary() is not None]
        assert not held, "an argument is still held"

    # For the actions

    async def submit(self, kind=None, method=None, then=None, after=None, **options):
        """Start a submission in a task of its own, which calls `then` as soon as it returns."""
        kind = kind or self._choose({k: n for k, n in work.KINDS.items() if k.is_possible(self)})
        chosen, method = kind(self), method or self.random.choice(kind.methods)
        if after is None:
            recent = [each for each in self.submissions[-8:] if each.handle is not None]
            after = self.random.sample(recent, 1) if recent and self.random.random() < 0.1 else []
        submission = Submission(chosen.steps, after, started_at=next(self.clock))
        submission.is_from_a_thread = "submit" not in method and self.random.random() < 0.15
        tenant = Tenant(self.random.randrange(3))
        tenant.index = len(self.submissions)
        options = {
            "tenant": tenant,
            "priority": self.random.choice([-1, 0, 0, 0, 1, 5]),
            "queue_timeout": self.random.choice([None] * 12 + [0, 0.002]),
            "after": [each.handle for each in after],
            **chosen.keywords(),
            **options,
        }
        submission.call = Call(self._call(submission, chosen, method, options, then))
        self.submissions.append(submission)
        await self.tasks.start(submission.call.run)
        return submission

    async def _call(self, submission, chosen, method, options, then):
        if not chosen.copies_host_inputs:
            submission.unread = submission.sources() | submission.targets()
        elif method == "submit_nowait":
            ahead = [e for e in self.submissions if e.is_wanted and e is not submission]
            submission.unread = submission.sources() & set().union(*(e.targets() for e in ahead))
        box = chosen.arguments()  # the call empties it, so that this frame holds no temporary

        def call(sched):
            return getattr(sched, method)(*(box.pop(0) for _ in range(len(box))), **options)

        began = perf_counter()
        try:
            if submission.is_from_a_thread:
                launch = await anyio.to_thread.run_sync(call, self.blocking)
            elif method == "submit_nowait":
                launch = call(self.sched)
            else:
                launch = await call(self.sched)
        except gpusched.GpuSchedError as error:
            assert not isinstance(error, gpusched.ValidationError), error
            # A thread has been given its error some time before this task learns of it.
            submission.heard.append(began if submission.is_from_a_thread else perf_counter())
            if isinstance(error, gpusched.QueueFull):
                submission.was_wrongly_turned_away = self._has_room()
        except anyio.get_cancelled_exc_class():
            submission.abandoned_at = next(self.clock)
            raise
        else:
            submission.returned_at = next(self.clock)
            submission.handle = launch if method.startswith("submit") else None
            if then is not None:
                then()

    def _has_room(self):
        """Whether every limit has room for all the live submissions together."""
        live = [each for each in self.submissions if each.is_live]
        queued = sum(not each.was_handed_over for each in live)
        cells = sum("host" in name for each in live for name, _ in each.sources() | each.targets())
        places = min(self.settings["max_queued"], self.settings["max_queued_per_tenant"] or queued)
        return queued <= places and 4 * self.width * cells <= self.settings["max_staged_bytes"]

    async def wait_for(self, submission):
        try:
            await submission.handle
        except gpusched.GpuSchedError:
            submission.heard.append(perf_counter())
        assert submission.handle.state == submission.record.state

    def finish_some_work(self):
        for _ in range(self.random.randint(1, 4)):
            if ready := self.device.ready():
                self.device.release(self.random.choice([ready[-1], self.random.choice(ready)]))

    async def finish_everything(self):
        self.stalls.close()
        with anyio.move_on_after(self.patience):
            while (
                self.sched.statistics().in_flight
                or any(each.is_live or not each.call.has_ended for each in self.submissions)
                or not all(call.has_ended for call in self.requests.calls)
            ):
                self.finish_some_work()
                await self.let_threads_run()
            return
        raise AssertionError(f"a waiter has not ended: {self.sched.statistics()}")

    async def let_threads_run(self):
        """Only varies the interleaving: no check counts on anything having happened meanwhile."""
        await anyio.sleep(0.0002)


async def run_seeds(seeds, **options):
    """Return the submissions of all the programs."""
    submissions, answered = [], 0
    for seed in seeds:
        program = Program(seed, **options)
        try:
            await program.run()
        except Exception as error:
            error.add_note(f"Seed {seed}, {program.ending}, {program.settings}")
            raise
        submissions += program.submissions
        answered += len(program.requests.answers)
    assert answered, "no request to a batcher was answered"
    return submissions
