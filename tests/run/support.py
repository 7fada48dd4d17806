"""A scheduler on the scripted backend, with kernels that have one block for each element."""

import asyncio
import gc
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import anyio
import numpy as np

import gpusched
from gpusched._run.engine import op
from gpusched.testing import ScriptedBackend, stub_kernel

IS_COMPILED = not op.__file__.endswith(".py")
TOP = 100
"""A priority above any that a test competes with."""
LARGE = 1 << 20
"""So many elements are staged on a worker thread, rather than on the loop's."""


def kernel(name, signature=""):
    return stub_kernel(name, signature).with_defaults(block=1)


mark = kernel("mark", "int label")
fill = kernel("fill", "unsigned* x, unsigned value")
add = kernel("add", "unsigned* x, unsigned amount")
mix = kernel("mix", "const unsigned* source, unsigned* target")
look = kernel("look", "const unsigned* x")
crash = kernel("crash")
KERNELS = mark, fill, add, mix, look, crash


def elements(work, index):
    return work.array(index, "uint32", work.spec.grid[0])


def host(*values):
    return np.array(values, "uint32")


class Device(ScriptedBackend):
    """`marks` and `seen` record what the kernels `mark` and `look` were given, as they ran."""

    def __init__(self, **options):
        super().__init__(**options)
        self.marks, self.seen = [], []
        self.implement("mark", lambda work: self.marks.append(int(work.scalar(0, "int32"))))
        self.implement("look", lambda work: self.seen.append(elements(work, 0).tolist()))
        self.implement("fill", lambda work: elements(work, 0).fill(work.scalar(1, "uint32")))
        self.implement("add", self._add)
        self.implement("mix", self._mix)
        self.implement("crash", self._crash)

    @staticmethod
    def _add(work):
        elements(work, 0)[:] += work.scalar(1, "uint32")

    @staticmethod
    def _mix(work):
        """Appends a decimal digit, so that the result spells out the order."""
        target = elements(work, 1)
        target[:] = target * 10 + elements(work, 0)

    @staticmethod
    def _crash(work):
        raise RuntimeError("an illegal address")

    def unfinished(self):
        return [work for work in self.issued if not work.has_run]

    async def holding(self, count):
        """Wait until the pump has issued so much unfinished work, and return it."""
        await self.until(lambda: len(self.unfinished()) >= count)
        return self.unfinished()

    def launched(self, name):
        return sum(work.name == name for work in self.issued)

    async def run_newest_first(self, sched):
        """Finish everything, in the order most likely to show a missing wait."""

        def is_busy():
            now = sched.statistics()
            return now.queued or now.in_flight

        while is_busy():
            await self.until(lambda: self.ready() or not is_busy())
            for work in self.ready()[-1:]:
                self.release(work)


async def plug(sched, device):
    """With `max_in_flight=1`, keep all later work queued until the device is released."""
    device.hold()
    launch = await sched.submit(kernel("plug"), grid=1, priority=TOP)
    await device.holding(1)
    return launch


def keep_the_loop_busy(seconds=0.03):
    time.sleep(seconds)


async def values(sched, array):
    return (await sched.to_host(array)).tolist()


async def error_of(awaitable):
    try:
        await awaitable
    except gpusched.GpuSchedError as error:
        return error
    raise AssertionError("it did not fail")


def is_gone(reference):
    if reference() is not None:
        gc.collect()
    return reference() is None


class Call:
    """A coroutine in a task of its own, which can be cancelled in anyio's way or asyncio's."""

    def __init__(self, coroutine):
        self._coroutine = coroutine
        self._scope = anyio.CancelScope()
        self._ended = anyio.Event()
        self._task = None
        self.result = self.error = None
        self.was_cancelled = False

    async def run(self, *, task_status=anyio.TASK_STATUS_IGNORED):
        if anyio.get_cancelled_exc_class() is asyncio.CancelledError:
            self._task = asyncio.current_task()
        coroutine, self._coroutine = self._coroutine, None
        task_status.started()
        try:
            with self._scope:
                self.result = await coroutine
            self.was_cancelled = self._scope.cancelled_caught
        except asyncio.CancelledError as cancellation:
            self.was_cancelled, self.error = True, cancellation
        except gpusched.GpuSchedError as error:
            self.error = error
        finally:
            self._ended.set()

    def ways_to_cancel(self):
        return ["scope"] if self._task is None else ["scope", "task"]

    def cancel(self, how="scope"):
        if how == "task":
            self._task.cancel()
        else:
            self._scope.cancel()

    @property
    def has_ended(self):
        return self._ended.is_set()

    async def ended(self):
        with anyio.fail_after(10):
            await self._ended.wait()
        return self


def child_environment():
    """For a Python that imports from the tests' folder."""
    path = os.pathsep.join([str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")])
    return {**os.environ, "PYTHONPATH": path}


def run_program(source):
    prelude = "import asyncio, os, sys, anyio, gpusched\nfrom run.support import *\n"
    return subprocess.run(
        [sys.executable, "-P", "-c", prelude + textwrap.dedent(source)],
        env=child_environment(),
        capture_output=True,
        text=True,
        timeout=60,
    )
